"""TFLite operators that move values, and the arithmetic on shapes that is folded at compile time."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opq_embed.readers import capacity, moves, resizing
from opq_embed.readers.constants import Constant, integers, real
from opq_embed.readers.tflite.layers import Fused, fused, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Activation, Value, axis_of, reshape, transpose


@reads("RESHAPE", moves=True)
def reshape_(x: Value, shape: Constant | None = None, /, *, new_shape: list[int] | None = None) -> Value:
    if shape is not None and shape.ndim == 1:
        return reshape(x, integers(shape))
    return reshape(
        x, [] if new_shape in (None, [0]) else integers(new_shape)
    )  # [0] is an old way to say scalar


@reads("SQUEEZE", moves=True)
def squeeze(x: Value, /, *, squeeze_dims: list[int] | None = None) -> Value:
    return moves.squeeze(x, squeeze_dims or None)


@reads("EXPAND_DIMS", moves=True)
def expand_dims(x: Value, axis: Constant, /) -> Value:
    return moves.unsqueeze(x, axis)


@reads("TRANSPOSE", moves=True)
def transpose_(x: Value, perm: Constant, /) -> Value:
    return transpose(x, integers(perm))


@reads("CONCATENATION", label="concat", moves=True)
def concatenation(*parts: Value, axis: int = 0, fused_activation_function: Fused = "NONE") -> Value:
    return fused(fused_activation_function, moves.concatenate(parts, axis))


@reads("PACK", moves=True)
def pack(*parts: Value, values_count: int, axis: int) -> Value:
    require(values_count=(values_count, [len(parts)]))
    return moves.concatenate([moves.unsqueeze(part, axis) for part in parts], axis)


@reads("UNPACK", moves=True)
def unpack(x: Value, /, *, node: SourceNode, num: int, axis: int) -> list[Value]:
    require(num=(num, [node.outputs]))
    return [moves.squeeze(part, axis) for part in moves.split(x, axis, [1] * num)]


@reads("SPLIT", moves=True)
def split(axis: Constant, x: Value, /, *, node: SourceNode, num_splits: int) -> list[Value]:
    require(num_splits=(num_splits, [node.outputs]))
    return moves.split(x, axis, [x.shape[axis_of(axis, x.ndim)] // num_splits] * num_splits)


@reads("SPLIT_V", label="split", moves=True)
def split_v(x: Value, sizes: Constant, axis: Constant, /, *, num_splits: int) -> list[Value]:
    require(num_splits=(num_splits, [sizes.size]))
    rest = x.shape[axis_of(axis, x.ndim)] - sum(integers(sizes)) - 1
    return moves.split(x, axis, [rest if size == -1 else size for size in integers(sizes)])


@reads("SLICE", moves=True)
def slice_(x: Value, begin: Constant, size: Constant, /) -> Value:
    bounds = zip(integers(begin), integers(size), strict=True)
    return moves.crop(
        x, {axis: slice(at, None if n == -1 else at + n) for axis, (at, n) in enumerate(bounds)}
    )


@reads("STRIDED_SLICE", label="slice", moves=True)
def strided_slice(
    x: Value,
    begin: Constant,
    end: Constant,
    strides: Constant,
    /,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    shape: list[int] = []
    cuts, axis = {}, 0
    entries = list(zip(integers(begin), integers(end), integers(strides), strict=True))
    for index, (start, stop, step) in enumerate(entries):
        bit = 1 << index
        if ellipsis_mask & bit:
            later = sum(not new_axis_mask >> each & 1 for each in range(index + 1, len(entries)))
            shape += x.shape[axis : x.ndim - later]
            axis = x.ndim - later
            continue
        if new_axis_mask & bit:
            shape.append(1)
            continue
        if shrink_axis_mask & bit:
            start = 0 if begin_mask & bit else start
            cuts[axis] = slice(start, start + 1 or None)
        else:
            stop = start + stop if offset else stop
            cuts[axis] = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            shape.append(len(range(x.shape[axis])[cuts[axis]]))
        axis += 1
    return reshape(moves.crop(x, cuts), [*shape, *x.shape[axis:]])


@reads("REVERSE_V2", label="reverse", moves=True)
def reverse(x: Value, axes: Constant, /) -> Value:
    return moves.crop(x, {axis_of(axis, x.ndim): slice(None, None, -1) for axis in integers(axes)})


@reads("TILE", moves=True)
def tile(x: Value, multiples: Constant, /) -> Value:
    return moves.tile(x, integers(multiples))


@reads("BROADCAST_TO", label="expand", moves=True)
def broadcast_to(x: Value, shape: Constant, /) -> Value:
    return moves.expand(x, integers(shape))


@reads("FILL", moves=True)
def fill(shape: Constant, x: Value, /) -> Value:
    return moves.expand(x, integers(shape))


@reads("PAD", "PADV2", label="pad", moves=True)
def pad(x: Value, paddings: Constant, value: Constant | None = None, /) -> Value:
    filler = 0 if value is None else real(value).item()
    return moves.pad(x, integers(paddings[:, 0]), integers(paddings[:, 1]), value=filler)


@reads("MIRROR_PAD", label="pad", moves=True)
def mirror_pad(
    x: Value, paddings: Constant, /, *, mode: Literal["REFLECT", "SYMMETRIC"] = "REFLECT"
) -> Value:

    return moves.pad(x, integers(paddings[:, 0]), integers(paddings[:, 1]), mode.lower())


@reads("RESIZE_NEAREST_NEIGHBOR", label="resize", moves=True)
def resize(
    x: Value, size: Constant, /, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    capacity.check_shape(integers(size))
    for axis, count in zip((1, 2), integers(size), strict=True):
        extent, corner = x.shape[axis], int(align_corners and count > 1)
        scale = np.float32(extent - corner) / np.float32(count - corner)
        places = (np.arange(count, dtype=np.float32) + np.float32(0.5 * half_pixel_centers)) * scale
        nearest = np.floor(places.astype(np.float64) + 0.5 * align_corners).astype(np.int64)
        x = moves.take(x, axis, np.minimum(nearest, extent - 1))
    return x


@reads("RESIZE_BILINEAR", label="resize")
def resize_bilinear(
    x: Value, size: Constant, /, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    capacity.check_shape(integers(size))
    places, shift = {}, 0.5 * half_pixel_centers
    for axis, count in zip((1, 2), integers(size), strict=True):
        corner = int(align_corners and count > 1)
        places[axis] = (np.arange(count) + shift) * (x.shape[axis] - corner) / (count - corner) - shift
    return resizing.interpolate(x, places)


@reads("DEPTH_TO_SPACE", moves=True)
def depth_to_space(x: Value, /, *, block_size: int) -> Value:
    (batch, height, width, _), n = x.shape, block_size
    return moves.regroup(
        x, (batch, height, width, n, n, -1), (0, 1, 3, 2, 4, 5), (batch, height * n, width * n, -1)
    )


@reads("SPACE_TO_DEPTH", moves=True)
def space_to_depth(x: Value, /, *, block_size: int) -> Value:
    (batch, height, width, depth), n = x.shape, block_size
    blocks = (batch, height // n, n, width // n, n, depth)
    return moves.regroup(x, blocks, (0, 1, 3, 2, 4, 5), (batch, height // n, width // n, -1))


@reads("SPACE_TO_BATCH_ND", label="space_to_batch", moves=True)
def space_to_batch(x: Value, block: Constant, paddings: Constant, /) -> Value:
    """How the converter writes some dilated convolutions."""
    x = moves.pad(x, [0, *integers(paddings[:, 0]), 0], [0, *integers(paddings[:, 1]), 0])
    steps = integers(block)
    counts = [extent // step for extent, step in zip(x.shape[1:-1], steps, strict=True)]
    blocks = (x.shape[0], *(n for both in zip(counts, steps, strict=True) for n in both), x.shape[-1])
    last = len(blocks) - 1
    return moves.regroup(
        x, blocks, (*range(2, last, 2), 0, *range(1, last, 2), last), (-1, *counts, x.shape[-1])
    )


@reads("BATCH_TO_SPACE_ND", label="batch_to_space", moves=True)
def batch_to_space(x: Value, block: Constant, crops: Constant, /) -> Value:
    steps = integers(block)
    rank = len(steps)
    extents = [extent * step for extent, step in zip(x.shape[1:-1], steps, strict=True)]
    axes = (rank, *(n for axis in range(rank) for n in (rank + 1 + axis, axis)), 2 * rank + 1)
    y = moves.regroup(x, (*steps, -1, *x.shape[1:]), axes, (-1, *extents, x.shape[-1]))
    return moves.pad(y, [0, *integers(-crops[:, 0]), 0], [0, *integers(-crops[:, 1]), 0])


@reads("SHAPE")
def shape_(x: Value, /, *, out_type: str = "int32") -> Value:
    """Folded at compile time."""
    return np.array(x.shape, np.int64)


@reads("ZEROS_LIKE")
def zeros_like(x: Value, /) -> Value:
    """Folded at compile time."""
    return np.zeros(x.shape, np.float32 if isinstance(x, Activation) else real(x).dtype)
