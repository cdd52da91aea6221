"""Recurrent layers over [time, batch, features]: one dense layer for all steps, then the recurrence.

Each gives the sequence, then the last value of each state. A mask is [time, batch].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from opq_embed.errors import InputError
from opq_embed.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from opq_embed.readers import moves
from opq_embed.readers.constants import Constant
from opq_embed.readers.layers import binary, clamp, dense, layer_weights
from opq_embed.readers.values import Activation, Value, apply

Affine = tuple[Constant, Constant | None]  # weights [gates * units, inputs] and bias
Function = Callable[[Value], Value]


def lstm(
    inward: Affine,
    recurrent: Constant,
    x: Value,
    hidden: Value,
    cell: Value,
    reverse: bool = False,
    cell_clip: float = math.inf,
    mask: Value | None = None,
) -> list[Value]:
    """Gates are i, f, g, o."""
    projected = _project(x, inward, recurrent, 4, reverse, hidden, cell)
    op = Lstm(reverse=reverse, cell_clip=cell_clip, **layer_weights(recurrent, None))
    *results, last_cell = _recur(op, projected, hidden, cell, mask)
    if op.source_weights and isinstance(last_cell, Activation):
        # Fixed point without samples needs a bound on every tensor, even one that nothing reads.
        tensors = last_cell.network.builder.tensors
        tensors[last_cell.tensor] = replace(last_cell.stored, limits=(-cell_clip, cell_clip))
    return [*results, last_cell]


def gru(
    inward: Affine,
    recurrent: Affine,
    x: Value,
    hidden: Value,
    reverse: bool = False,
    linear_before_reset: bool = False,
    mask: Value | None = None,
) -> list[Value]:
    """Gates are z, r, n."""
    projected = _project(x, inward, recurrent[0], 3, reverse, hidden)
    op = Gru(reverse=reverse, linear_before_reset=linear_before_reset, **layer_weights(*recurrent))
    return _recur(op, projected, hidden, mask)


def rnn(
    inward: Affine,
    recurrent: Constant,
    x: Value,
    hidden: Value,
    reverse: bool = False,
    function: str = "tanh",
    mask: Value | None = None,
) -> list[Value]:
    projected = _project(x, inward, recurrent, 1, reverse, hidden)
    return _recur(
        Rnn(reverse=reverse, function=function, **layer_weights(recurrent, None)), projected, hidden, mask
    )


def unrolled(
    step: Callable[..., list[Value]], inward: Affine, x: Value, states: list[Value], reverse: bool = False
) -> list[Value]:
    """For a cell that has no kernel. `step` takes a projected input and the states, and gives the next."""
    projected, sequence = dense(x, *inward, role=f"{_role(reverse)}.input"), {}
    for time in range(x.shape[0])[:: -1 if reverse else 1]:
        states = step(moves.squeeze(moves.crop(projected, {0: slice(time, time + 1)}), 0), *states)
        sequence[time] = moves.unsqueeze(states[0], 0)
    return [moves.concatenate([sequence[time] for time in range(x.shape[0])], 0), *states]


def lstm_step(
    recurrent: Constant,
    functions: Sequence[Function],
    projected: Value,
    hidden: Value,
    cell: Value,
    peepholes: Sequence[Constant] | None = None,
    cell_clip: float = math.inf,
    projection: Affine | None = None,
    projection_clip: float = math.inf,
) -> list[Value]:
    """The functions are those of the gates, the candidate and the output. Peepholes are i, f, o."""
    total = binary("add", projected, dense(hidden, recurrent, role=".recurrent"))
    i, f, g, o = moves.split(total, 1, [cell.shape[1]] * 4)

    def gate(x: Value, number: int, seen: Value) -> Value:
        return functions[0](
            x if peepholes is None else binary("add", x, binary("multiply", seen, peepholes[number]))
        )

    added = binary("multiply", gate(i, 0, cell), functions[1](g))
    cell = clamp(binary("add", binary("multiply", gate(f, 1, cell), cell), added), -cell_clip, cell_clip)
    hidden = binary("multiply", gate(o, 2, cell), functions[2](cell))
    if projection:
        hidden = clamp(dense(hidden, *projection, role=".projection"), -projection_clip, projection_clip)
    return [hidden, cell]


def gru_step(
    recurrent: Affine,
    functions: Sequence[Function],
    linear_before_reset: bool,
    projected: Value,
    hidden: Value,
) -> list[Value]:
    """The functions are those of the gates and the candidate."""
    (weights, bias), units = recurrent, hidden.shape[1]

    def recall(x: Value, rows: slice, role: str) -> Value:
        return dense(x, weights[rows], None if bias is None else bias[rows], role=role)

    gates, candidate = moves.split(projected, 1, [2 * units, units])
    gates = functions[0](binary("add", gates, recall(hidden, slice(2 * units), ".gates")))
    z, r = moves.split(gates, 1, [units, units])
    recalled = recall(
        hidden if linear_before_reset else binary("multiply", r, hidden), slice(2 * units, None), ".candidate"
    )
    new = functions[1](
        binary("add", candidate, binary("multiply", r, recalled) if linear_before_reset else recalled)
    )
    return [binary("add", new, binary("multiply", z, binary("subtract", hidden, new)))]


def rnn_step(recurrent: Constant, function: Function, projected: Value, hidden: Value) -> list[Value]:
    return [function(binary("add", projected, dense(hidden, recurrent, role=".recurrent")))]


def _project(
    x: Value, inward: Affine, recurrent: Constant, gates: int, reverse: bool, *states: Value
) -> Value:
    rows, units = recurrent.shape
    fits = x.ndim == 3 and rows == gates * units == len(inward[0])
    if not fits or any(state.shape != (x.shape[1], units) for state in states):
        shapes = [list(each.shape) for each in (x, inward[0], recurrent, *states)]
        raise InputError(f"the shapes of its input, weights and state do not fit together: {shapes}")
    return dense(x, *inward, role=f"{_role(reverse)}.input")


def _recur(op: Recurrent, *inputs: Value | None) -> list[Value]:
    sequence, *others = apply(op, *(x for x in inputs if x is not None), role=_role(op.reverse))
    last = moves.crop(sequence, {0: slice(0, 1) if op.reverse else slice(-1, None)})
    return [sequence, moves.squeeze(last, 0), *others]


def _role(reverse: bool) -> str:
    return ".reverse" if reverse else ""
