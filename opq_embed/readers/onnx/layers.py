"""ONNX operators that compute. A parameter after the `/` is an input, or in older opsets an attribute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.readers import layers, moves, recurrent, windows
from opq_embed.readers.constants import Constant, finite, integers, real, scaled
from opq_embed.readers.onnx.types import reads, real_value
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Value, axis_of, move_axis, reshape, transpose

Ints = list[int] | None
AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def _to_image(x: Value) -> Value:
    """[batch, channels, (height,) width] as [batch, height, width, channels]; weights likewise."""
    if x.ndim not in (3, 4):
        raise InputError(f"it is {x.ndim - 2}-D, and only 1-D and 2-D are supported")
    last = move_axis(x, 1, -1)
    return last if x.ndim == 4 else moves.unsqueeze(last, 1)


def _from_image(y: Value, rank: int) -> Value:
    return move_axis(y if rank == 4 else moves.squeeze(y, 1), -1, 1)


def _window(
    image: Value, size: Sequence[int], strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad
) -> Window:

    rank, pads = len(size), pads or [0] * 2 * len(size)
    if (auto_pad not in ("", "NOTSET") and any(pads)) or len(pads) != 2 * rank:
        raise InputError(f"pads={pads} do not go with auto_pad={auto_pad} and a {rank}-D window")
    window = windows.sliding(size, strides or [1], dilations or [1])
    if auto_pad.startswith("SAME"):
        return windows.same_padding(window, image, extra_first=auto_pad == "SAME_LOWER")
    return replace(window, before=windows.pair(pads[:rank], 0), after=windows.pair(pads[rank:], 0))


@reads("Conv")
def conv(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """1-D and 2-D."""
    image, size = _to_image(x), list(weights.shape[2:])
    require(kernel_shape=(kernel_shape, [None, size]), group=(group, [x.shape[1] // weights.shape[1]]))
    window = _window(image, size, strides, dilations, pads, auto_pad)
    return _from_image(windows.convolution(image, np.asarray(_to_image(weights)), bias, window), x.ndim)


@reads("ConvTranspose", label="transposed_conv")
def conv_transpose(
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    /,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """1-D and 2-D."""
    image, size = _to_image(x), list(weights.shape[2:])
    require(kernel_shape=(kernel_shape, [None, size]))
    window = _window(image, size, strides, dilations, pads, auto_pad)
    extents = np.array(image.shape[1:3])
    full = (extents - 1) * window.stride + window.span + windows.pair(output_padding or [0], 0)
    if output_shape or auto_pad.startswith("SAME"):
        output = (
            np.array(windows.pair(output_shape[-len(size) :], 1)) if output_shape else extents * window.stride
        )
        cut = np.maximum(full - output, 0)
        window = replace(
            window, before=windows.pair(cut // 2 if auto_pad == "SAME_UPPER" else cut - cut // 2, 0)
        )
        output = output if output_shape else full - cut
    else:
        output = full - window.before - window.after
    if len(weights) != x.shape[1]:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit its {x.shape[1]} channels")
    by_output = (
        weights.reshape(group, -1, *weights.shape[1:])
        .swapaxes(1, 2)
        .reshape(-1, len(weights) // group, *size)
    )
    y = windows.transposed_convolution(image, np.asarray(_to_image(by_output)), bias, window, output.tolist())
    return _from_image(y, x.ndim)


@reads("MaxPool", "AveragePool", label="pool")
def pool(
    x: Value,
    /,
    *,
    node: SourceNode,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Value:
    """1-D and 2-D. No output of indices, which is all that `storage_order` applies to."""
    image = _to_image(x)
    window = _window(image, kernel_shape, strides, dilations, pads, auto_pad)
    counted = (*window.before, *window.after) if count_include_pad else (0, 0, 0, 0)
    if ceil_mode:
        window = replace(
            window, after=windows.pair([_ceiling_padding(image, window, axis) for axis in (0, 1)], 0)
        )
    function = "max" if node.operator == "MaxPool" else "average"
    return _from_image(windows.pool(image, function, window, counted), x.ndim)


def _ceiling_padding(image: Value, window: Window, axis: int) -> int:
    """Enough for one more, partial window, unless that would start past the image."""
    end, stride, span = window.before[axis] + image.shape[1 + axis], window.stride[axis], window.span[axis]
    last_start = math.ceil((end + window.after[axis] - span) / stride) * stride
    return max(last_start - stride * (last_start >= end) + span - end, 0)


@reads("GlobalAveragePool", "GlobalMaxPool", label="pool")
def global_pool(x: Value, /, *, node: SourceNode) -> Value:
    return layers.reduce(x, "max" if "Max" in node.operator else "average", range(2, x.ndim), keep=True)


@reads("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
def reduce(
    x: Value,
    /,
    axes: Constant | None = None,
    *,
    node: SourceNode,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [] if axes is None else integers(axes)
    function = node.operator.removeprefix("Reduce").lower().replace("mean", "average")
    return layers.reduce(x, function, chosen or range(0 if noop_with_empty_axes else x.ndim), bool(keepdims))


@reads("Gemm", label="dense")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """One of the matrices is constant."""
    a, b = layers.swap_last_axes(a) if transA else a, layers.swap_last_axes(b) if transB else b
    if isinstance(b, np.ndarray) and isinstance(c, np.ndarray) and c.shape[-1:] in ((), (c.size,)):
        return layers.matmul(a, scaled(b, alpha), real(c) * beta)
    y = layers.binary("multiply", layers.matmul(a, b), alpha)
    return y if c is None else layers.binary("add", y, layers.binary("multiply", c, beta))


@reads("MatMul", label="dense")
def matmul(a: Value, b: Value, /) -> Value:
    """One side is a constant matrix or vector."""
    return layers.matmul(a, b)


@reads("BatchNormalization", label="batch_norm")
def batch_normalization(
    x: Value,
    scale: Constant,
    bias: Constant,
    mean: Constant,
    variance: Constant,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: Literal[0] = 0,
) -> Value:
    """At inference, where `momentum` has no effect."""

    shape = (-1, *[1] * (x.ndim - 2)) if spatial else x.shape[1:]
    scale, bias, mean, variance = (
        finite(each).astype(np.float64).reshape(shape) for each in (scale, bias, mean, variance)
    )
    factor = scale / np.sqrt(variance + epsilon)
    return layers.affine(x, factor, bias - mean * factor)


_BINARY = {"Add": "add", "Sum": "add", "Mean": "add", "Sub": "subtract", "Mul": "multiply"}
_BINARY |= {"Max": "maximum", "Min": "minimum", "PRelu": "prelu"}


@reads(*_BINARY)
def binary(*operands: Value, node: SourceNode) -> Value:
    """With broadcasting."""
    y = functools.reduce(functools.partial(layers.binary, _BINARY[node.operator]), operands)
    return layers.binary("multiply", y, 1 / len(operands)) if node.operator == "Mean" else y


@reads("Div")
def divide(x: Value, divisor: Constant, /) -> Value:
    return layers.divide(x, divisor)


@reads("Pow")
def power(x: Value, exponent: Constant, /) -> Value:
    """Squares only."""
    require(exponent=(real(exponent).ravel()[:8].tolist(), [[2]]))
    return moves.with_rank(layers.binary("multiply", x, x), max(x.ndim, exponent.ndim))


_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": functools.partial(layers.clamp, low=0),
    "Sigmoid": functools.partial(layers.unary, function="sigmoid"),
    "Tanh": functools.partial(layers.unary, function="tanh"),
    "HardSwish": functools.partial(layers.unary, function="hard_swish"),
    "Exp": functools.partial(layers.unary, function="exp"),
    "Abs": functools.partial(layers.unary, function="leaky_relu", slope=-1.0),
    "Neg": lambda x: layers.binary("multiply", x, -1),
}


@reads(*_ACTIVATIONS)
def activation(x: Value, /, *, node: SourceNode) -> Value:
    return _ACTIVATIONS[node.operator](x)


@reads("Clip")
def clip(x: Value, /, min: Constant | None = None, max: Constant | None = None) -> Value:
    low, high = (
        limit if bound is None else float(real(np.asarray(bound)).item())
        for bound, limit in ((min, -math.inf), (max, math.inf))
    )
    return layers.clamp(x, real_value(low, like=x), real_value(high, like=x))


@reads("LeakyRelu", label="leaky_relu")
def leaky_relu(x: Value, /, *, alpha: float = 0.01) -> Value:
    return layers.unary(x, "leaky_relu", alpha)


@reads("Elu")
def elu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return layers.elu(x, alpha)


@reads("HardSigmoid", label="hard_sigmoid")
def hard_sigmoid(x: Value, /, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return layers.clamp(layers.affine(x, alpha, beta), 0, 1)


@reads("Swish")
def swish(x: Value, /, *, alpha: float = 1.0) -> Value:
    return layers.binary("multiply", x, layers.unary(layers.binary("multiply", x, alpha), "sigmoid"))


@reads("Softmax", "LogSoftmax")
def softmax(x: Value, /, *, node: SourceNode, axis: int | None = None) -> Value:
    log = node.operator == "LogSoftmax"
    if node.opset >= 13:
        return layers.softmax(x, -1 if axis is None else axis, log)
    start = axis_of(1 if axis is None else axis, x.ndim)  # older opsets flatten from the axis on
    return reshape(layers.softmax(reshape(x, (*x.shape[:start], -1)), -1, log), x.shape)


@reads("LSTM")
def lstm(
    x: Value,
    weights: Constant,
    recurrence: Constant,
    bias: Constant | None = None,
    sequence_lens: Constant | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    peepholes: Constant | None = None,
    /,
    *,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    """Either or both directions. Default activations; no peepholes or shorter sequences."""
    require(activations=(_lower(activations), [[], ["sigmoid", "tanh", "tanh"] * len(weights)]))
    require(hidden_size=(hidden_size, [None, recurrence.shape[2]]))
    if peepholes is not None and real(peepholes).any():
        raise InputError("its input 'P' (peepholes) is not supported")
    gates = np.arange(weights.shape[1]).reshape(4, -1)[[0, 2, 3, 1]].ravel()  # from i, o, f, c

    def one_way(index: int, x: Value, states: list[Value], reverse: bool) -> list[Value]:
        total = None if bias is None else finite(bias)[index].reshape(2, -1).sum(axis=0)[gates]
        return recurrent.lstm(
            x, (weights[index][gates], total), recurrence[index][gates], states[0], states[1], reverse
        )

    return _directions(one_way, x, [hidden, cell], recurrence, sequence_lens, direction, layout)


@reads("GRU")
def gru(
    x: Value,
    weights: Constant,
    recurrence: Constant,
    bias: Constant | None = None,
    sequence_lens: Constant | None = None,
    hidden: Value | None = None,
    /,
    *,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    """Either or both directions. Default activations; no shorter sequences."""
    require(activations=(_lower(activations), [[], ["sigmoid", "tanh"] * len(weights)]))
    require(hidden_size=(hidden_size, [None, recurrence.shape[2]]))

    def one_way(index: int, x: Value, states: list[Value], reverse: bool) -> list[Value]:
        inward, across = (None, None) if bias is None else bias[index].reshape(2, -1)
        return recurrent.gru(
            x,
            (weights[index], inward),
            (recurrence[index], across),
            states[0],
            reverse,
            bool(linear_before_reset),
        )

    return _directions(one_way, x, [hidden], recurrence, sequence_lens, direction, layout)


def _lower(names: list[str] | None) -> list[str]:
    return [name.lower() for name in names or []]


def _directions(
    one_way: Callable[[int, Value, list[Value], bool], list[Value]],
    x: Value,
    states: list[Value | None],
    recurrence: Constant,
    sequence_lens: Constant | None,
    direction: str,
    layout: int,
) -> list[Value]:
    require(direction=(direction, ["bidirectional"] if len(recurrence) == 2 else ["forward", "reverse"]))

    axes = (1, 0, 2) if layout else (0, 1, 2)
    x = transpose(x, axes)
    if sequence_lens is not None and (sequence_lens != x.shape[0]).any():
        raise InputError("its input 'sequence_lens' cuts a sequence short, which is not supported")
    zeros = moves.expand(np.zeros((), np.float32), (len(recurrence), x.shape[1], recurrence.shape[2]))
    starts = [zeros if state is None else transpose(state, axes) for state in states]
    ways = [
        one_way(
            index,
            x,
            [moves.take(start, 0, np.array(index)) for start in starts],
            index > 0 or direction == "reverse",
        )
        for index in range(len(recurrence))
    ]
    sequence, *last = (
        moves.concatenate([moves.unsqueeze(y, -3) for y in both], -3) for both in zip(*ways, strict=True)
    )
    return [transpose(sequence, (2, 0, 1, 3)) if layout else sequence, *(transpose(y, axes) for y in last)]
