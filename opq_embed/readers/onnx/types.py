"""ONNX's constants, casts, quantization and classifier tails. See `Operator` for how to read the signatures.

An integer activation is held as the real values that it stands for, and `Activation.integers` says how.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ops.argmax import ArgMax
from opq_embed.readers import formulas, layers, moves
from opq_embed.readers.constants import Constant, activation_encoding, dequantized, integers, real
from opq_embed.readers.labels import label_text
from opq_embed.readers.onnx.file import element_type, is_float
from opq_embed.readers.translation import Function, Operators, SourceNode
from opq_embed.readers.values import Activation, Value, apply, axis_of, reshape

OPERATORS = Operators()
reads = OPERATORS.reads

INDEX = (
    np.dtype(np.int64),
    Encoding("int16"),
)  # whole numbers that stand for themselves: indices, tokens, truths


def reads_like(like: Callable[..., Any], *names: str, label: str) -> Callable[[Function], Function]:
    """The function's `**attributes` are those of the operator that it is `like`."""

    def register(function: Function) -> Function:
        own, other = (inspect.signature(each, eval_str=True).parameters.values() for each in (function, like))
        kept = [each for each in own if each.kind != each.VAR_KEYWORD]
        more = [each for each in other if each.kind == each.KEYWORD_ONLY]
        function.__signature__ = inspect.Signature(kept + more)  # type: ignore[attr-defined]
        return reads(*names, label=label)(function)

    return register


def is_whole(x: Any) -> bool:
    return (
        x.integers == INDEX
        if isinstance(x, Activation)
        else isinstance(x, np.ndarray) and x.dtype.kind in "biu"
    )


