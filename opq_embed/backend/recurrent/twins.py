"""The twins of recurrent/fixed.h and recurrent/floating.h."""

import numpy as np

from opq_embed.backend.weights.rows import apply_rows, decode_rows
from opq_embed.ir import arith
from opq_embed.ir.program import Fields
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.float_math import clampf, sigmoidf, tanhf


class _Layer:
    """What every kernel starts from. States are [samples, batch, units], and sequences have time second."""

    def __init__(self, fields: Fields, memory: Memory) -> None:
        self.step, self.memory = Step(**fields), memory
        self.weights = decode_rows(self.step.rows)
        rows, units = self.weights.shape
        steps, batch = self.step.steps, self.step.batch
        self.times = range(steps)[:: -1 if self.step.reverse else 1]
        self.projected = self.read(self.step.projected, (steps, batch, rows))
        self.first_hidden = self.read(self.step.first_hidden, (batch, units))
        self.sequence = np.empty((memory.samples, steps, batch, units), self.projected.dtype)

    def read(self, tensor: Fields, shape: tuple[int, ...]) -> np.ndarray:
        """A float `opq_operand_t`, or an `opq_scaled_t`."""
        count = int(np.prod(shape))
        if "term" not in tensor:
            return self.memory.operand(tensor, np.float32, count).reshape(-1, *shape)
        stored = self.memory.operand(tensor["at"], ELEMENT_TYPES[tensor["bytes"]], count)
        return (arith.apply_term(tensor["term"], arith.widen(stored)) >> tensor["shift"]).reshape(-1, *shape)

    def masked(self, time: int, new: np.ndarray, old: np.ndarray) -> np.ndarray:
        step = self.step
        if not step.mask_bytes:
            return new
        type, half = (
            (np.float32, 0.5) if new.dtype.kind == "f" else (ELEMENT_TYPES[step.mask_bytes], step.mask_half)
        )
        mask = self.memory.view(step.mask, type, step.steps * step.batch).reshape(
            -1, step.steps, step.batch, 1
        )
        return np.where(mask[:, time] > half, new, old)

    def recall(self, state: np.ndarray) -> np.ndarray:
        return apply_rows(self.step.rows, state, self.weights)

    def tanh(self, x: np.ndarray) -> np.ndarray:
        table, magnitude = self.step.tanh.values.astype(np.int64), np.minimum(np.abs(x), 6 * 8192 - 1)
        index = magnitude >> 8
        return np.sign(x) * (table[index] + _rounded(np.diff(table)[index] * (magnitude & 255), 8))

    def gate(self, x: np.ndarray) -> np.ndarray:
        return (self.tanh(x) + 32768) >> 1

    def candidate(self, x: np.ndarray) -> np.ndarray:
        return self.tanh(2 * _within_int16(x))

    def emit_sequence(self) -> None:
        tensor = self.step.sequence
        values = arith.apply_term(tensor["term"], self.sequence) >> tensor["shift"]
        self.memory.write(tensor["at"]["offset"], arith.saturate(values, tensor["bytes"]))


def _rounded(x: np.ndarray, shift: int) -> np.ndarray:
    return (x + (1 << shift >> 1)) >> shift


def _within_int16(x: np.ndarray) -> np.ndarray:
    return x.clip(-32768, 32767)


@twin("opq_lstm")
def _lstm(step: Step, memory: Memory) -> None:
    layer = _Layer(step.layer, memory)
    hidden = _within_int16(layer.first_hidden)
    cell = layer.read(step.first_cell, hidden.shape[1:])
    for time in layer.times:
        i, f, g, o = np.split(layer.projected[:, time] + layer.recall(hidden), 4, -1)
        new = arith.multiply_high(2 * cell, layer.gate(f)) + _rounded(layer.gate(i) * layer.candidate(g), 14)
        cell = layer.masked(time, new.clip(-step.cell_clip, step.cell_clip), cell)
        shown = _rounded(layer.gate(o) * layer.tanh(_rounded(cell, 3)), 15 + layer.step.hidden_shift)
        layer.sequence[:, time] = hidden = layer.masked(time, shown, hidden)
    layer.emit_sequence()
    last = arith.apply_factor(step.last_factor, cell.clip(-step.last_reach, step.last_reach) * step.last_gain)
    memory.write(step.last_cell, arith.saturate(last, step.last_bytes))


@twin("opq_gru")
def _gru(step: Step, memory: Memory, linear_before_reset: int) -> None:
    layer = _Layer(vars(step), memory)
    hidden = _within_int16(layer.first_hidden)
    last_gate = 2 * hidden.shape[-1]
    for time in layer.times:
        projected, recalled = layer.projected[:, time], layer.recall(hidden)
        z, r = np.split(layer.gate((projected + recalled)[..., :last_gate]), 2, -1)
        if linear_before_reset:
            recalled = 2 * arith.multiply_high(recalled[..., last_gate:], r) + 1
        else:
            recalled = layer.recall(_rounded(r * hidden, 15))[..., last_gate:]
        n = _rounded(layer.candidate(projected[..., last_gate:] + recalled), step.hidden_shift)
        layer.sequence[:, time] = hidden = layer.masked(time, n + _rounded(z * (hidden - n), 15), hidden)
    layer.emit_sequence()


@twin("opq_rnn")
def _rnn(step: Step, memory: Memory, is_relu: int) -> None:
    layer = _Layer(vars(step), memory)
    hidden = _within_int16(layer.first_hidden)
    for time in layer.times:
        total = layer.projected[:, time] + layer.recall(hidden)
        new = total.clip(0, 32767) if is_relu else _rounded(layer.candidate(total), step.hidden_shift)
        layer.sequence[:, time] = hidden = layer.masked(time, new, hidden)
    layer.emit_sequence()


@twin("opq_lstm_float")
def _lstm_float(step: Step, memory: Memory) -> None:
    layer = _Layer(step.layer, memory)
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
    layer = _Layer(vars(step), memory)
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
    layer = _Layer(vars(step), memory)
    hidden = layer.first_hidden
    for time in layer.times:
        total = layer.projected[:, time] + layer.recall(hidden)
        new = np.where(total < 0, np.float32(0), total) if is_relu else tanhf(total)
        layer.sequence[:, time] = hidden = layer.masked(time, new, hidden)
    memory.write(step.sequence, layer.sequence)
