"""TFLite operators that compute. See `Operator` for how to read the signatures.

`quantized_bias_type`, `pot_scale_int16` and `asymmetric_quantize_inputs` only choose how LiteRT rounds.
Every value of theirs has the same real meaning, which is what a graph holds.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.readers import layers, moves, windows
from opq_embed.readers.constants import Constant, integers
from opq_embed.readers.tflite.file import TRANSPOSED_WITH_BIAS
from opq_embed.readers.translation import Operators, SourceNode, require
from opq_embed.readers.values import Value, reshape

OPERATORS = Operators()
reads = OPERATORS.reads

INPUTS_OF_BIAS = {  # the positions of the input, the weights and the bias
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
    "SVDF": (4, 2, 3),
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
    "ROUND": partial(layers.unary, function="round"),
    "FLOOR": partial(layers.unary, function="floor"),
    "CEIL": layers.ceiling,
}


def fused(function: str, x: Value) -> Value:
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
    quantized_bias_type: str = "float32",
) -> Value:
    """With groups."""
    window = windows.sliding(
        weights.shape[1:-1], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    )
    return fused(
        fused_activation_function, windows.convolution(x, weights, bias, _padded(window, x, padding))
    )


@reads("CONV_3D", label="conv")
def conv_3d(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Fused,
) -> Value:
    depth = windows.sliding(weights.shape[:1], [stride_d], [dilation_d_factor])
    depth = _padded(depth, moves.expand(np.zeros(()), (1, 1, x.shape[1], 1)), padding)
    window = windows.sliding(weights.shape[1:3], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    filters = windows.flat_filters(np.moveaxis(weights, -1, 0))
    y = windows.through_depth(
        x, depth, lambda image: windows.convolution(image, filters, bias, _padded(window, image, padding))
    )
    return fused(fused_activation_function, y)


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
    return fused(fused_activation_function, y)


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
    quantized_bias_type: str,
) -> Value:
    shape = integers(output_shape)
    window = windows.sliding(weights.shape[1:-1], (stride_h, stride_w))
    window = _padded(window, moves.expand(np.zeros(()), shape), padding)
    y = windows.transposed_convolution(x, weights, bias, window, shape[1:3])
    return fused(fused_activation_function, y)


@reads(TRANSPOSED_WITH_BIAS, label="transposed_conv")
def transposed_conv_with_bias(
    x: Value, weights: Constant, bias: Constant, /, *, padding: Padding, stride_h: int, stride_w: int
) -> Value:
    """MediaPipe's."""
    window = windows.sliding(weights.shape[1:-1], (stride_h, stride_w))
    if padding == "SAME" and window.size != window.stride:
        raise InputError("padding=SAME is supported only if the window is the stride")
    output = [
        (n - 1) * step + size for n, step, size in zip(x.shape[1:3], window.stride, window.size, strict=True)
    ]
    return windows.transposed_convolution(x, weights, bias, window, output)


@reads("FULLY_CONNECTED", label="dense")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Constant | None = None,
    /,
    *,
    fused_activation_function: Fused = "NONE",
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: str = "float32",
) -> Value:

    depth = weights.shape[-1]
    rows = x if x.shape[-1:] == (depth,) else reshape(x, (-1, depth))
    if isinstance(weights, np.ndarray):
        y = layers.dense(rows, weights, bias)
    else:
        y = layers.matmul(rows, layers.swap_last_axes(weights), bias)
    return fused(fused_activation_function, y if keep_num_dims else reshape(y, (-1, weights.shape[0])))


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
    return fused(fused_activation_function, windows.pool(x, function, window))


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
    return fused(fused_activation_function, layers.binary(function, a, b))


@reads("ADD_N", label="add")
def add_n(total: Value, /, *others: Value) -> Value:
    for x in others:
        total = layers.binary("add", total, x)
    return total


@reads("SQUARED_DIFFERENCE")
def squared_difference(a: Value, b: Value, /) -> Value:
    return _ACTIVATIONS["SQUARE"](layers.binary("subtract", a, b))


@reads(*(name for name in _ACTIVATIONS if name != "NONE"))
def activation(x: Value, /, *, node: SourceNode) -> Value:
    return _ACTIVATIONS[node.operator](x)


@reads("LEAKY_RELU")
def leaky_relu(x: Value, /, *, alpha: float = 0.0) -> Value:
    return layers.unary(x, "leaky_relu", alpha)


@reads("LOCAL_RESPONSE_NORMALIZATION", label="norm")
def local_response(x: Value, /, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    return windows.local_response(x, 2 * radius + 1, bias, alpha * (2 * radius + 1), beta)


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
    """To float, bool or an integer type. 8 and 16 bits saturate."""
    return x


# The reader runs the rest itself, as they work on its variables and subgraphs.


@reads("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE", "CALL_ONCE")
def variable(
    *inputs: Value, container: bytes = b"", shared_name: bytes = b"", init_subgraph_index: int = 0
) -> None:
    """State that is kept between runs."""


@reads("WHILE")
def loop(*inputs: Value, cond_subgraph_index: int, body_subgraph_index: int) -> None:
    """A fixed number of steps. One that is a recurrent layer becomes that; any other is unrolled."""


@reads("IF")
def if_(condition: Value, /, *inputs: Value, then_subgraph_index: int, else_subgraph_index: int) -> None:
    """A constant condition chooses at compile time. With one that depends on the data, both branches run."""


@reads("STABLEHLO_COMPOSITE", label="composite")
def composite(*inputs: Value, decomposition_subgraph_index: int) -> None:
    """Read as the subgraph that defines it."""
