"""Gathering and scattering by constant coordinates, as slices and copies."""

from __future__ import annotations

import math

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import capacity, moves
from opq_embed.readers.constants import Constant
from opq_embed.readers.values import Value, axis_of, reshape, transpose


def _coordinates(x: Value, indices: Constant) -> np.ndarray:
    """The last axis of `indices` runs over the leading axes of `x`. As [coordinate, entry], none negative."""
    extents = np.array(x.shape[: indices.shape[-1]])
    if indices.dtype.kind not in "iu" or ((indices < -extents) | (indices >= extents)).any():
        raise InputError(f"indices are outside a tensor of shape {list(x.shape)}")
    return (indices % extents).reshape(-1, len(extents)).T


def gather_nd(x: Value, indices: Constant) -> Value:
    leading, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    picks = np.ravel_multi_index(tuple(_coordinates(x, indices)), leading)
    return moves.take(reshape(x, (-1, *rest)), 0, np.reshape(picks, indices.shape[:-1]))


def gather_elements(x: Value, indices: Constant, axis: int) -> Value:
    """As numpy.take_along_axis."""
    capacity.check_shape([indices.size, x.ndim])
    places = np.indices(indices.shape)
    places[axis_of(axis, x.ndim)] = indices
    return gather_nd(x, np.moveaxis(places, 0, -1))


def scatter_nd(x: Value, indices: Constant, updates: Value) -> Value:
    """`x` with some of its values replaced: how exporters write an assignment to a slice."""
    if not indices.size:
        return x
    places = _coordinates(x, indices)
    leading, rest = x.shape[: len(places)], x.shape[len(places) :]
    starts, extents = places.min(1), np.ptp(places, 1) + 1
    if math.prod(extents) == places.shape[1] and np.array_equal(
        places - starts[:, None], np.indices(extents).reshape(places.shape)
    ):
        return moves.overwrite(x, reshape(updates, (*extents, *rest)), [*starts.tolist(), *[0] * len(rest)])
    picks = np.arange(math.prod(leading))
    picks[np.ravel_multi_index(tuple(places), leading)] = len(picks) + np.arange(places.shape[1])
    both = moves.concatenate([reshape(each, (-1, *rest)) for each in (x, updates)], 0)
    return reshape(moves.take(both, 0, picks), x.shape)


def reverse_sequence(x: Value, lengths: Constant, time_axis: int, batch_axis: int) -> Value:
    first = [axis_of(batch_axis, x.ndim), axis_of(time_axis, x.ndim)]
    if (lengths == x.shape[time_axis]).all():
        return moves.crop(x, {first[1]: slice(None, None, -1)})
    axes = first + [axis for axis in range(x.ndim) if axis not in first]
    items, times = np.indices([x.shape[axis] for axis in first])
    times = np.where(times < lengths[:, None], lengths[:, None] - 1 - times, times)
    return transpose(gather_nd(transpose(x, axes), np.stack([items, times], -1)), np.argsort(axes).tolist())
