"""LSTM, GRU and plain RNN layers. The projection of their input, with its bias, is a Conv before them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Shape, WeightedOp
from opq_embed.ops.functions import sigmoid
from opq_embed.quant.matrix import QuantizedMatrix


@dataclass(frozen=True, eq=False)
class Recurrent(WeightedOp):
    """Inputs are projected [time, batch, gates * units], then each first state [batch, units].

    A further input is a mask [time, batch] of ones and zeros. A step with a zero leaves the state as it is.
    """

    weights: np.ndarray  # [gates * units, units]
    bias: np.ndarray
    reverse: bool = False

    builds_state = True
    states = 1

    @property
    def units(self) -> int:
        return self.weights.shape[1]

    def uses(self, *inputs: Shape) -> int:
        return inputs[0][0] * inputs[0][1]

    def times(self, count: int) -> Iterator[int]:
        return reversed(range(count)) if self.reverse else iter(range(count))

    def masked(self, inputs: Sequence[np.ndarray], time: int, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        has_mask = len(inputs) > 1 + self.states
        return np.where(inputs[-1][:, time, :, None] > 0.5, new, old) if has_mask else new

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        sequence = self.run(*inputs)[0]
        earlier = sequence[:, 1:] if self.reverse else sequence[:, :-1]
        return np.concatenate([inputs[1][:, None], earlier], axis=1).reshape(1, -1, self.units)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        """All is 16-bit but a sequence of several steps. One of a single step is the next run's state."""
        wide = [*range(len(inputs) + len(self.shapes(*inputs)))]
        return {position: "int16" for position in wide if position != len(inputs) or inputs[0][0] == 1}


@dataclass(frozen=True, eq=False)
class Lstm(Recurrent):
    """(projected, first h, first c) to (every h, last c). The gates are in the order i, f, g, o."""

    cell_clip: float = math.inf
    source_weights: QuantizedMatrix | None = None

    states = 2

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        time, batch, _ = inputs[0]
        return (time, batch, self.units), (batch, self.units)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        projected, hidden, cell = inputs[:3]
        sequence = np.empty((*projected.shape[:-1], self.units), np.float32)
        for time in self.times(projected.shape[1]):
            i, f, g, o = np.split(projected[:, time] + hidden @ self.weights.T + self.bias, 4, axis=-1)
            new = np.clip(sigmoid(f) * cell + sigmoid(i) * np.tanh(g), -self.cell_clip, self.cell_clip)
            cell = self.masked(inputs, time, new, cell)
            sequence[:, time] = hidden = self.masked(inputs, time, sigmoid(o) * np.tanh(cell), hidden)
        return sequence, cell

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(-1, 1, inputs[1]) if len(inputs) > 3 else hull(-1, 1)


@dataclass(frozen=True, eq=False)
class Gru(Recurrent):
    """(projected, first h) to every h. The gates are in the order z, r, n."""

    linear_before_reset: bool = False  # r scales n's product and bias, not the h that goes into it
    source_weights: QuantizedMatrix | None = None

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return ((*inputs[0][:2], self.units),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        projected, hidden = inputs[:2]
        sequence = np.empty((*projected.shape[:-1], self.units), np.float32)
        n = 2 * self.units
        for time in self.times(projected.shape[1]):
            gates = sigmoid(projected[:, time, :, :n] + hidden @ self.weights[:n].T + self.bias[:n])
            z, r = np.split(gates, 2, axis=-1)
            if self.linear_before_reset:
                recalled = r * (hidden @ self.weights[n:].T + self.bias[n:])
            else:
                recalled = (r * hidden) @ self.weights[n:].T + self.bias[n:]
            candidate = np.tanh(projected[:, time, :, n:] + recalled)
            sequence[:, time] = hidden = self.masked(
                inputs, time, candidate + z * (hidden - candidate), hidden
            )
        return (sequence,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(-1, 1, inputs[1])


@dataclass(frozen=True, eq=False)
class Rnn(Recurrent):
    """(projected, first h) to every h."""

    function: str = "tanh"  # or "relu"
    source_weights: QuantizedMatrix | None = None

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs[:1]

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        projected, hidden = inputs[:2]
        sequence = np.empty(projected.shape, np.float32)
        for time in self.times(projected.shape[1]):
            total = projected[:, time] + hidden @ self.weights.T + self.bias
            new = np.tanh(total) if self.function == "tanh" else np.maximum(total, 0)
            sequence[:, time] = hidden = self.masked(inputs, time, new, hidden)
        return (sequence,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull((-1, 1) if self.function == "tanh" else (0, math.inf), inputs[1])

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        """Nothing bounds a ReLU's state, so it takes its range from the sequence, which needs headroom."""
        wide = super().required_encodings(*inputs)
        return wide if self.function == "tanh" else wide | {len(inputs): "int16"}