@reads("Constant")
def constant(
    *,
    value: Constant | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Value:
    if value_int is not None or value_ints is not None:
        return np.array(value_ints if value_int is None else value_int, np.int64)
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    if not isinstance(value, np.ndarray):
        raise InputError("it has no value")
    return value


@reads("Shape")
def shape(x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    """Folded at compile time."""
    return np.array(x.shape[start:end], np.int64)


@reads("Size")
def size(x: Value, /) -> Value:
    """Folded at compile time."""
    return np.array(x.size, np.int64)


@reads("If")
def if_(condition: Value, /, *, then_branch: Any, else_branch: Any) -> None:
    """A constant condition chooses at compile time. With one that depends on the data, both branches run."""


@reads("Loop")
def loop(
    count: Constant | None = None, condition: Constant | None = None, /, *carried: Value, body: Any
) -> None:
    """A fixed number of steps. One that is a recurrent layer becomes that; any other is unrolled."""


@reads("Cast")
def cast(x: Value, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """To a float type (computed as float32), bool or an integer type. The other attributes apply to none."""
    return _cast(x, element_type(to))


@reads("CastLike")
def cast_like(x: Value, like: Value, /, *, saturate: int = 1, round_mode: str = "up") -> Value:
    """As Cast."""
    if isinstance(like, Activation):
        return _cast(x, like.integers[0] if like.integers else np.dtype(np.float32))
    return _cast(x, real(like).dtype)


def _cast(x: Value, type: np.dtype) -> Value:
    if not isinstance(x, Activation):
        return real(x).astype(type)
    is_wide = type.name in ("int32", "int64")
    if x.integers and (type == x.integers[0] or (x.integers == INDEX and is_wide)):
        return x
    if is_wide or type.kind == "b":
        y = as_float(x)
        if type.kind == "b":
            y = formulas.compare("not_equal", y, 0)
        elif x.integers is None:
            y = layers.unary(y, "truncate")
        return replace(y, integers=INDEX) if isinstance(y, Activation) else y
    if type.name in ("int8", "uint8", "int16", "uint16") and x.integers in (None, INDEX):
        whole = x if x.integers else layers.unary(x, "truncate")
        return quantize(as_float(whole), np.ones(()), np.zeros((), type))
    if not is_float(type):
        raise InputError(f"to={type.name} is not supported")
    if x.integers is None or x.integers == INDEX:
        return replace(x, integers=None)
    own_type, encoding = x.integers
    return _reinterpreted(x, encoding, activation_encoding(own_type, np.ones(1), np.zeros(1)))


def as_float(x: Value) -> Value:
    return _cast(x, np.dtype(np.float32))


def _reinterpreted(x: Activation, old: Encoding, new: Encoding) -> Value:
    """The same stored integers under another scale and zero point."""
    y = replace(x, integers=None)
    if new == old:
        return y
    return layers.quantized(
        layers.affine(y, new.scale / old.scale, (old.zero_point - new.zero_point) * new.scale), new
    )


def quantization(type: np.dtype, scale: Constant, zero_point: Constant | None = None) -> Encoding:
    return activation_encoding(
        type, scale.astype(np.float32), np.zeros(1) if zero_point is None else zero_point
    )


def real_value(stored: float, like: Value) -> float:
    """What a number stands for, if it is stored as `like` is."""
    if not isinstance(like, Activation) or not like.integers:
        return stored
    type, encoding = like.integers
    return (
        stored - encoding.zero_point - (np.iinfo(type).max + 1) // 2 * (type.kind == "u")
    ) * encoding.scale


def _by_element(parameter: Constant, x: Constant, axis: int, block_size: int) -> Constant:
    """A scale or zero point for the tensor, each channel or each block, made to broadcast against `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return np.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape([x.shape[axis] if each == axis else 1 for each in range(x.ndim)])


@reads("QuantizeLinear", label="quantize")
def quantize(
    x: Value,
    scale: Constant,
    zero_point: Constant | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: Literal[0, 1] = 0,
) -> Value:
    """Integer types. An activation has one scale, and its range is kept as a clamp."""

    type = element_type(output_dtype or 2) if zero_point is None else zero_point.dtype
    if isinstance(x, Activation):
        encoding = quantization(type, scale, zero_point)
        y = layers.quantized(x, encoding)
        assert isinstance(y, Activation)
        return replace(y, integers=(type, encoding))
    if type.kind not in "iu":
        raise InputError(f"quantizing to {type.name} is not supported")
    zeros = 0 if zero_point is None else _by_element(zero_point, x, axis, block_size)
    steps = np.rint(real(x) / _by_element(scale, x, axis, block_size)).astype(np.float64) + zeros
    if np.isnan(steps).any():
        raise InputError("its input or scale holds NaN")
    return np.asarray(np.clip(steps, np.iinfo(type).min, np.iinfo(type).max), type)


@reads("DequantizeLinear", label="dequantize")
def dequantize(
    x: Value,
    scale: Constant,
    zero_point: Constant | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    """Weights may have a scale for each channel or block."""
    if output_dtype and not is_float(element_type(output_dtype)):
        raise InputError(f"output_dtype={element_type(output_dtype).name} is not supported")
    if isinstance(x, Activation):
        if x.integers is None:
            raise InputError("its input is not quantized")
        return _reinterpreted(x, x.integers[1], quantization(x.integers[0], scale, zero_point))
    zeros = np.zeros(()) if zero_point is None else _by_element(zero_point, x, axis, block_size)
    stored = x.astype(np.int8) if x.dtype.name in ("int4", "uint4", "int2", "uint2") else x
    return dequantized(stored, _by_element(scale, x, axis, block_size), zeros)


@reads("ArgMax", "ArgMin")
def argmax(
    x: Value, /, *, node: SourceNode, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    scores = x if node.operator == "ArgMax" else layers.binary("multiply", x, -1)
    y = layers.argmax(scores, axis, bool(keepdims), bool(select_last_index))
    return replace(y, integers=INDEX) if isinstance(y, Activation) else y.astype(np.int64)


@reads("ArrayFeatureExtractor", label="label")
def array_feature_extractor(x: Value, indices: Value, /) -> Value:
    """Constant indices, or a classifier's label. Text labels become their index in the model's list."""
    if isinstance(indices, np.ndarray):
        picked = moves.take(x, -1, indices.ravel())
        return moves.with_rank(picked, max(picked.ndim, 2))
    node = indices.network.producers.get(indices.tensor)
    if (
        node is None
        or not isinstance(node.op, ArgMax)
        or node.op.labels
        or isinstance(x, Activation)
        or x.ndim != 1
    ):
        raise InputError("its indices are computed at run time, and are not a classifier's ArgMax")
    scores = indices.network.activation(node.inputs[0])
    if len(x) != scores.shape[-1]:
        raise InputError(f"it has {len(x)} labels for {scores.shape[-1]} classes")
    if x.dtype.kind in "OSU":
        indices.network.builder.classes = tuple(map(label_text, x.tolist()))
    elif not np.array_equal(x, np.arange(len(x))):
        if not np.array_equal(x, x.astype(np.int16)):
            raise InputError(
                "its labels are not whole numbers that fit in 16 bits. Number the classes from 0"
            )
        (labelled,) = apply(replace(node.op, labels=tuple(integers(x))), scores)
        assert isinstance(labelled, Activation)
        indices = replace(indices, tensor=labelled.tensor)
    return reshape(indices, (1, -1))


@reads("ZipMap")
def zip_map(
    x: Value, /, *, classlabels_int64s: list[int] | None = None, classlabels_strings: list[str] | None = None
) -> Value:
    """The output is the array of probabilities, in the order of the labels."""
    return x


@reads("Scaler")
def scaler(x: Value, /, *, offset: Any = 0.0, scale: Any = 1.0) -> Value:
    centred = layers.binary("subtract", as_float(x), np.array(offset))
    return layers.binary("multiply", centred, np.array(scale))
