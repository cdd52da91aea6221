"""LSTM and GRU layers. The projection of their input, with its bias, is a Conv before them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Shape, WeightedOp
from opq_embed.ops.unary import sigmoid
from opq_embed.quant.matrix import QuantizedMatrix


@dataclass(frozen=True, eq=False)
class Recurrent(WeightedOp):
    """Inputs are projected [time, batch, gates * units], then the first state [batch, units]."""

    weights: np.ndarray  # [gates * units, units]
    bias: np.ndarray
    reverse: bool = False

    builds_state = True

    @property
    def units(self) -> int:
        return self.weights.shape[1]

    def uses(self, *inputs: Shape) -> int:
        return inputs[0][0] * inputs[0][1]

    def times(self, count: int) -> Iterator[int]:
        return reversed(range(count)) if self.reverse else iter(range(count))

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

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        time, batch, _ = inputs[0]
        return (time, batch, self.units), (batch, self.units)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        projected, hidden, cell = inputs
        sequence = np.empty((*projected.shape[:-1], self.units), np.float32)
        for time in self.times(projected.shape[1]):
            i, f, g, o = np.split(projected[:, time] + hidden @ self.weights.T + self.bias, 4, axis=-1)
            cell = np.clip(sigmoid(f) * cell + sigmoid(i) * np.tanh(g), -self.cell_clip, self.cell_clip)
            sequence[:, time] = hidden = sigmoid(o) * np.tanh(cell)
        return sequence, cell

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(-1, 1)


@dataclass(frozen=True, eq=False)
class Gru(Recurrent):
    """(projected, first h) to every h. The gates are in the order z, r, n."""

    linear_before_reset: bool = False  # r scales n's product and bias, not the h that goes into it
    source_weights: QuantizedMatrix | None = None

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return ((*inputs[0][:2], self.units),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        projected, hidden = inputs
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
            sequence[:, time] = hidden = candidate + z * (hidden - candidate)
        return (sequence,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(-1, 1, inputs[1])
