"""ONNX's recurrent layers. With the usual activations each is one layer, and with others it is unrolled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import layers, moves, recurrent
from opq_embed.readers.constants import Constant, finite, real
from opq_embed.readers.onnx.types import reads
from opq_embed.readers.translation import require
from opq_embed.readers.values import Value, transpose

Floats = list[float] | None

_PLAIN: dict[str, recurrent.Function] = {
    "sigmoid": partial(layers.unary, function="sigmoid"),
    "tanh": partial(layers.unary, function="tanh"),
    "relu": partial(layers.clamp, low=0),
}


def _functions(
    names: list[str] | None, usual: list[str], ways: int, alphas: Floats, betas: Floats
) -> list[list[recurrent.Function]]:
    """For each direction. Those that take an alpha or a beta take them in turn."""
    alpha, beta = iter(alphas or []), iter(betas or [])

    def function(name: str) -> recurrent.Function:
        if name == "hardsigmoid":
            slope, offset = next(alpha, 0.2), next(beta, 0.5)
            return lambda x: layers.clamp(layers.affine(x, slope, offset), 0, 1)
        require(activations=(name, list(_PLAIN)))
        return _PLAIN[name]

    functions = [function(name.lower()) for name in names or usual * ways]
    if len(functions) != len(usual) * ways:
        raise InputError(f"activations={names} are not {len(usual)} for each direction")
    return [functions[way * len(usual) :][: len(usual)] for way in range(ways)]


def _are(functions: list[recurrent.Function], *names: str) -> bool:
    return functions == [_PLAIN[name] for name in names]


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
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    """Either or both directions; no shorter sequences. Peepholes, or unusual activations among Sigmoid, Tanh,
    Relu and HardSigmoid, unroll it."""
    usual = ["sigmoid", "tanh", "tanh"]
    functions = _functions(activations, usual, len(weights), activation_alpha, activation_beta)
    gates = np.arange(weights.shape[1]).reshape(4, -1)[[0, 2, 3, 1]].ravel()  # from i, o, f, c

    def one_way(way: int, x: Value, states: list[Value], reverse: bool) -> list[Value]:
        total = None if bias is None else finite(bias)[way].reshape(2, -1).sum(axis=0)[gates]
        inward, across = (weights[way][gates], total), recurrence[way][gates]
        seen = (
            None
            if peepholes is None or not real(peepholes).any()
            else list(peepholes[way].reshape(3, -1)[[0, 2, 1]])
        )
        if seen is None and _are(functions[way], *usual):
            return recurrent.lstm(inward, across, x, states[0], states[1], reverse)
        step = partial(recurrent.lstm_step, across, functions[way], peepholes=seen)
        return recurrent.unrolled(step, inward, x, states, reverse)

    return _directions(one_way, x, [hidden, cell], recurrence, sequence_lens, direction, hidden_size, layout)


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
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    """As LSTM."""
    functions = _functions(activations, ["sigmoid", "tanh"], len(weights), activation_alpha, activation_beta)

    def one_way(way: int, x: Value, states: list[Value], reverse: bool) -> list[Value]:
        biases = (None, None) if bias is None else bias[way].reshape(2, -1)
        inward, across = (weights[way], biases[0]), (recurrence[way], biases[1])
        if _are(functions[way], "sigmoid", "tanh"):
            return recurrent.gru(inward, across, x, states[0], reverse, bool(linear_before_reset))
        step = partial(recurrent.gru_step, across, functions[way], bool(linear_before_reset))
        return recurrent.unrolled(step, inward, x, states, reverse)

    return _directions(one_way, x, [hidden], recurrence, sequence_lens, direction, hidden_size, layout)


@reads("RNN")
def rnn(
    x: Value,
    weights: Constant,
    recurrence: Constant,
    bias: Constant | None = None,
    sequence_lens: Constant | None = None,
    hidden: Value | None = None,
    /,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Value]:
    """As LSTM. Tanh and Relu are both usual."""
    names = activations and activations[: len(weights)]  # the default has two, even for one direction
    functions = _functions(names, ["tanh"], len(weights), activation_alpha, activation_beta)

    def one_way(way: int, x: Value, states: list[Value], reverse: bool) -> list[Value]:
        inward = weights[way], None if bias is None else finite(bias)[way].reshape(2, -1).sum(axis=0)
        for name in ("tanh", "relu"):
            if _are(functions[way], name):
                return recurrent.rnn(inward, recurrence[way], x, states[0], reverse, name)
        step = partial(recurrent.rnn_step, recurrence[way], functions[way][0])
        return recurrent.unrolled(step, inward, x, states, reverse)

    return _directions(one_way, x, [hidden], recurrence, sequence_lens, direction, hidden_size, layout)


def _directions(
    one_way: Callable[[int, Value, list[Value], bool], list[Value]],
    x: Value,
    states: list[Value | None],
    recurrence: Constant,
    sequence_lens: Constant | None,
    direction: str,
    hidden_size: int | None,
    layout: int,
) -> list[Value]:
    require(direction=(direction, ["bidirectional"] if len(recurrence) == 2 else ["forward", "reverse"]))
    require(hidden_size=(hidden_size, [None, recurrence.shape[2]]))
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
