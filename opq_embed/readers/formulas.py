"""Division, powers, comparisons, choices, normalization and look-ups, in terms of the graph's own operators.

A truth value is a plain 0 or 1.
"""

import math
from collections.abc import Iterable

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Op
from opq_embed.ops.compare import Compare
from opq_embed.ops.divide import Divide
from opq_embed.ops.embedding import Embedding
from opq_embed.ops.normalize import MOST_COLUMNS, Normalize
from opq_embed.ops.pick import Pick
from opq_embed.ops.select import Select
from opq_embed.readers import capacity, layers, moves
from opq_embed.readers.constants import Constant, finite, real
from opq_embed.readers.values import Activation, Frame, Value, apply, axis_of, move_axis, reshape, transpose

_MIRRORS = {"less": "greater", "less_equal": "greater_equal"}


def _broadcast(op: Op, *operands: Value | float) -> Value:
    values = [x if isinstance(x, Activation) else real(np.asarray(x)) for x in operands]
    shape = np.broadcast_shapes(*(x.shape for x in values))
    capacity.check_shape(shape)
    ranked = [moves.with_rank(x, len(shape)) for x in values]
    frame = Frame.of(*ranked)
    return frame.leave(apply(op, *map(frame.enter, ranked))[0])


def _constants(*operands: Value | float) -> list[Constant] | None:
    if any(isinstance(x, Activation) for x in operands):
        return None
    constants = [real(np.asarray(x)) for x in operands]
    capacity.check_shape(np.broadcast_shapes(*(x.shape for x in constants)))
    return constants


def compare(relation: str, a: Value | float, b: Value | float) -> Value:
    """`relation` is numpy's name for it."""
    if constants := _constants(a, b):
        return np.asarray(getattr(np, relation)(*constants))
    return (
        _broadcast(Compare(_MIRRORS[relation]), b, a)
        if relation in _MIRRORS
        else _broadcast(Compare(relation), a, b)
    )


def logical(function: str, a: Value, b: Value) -> Value:
    """`function` is "and", "or" or "xor". As comparisons, they give exactly 0 or 1 in fixed point too."""
    if function == "xor":
        return compare("not_equal", a, b)
    a, b = (b, a) if isinstance(a, Activation) else (a, b)
    return compare("greater" if function == "and" else "greater_equal", b, compare("equal", a, 0))


def select(condition: Value, chosen: Value | float, other: Value | float) -> Value:
    if constants := _constants(condition, chosen, other):
        return np.where(*constants)
    if isinstance(condition, np.ndarray) and (condition.all() or not condition.any()):
        kept = chosen if condition.all() else other
        shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in (condition, chosen, other)))
        return moves.expand(kept if isinstance(kept, Activation) else np.asarray(kept), shape)
    return _broadcast(Select(), condition, chosen, other)


def divide(x: Value | float, divisor: Value) -> Value:
    if isinstance(divisor, Activation):
        return _broadcast(Divide(), x, divisor)
    dividend = x if isinstance(x, Activation) else np.asarray(x)
    y = layers.divide(dividend, divisor)
    if isinstance(y, Activation):
        y.network.exact_forms[y.tensor] = lambda: quotient(dividend, divisor)
    return y


def quotient(x: Value, divisor: Value) -> Value:
    """With no reciprocal in between, so that a whole quotient comes out whole."""
    constants = _constants(x, divisor)
    return np.asarray(np.divide(*constants)) if constants else _broadcast(Divide(), x, divisor)


def whole_quotient(x: Value, divisor: Value, rounding: str) -> Value:
    """`rounding` is "floor" or "truncate"."""
    if constants := _constants(x, divisor):
        dividend = constants[0] - (np.fmod(*constants) if rounding == "truncate" else 0)
        return np.asarray(np.floor_divide(dividend, constants[1]))
    return layers.unary(quotient(x, divisor), rounding)


def remainder(x: Value, divisor: Value, rounding: str) -> Value:
    return layers.binary(
        "subtract", x, layers.binary("multiply", whole_quotient(x, divisor, rounding), divisor)
    )


def sign(x: Value) -> Value:
    if isinstance(x, np.ndarray):
        return np.asarray(np.sign(real(x)))
    return layers.binary("subtract", compare("greater", x, 0), compare("less", x, 0))


def power(x: Value, exponent: Value) -> Value:
    """Of constant exponents, or of a positive constant base."""
    if constants := _constants(x, exponent):
        return np.asarray(np.power(*constants))
    if isinstance(x, np.ndarray) and (real(x) > 0).all():
        return layers.unary(layers.binary("multiply", exponent, np.log(real(x).astype(np.float64))), "exp")
    if isinstance(exponent, Activation):
        raise InputError("its exponent is computed at run time, so its base must be a positive constant")
    if np.ptp(finite(exponent)):
        if not (finite(exponent) % 1).all():  # only a whole one gives a negative base a power
            raise InputError("its exponents differ, so none may be a whole number")
        return layers.unary(layers.binary("multiply", layers.unary(x, "log"), exponent), "exp")
    x, value = moves.expand(x, exponent.shape), float(finite(exponent).flat[0])
    if value in (0, 1):
        return x if value else np.ones(x.shape, np.float32)
    if value in (2, -1):
        return layers.binary("multiply", x, x) if value == 2 else divide(1.0, x)
    return (
        layers.unary(x, "sqrt" if value > 0 else "rsqrt")
        if abs(value) == 0.5
        else layers.unary(x, "power", value)
    )


