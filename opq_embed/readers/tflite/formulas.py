"""TFLite's operators of transformers and of sound, and its arithmetic on truth values and tokens."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from opq_embed.readers import formulas, indexing, layers, moves, sound
from opq_embed.readers.constants import Constant, integers
from opq_embed.readers.tflite.layers import Fused, fused, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Value, axis_of, reshape

_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{name: partial(layers.unary, function=name.lower()) for name in ("LOG", "SQRT", "RSQRT", "SIN")},
    "COS": lambda x: layers.unary(layers.binary("add", x, math.pi / 2), "sin"),
    "SIGN": formulas.sign,
    "LOGICAL_NOT": lambda x: formulas.compare("equal", x, 0),
}


class Complex(NamedTuple):
    """A complex tensor. An operator that moves values is applied to each part."""

    real: Value
    imaginary: Value


@reads(*_FUNCTIONS)
def function(x: Value, /, *, node: SourceNode) -> Value:
    return _FUNCTIONS[node.operator](x)


@reads("GELU")
def gelu(x: Value, /, *, approximate: bool = False) -> Value:
    """Also recognised from its parts."""
    return layers.unary(x, "tanh_gelu" if approximate else "gelu")


@reads("DIV")
def divide(x: Value, divisor: Value, /, *, fused_activation_function: Fused = "NONE") -> Value:
    if isinstance(x, np.ndarray) and isinstance(divisor, np.ndarray) and x.dtype.kind == "i":
        return fused(fused_activation_function, formulas.whole_quotient(x, divisor, "truncate"))
    return fused(fused_activation_function, formulas.divide(x, divisor))


@reads("FLOOR_DIV", "FLOOR_MOD")
def floor_divide(x: Value, divisor: Value, /, *, node: SourceNode) -> Value:
    return (formulas.whole_quotient if node.operator == "FLOOR_DIV" else formulas.remainder)(
        x, divisor, "floor"
    )


@reads("BUCKETIZE")
def bucketize(x: Value, /, *, boundaries: list[float]) -> Value:
    passed = formulas.compare("greater_equal", moves.unsqueeze(x, -1), np.array(boundaries))
    return layers.reduce(passed, "sum", [-1], keep=False)


@reads("POW")
def power(x: Value, exponent: Value, /) -> Value:
    """Constant exponents, or a positive constant base."""
    return formulas.power(x, exponent)


@reads("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", label="compare")
def compare(a: Value, b: Value, /, *, node: SourceNode) -> Value:
    """With broadcasting."""
    return formulas.compare(node.operator.lower(), a, b)


@reads("LOGICAL_AND", "LOGICAL_OR")
def logical(a: Value, b: Value, /, *, node: SourceNode) -> Value:
    """With broadcasting."""
    return formulas.logical(node.operator.removeprefix("LOGICAL_").lower(), a, b)


@reads("REDUCE_ANY", "REDUCE_ALL")
def reduce_truths(x: Value, axes: Constant, /, *, node: SourceNode, keep_dims: bool = False) -> Value:
    if node.operator == "REDUCE_ALL":
        return formulas.compare(
            "equal", layers.reduce(formulas.compare("equal", x, 0), "max", axes, keep_dims), 0
        )
    y = layers.reduce(x, "max", axes, keep_dims)
    return y != 0 if isinstance(y, np.ndarray) else y


@reads("SELECT", "SELECT_V2", label="select")
def select(condition: Value, chosen: Value, other: Value, /, *, node: SourceNode) -> Value:
    if node.operator == "SELECT" and condition.ndim == 1 < chosen.ndim:  # it chooses whole rows
        condition = reshape(condition, (-1, *[1] * (chosen.ndim - 1)))
    return formulas.select(condition, chosen, other)


@reads("GATHER", moves=True)
def gather(x: Value, indices: Value, /, *, axis: int = 0, batch_dims: int = 0) -> Value:
    """Of a constant by tokens, it is an embedding. A token outside the table takes its nearest row."""
    if not batch_dims:
        return formulas.gather(x, axis, indices)
    require(batch_dims=(batch_dims, [axis_of(axis, x.ndim)]))
    return indexing.gather_nd(x, moves.unsqueeze(indices, -1), batch_dims)


@reads("EMBEDDING_LOOKUP", label="embedding", moves=True)
def embedding(tokens: Value, table: Value, /) -> Value:
    """As GATHER."""
    return formulas.gather(table, 0, tokens)


@reads("ONE_HOT")
def one_hot(indices: Value, depth: Constant, on: Constant, off: Constant, /, *, axis: int = -1) -> Value:
    return formulas.select(formulas.one_hot(indices, int(depth.item()), axis, wraps=False), on, off)


@reads("L2_NORMALIZATION", label="norm")
def l2_normalization(x: Value, /, *, fused_activation_function: Literal["NONE"] = "NONE") -> Value:
    return formulas.unit_length(x, -1, least=1e-6)


@reads("RFFT2D", label="fft")
def rfft(x: Value, lengths: Constant, /) -> Any:
    """Along the last axis only, as `tf.signal.rfft` and `tf.signal.stft` write it."""
    rows, length = integers(lengths)
    require(fft_length=([rows, length], [[1, length]]))
    parts = sound.transform(moves.crop(x, {x.ndim - 2: slice(1)}), length)
    return Complex(*(moves.take(parts, -1, np.array(index)) for index in (0, 1)))


@reads("COMPLEX_ABS", "REAL", "IMAG")
def part(x: Complex, /, *, node: SourceNode) -> Value:
    """Of the result of RFFT2D."""
    if node.operator != "COMPLEX_ABS":
        return x.real if node.operator == "REAL" else x.imaginary
    return layers.unary(layers.binary("add", *(layers.binary("multiply", each, each) for each in x)), "sqrt")
