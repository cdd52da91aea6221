"""The twins of recurrent/fixed.h and recurrent/floating.h."""

import numpy as np

from opq_embed.backend.dense.floating import float_matrix_rows
from opq_embed.backend.dense.matrix import TILE_ROWS, matrix_sums
from opq_embed.backend.weights.rows import apply_rows, decode_rows
from opq_embed.ir import arith
from opq_embed.ir.program import Fields
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.float_math import clampf, sigmoidf, tanhf

CANDIDATE = 2  # among the gates of an LSTM or a GRU


class _Layer:
    """States are [samples, batch, units], and sequences have time second."""

    def __init__(self, fields: Fields, memory: Memory) -> None:
        self.step, self.memory = Step(**fields), memory
        self.times = range(self.step.steps)[:: -1 if self.step.reverse else 1]

    def masked(self, time: int, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        step = self.step
        if not step.mask_bytes:
            return new
        mask = self.memory.view(step.mask, ELEMENT_TYPES[step.mask_bytes], step.steps * step.batch)
        runs = mask.reshape(-1, step.steps, step.batch, 1)[:, time] > getattr(step, "mask_half", 0.5)
        return np.where(runs, new, old)


class _FixedLayer(_Layer):
    def __init__(self, fields: Fields, memory: Memory, gates: int) -> None:
        super().__init__(fields, memory)
        self.gates = gates
        self.general_weights = decode_rows(self.step.rows) if self.step.sum_rows else None
        steps, batch, self.units = self.step.steps, self.step.batch, self.step.matrix["columns"]
        projected = self._stored(self.step.projected, (steps, batch, gates, self.units))
        doubling = 1 + (np.arange(gates) == self.step.candidate)[:, None]
        self.projected = arith.multiply_high(self.step.projected_gain * doubling, projected)
        self.first_hidden = self.read(self.step.first_hidden).clip(-32768, 32767)
        self.sequence = np.empty((memory.samples, steps, batch, self.units), np.int64)

    def _stored(self, operand: Fields, shape: tuple[int, ...]) -> np.ndarray:
        return self.memory.operand(operand, np.int16, int(np.prod(shape))).reshape(-1, *shape)

    def read(self, tensor: Fields) -> np.ndarray:
        stored = self._stored(tensor["at"], (self.step.batch, self.units))
        return arith.apply_term(tensor["term"], stored) >> tensor["shift"]

    def recall(self, state: np.ndarray) -> np.ndarray:
        """[..., gates, units]"""

        def by_gate(rows: np.ndarray) -> np.ndarray:
            return rows.reshape(*rows.shape[:-1], self.gates, -1)[..., : self.units]

        if self.general_weights is None:
            sums = matrix_sums(self.step.matrix, state)
        else:
            sums = apply_rows(self.step.rows, state, self.general_weights)
        gains, biases = self.step.stages.values.reshape(-1, 2, TILE_ROWS).swapaxes(0, 1).reshape(2, -1)
        return (by_gate(sums) * by_gate(gains) >> 32) + by_gate(biases)

    def tanh(self, x: np.ndarray) -> np.ndarray:
        table, above = self.step.tanh.values.astype(np.int64), x.clip(-65536, 65535) + 65536
        return table[above >> 8] + _rounded(np.diff(table)[above >> 8] * (above & 255), 8)

    def emit_sequence(self) -> None:
        tensor = self.step.sequence
        values = arith.apply_term(tensor["term"], self.sequence) >> tensor["shift"]
        self.memory.write(tensor["at"]["offset"], arith.saturate(values, tensor["bytes"]))


def _rounded(x: np.ndarray, shift: int) -> np.ndarray:
    return (x + (1 << shift >> 1)) >> shift


def _gated(x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    return arith.multiply_high(x, gate) + _rounded(x, 1)


@twin("opq_lstm")
def _lstm(step: Step, memory: Memory, clips: int) -> None:
    layer = _FixedLayer(step.layer, memory, gates=4)
    hidden, cell = layer.first_hidden, layer.read(step.first_cell)
    for time in layer.times:
        i, f, g, o = np.moveaxis(layer.tanh(layer.projected[:, time] + layer.recall(hidden)), -2, 0)
        new = (_gated(cell, f) + _rounded(g * (i + 32768), 15)).clip(-step.cell_clip, step.cell_clip)
        shown = _rounded(layer.tanh(_rounded(new, 3)) * (o + 32768), 16 + layer.step.hidden_shift)
        cell = layer.masked(time, new, cell)
        layer.sequence[:, time] = hidden = layer.masked(time, shown, hidden)
    layer.emit_sequence()
    last = arith.apply_factor(step.last_factor, cell.clip(-step.last_reach, step.last_reach) * step.last_gain)
    memory.write(step.last_cell, arith.saturate(last, step.last_bytes))


@twin("opq_gru")
def _gru(step: Step, memory: Memory, linear_before_reset: int) -> None:
    layer = _FixedLayer(vars(step), memory, gates=3)
    hidden = layer.first_hidden
    for time in layer.times:
        projected, recalled = layer.projected[:, time], layer.recall(hidden)
        z, r = np.moveaxis(layer.tanh((projected + recalled)[..., :CANDIDATE, :]), -2, 0)
        if linear_before_reset:
            recalled = _gated(recalled[..., CANDIDATE, :], r) + step.projected_bias
        else:
            recalled = layer.recall(_rounded(hidden * (r + 32768), 16))[..., CANDIDATE, :]
        n = _rounded(layer.tanh(projected[..., CANDIDATE, :] + recalled), step.hidden_shift)
        new = n + _rounded((hidden - n) * ((z + 32768) >> 1), 15)
        layer.sequence[:, time] = hidden = layer.masked(time, new, hidden)
    layer.emit_sequence()


@twin("opq_rnn")
def _rnn(step: Step, memory: Memory, is_relu: int) -> None:
    layer = _FixedLayer(vars(step), memory, gates=1)
    hidden = layer.first_hidden
    for time in layer.times:
        total = (layer.projected[:, time] + layer.recall(hidden))[..., 0, :]
        new = total.clip(0, 32767) if is_relu else _rounded(layer.tanh(total), step.hidden_shift)
        layer.sequence[:, time] = hidden = layer.masked(time, new, hidden)
    layer.emit_sequence()


class _FloatLayer(_Layer):
    def __init__(self, fields: Fields, memory: Memory) -> None:
        super().__init__(fields, memory)
        self.general_weights = None if self.step.rows_of else decode_rows(self.step.rows)
        rows = len((self.step.matrix if self.step.rows_of else self.step.rows)["biases"].values)
        units = self.step.units
        steps, batch = self.step.steps, self.step.batch
        self.projected = self.read(self.step.projected, (steps, batch, rows))
        self.first_hidden = self.read(self.step.first_hidden, (batch, units))
        self.sequence = np.empty((memory.samples, steps, batch, units), np.float32)

    def read(self, operand: Fields, shape: tuple[int, ...]) -> np.ndarray:
        return self.memory.operand(operand, np.float32, int(np.prod(shape))).reshape(-1, *shape)

    def recall(self, state: np.ndarray) -> np.ndarray:
        if self.general_weights is None:
            return float_matrix_rows(self.step.matrix, state)
        return apply_rows(self.step.rows, state, self.general_weights)


@twin("opq_lstm_float")
def _lstm_float(step: Step, memory: Memory) -> None:
    layer = _FloatLayer(step.layer, memory)
    hidden = layer.first_hidden
    cell = layer.read(step.first_cell, hidden.shape[1:])
    for time in layer.times:
        i, f, g, o = np.split(layer.projected[:, time] + layer.recall(hidden), 4, -1)
        new = clampf(sigmoidf(f) * cell + sigmoidf(i) * tanhf(g), -step.cell_clip, step.cell_clip)
        cell = layer.masked(time, new, cell)
        layer.sequence[:, time] = hidden = layer.masked(time, sigmoidf(o) * tanhf(cell), hidden)
    memory.write(layer.step.sequence, layer.sequence)
    memory.write(step.last_cell, cell)


@twin("opq_gru_float")
def _gru_float(step: Step, memory: Memory, linear_before_reset: int) -> None:
    layer = _FloatLayer(vars(step), memory)
    hidden = layer.first_hidden
    last_gate = 2 * hidden.shape[-1]
    for time in layer.times:
        projected, recalled = layer.projected[:, time], layer.recall(hidden)
        z, r = np.split(sigmoidf((projected + recalled)[..., :last_gate]), 2, -1)
        if linear_before_reset:
            recalled = r * recalled[..., last_gate:]
        else:
            recalled = layer.recall(r * hidden)[..., last_gate:]
        n = tanhf(projected[..., last_gate:] + recalled)
        layer.sequence[:, time] = hidden = layer.masked(time, n + z * (hidden - n), hidden)
    memory.write(step.sequence, layer.sequence)


@twin("opq_rnn_float")
def _rnn_float(step: Step, memory: Memory, is_relu: int) -> None:
    layer = _FloatLayer(vars(step), memory)
    hidden = layer.first_hidden
    for time in layer.times:
        total = layer.projected[:, time] + layer.recall(hidden)
        new = np.where(total < 0, np.float32(0), total) if is_relu else tanhf(total)
        layer.sequence[:, time] = hidden = layer.masked(time, new, hidden)
    memory.write(step.sequence, layer.sequence)