def sum_of_squares(x: Value, axes: Iterable[int], keep: bool) -> Value:
    return layers.reduce(layers.binary("multiply", x, x), "sum", list(axes), keep)


def normalize(
    x: Value,
    axes: Iterable[int],
    centres: bool,
    epsilon: float = 0.0,
    floor: float = 0.0,
    gains: Value | float = 1.0,
    offsets: Value | float = 0.0,
) -> Value:
    """As `Normalize`, over any axes. The gains and offsets broadcast against `x`."""
    chosen = {axis_of(axis, x.ndim) for axis in axes}
    columns = math.prod(x.shape[axis] for axis in chosen)
    if not (0 <= epsilon < math.inf and 0 <= floor < math.inf):
        raise InputError(f"epsilon={epsilon or floor} is not supported")
    if columns > MOST_COLUMNS:
        x = layers.binary("subtract", x, layers.reduce(x, "average", [*chosen], True)) if centres else x
        variance = layers.reduce(layers.binary("multiply", x, x), "average", [*chosen], True)
        share = layers.unary(layers.clamp(layers.binary("add", variance, epsilon), floor), "rsqrt")
        return layers.binary(
            "add", layers.binary("multiply", layers.binary("multiply", x, share), gains), offsets
        )
    order = sorted(x.order if isinstance(x, Activation) else range(x.ndim), key=chosen.__contains__)
    moved = transpose(x, order)

    def by_column(values: Value | float) -> np.ndarray | None:
        if isinstance(values, Activation) or np.ndim(values) > x.ndim:
            return None
        spread = np.broadcast_to(finite(np.asarray(values)), x.shape).transpose(order).reshape(-1, columns)
        return spread[0].copy() if (spread == spread[0]).all() else None

    own_gains, own_offsets = by_column(gains), by_column(offsets)
    is_fused = own_gains is not None and own_offsets is not None
    if own_gains is None or own_offsets is None:
        own_gains, own_offsets = np.ones(columns, np.float32), np.zeros(columns, np.float32)
    op = Normalize(own_gains, own_offsets, centres, float(epsilon), float(floor))
    rows = reshape(moved, (*moved.shape[: x.ndim - len(chosen)], columns))
    y = transpose(
        reshape(layers.along_last(op, rows, rows.ndim - 1), moved.shape), np.argsort(order).tolist()
    )
    return y if is_fused else layers.binary("add", layers.binary("multiply", y, gains), offsets)


def unit_length(x: Value, axis: int, least: float) -> Value:
    """x / max(its length along the axis, least)"""
    count = x.shape[axis_of(axis, x.ndim)]
    return normalize(x, [axis], centres=False, floor=least**2 / count, gains=count**-0.5)


def one_hot(indices: Value, depth: int, axis: int, wraps: bool) -> Value:
    """With `wraps`, a negative index counts from the end."""
    capacity.check_shape([*indices.shape, depth])
    column, places = reshape(indices, (*indices.shape, 1)), np.arange(depth)
    hits = compare("equal", column, places)
    return move_axis(
        logical("or", hits, compare("equal", column, places - depth)) if wraps else hits, -1, axis
    )


def pick_rows(rows: Value, indices: Value) -> Value:
    """[..., count, width] by [..., picks] to [..., picks, width]. An index outside takes the nearest row."""
    (y,) = apply(Pick(), reshape(rows, (-1, *rows.shape[-2:])), reshape(indices, (-1, indices.shape[-1])))
    return reshape(y, (*indices.shape, -1))


def gather(x: Value, axis: int, indices: Value) -> Value:
    """As numpy.take. With indices that are computed at run time, a constant is an embedding."""
    if not isinstance(indices, Activation):
        return moves.take(x, axis, indices)
    axis = axis_of(axis, x.ndim)
    table = reshape(move_axis(x, axis, 0), (x.shape[axis], -1))
    if isinstance(table, np.ndarray) and (real(table) == real(table)[0]).all():
        y: Value = moves.expand(table[0], (indices.size, table.shape[1]))
    elif isinstance(table, np.ndarray) and real(table).dtype.kind == "f":
        (y,) = apply(Embedding(**layers.layer_weights(table, None)), indices)
    else:  # values that no quantizer may change
        y = pick_rows(table, reshape(indices, (-1,)))
    y = reshape(y, (*indices.shape, *x.shape[:axis], *x.shape[axis + 1 :]))
    count = indices.ndim
    return transpose(y, [*range(count, count + axis), *range(count), *range(count + axis, y.ndim)])
