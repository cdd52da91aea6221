"""LSTM and GRU layers. The projection of their input, with its bias, is a Conv before them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opq_embed import arith
from opq_embed.encoding import FLOAT, Encoding
from opq_embed.graph import Node, Shape, WeightedOp
from opq_embed.lowering import Lowering
from opq_embed.ops.rows import lower_rows
from opq_embed.ops.unary import sigmoid
from opq_embed.program import Constant, Fields, Function
from opq_embed.quant.matrix import QuantizedMatrix

GATE_INPUT = Encoding("int16", 2.0**-12)  # the kernels hold these two in 32 bits
CELL = Encoding("int16", 2.0**-16)
LARGEST_CELL = 2**29
SPARE_WORDS = 2  # that opq_dot_codes may read, beyond the one that all codes have


@dataclass(frozen=True, eq=False)
class Recurrent(WeightedOp):
    """Inputs are projected [time, batch, gates * units], then the first state [batch, units]."""

    weights: np.ndarray  # [gates * units, units]
    bias: np.ndarray
    reverse: bool = False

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

    def layer_fields(self, node: Node, lowering: Lowering) -> Fields:
        """An `opq_recurrent_t` or an `opq_recurrent_float_t`."""
        steps, batch, _ = lowering.shape(node.inputs[0])
        fields = (
            self._float_fields(node, lowering) if lowering.is_float else self._fixed_fields(node, lowering)
        )
        return fields | {"steps": steps, "batch": batch, "reverse": int(self.reverse)}

    def _float_fields(self, node: Node, lowering: Lowering) -> Fields:
        row_bytes, kept = 4 * self.units, 0
        if node.name in lowering.plan.weights and self.uses(lowering.shape(node.inputs[0])) > 1:
            # Rows that are used again stay decoded, as far as there is room.
            kept = min(max((lowering.room or {}).get(node.name, 0) // row_bytes - 2, 0), len(self.weights))
        scratch = lowering.scratch((kept + 2) * row_bytes)
        return {
            "rows": lower_rows(node, lowering, FLOAT, FLOAT),
            "projected": lowering.operand(node.inputs[0]),
            "first_hidden": lowering.operand(node.inputs[1]),
            "sequence": lowering.place(node.outputs[0]),
            "spare": scratch,
            "decoded": scratch.moved(row_bytes),
            "kept": kept,
        }

    def _fixed_fields(self, node: Node, lowering: Lowering) -> Fields:
        (projected, first, *_), sequence = node.inputs, node.outputs[0]
        # Only the first state can be beyond one.
        constant = lowering.graph.tensors[first].constant
        largest = np.abs(lowering.encoding(first).limits if constant is None else constant).max()
        shift = min(max(math.frexp(largest)[1], 0), 15)
        state = Encoding("int16", 2.0 ** (shift - 15))
        rows = lower_rows(node, lowering, state, GATE_INPUT)
        vector_bytes = 2 * arith.round_up(self.units, 8)
        if rows["zeros"] is None and rows["factors"] is None:
            rows["codes"] = Constant("codes", np.pad(rows["codes"].values, (0, SPARE_WORDS)))
            variant = rows["bits"], rows["levels"] is not None, rows["chunk"] < self.units
            dot = Function("opq_dot_codes", "recurrent_dot.h", variant)
            scratch = lowering.scratch(4 * vector_bytes)
            decoded = scratch
        else:
            dot = Function("opq_dot_decoded", "recurrent_dot.h")
            scratch = lowering.scratch(5 * vector_bytes)
            decoded = scratch.moved(4 * vector_bytes)
        return {
            "rows": rows,
            "projected": _scaled(lowering, projected, lowering.encoding(projected), GATE_INPUT),
            "first_hidden": _scaled(lowering, first, lowering.encoding(first), state),
            "sequence": _scaled(lowering, sequence, state, lowering.encoding(sequence)),
            "tanh": Constant("tanh", arith.saturate(np.rint(np.tanh(np.arange(193) / 32) * 32768), 2)),
            "dot": dot,
            "hidden": scratch,
            "decoded": decoded,
            "hidden_shift": shift,
        }

    def add_call(self, node: Node, lowering: Lowering, kernel: Function, fields: Fields) -> None:
        lowering.call(
            node, kernel, fields, macs=self.uses(lowering.shape(node.inputs[0])) * self.weights.size
        )


def _scaled(lowering: Lowering, tensor: str, source: Encoding, target: Encoding) -> Fields:
    """An `opq_scaled_t`."""
    (term,), offset, shift = arith.fit_terms([source], target)
    fields = {"at": lowering.operand(tensor), "term": arith.with_offset(term, offset)}
    return fields | {"shift": shift, "bytes": lowering.element_bytes(tensor)}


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

    def lower(self, node: Node, lowering: Lowering) -> None:
        first, last = node.inputs[2], node.outputs[1]
        fields: Fields = {"layer": self.layer_fields(node, lowering), "last_cell": lowering.place(last)}
        if lowering.is_float:
            kernel = Function("opq_lstm_float", "recurrent_float.h")
            fields |= {"first_cell": lowering.operand(first), "cell_clip": float(self.cell_clip)}
        else:
            kernel, target = Function("opq_lstm", "recurrent.h"), lowering.encoding(last)
            reach = min(math.ceil(np.abs(target.limits).max() / CELL.scale), LARGEST_CELL)
            gain = 2 ** (31 - reach.bit_length())
            fields |= {
                "first_cell": _scaled(lowering, first, lowering.encoding(first), CELL),
                "cell_clip": round(min(self.cell_clip / CELL.scale, LARGEST_CELL)),
                "last_reach": reach,
                "last_gain": gain,
                "last_factor": arith.fit_factor(CELL.scale / gain / target.scale, target.zero_point),
                "last_bytes": target.dtype.itemsize,
            }
        self.add_call(node, lowering, kernel, fields)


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

    def lower(self, node: Node, lowering: Lowering) -> None:
        name, header = (
            ("opq_gru_float", "recurrent_float.h") if lowering.is_float else ("opq_gru", "recurrent.h")
        )
        kernel = Function(name, header, (self.linear_before_reset,))
        self.add_call(node, lowering, kernel, self.layer_fields(node, lowering))
