"""ONNX's operators of transformers and of sound, and its arithmetic on truth values and tokens."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import formulas, layers, moves, sound
from opq_embed.readers.constants import Constant, activation_encoding, dequantized, integers, real
from opq_embed.readers.onnx.types import is_whole, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Activation, Value, axis_of, move_axis, reshape, transpose

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{
        name: partial(layers.unary, function=name.lower())
        for name in ("Erf", "Log", "Sqrt", "Softplus", "Sin", "Atan")
    },
    "Cos": lambda x: layers.unary(layers.binary("add", x, math.pi / 2), "sin"),
    "Reciprocal": partial(formulas.divide, 1.0),
    "Softsign": lambda x: formulas.divide(x, layers.binary("add", layers.unary(x, "leaky_relu", -1.0), 1)),
    "Mish": lambda x: layers.binary("multiply", x, layers.unary(layers.unary(x, "softplus"), "tanh")),
    "Log1p": lambda x: layers.unary(layers.binary("add", x, 1), "log"),
    "Expm1": lambda x: layers.binary("add", layers.unary(x, "exp"), -1),
    "Erfc": lambda x: layers.affine(layers.unary(x, "erf"), -1, 1),  # tf2onnx leaves it in Keras's GELU
    "Sign": formulas.sign,
    "Not": lambda x: formulas.compare("equal", x, 0),
    "IsNaN": lambda x: formulas.compare("not_equal", x, x),
}
_RELATIONS = {"Equal": "equal", "Greater": "greater", "GreaterOrEqual": "greater_equal"}
_RELATIONS |= {"Less": "less", "LessOrEqual": "less_equal"}
GIVE_TRUTHS = {*_RELATIONS, "And", "Or", "Xor", "Not", "IsInf", "IsNaN"}


@reads(*_FUNCTIONS)
def function(x: Value, /, *, node: SourceNode) -> Value:
    return _FUNCTIONS[node.operator](x)


@reads("Gelu")
def gelu(x: Value, /, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    """Also recognised from its parts."""
    return layers.unary(x, "gelu" if approximate == "none" else "tanh_gelu")


@reads("IsInf", label="compare")
def is_infinite(x: Value, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    largest = np.finfo(np.float32).max.item()
    above = formulas.compare("greater", x, largest) if detect_positive else np.zeros(x.shape, bool)
    return formulas.logical("or", above, formulas.compare("less", x, -largest)) if detect_negative else above


@reads("Div")
def divide(x: Value, divisor: Value, /) -> Value:
    if not is_whole(x):
        return formulas.divide(x, divisor)
    return formulas.whole_quotient(x, divisor, "truncate")


@reads("Mod")
def remainder(x: Value, divisor: Value, /, *, fmod: int = 0) -> Value:
    return formulas.remainder(x, divisor, "truncate" if fmod else "floor")


@reads("Pow")
def power(x: Value, exponent: Value, /) -> Value:
    """Constant exponents, or a positive constant base."""
    return formulas.power(x, exponent)


@reads(*_RELATIONS, label="compare")
def compare(a: Value, b: Value, /, *, node: SourceNode) -> Value:
    """With broadcasting."""
    return formulas.compare(_RELATIONS[node.operator], a, b)


@reads("And", "Or", "Xor")
def logical(a: Value, b: Value, /, *, node: SourceNode) -> Value:
    """With broadcasting."""
    return formulas.logical(node.operator.lower(), a, b)


@reads("Where")
def where(condition: Value, chosen: Value, other: Value, /) -> Value:
    """With broadcasting."""
    return formulas.select(condition, chosen, other)


@reads("Gather", moves=True)
def gather(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    """Of a constant by tokens, it is an embedding. A token outside the table takes its nearest row."""
    if isinstance(x, Activation) or not is_byte_table(x) or not isinstance(indices, Activation):
        return formulas.gather(x, axis, indices)
    scale, zero = np.ones(()), np.zeros(())  # a quantized table, whose DequantizeLinear comes later
    y = formulas.gather(dequantized(x, scale, zero), axis, indices)
    assert isinstance(y, Activation)
    return replace(y, integers=(x.dtype, activation_encoding(x.dtype, scale, zero)))


def is_byte_table(x: Value | None) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.name in ("int8", "uint8")


@reads("OneHot", label="one_hot")
def one_hot(indices: Value, depth: Constant, values: Constant, /, *, axis: int = -1) -> Value:
    if not is_whole(indices):
        indices = layers.unary(indices, "truncate")
    off, on = real(values)
    return formulas.select(formulas.one_hot(indices, int(depth.item()), axis, wraps=True), on, off)


@reads("ReduceL2", "ReduceSumSquare")
def length(
    x: Value,
    /,
    axes: Constant | None = None,
    *,
    node: SourceNode,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = [] if axes is None else integers(axes)
    y = formulas.sum_of_squares(x, chosen or range(0 if noop_with_empty_axes else x.ndim), bool(keepdims))
    return layers.unary(y, "sqrt") if node.operator == "ReduceL2" else y


@reads("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", label="norm")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    /,
    *,
    node: SourceNode,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    """Also recognised from their parts."""
    axes, centres = range(axis_of(axis, x.ndim), x.ndim), node.operator == "LayerNormalization"
    y = formulas.normalize(x, axes, centres, epsilon, gains=scale, offsets=0.0 if bias is None else bias)
    if node.outputs == 1:
        return [y]
    mean = layers.reduce(x, "average", axes, keep=True)
    variance = layers.reduce(
        formulas.power(layers.binary("subtract", x, mean), np.array(2)), "average", axes, True
    )
    return [y, mean, layers.unary(layers.binary("add", variance, epsilon), "rsqrt")]


@reads("InstanceNormalization", "GroupNormalization", label="norm")
def group_normalization(
    x: Value, scale: Value, bias: Value, /, *, epsilon: float = 1e-5, num_groups: int = 0, stash_type: int = 1
) -> Value:
    groups = reshape(x, (x.shape[0], num_groups or x.shape[1], -1, *x.shape[2:]))
    # Before opset 21 there is one scale for each group.
    shape = (groups.shape[1], -1, *[1] * (x.ndim - 2))
    y = formulas.normalize(
        groups,
        range(2, groups.ndim),
        True,
        epsilon,
        gains=reshape(scale, shape),
        offsets=reshape(bias, shape),
    )
    return reshape(y, x.shape)


@reads("LpNormalization", label="norm")
def lp_normalization(x: Value, /, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    least = 1e-15  # so that zeros stay zeros
    if p == 2:
        return formulas.unit_length(x, axis, least)
    total = layers.reduce(layers.unary(x, "leaky_relu", -1.0), "sum", [axis], keep=True)
    return formulas.divide(x, layers.clamp(total, least))


@reads("Attention")
def attention(
    queries: Value,
    keys: Value,
    values: Value,
    mask: Value | None = None,
    /,
    *extras: Value | None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
) -> Value:
    """No cache of past keys, and only the first output."""
    if extras:
        raise InputError("its inputs of past keys and of their lengths are not supported")
    is_joined = queries.ndim == 3
    if is_joined:
        queries, keys, values = (
            transpose(reshape(x, (*x.shape[:2], heads, -1)), (0, 2, 1, 3))
            for x, heads in ((queries, q_num_heads), (keys, kv_num_heads), (values, kv_num_heads))
        )
    shared = np.arange(keys.shape[1]).repeat(queries.shape[1] // keys.shape[1])
    scores = layers.matmul(queries, layers.swap_last_axes(moves.take(keys, 1, shared)))
    scores = layers.binary("multiply", scores, queries.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = layers.binary(
            "multiply", layers.unary(layers.binary("multiply", scores, 1 / softcap), "tanh"), softcap
        )
    if mask is not None:
        require(attn_mask=(mask.shape[-1], [scores.shape[-1]]))
        mask = formulas.select(mask, 0.0, -math.inf) if is_whole(mask) else mask
    if is_causal:
        mask = formulas.select(
            np.tri(*scores.shape[-2:], dtype=bool), 0.0 if mask is None else mask, -math.inf
        )
    shares = layers.softmax(scores if mask is None else layers.binary("add", scores, mask))
    shares = formulas.select(formulas.compare("not_equal", shares, shares), 0.0, shares)
    y = layers.matmul(shares, moves.take(values, 1, shared))
    return reshape(transpose(y, (0, 2, 1, 3)), (y.shape[0], y.shape[2], -1)) if is_joined else y


def _real_signal(x: Value) -> Value:
    if x.shape[-1] != 1:
        raise InputError("its input is complex, but must be real")
    return moves.squeeze(x, -1)


@reads("STFT")
def stft(
    signal: Value,
    frame_step: Constant,
    window: Constant | None = None,
    frame_length: Constant | None = None,
    /,
    *,
    onesided: int = 1,
) -> Value:
    """Of a real signal."""
    signal = signal if signal.ndim == 2 else _real_signal(signal)  # PyTorch leaves the last axis out
    length = (
        int(frame_length.item())
        if frame_length is not None
        else signal.shape[-1]
        if window is None
        else window.size
    )
    if not 0 < length <= signal.shape[-1] or (window is not None and window.shape != (length,)):
        raise InputError(f"frame_length={length} does not fit its window or its signal")
    taper = np.ones(length, np.float32) if window is None else window
    return sound.short_time_transform(signal, taper, int(frame_step.item()), length, bool(onesided))


@reads("DFT")
def dft(
    x: Value,
    dft_length: Constant | None = None,
    /,
    axis: Constant | None = None,
    *,
    node: SourceNode,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    along = axis_of((1 if node.opset < 20 else -2) if axis is None else axis, x.ndim)
    x, is_half = move_axis(x, along, -2), inverse and onesided
    usual = 2 * (x.shape[-2] - 1) if is_half else x.shape[-2]
    length = usual if dft_length is None else int(dft_length.item())
    if is_half:
        y = moves.unsqueeze(sound.inverse_of_half(x, length), -1)
    elif onesided:
        y = sound.transform(_real_signal(x), length)
    else:
        y = sound.complex_transform(x, length, bool(inverse))
    return move_axis(y, -2, along)
