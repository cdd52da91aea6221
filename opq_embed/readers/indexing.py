"""Gathering and scattering, as slices and copies wherever the coordinates are constant."""

from __future__ import annotations

import math

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import capacity, formulas, layers, moves
from opq_embed.readers.constants import Constant
from opq_embed.readers.values import Activation, Value, axis_of, move_axis, reshape, transpose


def _coordinates(x: Value, indices: Constant) -> np.ndarray:
    """The last axis of `indices` runs over the leading axes of `x`. As [coordinate, entry], none negative."""
    extents = np.array(x.shape[: indices.shape[-1]])
    if indices.dtype.kind not in "iu" or ((indices < -extents) | (indices >= extents)).any():
        raise InputError(f"indices are outside a tensor of shape {list(x.shape)}")
    return (indices % extents).reshape(-1, len(extents)).T


def gather_nd(x: Value, indices: Value, batch_axes: int = 0) -> Value:
    if batch_axes:
        items = (reshape(each, (-1, *each.shape[batch_axes:])) for each in (x, indices))
        pairs = zip(*(moves.split(each, 0, [1] * each.shape[0]) for each in items), strict=True)
        y = moves.concatenate([gather_nd(moves.squeeze(item, 0), own) for item, own in pairs], 0)
        return reshape(y, (*x.shape[:batch_axes], *y.shape[1:]))
    leading, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if isinstance(indices, Activation):
        x = reshape(x, (1, -1))  # a row for each entry, from the first axis that is picked along
        for axis, extent in enumerate(leading):
            if extent > 1:
                column = reshape(moves.take(indices, -1, np.array(axis)), (x.shape[0], -1))
                x = formulas.pick_rows(reshape(x, (x.shape[0], extent, -1)), column)
                x = reshape(x, (-1, x.shape[-1]))
        return reshape(moves.expand(x, (math.prod(indices.shape[:-1]), 1)), indices.shape[:-1] + rest)
    picks = np.ravel_multi_index(tuple(_coordinates(x, indices)), leading)
    return moves.take(reshape(x, (-1, *rest)), 0, np.reshape(picks, indices.shape[:-1]))


def gather_elements(x: Value, indices: Value, axis: int) -> Value:
    """As numpy.take_along_axis."""
    axis = axis_of(axis, x.ndim)
    if isinstance(indices, Activation):
        x = moves.crop(x, {each: slice(n) for each, n in enumerate(indices.shape) if each != axis})
        y = formulas.pick_rows(moves.unsqueeze(move_axis(x, axis, -1), -1), move_axis(indices, axis, -1))
        return move_axis(moves.squeeze(y, -1), -1, axis)
    return gather_nd(x, element_coordinates(indices, axis))


def element_coordinates(indices: Constant, axis: int) -> Constant:
    """Each index with its own place along the other axes."""
    capacity.check_shape([indices.size, indices.ndim])
    places = np.indices(indices.shape)
    places[axis_of(axis, indices.ndim)] = indices
    return np.moveaxis(places, 0, -1)


def top(x: Value, count: int, axis: int, largest: bool = True) -> list[Value]:
    """The greatest or least values in order, and their positions."""
    places = layers.argmax(x if largest else layers.binary("multiply", x, -1), axis, keep=True, count=count)
    places = places if isinstance(places, Activation) else places.astype(np.int64)
    if count == 1:
        return [layers.reduce(x, "max" if largest else "min", [axis], keep=True), places]
    return [gather_elements(x, places, axis), places]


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


def scatter_add(x: Value, indices: Constant, updates: Value) -> Value:
    """As in an overlap-add. Each round adds one more of the updates that share a place."""
    leading, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    places = np.ravel_multi_index(tuple(_coordinates(x, indices)), leading)
    rows = moves.pad(reshape(updates, (len(places), -1)), [0, 0], [1, 0])  # zeros, for a place with no update
    capacity.check_shape([np.bincount(places).max(), math.prod(leading) + len(places)])
    waiting = np.arange(len(places))
    while len(waiting):
        targets, firsts = np.unique(places[waiting], return_index=True)
        picks = np.full(math.prod(leading), len(places))
        picks[targets], waiting = waiting[firsts], np.delete(waiting, firsts)
        x = layers.binary("add", x, reshape(moves.take(rows, 0, picks), leading + rest))
    return x


def reverse_sequence(x: Value, lengths: Constant, time_axis: int, batch_axis: int) -> Value:
    first = [axis_of(batch_axis, x.ndim), axis_of(time_axis, x.ndim)]
    if (lengths == x.shape[time_axis]).all():
        return moves.crop(x, {first[1]: slice(None, None, -1)})
    axes = first + [axis for axis in range(x.ndim) if axis not in first]
    items, times = np.indices([x.shape[axis] for axis in first])
    times = np.where(times < lengths[:, None], lengths[:, None] - 1 - times, times)
    return transpose(gather_nd(transpose(x, axes), np.stack([items, times], -1)), np.argsort(axes).tolist())
