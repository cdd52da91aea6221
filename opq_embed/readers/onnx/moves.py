"""ONNX operators that move values. A parameter after the `/` is an input, or in older opsets an attribute."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import capacity, moves, resizing
from opq_embed.readers.constants import Constant, integers, real
from opq_embed.readers.onnx.types import reads, real_value
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Value, axis_of, reshape, transpose


@reads("Identity", moves=True)
def identity(x: Value, /) -> Value:
    return x


@reads("Dropout", moves=True)
def dropout(x: Value, /, ratio: Any = 0.5, training_mode: Constant | None = None, *, seed: int = 0) -> Value:
    """At inference, where it does nothing."""
    require(training_mode=(bool(training_mode), [False]))
    return x


@reads("Reshape", moves=True)
def reshape_(x: Value, shape: Constant, /, *, allowzero: int = 0) -> Value:
    return reshape(x, [n or (0 if allowzero else x.shape[axis]) for axis, n in enumerate(integers(shape))])


@reads("Flatten", moves=True)
def flatten(x: Value, /, *, axis: int = 1) -> Value:
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@reads("Squeeze", moves=True)
def squeeze(x: Value, /, axes: Constant | None = None) -> Value:
    return moves.squeeze(x, None if axes is None else integers(axes) or None)


@reads("Unsqueeze", moves=True)
def unsqueeze(x: Value, /, axes: Constant) -> Value:
    return moves.unsqueeze(x, axes)


@reads("Transpose", moves=True)
def transpose_(x: Value, /, *, perm: list[int] | None = None) -> Value:
    return transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@reads("Concat", moves=True)
def concat(*parts: Value, axis: int) -> Value:
    return moves.concatenate(parts, axis)


@reads("Split", moves=True)
def split_(
    x: Value,
    /,
    split: Constant | None = None,
    *,
    node: SourceNode,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    require(num_outputs=(num_outputs, [None, node.outputs]))
    extent = x.shape[axis_of(axis, x.ndim)]
    size = math.ceil(extent / node.outputs)
    even = [max(min(size, extent - index * size), 0) for index in range(node.outputs)]
    return moves.split(x, axis, even if split is None or not np.size(split) else integers(split))


@reads("SplitToSequence", label="split")
def split_to_sequence(
    x: Value, split: Constant | None = None, /, *, axis: int = 0, keepdims: int = 1
) -> tuple[Value, ...]:
    extent = x.shape[axis_of(axis, x.ndim)]
    if split is not None and split.ndim:
        return tuple(moves.split(x, axis, integers(split)))
    size = 1 if split is None else split.item()
    parts = moves.split(x, axis, [min(size, extent - start) for start in range(0, extent, size)])
    return tuple(part if keepdims or split is not None else moves.squeeze(part, axis) for part in parts)


@reads("SequenceConstruct", "SequenceEmpty")
def sequence_construct(*items: Value, dtype: int = 1) -> tuple[Value, ...]:
    return items


@reads("SequenceAt")
def sequence_at(items: Any, position: Constant, /) -> Value:
    return _sequence(items)[position.item()]


@reads("SequenceInsert")
def sequence_insert(items: Any, item: Value, position: Constant | None = None, /) -> tuple[Value, ...]:
    place = len(_sequence(items)) if position is None else position.item()
    return *items[:place], item, *items[place:]


@reads("SequenceLength")
def sequence_length(items: Any, /) -> Value:
    """Folded at compile time."""
    return np.array(len(_sequence(items)), np.int64)


@reads("ConcatFromSequence", label="concat", moves=True)
def concat_from_sequence(items: Any, /, *, axis: int, new_axis: int = 0) -> Value:
    return moves.concatenate([moves.unsqueeze(x, axis) if new_axis else x for x in _sequence(items)], axis)


def _sequence(items: Any) -> tuple[Value, ...]:
    if not isinstance(items, tuple):
        raise InputError("its input is not a sequence")
    return items


@reads("Slice", moves=True)
def slice_(
    x: Value, /, starts: Constant, ends: Constant, axes: Constant | None = None, steps: Constant | None = None
) -> Value:
    count, cuts = np.size(starts), {}
    lists = starts, ends, range(count) if axes is None else axes, [1] * count if steps is None else steps
    for start, end, axis, step in zip(*map(integers, lists), strict=True):
        axis = axis_of(axis, x.ndim)
        cuts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return moves.crop(x, cuts)


@reads("Expand", moves=True)
def expand(x: Value, shape: Constant, /) -> Value:
    return moves.expand(x, integers(shape))


@reads("Tile", moves=True)
def tile(x: Value, repeats: Constant, /) -> Value:
    return moves.tile(x, integers(repeats))


@reads("Pad")
def pad(
    x: Value,
    /,
    pads: Constant,
    value: Constant | None = None,
    axes: Constant | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
) -> Value:

    chosen = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in integers(axes)]
    margins = np.zeros((2, x.ndim), np.int64)
    margins[:, chosen] = np.reshape(integers(pads), (2, len(chosen)))
    filler = 0 if value is None or not np.size(value) else real(np.asarray(value)).item()
    return moves.pad(x, integers(margins[0]), integers(margins[1]), mode, real_value(filler, like=x))


@reads("DepthToSpace", moves=True)
def depth_to_space(x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (batch, _, height, width), n = x.shape, blocksize
    depth, axes = ((n, n, -1), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, n, n), (0, 1, 4, 2, 5, 3))
    return moves.regroup(x, (batch, *depth, height, width), axes, (batch, -1, height * n, width * n))


@reads("SpaceToDepth", moves=True)
def space_to_depth(x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    (batch, depth, height, width), n = x.shape, blocksize
    axes = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return moves.regroup(
        x, (batch, depth, height // n, n, width // n, n), axes, (batch, -1, height // n, width // n)
    )


Mode = Literal["nearest", "linear", "bilinear", "cubic"]


@reads("Upsample", label="resize", moves=True)
def upsample(x: Value, /, scales: Constant, *, node: SourceNode, mode: Mode = "nearest") -> Value:
    return resize(x, np.asarray(scales), node=node, mode=mode)


Transformation = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
]
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


@reads("Resize", moves=True)
def resize(
    x: Value,
    roi: Constant | None = None,
    scales: Constant | None = None,
    sizes: Constant | None = None,
    /,
    *,
    node: SourceNode,
    mode: Mode = "nearest",
    coordinate_transformation_mode: Transformation = "half_pixel",
    nearest_mode: Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"] = "round_prefer_floor",
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    antialias: int = 0,
    exclude_outside: int = 0,
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0.0,
) -> Value:
    """`extrapolation_value` makes no difference in these modes."""

    is_old = node.opset < 11 or node.operator == "Upsample"
    if is_old:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    chosen = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    extents = np.array([x.shape[axis] for axis in chosen], np.float32)
    if sizes is not None and sizes.size:
        counts, factors = sizes, sizes.astype(np.float32) / extents
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            counts = np.floor(factors * extents + 0.5)
    elif scales is not None:
        factors = scales.astype(np.float32)
        counts = np.floor(extents * factors)
    else:
        raise InputError("it has neither scales nor sizes")
    capacity.check_shape(integers(counts))
    places = {
        axis: _source_places(coordinate_transformation_mode, x.shape[axis], count, factor)
        for axis, count, factor in zip(chosen, integers(counts), factors, strict=True)
        if factor != 1
    }
    if mode == "cubic" or (antialias and mode != "nearest"):
        for axis, wanted in places.items():
            width = max(1 / float(factors[list(chosen).index(axis)]), 1) if antialias else 1
            curve = cubic_coeff_a if mode == "cubic" else None
            x = resizing.filtered(x, axis, wanted, width, curve, bool(exclude_outside))
        return x
    if mode != "nearest":
        return resizing.interpolate(x, places)
    for axis, wanted in places.items():
        shrinks = factors[list(chosen).index(axis)] < 1
        rounding = _ROUNDINGS[("ceil" if shrinks else "floor") if is_old else nearest_mode]
        x = moves.take(x, axis, np.clip(rounding(wanted), 0, x.shape[axis] - 1).astype(np.int64))
    return x


def _source_places(mode: str, extent: int, count: int, factor: np.float32) -> np.ndarray:
    """In float32, as onnxruntime has them: exporters' ties depend on it."""
    places = np.arange(count, dtype=np.float32)
    centred = (places + 0.5) / factor - 0.5
    by_mode = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + extent / 2 * (1 - count / (factor * extent)),
        "pytorch_half_pixel": centred * (count > 1),
        "tf_half_pixel_for_nn": (places + 0.5) / factor,
        "align_corners": places * (extent - 1) / max(count - 1, 1),
        "asymmetric": places / factor,
    }

    return by_mode[mode]
