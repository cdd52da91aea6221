"""Resizing by interpolation."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ops.interpolate import MOST_PIXELS, ONE, Interpolate
from opq_embed.readers import capacity, layers
from opq_embed.readers.values import Frame, Value, apply, move_axis, reshape


def interpolate(x: Value, places: Mapping[int, np.ndarray]) -> Value:
    """By axis: where each result lies among the values of `x`. Past the ends, the last value holds."""
    frame = Frame.of(x)
    y, tables = frame.enter(x), {}
    for axis, wanted in places.items():
        if x.shape[axis] > MOST_PIXELS:
            raise InputError(f"an axis of {x.shape[axis]:,} values is past the limit of {MOST_PIXELS:,}")
        table = np.rint(np.clip(wanted.astype(np.float64), 0, x.shape[axis] - 1) * ONE).astype(np.uint32)
        if not np.array_equal(table, np.arange(x.shape[axis]) * ONE):
            tables[frame.places[axis]] = table
    while tables:
        # One step takes two axes that are neighbours in storage.
        start = min(tables)
        stop = start + 1 + (start + 1 in tables)
        chosen = [tables.pop(axis) for axis in range(start, stop)]
        before, after = y.shape[:start], y.shape[stop:]
        image = reshape(y, (math.prod(before), *(1, *y.shape[start:stop])[-2:], math.prod(after)))
        (y,) = apply(Interpolate(*(np.zeros(1, np.uint32), *chosen)[-2:]), image)
        y = reshape(y, (*before, *map(len, chosen), *after))
    return frame.leave(y)


def filtered(
    x: Value, axis: int, places: np.ndarray, width: float, cubic: float | None, excludes_outside: bool
) -> Value:
    """By a triangle or by Keys's cubic with that coefficient, stretched by `width`, as one matrix."""
    count, reach = x.shape[axis], math.ceil(2 * width) + 1
    capacity.check_shape([count + 2 * reach, len(places)])
    taps = np.arange(-reach, count + reach)
    far = np.abs(taps[:, None] - places) / width
    shares = np.maximum(1 - far, 0)
    if cubic is not None:
        outer = cubic * (far - 1) * (far - 2) ** 2 * (far < 2)
        shares = np.where(far < 1, ((cubic + 2) * far - cubic - 3) * far**2 + 1, outer)
    matrix = shares[reach:-reach]
    if not excludes_outside:
        matrix[0] += shares[:reach].sum(0)
        matrix[-1] += shares[-reach:].sum(0)
    return move_axis(layers.product(move_axis(x, axis, -1), matrix / matrix.sum(0)), -1, axis)
