"""What each TFLite operator means. See `Operator` for how to read the signatures.

`quantized_bias_type`, `pot_scale_int16` and `asymmetric_quantize_inputs` only choose how LiteRT rounds.
Every value of theirs has the same real meaning, which is what a graph holds.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from opq_embed import limits
from opq_embed.errors import InputError
from opq_embed.readers import layers, moves, recurrent, windows
from opq_embed.readers.constants import Constant, integers, joined, real, scaled
from opq_embed.readers.translation import Operators, SourceNode, require
from opq_embed.readers.values import Activation, Value, axis_of, reshape, transpose
from opq_embed.window import Window

OPERATORS = Operators()
reads = OPERATORS.reads

LSTM_STATE_INPUTS = (18, 19)
INPUTS_OF_BIAS = {  # the positions of the input, the weights and the bias
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}

Padding = Literal["SAME", "VALID"]
# The schema also allows TANH, which LiteRT's kernels skip: no reading of that is safe.
Fused = Literal["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": partial(layers.clamp, low=0),
    "RELU6": partial(layers.clamp, low=0, high=6),
    "RELU_N1_TO_1": partial(layers.clamp, low=-1, high=1),
    "RELU_0_TO_1": partial(layers.clamp, low=0, high=1),
    "TANH": partial(layers.unary, function="tanh"),
    "LOGISTIC": partial(layers.unary, function="sigmoid"),
    "HARD_SWISH": partial(layers.unary, function="hard_swish"),
    "EXP": partial(layers.unary, function="exp"),
    "ABS": partial(layers.unary, function="leaky_relu", slope=-1.0),
    "NEG": lambda x: layers.binary("multiply", x, -1),
    "SQUARE": lambda x: layers.binary("multiply", x, x),
    "ELU": layers.elu,
}


def _fused(function: Fused, x: Value) -> Value:

    return _ACTIVATIONS[function](x)


def _padded(window: Window, x: Value, padding: Padding) -> Window:

    return windows.same_padding(window, x) if padding == "SAME" else window


@reads("CONV_2D", label="conv")
def conv(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Fused,
    quantized_bias_type: int = 0,
) -> Value:
    """With groups."""
    window = windows.sliding(
        weights.shape[1:-1], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    )
    return _fused(
        fused_activation_function, windows.convolution(x, weights, bias, _padded(window, x, padding))
    )


@reads("DEPTHWISE_CONV_2D", label="depthwise")
def depthwise(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    depth_multiplier: int,
    fused_activation_function: Fused,
) -> Value:
    require(depth_multiplier=(depth_multiplier, [0, weights.shape[3] // x.shape[3]]))  # 0: see the weights
    window = windows.sliding(
        weights.shape[1:-1], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    )
    y = windows.convolution(x, weights.transpose(3, 1, 2, 0), bias, _padded(window, x, padding))
    return _fused(fused_activation_function, y)


@reads("TRANSPOSE_CONV", label="transposed_conv")
def transposed_conv(
    output_shape: Constant,
    weights: Constant,
    x: Value,
    bias: Constant | None = None,
    /,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    fused_activation_function: Fused,
    quantized_bias_type: int,
) -> Value:
    shape = integers(output_shape)
    window = windows.sliding(weights.shape[1:-1], (stride_h, stride_w))
    window = _padded(window, moves.expand(np.zeros(()), shape), padding)
    y = windows.transposed_convolution(x, weights, bias, window, shape[1:3])
    return _fused(fused_activation_function, y)


@reads("FULLY_CONNECTED", label="dense")
def fully_connected(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    fused_activation_function: Fused = "NONE",
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Value:

    depth = weights.shape[-1]
    y = layers.dense(x if x.shape[-1:] == (depth,) else reshape(x, (-1, depth)), weights, bias)
    return _fused(fused_activation_function, y if keep_num_dims else reshape(y, (-1, len(weights))))


@reads("BATCH_MATMUL", label="dense")
def batch_matmul(
    a: Value,
    b: Value,
    /,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    """One side is a constant matrix."""
    return layers.matmul(layers.swap_last_axes(a) if adj_x else a, layers.swap_last_axes(b) if adj_y else b)


@reads("AVERAGE_POOL_2D", "MAX_POOL_2D", label="pool")
def pool(
    x: Value,
    /,
    *,
    node: SourceNode,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: Fused,
) -> Value:
    window = _padded(windows.sliding((filter_height, filter_width), (stride_h, stride_w)), x, padding)
    function = "max" if node.operator == "MAX_POOL_2D" else "average"
    return _fused(fused_activation_function, windows.pool(x, function, window))


@reads("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
def reduce(x: Value, axes: Constant, /, *, node: SourceNode, keep_dims: bool = False) -> Value:
    function = {"MEAN": "average", "SUM": "sum", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}[node.operator]
    y = layers.reduce(x, function, axes, keep_dims)
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and x.dtype.kind == "i":
        return np.asarray(np.trunc(y) if function == "average" else np.rint(y), x.dtype)
    return y


@reads("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "PRELU")
def binary(
    a: Value,
    b: Value,
    /,
    *,
    node: SourceNode,
    fused_activation_function: Fused = "NONE",
    pot_scale_int16: bool = True,
) -> Value:
    """With broadcasting."""
    function = {"SUB": "subtract", "MUL": "multiply"}.get(node.operator, node.operator.lower())
    return _fused(fused_activation_function, layers.binary(function, a, b))


@reads("ADD_N", label="add")
def add_n(total: Value, /, *others: Value) -> Value:
    for x in others:
        total = layers.binary("add", total, x)
    return total


@reads("SQUARED_DIFFERENCE")
def squared_difference(a: Value, b: Value, /) -> Value:
    return _ACTIVATIONS["SQUARE"](layers.binary("subtract", a, b))


@reads("DIV")
def divide(x: Value, divisor: Constant, /, *, fused_activation_function: Fused = "NONE") -> Value:
    if isinstance(x, np.ndarray) and x.dtype.kind == "i":
        limits.check_shape(np.broadcast_shapes(x.shape, divisor.shape))
        return _fused(fused_activation_function, np.asarray(x / divisor).astype(x.dtype))
    return _fused(fused_activation_function, layers.divide(x, divisor))


@reads(*(name for name in _ACTIVATIONS if name != "NONE"))
def activation(x: Value, /, *, node: SourceNode) -> Value:
    return _ACTIVATIONS[node.operator](x)


@reads("LEAKY_RELU")
def leaky_relu(x: Value, /, *, alpha: float = 0.0) -> Value:
    return layers.unary(x, "leaky_relu", alpha)


@reads("SOFTMAX", "LOG_SOFTMAX")
def softmax(x: Value, /, *, node: SourceNode, beta: float = 1.0) -> Value:
    return layers.softmax(
        x if beta == 1 else layers.binary("multiply", x, beta), log=node.operator != "SOFTMAX"
    )


@reads("ARG_MAX", "ARG_MIN")
def argmax(x: Value, axis: Constant, /, *, node: SourceNode, output_type: str = "int32") -> Value:
    """The index is stored like any other output, whatever `output_type` is."""
    return layers.argmax(x if node.operator == "ARG_MAX" else layers.binary("multiply", x, -1), axis)


@reads("QUANTIZE", "DEQUANTIZE")
def quantize(x: Value, /) -> Value:
    """The range is kept as a clamp."""
    return x


@reads("CAST")
def cast(x: Value, /, *, in_data_type: str = "float32", out_data_type: str = "float32") -> Value:
    """To float, of an index, or of constants."""
    return x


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
    return _fused(fused_activation_function, moves.concatenate(parts, axis))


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


@reads("GATHER", moves=True)
def gather(x: Value, indices: Constant, /, *, axis: int = 0, batch_dims: Literal[0] = 0) -> Value:

    return moves.take(x, axis, indices)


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
    limits.check_shape(integers(size))
    for axis, count in zip((1, 2), integers(size), strict=True):
        extent, corner = x.shape[axis], int(align_corners and count > 1)
        scale = np.float32(extent - corner) / np.float32(count - corner)
        places = (np.arange(count, dtype=np.float32) + np.float32(0.5 * half_pixel_centers)) * scale
        nearest = np.floor(places.astype(np.float64) + 0.5 * align_corners).astype(np.int64)
        x = moves.take(x, axis, np.minimum(nearest, extent - 1))
    return x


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


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", label="lstm")
def lstm(
    x: Value,
    /,
    *operands: Value | None,
    fused_activation_function: Literal["TANH"],
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
    diagonal_recurrent_tensors: Literal[False],
) -> list[Value]:
    """Keeps its state between runs. Tanh activation; no peepholes, projection or layer normalization."""

    extras = {
        "peepholes": operands[8:11],
        "a projection": operands[15:17],
        "layer normalization": operands[19:],
    }
    if present := [name for name, parts in extras.items() if any(part is not None for part in parts)]:
        raise InputError(f"it has {' and '.join(present)}, which is not supported")
    inward, across, bias = (_gates(operands[start : start + 4]) for start in (0, 4, 11))
    axes = (0, 1, 2) if time_major else (1, 0, 2)
    hidden, cell = (reshape(state, (-1, across.shape[1])) for state in operands[17:19] if state is not None)
    cell_range = cell.stored.limits[1] if isinstance(cell, Activation) else math.inf  # of a quantized cell
    sequence, *state = recurrent.lstm(
        transpose(x, axes),
        (inward, bias),
        across,
        hidden,
        cell,
        cell_clip=min(cell_clip, cell_range) if cell_clip > 0 else cell_range,
    )
    return [transpose(sequence, axes), *state]


def _gates(parts: tuple[Value | None, ...]) -> Constant:
    given = [part for part in parts if isinstance(part, np.ndarray)]
    if len(given) < 3 + (parts[0] is not None):
        raise InputError("its weights are computed at run time, but must be constant")
    # A coupled input gate is 1 - sigmoid(f), which is sigmoid(-f).
    return joined(given if len(given) == 4 else [scaled(given[0], -1), *given])


@reads("SHAPE")
def shape_(x: Value, /, *, out_type: str = "int32") -> Value:
    """Folded at compile time."""
    return np.array(x.shape, np.int64)


@reads("ZEROS_LIKE")
def zeros_like(x: Value, /) -> Value:
    """Folded at compile time."""
    return np.zeros(x.shape, np.float32 if isinstance(x, Activation) else real(x).dtype)


_FOLDED: dict[str, Callable[..., Constant]] = {
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LOGICAL_AND": np.logical_and,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SELECT_V2": np.where,
}


@reads(*_FOLDED)
def folded(*inputs: Value, node: SourceNode) -> Value:
    """Only of constants and shapes, at compile time."""
    constants = [real(x) for x in inputs if isinstance(x, np.ndarray)]
    if len(constants) < len(inputs):
        raise InputError("the operator is supported only on constants and shapes")
    limits.check_shape(np.broadcast_shapes(*(x.shape for x in constants)))
    return np.asarray(_FOLDED[node.operator](*constants))


@reads("REDUCE_PROD")
def product(x: Constant, axes: Constant, /, *, keep_dims: bool = False) -> Value:
    """Only of constants and shapes, at compile time."""
    return np.asarray(np.prod(real(x), tuple(integers(axes)), keepdims=keep_dims))


# The reader runs the rest itself, as they work on its variables and subgraphs.


@reads("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
def variable(
    *inputs: Value, container: bytes = b"", shared_name: bytes = b"", init_subgraph_index: int = 0
) -> None:
    """State that is kept between runs."""


@reads("WHILE")
def loop(*inputs: Value, cond_subgraph_index: int, body_subgraph_index: int) -> None:
    """A fixed number of steps. A GRU or LSTM becomes that layer; any other loop is unrolled."""
