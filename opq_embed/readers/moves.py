"""Operators that only move values, on activations and constants alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ops.concat import Concat
from opq_embed.ops.pad import Pad
from opq_embed.ops.take import Take
from opq_embed.ops.view import View
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, finite, integers, joined, real
from opq_embed.readers.values import Activation, Frame, Value, apply, axis_of, reshape, transpose


def squeeze(x: Value, axes: Any = None) -> Value:
    units = {axis for axis, extent in enumerate(x.shape) if extent == 1}
    dropped = units if axes is None else {axis_of(axis, x.ndim) for axis in integers(axes)}
    if dropped - units:
        raise InputError(f"axes={sorted(dropped)} of shape {list(x.shape)} are not all of extent 1")
    return reshape(x, [extent for axis, extent in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Value, axes: Any) -> Value:
    shape, added = list(x.shape), integers(axes)
    for axis in sorted(axis_of(axis, x.ndim + len(added)) for axis in added):
        shape.insert(axis, 1)
    return reshape(x, shape)


def crop(x: Value, slices: dict[int, slice]) -> Value:
    """Python's slices, by axis."""
    cuts = [slices.get(axis, slice(None)) for axis in range(x.ndim)]
    if not isinstance(x, Activation):
        return np.asarray(x[tuple(cuts)])
    ranges = [range(extent)[cut] for extent, cut in zip(x.shape, cuts, strict=True)]
    if ranges == [range(extent) for extent in x.shape]:
        return x
    if not all(ranges):
        return np.zeros([len(each) for each in ranges], np.float32)
    frame = Frame.of(x)
    inside, picks = frame.enter(x), frame.spread(ranges, range(1))
    strides = _strides(inside.shape)
    steps = tuple(
        pick.step * stride if len(pick) > 1 else 0 for pick, stride in zip(picks, strides, strict=True)
    )
    start = sum(pick.start * stride for pick, stride in zip(picks, strides, strict=True))
    return frame.leave(apply(View(tuple(map(len, picks)), steps, start), inside)[0])


def split(x: Value, axis: Any, sizes: Sequence[int]) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise InputError(f"split={list(sizes)} does not add up to the axis's {x.shape[axis]}")
    ends = np.cumsum(sizes).tolist()
    return [crop(x, {axis: slice(end - size, end)}) for size, end in zip(sizes, ends, strict=True)]


def expand(x: Value, shape: Sequence[int]) -> Value:
    """Numpy's broadcasting, both ways."""
    capacity.check_shape(shape)
    target = np.broadcast_shapes(x.shape, tuple(shape))
    capacity.check_shape(target)
    x = with_rank(x, len(target))
    if not isinstance(x, Activation):
        return np.broadcast_to(x, target)
    if target == x.shape:
        return x
    frame = Frame.of(x)
    inside = frame.enter(x)
    steps = tuple(
        stride * (extent > 1) for extent, stride in zip(inside.shape, _strides(inside.shape), strict=True)
    )
    return frame.leave(apply(View(frame.spread(target, 1), steps), inside)[0])


def with_rank(x: Value, rank: int) -> Value:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def take(x: Value, axis: Any, indices: Constant) -> Value:
    """As numpy.take."""
    axis = axis_of(axis, x.ndim)
    extent = x.shape[axis]
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    capacity.check_shape(shape)
    if indices.dtype.kind not in "iu" or ((indices < -extent) | (indices >= extent)).any():
        raise InputError(f"indices are outside an axis of extent {extent}")
    if not isinstance(x, Activation):
        return np.asarray(np.take(x, indices, axis), x.dtype)
    picks = indices.ravel().astype(np.int64) % extent
    first, step = int(picks[0]), int(picks[1] - picks[0]) if len(picks) > 1 else 1
    if step and np.array_equal(picks, first + step * np.arange(len(picks))):
        stop = first + step * len(picks)
        return reshape(crop(x, {axis: slice(first, stop if stop >= 0 else None, step)}), shape)
    frame = Frame.of(x)
    inside, place, repeats = frame.enter(x), frame.places[axis], len(picks) // extent
    if np.array_equal(picks, np.arange(extent).repeat(repeats)):
        outer, inner = math.prod(inside.shape[: place + 1]), math.prod(inside.shape[place + 1 :])
        (repeated,) = apply(View((outer, repeats, inner), (inner, 0, 1)), inside)
        y = reshape(repeated, (*inside.shape[:place], len(picks), *inside.shape[place + 1 :]))
    else:
        (y,) = apply(Take(place, tuple(picks.tolist())), inside)
    return reshape(frame.leave(y), shape)


def tile(x: Value, repeats: Sequence[int]) -> Value:
    capacity.check_shape([extent * count for extent, count in zip(x.shape, repeats, strict=True)])
    for axis, count in enumerate(repeats):
        x = take(x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


def concatenate(parts: Sequence[Value], axis: Any) -> Value:
    parts = [part for part in parts if part.size] or parts[:1]
    axis = axis_of(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise InputError(f"shapes {[list(part.shape) for part in parts]} cannot be joined on axis {axis}")
    capacity.check_shape([sum(part.size for part in parts)])
    if len(parts) == 1:
        return parts[0]
    constants = [part for part in parts if not isinstance(part, Activation)]
    if len(constants) == len(parts):
        return joined(constants, axis)
    frame = Frame.of(*parts)
    return frame.leave(apply(Concat(frame.places[axis]), *map(frame.enter, parts))[0])


def overwrite(x: Value, block: Value, starts: Sequence[int], axis: int = 0) -> Value:
    """`x` with a block of it replaced."""
    if block.shape == x.shape:
        return block
    start, stop = starts[axis], starts[axis] + block.shape[axis]
    before, within, after = split(x, axis, [start, stop - start, x.shape[axis] - stop])
    return concatenate([before, overwrite(within, block, starts, axis + 1), after], axis)


def pad(
    x: Value, before: Sequence[int], after: Sequence[int], mode: str = "constant", value: float = 0
) -> Value:
    """Modes are numpy's. A negative amount crops."""
    margins = list(zip(x.shape, before, after, strict=True))
    capacity.check_shape([extent + max(low, 0) + max(high, 0) for extent, low, high in margins])
    capacity.check_shape([extent + low + high for extent, low, high in margins])
    if any(extent + min(low, 0) + min(high, 0) <= 0 for extent, low, high in margins):
        raise InputError(f"pads={[*before, *after]} remove a whole axis")
    x = crop(x, {axis: slice(max(-low, 0), n + min(high, 0)) for axis, (n, low, high) in enumerate(margins)})
    widths = [(max(low, 0), max(high, 0)) for _, low, high in margins]
    if not np.any(widths):
        return x
    if mode != "constant":
        for axis, width in enumerate(widths):
            x = take(x, axis, np.pad(np.arange(x.shape[axis]), width, mode))  # type: ignore[call-overload]
        return x
    if not isinstance(x, Activation):
        return np.pad(real(x), widths, constant_values=value)
    frame = Frame.of(x)
    low, high = zip(*frame.spread(widths, (0, 0)), strict=True)
    value = max(value, float(np.finfo(np.float32).min))  # converters put -inf around a max pooling's input
    return frame.leave(apply(Pad(low, high, finite(np.array(value)).item()), frame.enter(x))[0])


def regroup(x: Value, shape: Sequence[int], axes: Sequence[int], result: Sequence[int]) -> Value:
    """Split axes, reorder them and join them again: every exchange of depth, space and batch."""
    return reshape(transpose(reshape(x, shape), axes), result)


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
