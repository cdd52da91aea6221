"""LSTM and GRU layers over [time, batch, features]: one dense layer for all steps, then the recurrence."""

from __future__ import annotations

import math

from opq_embed.errors import InputError
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.readers import moves
from opq_embed.readers.constants import Constant
from opq_embed.readers.layers import dense, layer_weights
from opq_embed.readers.values import Value, apply

Affine = tuple[Constant, Constant | None]  # weights [gates * units, inputs] and bias


def lstm(
    x: Value,
    inward: Affine,
    recurrent: Constant,
    hidden: Value,
    cell: Value,
    reverse: bool = False,
    cell_clip: float = math.inf,
) -> list[Value]:
    """Gates are i, f, g, o. Gives the sequence, the last hidden state and the last cell state."""
    projected = _project(x, inward, recurrent, 4, reverse, hidden, cell)
    op = Lstm(reverse=reverse, cell_clip=cell_clip, **layer_weights(recurrent, None))
    sequence, last_cell = apply(op, projected, hidden, cell, role=_role(reverse))
    return [sequence, _last_step(sequence, reverse), last_cell]


def gru(
    x: Value, inward: Affine, recurrent: Affine, hidden: Value, reverse: bool, linear_before_reset: bool
) -> list[Value]:
    """Gates are z, r, n. Gives the sequence and the last hidden state."""
    projected = _project(x, inward, recurrent[0], 3, reverse, hidden)
    op = Gru(reverse=reverse, linear_before_reset=linear_before_reset, **layer_weights(*recurrent))
    (sequence,) = apply(op, projected, hidden, role=_role(reverse))
    return [sequence, _last_step(sequence, reverse)]


def _project(
    x: Value, inward: Affine, recurrent: Constant, gates: int, reverse: bool, *states: Value
) -> Value:
    rows, units = recurrent.shape
    fits = x.ndim == 3 and rows == gates * units == len(inward[0])
    if not fits or any(state.shape != (x.shape[1], units) for state in states):
        shapes = [list(each.shape) for each in (x, inward[0], recurrent, *states)]
        raise InputError(f"the shapes of its input, weights and state do not fit together: {shapes}")
    return dense(x, *inward, role=f"{_role(reverse)}.input")


def _role(reverse: bool) -> str:
    return ".reverse" if reverse else ""


def _last_step(sequence: Value, reverse: bool) -> Value:
    return moves.squeeze(moves.crop(sequence, {0: slice(0, 1) if reverse else slice(-1, None)}), 0)
