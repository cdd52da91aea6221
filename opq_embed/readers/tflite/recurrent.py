"""TFLite's fused layers with state. Each gives its state's new values as its last results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.readers import layers, moves, recurrent, windows
from opq_embed.readers.constants import Constant, joined, scaled
from opq_embed.readers.tflite.layers import Fused, fused, reads
from opq_embed.readers.values import Activation, Value, reshape, transpose

STATE_INPUTS = {
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (18, 19)),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "SVDF"), (4,)),
}
Cell = Literal["TANH", "RELU", "RELU6"]


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", label="lstm")
def lstm(
    x: Value,
    /,
    *operands: Value | None,
    fused_activation_function: Cell,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    time_major: bool = True,
    diagonal_recurrent_tensors: Literal[False] = False,
    kernel_type: Literal[0] = 0,
) -> list[Value]:
    """See [state](#state). No layer normalization. Peepholes, a projection or a ReLU unroll it."""
    if any(part is not None for part in operands[19:]):
        raise InputError("it has layer normalization, which is not supported")
    inward, across, bias = (_gates(operands[start : start + 4]) for start in (0, 4, 11))
    steps = _time_major(x, time_major)
    hidden, cell = (reshape(state, (steps.shape[1], -1)) for state in operands[17:19] if state is not None)
    peepholes, (matrix, offsets) = operands[8:11], _constants(operands[15:17])
    has_peepholes, limit = (
        any(each is not None for each in peepholes),
        cell_clip if cell_clip > 0 else math.inf,
    )
    if fused_activation_function == "TANH" and matrix is None and not has_peepholes:
        sequence, *state = recurrent.lstm((inward, bias), across, steps, hidden, cell, cell_clip=limit)
    else:
        step = partial(
            recurrent.lstm_step,
            across,
            [partial(fused, name) for name in ("LOGISTIC", *[fused_activation_function] * 2)],
            peepholes=list(_gates((*peepholes, peepholes[-1])).reshape(4, -1)) if has_peepholes else None,
            cell_clip=limit,
            projection=None if matrix is None else (matrix, offsets),
            projection_clip=proj_clip if proj_clip > 0 else math.inf,
        )
        sequence, *state = recurrent.unrolled(step, (inward, bias), steps, [hidden, cell])
    return [_like(x, sequence, time_major), *state]


@reads("UNIDIRECTIONAL_SEQUENCE_RNN", "RNN", label="rnn")
def rnn(
    x: Value,
    weights: Constant,
    recurrence: Constant,
    bias: Constant,
    hidden: Value,
    /,
    *,
    fused_activation_function: Literal["TANH", "RELU"],
    asymmetric_quantize_inputs: bool,
    time_major: bool = True,
) -> list[Value]:
    """See [state](#state)."""
    function = fused_activation_function.lower()
    sequence, last = recurrent.rnn(
        (weights, bias), recurrence, _time_major(x, time_major), hidden, function=function
    )
    return [_like(x, sequence, time_major), last]


def _time_major(x: Value, is_already: bool) -> Value:
    """An input of two axes is one step."""
    return moves.with_rank(x, 3) if is_already else transpose(x, (1, 0, 2))


def _like(x: Value, sequence: Value, time_major: bool) -> Value:
    return moves.squeeze(sequence, 0) if x.ndim == 2 else _time_major(sequence, time_major)


def _constants(parts: Sequence[Value | None]) -> list[Constant | None]:
    if any(isinstance(part, Activation) for part in parts):
        raise InputError("its weights are computed at run time, but must be constant")
    return [part if isinstance(part, np.ndarray) else None for part in parts]


def _gates(parts: tuple[Value | None, ...]) -> Constant:
    given = [part for part in _constants(parts) if part is not None]
    if len(given) < 3 + (parts[0] is not None):
        raise InputError("some of its weights are missing")
    # A coupled input gate is 1 - sigmoid(f), which is sigmoid(-f).
    return joined(given if len(given) == 4 else [scaled(given[0], -1), *given])


@reads("SVDF")
def svdf(
    x: Value,
    features: Constant,
    filters: Constant,
    bias: Constant | None,
    state: Value,
    /,
    *,
    rank: int,
    fused_activation_function: Fused,
    asymmetric_quantize_inputs: bool,
) -> list[Value]:
    """A dense layer, then a depthwise one over its last results, which are kept between runs."""
    (count, memory), batch = filters.shape, x.shape[0]
    if rank < 1 or count % rank or len(features) != count or state.size != batch * count * memory:
        raise InputError(f"rank={rank} and the shapes of its weights and state do not fit together")
    # The state is laid out as an image, [batch, memory, rank, units], which one window covers.
    units = count // rank
    by_rank = features.reshape(units, rank, -1).swapaxes(0, 1).reshape(count, -1)
    newest = layers.dense(x, by_rank, role=".features")
    if isinstance(state, Activation) and state.stored.source_encoding:
        newest = layers.quantized(newest, state.stored.source_encoding)
    older = moves.crop(reshape(state, (batch, memory, count)), {1: slice(1, None)})
    history = moves.concatenate([older, moves.unsqueeze(newest, 1)], 1)
    taps = filters.reshape(units, rank, memory, 1).swapaxes(1, 2)
    y = windows.convolution(
        reshape(history, (batch, memory, rank, units)), taps, bias, Window((memory, rank))
    )
    return [fused(fused_activation_function, reshape(y, (batch, units))), history]
