"""Operators on stored integers, ONNX's and onnxruntime's. Each is a float one between two conversions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import layers, moves
from opq_embed.readers.constants import Constant, real, scaled
from opq_embed.readers.onnx import layers as plain
from opq_embed.readers.onnx.recurrent import lstm
from opq_embed.readers.onnx.types import INDEX, dequantize, quantize, reads, reads_like
from opq_embed.readers.translation import Function, SourceNode
from opq_embed.readers.values import Activation, Value, move_axis

NAMES: list[str] = []
ONE = np.ones((), np.float32)


def reads_integers(
    *names: str, label: str, like: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    NAMES.extend(names)
    return reads_like(like, *names, label=label) if like else reads(*names, label=label)


def _stored(y: Value, scale: Constant, zero: Constant | None, like: Value) -> Value:
    type = like.integers[0] if isinstance(like, Activation) and like.integers else np.asarray(like).dtype
    return quantize(y, scale, np.zeros((), type) if zero is None else zero)


def _bias(bias: Constant | None, x_scale: Constant, weight_scales: Constant) -> Constant | None:
    if bias is None:
        return None
    return (
        bias.astype(np.float64) * x_scale.astype(np.float64).item() * weight_scales.astype(np.float64).ravel()
    )


def _weights(stored: Constant, scale: Constant, zero: Constant | None, axis: int) -> Constant:
    return np.asarray(dequantize(stored, scale, zero, axis=axis))


def _sums(y: Value) -> Value:
    return replace(y, integers=INDEX) if isinstance(y, Activation) else np.rint(real(y)).astype(np.int32)


@reads_integers("QLinearConv", label="conv", like=plain.conv)
def conv(
    x: Value,
    x_scale: Constant,
    x_zero: Constant,
    weights: Constant,
    weight_scale: Constant,
    weight_zero: Constant,
    y_scale: Constant,
    y_zero: Constant,
    bias: Constant | None = None,
    /,
    **attributes: Any,
) -> Value:
    filters, offsets = _weights(weights, weight_scale, weight_zero, 0), _bias(bias, x_scale, weight_scale)
    return quantize(
        plain.conv(dequantize(x, x_scale, x_zero), filters, offsets, **attributes), y_scale, y_zero
    )


@reads_integers("ConvInteger", label="conv", like=plain.conv)
def conv_integer(
    x: Value, weights: Constant, x_zero: Any = None, weight_zero: Constant | None = None, /, **attributes: Any
) -> Value:
    return _sums(plain.conv(_centred(x, x_zero), _weights(weights, ONE, weight_zero, 0), **attributes))


@reads_integers("MatMulInteger", label="dense")
def matmul_integer(
    x: Value, weights: Constant, x_zero: Any = None, weight_zero: Constant | None = None, /
) -> Value:
    return _sums(plain.matmul(_centred(x, x_zero), _weights(weights, ONE, weight_zero, -1)))


def _centred(x: Value, zero: Any) -> Value:
    """Integers less their zero point. Those of dynamic quantization come as real values, with none."""
    if isinstance(x, Activation) and x.integers is None and zero is None:
        return x
    if zero is not None and not (isinstance(zero, np.ndarray) and zero.size == 1):
        raise InputError("its input's zero point must be one constant")
    return dequantize(x, ONE, zero)


@reads_integers("QLinearMatMul", "com.microsoft.QLinearAdd", "com.microsoft.QLinearMul", label="dense")
def binary(
    a: Value,
    a_scale: Constant,
    a_zero: Constant | None,
    b: Value,
    b_scale: Constant,
    b_zero: Constant | None,
    y_scale: Constant,
    y_zero: Constant | None = None,
    /,
    *,
    node: SourceNode,
) -> Value:
    left, right = dequantize(a, a_scale, a_zero, axis=-2), dequantize(b, b_scale, b_zero, axis=-1)
    if node.operator == "QLinearMatMul":
        return _stored(plain.matmul(left, right), y_scale, y_zero, a)
    return _stored(
        layers.binary("add" if "Add" in node.operator else "multiply", left, right), y_scale, y_zero, a
    )


reads("com.microsoft.QLinearAdd", label="add")(binary)
reads("com.microsoft.QLinearMul", label="mul")(binary)


@reads_integers("com.microsoft.QGemm", label="dense")
def gemm(
    x: Value,
    x_scale: Constant,
    x_zero: Constant | None,
    weights: Constant,
    weight_scale: Constant,
    weight_zero: Constant | None = None,
    bias: Constant | None = None,
    y_scale: Constant | None = None,
    y_zero: Constant | None = None,
    /,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    matrix = scaled(_weights(weights, weight_scale, weight_zero, 0 if transB else 1), alpha)
    offsets = _bias(bias, x_scale, weight_scale)
    y = plain.gemm(dequantize(x, x_scale, x_zero), matrix, offsets, beta=alpha, transA=transA, transB=transB)
    return y if y_scale is None else _stored(y, y_scale, y_zero, x)


def _unary(name: str, label: str, function: Callable[..., Value]) -> None:
    @reads_integers(f"com.microsoft.QLinear{name}", label=label, like=function)
    def translate(
        x: Value,
        x_scale: Constant,
        x_zero: Constant | None,
        y_scale: Constant,
        y_zero: Constant | None = None,
        /,
        **attributes: Any,
    ) -> Value:
        return _stored(function(dequantize(x, x_scale, x_zero), **attributes), y_scale, y_zero, x)


def _average_pool(
    x: Value,
    /,
    *,
    node: SourceNode,
    kernel_shape: list[int],
    auto_pad: plain.AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: plain.Ints = None,
    strides: plain.Ints = None,
) -> Value:
    y = plain.pool(
        x, node=node, **{name: each for name, each in node.attributes.items() if name != "channels_last"}
    )
    if ceil_mode and count_include_pad:  # onnxruntime then divides by the whole window, unlike AveragePool
        raise InputError("ceil_mode with count_include_pad is not supported")
    return y


def _global_pool(x: Value, /, *, channels_last: int = 0) -> Value:
    first = move_axis(x, -1, 1) if channels_last else x
    y = layers.reduce(first, "average", range(2, x.ndim), keep=True)
    return move_axis(y, 1, -1) if channels_last else y


def _softmax(x: Value, /, *, node: SourceNode, opset: int, axis: int | None = None) -> Value:
    return plain.softmax(x, node=replace(node, opset=opset), axis=axis)


_unary("AveragePool", "pool", _average_pool)
_unary("GlobalAveragePool", "pool", _global_pool)
_unary("LeakyRelu", "leaky_relu", plain.leaky_relu)
_unary("Sigmoid", "sigmoid", lambda x, /: layers.unary(x, "sigmoid"))
_unary("Softmax", "softmax", _softmax)


@reads_integers("com.microsoft.QLinearConcat", label="concat")
def concat(y_scale: Constant, y_zero: Constant, /, *triples: Any, axis: int) -> Value:
    parts = [dequantize(*triples[start : start + 3]) for start in range(0, len(triples), 3)]
    return quantize(moves.concatenate(parts, axis), y_scale, y_zero)


@reads_integers("com.microsoft.DynamicQuantizeMatMul", label="dense")
def dynamic_matmul(
    x: Value,
    weights: Constant,
    scale: Constant,
    zero: Constant | None = None,
    bias: Constant | None = None,
    /,
) -> Value:
    """Its input is not rounded."""
    return layers.matmul(x, _weights(weights, scale, zero, -1), bias)


@reads_integers("com.microsoft.MatMulIntegerToFloat", label="dense")
def matmul_to_float(
    x: Value,
    weights: Constant,
    x_scale: Any,
    weight_scale: Constant,
    x_zero: Any = None,
    weight_zero: Constant | None = None,
    bias: Constant | None = None,
    /,
) -> Value:
    x = layers.binary("multiply", _centred(x, x_zero), x_scale)
    return dynamic_matmul(x, weights, weight_scale, weight_zero, bias)


@reads_integers("com.microsoft.DynamicQuantizeLSTM", label="lstm", like=lstm)
def dynamic_lstm(
    x: Value,
    weights: Constant,
    recurrence: Constant,
    bias: Constant | None,
    sequence_lens: Constant | None,
    hidden: Value | None,
    cell: Value | None,
    peepholes: Constant | None,
    weight_scale: Constant,
    weight_zero: Constant,
    recurrence_scale: Constant,
    recurrence_zero: Constant,
    /,
    **attributes: Any,
) -> list[Value]:
    """Its input is not rounded."""
    inward, across = (
        np.stack([_weights(*way, -1).T for way in zip(*parts, strict=True)])
        for parts in ((weights, weight_scale, weight_zero), (recurrence, recurrence_scale, recurrence_zero))
    )
    return lstm(x, inward, across, bias, sequence_lens, hidden, cell, peepholes, **attributes)
