"""A recurrent layer's rows in fixed point: from the state and the projected input to each gate's input.

With |state| <= 2^15, a row's sum is within 2^15 Σ|level|, which must be below 2^31 for the micro-kernels.
Gains are below one half, so the scaled sum is within 2^30. The projected input and its zero point each add at
most 2^15 times twice STEEPEST_PROJECTION, which is 2^27, and the bias 2^28. Their total is below 2^31.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opq_embed.backend.dense.matrix import TILE_ROWS, Matrix, dense_matrix, takes_levels
from opq_embed.backend.offers import Layer
from opq_embed.backend.recurrent.twins import CANDIDATE
from opq_embed.backend.weights.rows import lower_rows
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Constant, Fields, Function, Place
from opq_embed.ops.recurrent import Gru, Recurrent, Rnn

GATE_SCALE = 2.0**-12
STEEPEST_PROJECTION = 2048  # gate units for one step of the projected input
LARGEST_BIAS = 2**28
LARGEST_GAIN = 32767 / 65536
GENERAL_GAIN = 1 / 8  # rows that are decoded one by one are scaled first, with bits to spare


@dataclass(frozen=True, eq=False)
class GateRows:
    layer: Layer
    state: Encoding
    matrix: Matrix | None  # None if no micro-kernel takes the weights
    gains: np.ndarray  # these two are [gates, units], in a gate's units
    biases: np.ndarray

    @property
    def cycles(self) -> float:
        """Of one step's products."""
        general = self.layer.lowering.core.costs["recurrent"]["general"]
        return self.matrix.cycles if self.matrix else general * self.gains.size * self.gains.shape[1]

    @property
    def block_columns(self) -> int:
        return self.matrix.block_columns if self.matrix else TILE_ROWS

    @property
    def table_bytes(self) -> int:
        return self.matrix.table_bytes if self.matrix else 2 * (self.gains.shape[1] + 1)

    def fields(self, table: Place, projected: Encoding) -> Fields:
        """Those of an `opq_recurrent_t` that concern the rows."""
        node, units = self.layer.node, self.gains.shape[1]
        op = node.op
        assert isinstance(op, Recurrent)
        projected_gain = round(min(projected.scale / _unit(op, self.state), STEEPEST_PROJECTION) * 2**16)
        # Each product is rounded down, which takes half a unit off on average.
        offsets = 0.5 - _doubling(op) * projected_gain * projected.zero_point / 2**16
        projected_bias = 0
        if isinstance(op, Gru) and op.linear_before_reset:
            projected_bias, offsets[CANDIDATE] = round(offsets[CANDIDATE, 0] + 0.25), 0
        biases = np.rint(self.biases.clip(-LARGEST_BIAS, LARGEST_BIAS) + 0.5 + offsets)
        stages = [_in_tiles(each).reshape(-1, TILE_ROWS) for each in (np.rint(self.gains * 2**32), biases)]
        fields: Fields = {
            "stages": Constant("stages", np.hstack(stages).ravel().astype(np.int32)),
            "projected_gain": projected_gain,
            "projected_bias": projected_bias,
            "candidate": _candidate(op),
        }
        if self.matrix:
            return {"matrix": self.matrix.fields(table), "sum_rows": None} | fields
        scaled = Encoding("int16", _unit(op, self.state) * GENERAL_GAIN)
        return fields | {
            "matrix": {"weights": {"step": 1}, "table": table, "columns": units},
            "sum_rows": Function("opq_sum_general_rows", "recurrent/fixed.h"),
            "rows": lower_rows(node, self.layer.lowering, self.state, scaled),
        }


def gate_rows(layer: Layer, state: Encoding) -> GateRows:
    op, weights = layer.node.op, layer.lowering.plan.weights[layer.node.name]
    assert isinstance(op, Recurrent)
    stored, gates = weights.matrix, len(op.weights) // op.units
    doubling, unit = _doubling(op), _unit(op, state)
    if takes_levels(stored) and stored.zeros is None:
        gains = stored.scales.astype(np.float64).reshape(gates, -1) * state.scale / unit * doubling
        gain_up = 2 ** max(int(np.frexp(np.abs(gains).max() / LARGEST_GAIN)[1]), 0)
        levels = stored.levels.astype(np.int64)
        if int(np.abs(levels)[stored.codes].sum(axis=1).max()) * gain_up * 2**15 < 2**31:
            padded = replace(stored, codes=_in_tiles(stored.codes.reshape(gates, op.units, -1)))
            matrix = dense_matrix(
                layer, padded, state, gain_up, vectors=layer.lowering.weight_uses[layer.node.name]
            )
            biases = weights.bias.astype(np.float64).reshape(gates, -1) / unit * doubling
            return GateRows(layer, state, matrix, gains / gain_up, biases)
    gains = np.broadcast_to(GENERAL_GAIN * doubling, (gates, op.units))
    return GateRows(layer, state, None, gains, np.zeros(gains.shape))


def is_rectified(op: Recurrent) -> bool:
    return isinstance(op, Rnn) and op.function == "relu"


def _unit(op: Recurrent, state: Encoding) -> float:
    """Of a gate's input."""
    return state.scale if is_rectified(op) else GATE_SCALE


def _candidate(op: Recurrent) -> int:
    """The gate whose function is tanh, or one that the layer does not have."""
    return 0 if isinstance(op, Rnn) and not is_rectified(op) else CANDIDATE


def _doubling(op: Recurrent) -> np.ndarray:
    """Gates go through tanh(x / 2), so the candidate's rows are doubled."""
    return 1 + (np.arange(len(op.weights) // op.units) == _candidate(op))[:, None]


def _in_tiles(by_gate: np.ndarray) -> np.ndarray:
    """[gates, units, ...] as rows, with each gate padded to whole tiles."""
    padding = [(0, 0)] * by_gate.ndim
    padding[1] = 0, -by_gate.shape[1] % TILE_ROWS
    return np.pad(by_gate, padding).reshape(-1, *by_gate.shape[2:])
