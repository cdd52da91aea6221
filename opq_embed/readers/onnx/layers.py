"""ONNX operators that compute. A parameter after the `/` is an input, or in older opsets an attribute."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.readers import formulas, layers, moves, sums, windows
from opq_embed.readers.constants import Constant, finite, integers, real, scaled
from opq_embed.readers.onnx.types import reads, real_value
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Activation, Value, axis_of, move_axis, reshape

Ints = list[int] | None
AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


def _to_image(x: Value) -> Value:
    """[batch, channels, (height,) width] as [batch, height, width, channels]; weights likewise."""
    if x.ndim not in (3, 4):
        raise InputError(f"it is {x.ndim - 2}-D, and that is not supported")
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


def _depth_and_plane(**lists: Ints) -> tuple[dict[str, Any], dict[str, Any]]:
    """A 3-D window's attributes, as those of one along its first axis and one across the other two."""
    along = {name: each and each[::3] for name, each in lists.items()}
    return along, {name: each and each[1:3] + each[4:] for name, each in lists.items()}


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
    """1-D to 3-D."""
    size = list(weights.shape[2:])
    require(kernel_shape=(kernel_shape, [None, size]), group=(group, [x.shape[1] // weights.shape[1]]))
    if x.ndim == 5:
        along, across = _depth_and_plane(size=size, strides=strides, dilations=dilations, pads=pads)
        filters = windows.flat_filters(np.moveaxis(weights, 1, -1))
        depth = _window(moves.expand(np.zeros(()), (1, 1, x.shape[2], 1)), auto_pad=auto_pad, **along)

        def plane(image: Value) -> Value:
            return windows.convolution(image, filters, bias, _window(image, auto_pad=auto_pad, **across))

        return move_axis(windows.through_depth(move_axis(x, 1, -1), depth, plane), -1, 1)
    image = _to_image(x)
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
    """1-D to 3-D. No output of indices, which is all that `storage_order` applies to."""
    if x.ndim == 5:
        if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
            raise InputError("runtimes disagree on ceil_mode with count_include_pad and dilations")
        along, across = _depth_and_plane(
            kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads
        )
        each = functools.partial(
            pool, node=node, auto_pad=auto_pad, ceil_mode=ceil_mode, count_include_pad=count_include_pad
        )
        (batch, channels, depth), planes = x.shape[:3], move_axis(x, 2, 1)
        y = each(reshape(planes, (-1, channels, *x.shape[3:])), **across)
        lines = reshape(move_axis(y, 1, -1), (batch, depth, -1))
        lines = move_axis(each(move_axis(lines, -1, 1), **along), 1, -1)
        return move_axis(reshape(lines, (batch, -1, *y.shape[2:], channels)), -1, 1)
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


@reads(
    "ReduceMean",
    "ReduceSum",
    "ReduceMax",
    "ReduceMin",
    "ReduceL1",
    "ReduceProd",
    "ReduceLogSum",
    "ReduceLogSumExp",
)
def reduce(
    x: Value,
    /,
    axes: Constant | None = None,
    *,
    node: SourceNode,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = ([] if axes is None else integers(axes)) or range(0 if noop_with_empty_axes else x.ndim)
    function = node.operator.removeprefix("Reduce").lower().replace("mean", "average")
    if function == "prod":
        return sums.product(x, chosen, bool(keepdims))
    if function == "logsum":
        return layers.unary(layers.reduce(x, "sum", chosen, bool(keepdims)), "log")
    if function == "logsumexp":
        return sums.log_sum_exp(x, chosen, bool(keepdims))
    if function == "l1":
        x, function = layers.unary(x, "leaky_relu", -1), "sum"
    return layers.reduce(x, function, chosen, bool(keepdims))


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
    a, b = layers.swap_last_axes(a) if transA else a, layers.swap_last_axes(b) if transB else b
    if isinstance(b, np.ndarray) and isinstance(c, np.ndarray) and c.shape[-1:] in ((), (c.size,)):
        return layers.matmul(a, scaled(b, alpha), real(c) * beta)
    y = layers.binary("multiply", layers.matmul(a, b), alpha)
    return y if c is None else layers.binary("add", y, layers.binary("multiply", c, beta))


@reads("MatMul", label="dense")
def matmul(a: Value, b: Value, /) -> Value:
    return layers.matmul(a, b)


@reads("BatchNormalization", label="batch_norm")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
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
        reshape(each if isinstance(each, Activation) else finite(each).astype(np.float64), shape)
        for each in (scale, bias, mean, variance)
    )
    if isinstance(variance, Activation):  # how tf2onnx writes Keras's layer normalization
        share = layers.unary(layers.binary("add", variance, epsilon), "rsqrt")
        return layers.affine(
            layers.binary("multiply", layers.binary("subtract", x, mean), share), scale, bias
        )
    factor = layers.binary("multiply", scale, 1 / np.sqrt(variance + epsilon))
    return layers.affine(x, factor, layers.binary("subtract", bias, layers.binary("multiply", mean, factor)))


@reads("ImageScaler", label="scale")
def image_scaler(x: Value, /, *, bias: list[float] | None = None, scale: float = 1.0) -> Value:
    """From before opset 10."""
    return layers.affine(x, scale, np.reshape(bias or 0.0, (-1, 1, 1)))


_BINARY = {"Add": "add", "Sum": "add", "Mean": "add", "Sub": "subtract", "Mul": "multiply"}
_BINARY |= {"Max": "maximum", "Min": "minimum", "PRelu": "prelu"}


@reads(*_BINARY)
def binary(*operands: Value, node: SourceNode) -> Value:
    """With broadcasting."""
    y = functools.reduce(functools.partial(layers.binary, _BINARY[node.operator]), operands)
    return layers.binary("multiply", y, 1 / len(operands)) if node.operator == "Mean" else y


_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": functools.partial(layers.clamp, low=0),
    "Sigmoid": functools.partial(layers.unary, function="sigmoid"),
    "Tanh": functools.partial(layers.unary, function="tanh"),
    "HardSwish": functools.partial(layers.unary, function="hard_swish"),
    "Exp": functools.partial(layers.unary, function="exp"),
    "Abs": functools.partial(layers.unary, function="leaky_relu", slope=-1.0),
    "Round": functools.partial(layers.unary, function="round"),
    "Floor": functools.partial(layers.unary, function="floor"),
    "Ceil": layers.ceiling,
    "Neg": lambda x: layers.binary("multiply", x, -1),
}


@reads(*_ACTIVATIONS)
def activation(x: Value, /, *, node: SourceNode) -> Value:
    return _ACTIVATIONS[node.operator](x)


@reads("Clip")
def clip(x: Value, /, min: Value | None = None, max: Value | None = None) -> Value:
    if isinstance(min, Activation) or isinstance(max, Activation):
        for function, bound in (("maximum", min), ("minimum", max)):
            x = x if bound is None else layers.binary(function, x, bound)
        return x
    low, high = (
        limit if bound is None else float(real(np.asarray(bound)).item())
        for bound, limit in ((min, -math.inf), (max, math.inf))
    )
    return layers.clamp(x, real_value(low, like=x), real_value(high, like=x))


@reads("LeakyRelu", label="leaky_relu")
def leaky_relu(x: Value, /, *, alpha: float = 0.01) -> Value:
    return layers.unary(x, "leaky_relu", alpha)


@reads("ThresholdedRelu", label="threshold")
def thresholded_relu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return formulas.select(formulas.compare("greater", x, alpha), x, 0.0)


@reads("Elu")
def elu(x: Value, /, *, alpha: float = 1.0) -> Value:
    return layers.elu(x, alpha)


@reads("LRN", label="norm")
def local_response(
    x: Value, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    return move_axis(windows.local_response(move_axis(x, 1, -1), size, bias, alpha, beta), -1, 1)


@reads("Selu")
def selu(x: Value, /, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return layers.binary("multiply", layers.elu(x, alpha), gamma)


@reads("Celu")
def celu(x: Value, /, *, alpha: float = 1.0) -> Value:
    if alpha <= 0:
        raise InputError(f"alpha={alpha} is not supported")
    return layers.binary("multiply", layers.elu(layers.binary("multiply", x, 1 / alpha)), alpha)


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
