"""Softmax and its logarithm, along the last axis."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Interval, Meaning, Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.copying import in_order_lead


@dataclass(frozen=True)
class Softmax(Op):
    log: bool = False

    is_pixelwise = True
    meaning = Meaning.CLASSES

    @fact
    def output_range(self) -> Interval | None:
        return None if self.log else (0.0, 1.0)

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        shifted = x - x.max(-1, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(-1, keepdims=True)
        return (shifted - np.log(total) if self.log else powers / total,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(self.output_range or (-np.ptp(inputs[0]) - np.log(channels), 0))

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        *outer, columns = lowering.shape(x)
        rows = {"x": lowering.place(x), "y": lowering.place(y), "rows": math.prod(outer), "columns": columns}
        leads = {x: in_order_lead(lowering, x, y)}
        if lowering.is_float:
            lowering.call(
                node, Function("opq_softmax_float", "ops/softmax_float.h", (self.log,)), rows, leads=leads
            )
            return
        source, target, headroom = lowering.encoding(x), lowering.encoding(y), (columns - 1).bit_length()
        fields = {"rows": rows | _octave_fields(source) | {"headroom": headroom}}
        fields |= _log_fields(source, target, headroom) if self.log else _share_fields(target)
        variant = lowering.element_bytes(x), lowering.element_bytes(y)
        kernel = Function("opq_log_softmax" if self.log else "opq_softmax", "ops/softmax.h", variant)
        lowering.call(node, kernel, fields, leads=leads)


def _octave_fields(source: Encoding) -> Fields:
    octaves = min(source.scale / math.log(2), 32)  # a step
    reach = min(math.ceil(32 / octaves), 65535)
    shift = min(16 - math.frexp(reach * octaves)[1], 31)
    return {"multiplier": int(octaves * 2 ** (16 + shift)), "reach": reach, "shift": shift}


def _share_fields(target: Encoding) -> Fields:
    shift = max(2, min(31 - math.frexp(1 / target.scale)[1], 32))
    return {
        "certainty": min(int(2**shift / target.scale), 2**31 - 1),
        "zero": target.zero_point,
        "shift": shift,
    }


def _log_fields(source: Encoding, target: Encoding, headroom: int) -> Fields:
    log_bits = 15 - headroom.bit_length()
    logarithm = Encoding("int16", -math.log(2) / 2**log_bits)
    (x_term, log_term), offset, shift = arith.fit_terms([source, logarithm], target)
    fields = {"log_term": arith.with_offset(log_term, offset), "x_multiplier": x_term["multiplier"]}
    return fields | {"log_bits": log_bits, "shift": shift}


def _rows(rows: Step, memory: Memory, size: int) -> np.ndarray:
    return memory.view(rows.x, ELEMENT_TYPES[size], rows.rows * rows.columns).reshape(-1, rows.columns)


def _weights(rows: Step, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each value's weight, each row's total shifted up to fill 32 bits, and the bits that it moved."""
    distance = x.max(1, keepdims=True).astype(np.int64) - x
    octaves = np.minimum(distance, rows.reach) * rows.multiplier >> rows.shift
    fraction = octaves & 0xFFFF
    loss = 6998 - (fraction * 905 >> 16)
    loss = 31399 - (fraction * loss >> 16)
    loss = (90842 - (fraction * loss >> 16)) >> 1
    weights = (2**31 - (fraction * loss >> 1)) >> np.minimum((octaves >> 16) + rows.headroom, 32)
    total = weights.sum(1, keepdims=True)
    raised = 32 - np.frexp(total)[1].astype(np.int64)
    return weights, total << raised, raised


@twin("opq_softmax")
def _softmax(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    rows = Step(**step.rows)
    weights, total, raised = _weights(rows, _rows(rows, memory, x_bytes))
    scaled = (weights << raised) * (step.certainty // (total >> 16)) >> 16
    memory.write(rows.y, arith.saturate((((scaled >> (step.shift - 1)) + 1) >> 1) + step.zero, y_bytes))


@twin("opq_log_softmax")
def _log_softmax(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    rows = Step(**step.rows)
    x = _rows(rows, memory, x_bytes)
    _, total, raised = _weights(rows, x)
    octaves = rows.headroom - raised
    for _bit in range(step.log_bits):
        total = (total >> 16) ** 2
        octaves, total = 2 * octaves + (total >> 31), total << (1 - (total >> 31))
    scaled = arith.multiply_high(step.x_multiplier, arith.widen(x))
    values = scaled - scaled.max(1, keepdims=True) + arith.apply_term(step.log_term, octaves)
    memory.write(rows.y, arith.saturate(values >> step.shift, y_bytes))


@twin("opq_softmax_float")
def _softmax_float(step: Step, memory: Memory, log: int) -> None:
    x = _rows(step, memory, 4)
    shifted = x - float_math.first_maximum(x, 1)
    powers = float_math.expf(shifted)
    total = arith.sum_in_order(powers, 1)[:, None]
    memory.write(step.y, shifted - float_math.logf(total) if log else powers * (1 / total))
