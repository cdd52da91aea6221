"""Element-wise, dense and reducing operators, in terms of the graph's own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Op
from opq_embed.ir.window import Window
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.functions import FUNCTIONS
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.pool import Pool
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.unary import Unary
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, finite, integers, real, source_matrix
from opq_embed.readers.moves import squeeze, with_rank
from opq_embed.readers.values import Activation, Frame, Value, apply, axis_of, reshape, transpose

_ON_CONSTANTS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def _each_element(op: Op, x: Value, **details: Any) -> Value:
    if not isinstance(x, Activation):
        return apply(op, x, **details)[0]
    (y,) = apply(op, x.network.activation(x.tensor), **details)
    assert isinstance(y, Activation)
    return replace(x, tensor=y.tensor)


def unary(x: Value, function: str, slope: float = 0.0) -> Value:
    if isinstance(x, Activation) and FUNCTIONS[function].gives_whole and x.tensor in x.network.exact_forms:
        exact = x.network.exact_forms[x.tensor]()
        x = replace(x, tensor=exact.tensor) if isinstance(exact, Activation) else x
    return _each_element(Unary(function, finite(np.array(slope)).item()), x)


def clamp(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    """The largest floats, which exporters write for "no limit", mean just that."""
    if not (low < math.inf and high > -math.inf):
        raise InputError(f"min={low} and max={high} leave no finite value")
    low, high = -math.inf if low < -3e38 else float(low), math.inf if high > 3e38 else float(high)
    if math.isinf(low) and math.isinf(high):
        return x
    return _each_element(Unary("identity"), x, limits=(min(low, high), high))


def quantized(x: Value, encoding: Encoding) -> Value:
    """Record how a quantized source stores a tensor. Its range is a clamp; its rounding is not kept."""
    if not isinstance(x, Activation) or x.stored.source_encoding == encoding:
        return x
    return _each_element(Unary("identity"), x, limits=encoding.storable, encoding=encoding)


def binary(function: str, a: Value | float, b: Value | float) -> Value:
    left, right = (x if isinstance(x, Activation) else real(np.asarray(x)) for x in (a, b))
    shape = np.broadcast_shapes(left.shape, right.shape)
    capacity.check_shape(shape)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and function in _ON_CONSTANTS:
        return np.asarray(_ON_CONSTANTS[function](left, right))
    if function in ("add", "multiply", "maximum", "minimum") and isinstance(left, np.ndarray):
        left, right = right, left
    if function in ("maximum", "minimum") and isinstance(right, np.ndarray) and right.size == 1:
        bound = {"low" if function == "maximum" else "high": right.item()}
        return clamp(with_rank(left, len(shape)), **bound)
    left, right = with_rank(left, len(shape)), with_rank(right, len(shape))
    frame = Frame.of(left, right)
    return frame.leave(apply(Binary(function), frame.enter(left), frame.enter(right))[0])


def divide(x: Value, divisor: Constant) -> Value:
    if not real(divisor).all():
        raise InputError("it divides by zero")
    return binary("multiply", x, 1 / real(divisor).astype(np.float64))


def affine(x: Value, factor: Value | float, offset: Value | float) -> Value:
    return binary("add", binary("multiply", x, factor), offset)


def ceiling(x: Value) -> Value:
    return binary("multiply", unary(binary("multiply", x, -1), "floor"), -1)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return binary("add", clamp(x, low=0), affine(unary(clamp(x, high=0), "exp"), alpha, -alpha))


def along_last(op: Op, x: Value, axis: int, role: str = "") -> Value:
    """Apply an operator of the last axis to any, leaving the others as they are stored."""
    order = x.order if isinstance(x, Activation) else range(x.ndim)
    axes = [*(each for each in order if each != axis), axis]
    moved = transpose(x, axes)
    inside = moved
    if isinstance(moved, Activation) and moved.is_in_order and moved.stored.shape[-1:] == moved.shape[-1:]:
        inside = reshape(moved, moved.stored.shape)
    (y,) = apply(op, inside, role=role)
    return transpose(reshape(y, (*moved.shape[:-1], -1)), np.argsort(axes).tolist())


def softmax(x: Value, axis: int = -1, log: bool = False) -> Value:
    return along_last(Softmax(log), x, axis_of(axis, x.ndim))


def argmax(x: Value, axis: Any, keep: bool = False, last: bool = False, count: int = 1) -> Value:
    axis = axis_of(axis, x.ndim)
    if x.shape[axis] > 1 << 15:
        raise InputError(f"an index among {x.shape[axis]:,} values does not fit in 16 bits")
    if not 1 <= count <= x.shape[axis]:
        raise InputError(f"k={count} is outside an axis of extent {x.shape[axis]}")
    y = along_last(ArgMax(last, count=count if count > 1 else 0), x, axis)
    return y if keep else squeeze(y, axis)


def layer_weights(weights: Constant, bias: Constant | None) -> dict[str, Any]:
    """The fields that every operator with [rows, columns] weights has."""
    if bias is not None and bias.size not in (1, len(weights)):
        raise InputError(f"it has {bias.size} biases for {len(weights)} outputs")
    if not weights.size:
        raise InputError("its weights are empty")
    offsets = np.zeros(len(weights), np.float32) + (0 if bias is None else finite(bias).ravel())
    return {"weights": finite(weights), "bias": offsets, "source_weights": source_matrix(weights)}


def dense(x: Value, weights: Constant, bias: Constant | None = None, role: str = "") -> Value:
    """Weights are [outputs, inputs]."""
    if weights.ndim != 2 or x.shape[-1:] != weights.shape[1:]:
        raise InputError(f"weights of shape {list(weights.shape)} do not fit an input of {list(x.shape)}")
    return along_last(Conv(**layer_weights(weights, bias)), x, x.ndim - 1, role)


def swap_last_axes(x: Value) -> Value:
    return x if x.ndim < 2 else transpose(x, [*range(x.ndim - 2), -1, -2])


def product(a: Value, b: Value) -> Value:
    """As numpy.matmul, with neither side quantized as weights are."""
    if 0 in (a.ndim, b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise InputError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    sides = with_rank(a, max(a.ndim, 2)), b if b.ndim > 1 else reshape(b, (-1, 1))
    # The kernel reads a matrix either way round, so each keeps the order in which it is stored.
    flips = [isinstance(x, Activation) and x.strides[-1] > x.strides[-2] for x in sides]
    stored = (swap_last_axes(x) if flip else x for x, flip in zip(sides, flips, strict=True))
    (y,) = apply(MatMul(a.shape[-1], flips[0], flips[1]), *stored)
    return squeeze(y, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def matmul(a: Value, b: Value, bias: Constant | None = None) -> Value:
    """As numpy.matmul. Only a side that is one constant matrix or vector counts as weights."""
    if not any(isinstance(x, np.ndarray) and math.prod(x.shape[:-2]) == 1 for x in (a, b)):
        return product(a, b) if bias is None else binary("add", product(a, b), bias)
    if isinstance(b, Activation) or math.prod(b.shape[:-2]) != 1:
        y = matmul(swap_last_axes(b), swap_last_axes(a), bias)
        return swap_last_axes(y) if min(a.ndim, b.ndim) > 1 else y
    if b.ndim == 1:
        return squeeze(dense(a, b[None], bias), -1)
    y = dense(a, b.reshape(b.shape[-2:]).T, bias)
    return with_rank(y, max(y.ndim, b.ndim - (a.ndim == 1)))


def reduce(x: Value, function: str, axes: Sequence[int] | Constant, keep: bool) -> Value:
    """`function` is "average", "max", "min" or "sum"."""
    reduced = {axis_of(axis, x.ndim) for axis in integers(axes)}
    count = math.prod(x.shape[axis] for axis in reduced)
    if function == "sum":
        y = binary("multiply", reduce(x, "average", axes, keep), count)
        if isinstance(y, Activation) and count > 1:
            y.network.exact_forms[y.tensor] = lambda: _true_sum(x, reduced, y)
        return y
    if function == "min":
        return binary("multiply", reduce(binary("multiply", x, -1), "max", axes, keep), -1)
    if count > 1:
        x = _pool_axes(x, function, reduced)
    return x if keep else squeeze(x, sorted(reduced))


def _true_sum(x: Value, reduced: set[int], like: Activation) -> Value:
    """With no average in between, and stored in the order that `like` is."""
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    rows = reshape(transpose(x, [*kept, *sorted(reduced)]), (like.size, -1))
    y = transpose(reshape(product(rows, np.ones(rows.shape[1], np.float32)), like.shape), like.order)
    return like.network.activation(like.network.tensor(reshape(y, like.stored.shape)))


def _pool_axes(x: Value, function: str, reduced: set[int]) -> Value:
    order = list(x.order if isinstance(x, Activation) else range(x.ndim))
    pooled = [axis for axis in order if axis in reduced and x.shape[axis] > 1]
    outer = order[: order.index(pooled[0])]
    inner = [axis for axis in order if axis not in outer + pooled]
    moved = transpose(x, outer + pooled + inner)
    batch, count, channels = (math.prod(x.shape[axis] for axis in axes) for axes in (outer, pooled, inner))
    stored = x.stored.shape if isinstance(x, Activation) else ()
    height = stored[1] if len(stored) == 4 and (stored[0], stored[3]) == (batch, channels) else 1
    window = Window((height, count // height))
    (y,) = apply(Pool(function, window), reshape(moved, (batch, *window.size, channels)))
    y = reshape(y, [1 if axis in reduced else x.shape[axis] for axis in outer + pooled + inner])
    return transpose(y, np.argsort(outer + pooled + inner).tolist())
