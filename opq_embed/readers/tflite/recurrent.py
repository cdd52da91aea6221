"""TFLite's fused layers with state. Each gives its state's new values as its last results."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.readers import layers, moves, recurrent, windows
from opq_embed.readers.constants import Constant, joined, scaled
from opq_embed.readers.tflite.layers import Fused, fused, reads
from opq_embed.readers.values import Activation, Value, reshape, transpose

STATE_INPUTS = {"UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19), "SVDF": (4,)}


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", label="lstm")
def lstm(
    x: Value,
    /,
    *operands: Value | None,
    fused_activation_function: Literal["TANH"],
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
    diagonal_recurrent_tensors: Literal[False],
) -> list[Value]:
    """See [state](#state). Tanh activation; no peepholes, projection or layer normalization."""

    extras = {
        "peepholes": operands[8:11],
        "a projection": operands[15:17],
        "layer normalization": operands[19:],
    }
    if present := [name for name, parts in extras.items() if any(part is not None for part in parts)]:
        raise InputError(f"it has {' and '.join(present)}, which is not supported")
    inward, across, bias = (_gates(operands[start : start + 4]) for start in (0, 4, 11))
    axes = (0, 1, 2) if time_major else (1, 0, 2)
    hidden, cell = (reshape(state, (-1, across.shape[1])) for state in operands[17:19] if state is not None)
    sequence, *state = recurrent.lstm(
        transpose(x, axes),
        (inward, bias),
        across,
        hidden,
        cell,
        cell_clip=cell_clip if cell_clip > 0 else math.inf,
    )
    return [transpose(sequence, axes), *state]


def _gates(parts: tuple[Value | None, ...]) -> Constant:
    given = [part for part in parts if isinstance(part, np.ndarray)]
    if len(given) < 3 + (parts[0] is not None):
        raise InputError("its weights are computed at run time, but must be constant")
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
