"""Softmax, its logarithm and its masked form, along the last axis."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Interval, Meaning, Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function, in_arena
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math, long_math
from opq_embed.ops.axes import Axis, axes_table, broadcast_strides, merged, visited
from opq_embed.ops.binary import Operand, aligned, lower_binary
from opq_embed.ops.copying import in_order_lead

MANY_SCORES = 256  # from which speed is worth a table and a row of scratch
SHALLOWEST_MASK = 50.0  # a score that is lowered by this much has no weight left
ABSORBING_MASK = 1e8  # added to this, float32 loses a score altogether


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
        rows, leads = _row_fields(node, lowering), {x: in_order_lead(lowering, x, y)}
        if lowering.is_float:
            lowering.call(
                node, Function("opq_softmax_float", "ops/softmax_float.h", (self.log,)), rows, leads=leads
            )
        elif not self.log and lowering.whole.graph.tensors[x].size >= max(2 * rows["columns"], MANY_SCORES):
            _lower_attention(node, lowering, None)
        else:
            source, target = lowering.encoding(x), lowering.encoding(y)
            fields = {"rows": rows}
            fields |= _log_fields(source, target, rows["headroom"]) if self.log else _share_fields(target)
            variant = lowering.element_bytes(x), lowering.element_bytes(y)
            kernel = Function("opq_log_softmax" if self.log else "opq_softmax", "ops/softmax.h", variant)
            lowering.call(node, kernel, fields, leads=leads)


@dataclass(frozen=True)
class MaskedSoftmax(Op):
    """softmax(scores + mask), where the sum, whose range no integer type could hold, is never stored.

    The mask broadcasts to the scores. Each of its values is zero, or lower than -SHALLOWEST_MASK.
    """

    depth: float  # of the mask's lowest value, which no sample need show

    is_pixelwise = True
    output_range = (0.0, 1.0)

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs[:1]

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return Softmax().run(np.add(*aligned(*inputs)))

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(self.output_range)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {1: Encoding.spanning(-self.depth, 0)}

    def lower(self, node: Node, lowering: Lowering) -> None:
        x, mask = (Operand.of_tensor(lowering, name) for name in node.inputs)
        if lowering.is_float:
            lower_binary(node, lowering, "add", x, mask, finishes=False)
            rows = _row_fields(node, lowering) | {"x": lowering.place(node.outputs[0])}
            lowering.call(node, Function("opq_softmax_float", "ops/softmax_float.h", (False,)), rows)
        elif (constant := lowering.graph.tensors[node.inputs[1]].constant) is None:
            _lower_attention(node, lowering, mask)
        else:  # however shallow, a value must stay apart from zero
            encoding = Encoding.spanning(-self.depth, 0)
            values = np.where(constant < 0, np.minimum(constant, -encoding.scale), 0)
            _lower_attention(node, lowering, Operand.stored_as(encoding, values))


def _row_fields(node: Node, lowering: Lowering) -> Fields:
    """An `opq_softmax_float_t` or an `opq_softmax_rows_t`."""
    x, y = node.inputs[0], node.outputs[0]
    *outer, columns = lowering.shape(x)
    rows = {"x": lowering.place(x), "y": lowering.place(y), "rows": math.prod(outer), "columns": columns}
    if lowering.is_float:
        return rows
    return rows | _octave_fields(lowering.encoding(x)) | {"headroom": (columns - 1).bit_length()}


def _lower_attention(node: Node, lowering: Lowering, mask: Operand | None) -> None:
    x, y = node.inputs[0], node.outputs[0]
    source, shape, rows = lowering.encoding(x), lowering.shape(x), _row_fields(node, lowering)
    *strides, mask_step = broadcast_strides(mask.shape if mask else (), len(shape))
    axes = merged(Axis(length, 0, stride) for length, stride in zip(shape[:-1], strides, strict=True))
    fields: Fields = {"rows": rows, "axes": axes_table(node.name, axes), "mask": in_arena(rows["x"])}
    fields |= {"weights": lowering.scratch(4 * rows["columns"])} | _share_fields(
        lowering.encoding(y), least_shift=9
    )
    greatest = 2**31 >> rows["headroom"]
    if source.type == "int8":
        weights = np.exp(-source.scale * np.arange(256)) * min(greatest, 65535)
        fields["table"], rows["reach"] = Constant("weights", np.rint(weights).astype(np.uint16)), 255
    else:
        fields["table"] = Constant(
            "weights", np.rint(greatest * 0.5 ** (np.arange(64) / 64)).astype(np.uint32)
        )
        rows |= _octave_fields(source, farthest=30 if source.scale < math.log(2) else 15)  # and so under 32
    if mask:
        ratio = max(min(round(256 * mask.encoding.scale / source.scale), 2**26), 1)
        fields |= {"mask": mask.fields, "mask_ratio": ratio, "mask_reach": 2**29 // ratio}
        fields |= {"mask_zero": mask.encoding.zero_point, "mask_step": mask_step}
        fields["mask_absorbs"] = int(mask.encoding.storable[0] <= -ABSORBING_MASK)
    variant = source.dtype.itemsize, mask.encoding.dtype.itemsize if mask else 0, lowering.element_bytes(y)
    kernel = Function("opq_attention", "ops/attention.h", variant)
    lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})


def _octave_fields(source: Encoding, farthest: int = 32) -> Fields:
    """Distances count up to the first that is `farthest` octaves."""
    octaves = min(source.scale / math.log(2), farthest)  # a step
    reach = min(math.ceil(farthest / octaves), 65535)
    shift = min(16 - math.frexp(reach * octaves)[1], 31)
    return {"multiplier": int(octaves * 2 ** (16 + shift)), "reach": reach, "shift": shift}


def _share_fields(target: Encoding, least_shift: int = 2) -> Fields:
    shift = max(least_shift, min(31 - math.frexp(1 / target.scale)[1], 32))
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


def _weight(rows: Step, distance: np.ndarray) -> np.ndarray:
    octaves = np.minimum(distance, rows.reach) * rows.multiplier >> rows.shift
    fraction = octaves & 0xFFFF
    loss = 6998 - (fraction * 905 >> 16)
    loss = 31399 - (fraction * loss >> 16)
    loss = (90842 - (fraction * loss >> 16)) >> 1
    return (2**31 - (fraction * loss >> 1)) >> np.minimum((octaves >> 16) + rows.headroom, 32)


def _total(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's total shifted up to fill 32 bits, and the bits that it moved."""
    total, exponent = long_math.floating(weights.sum(1, keepdims=True))
    return total, -exponent


def _distances(x: np.ndarray) -> np.ndarray:
    return x.max(1, keepdims=True).astype(np.int64) - x


@twin("opq_softmax")
def _softmax(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    rows = Step(**step.rows)
    weights = _weight(rows, _distances(_rows(rows, memory, x_bytes)))
    total, raised = _total(weights)
    scaled = (weights << raised) * (step.certainty // (total >> 16)) >> 16
    memory.write(rows.y, arith.saturate((((scaled >> (step.shift - 1)) + 1) >> 1) + step.zero, y_bytes))


@twin("opq_attention")
def _attention(step: Step, memory: Memory, x_bytes: int, mask_bytes: int, y_bytes: int) -> None:
    rows = Step(**step.rows)
    scores = _rows(rows, memory, x_bytes).astype(np.int64)
    if mask_bytes:
        _, picks = visited(step.axes, Axis(rows.columns, 0, step.mask_step))
        mask = memory.operand(step.mask, ELEMENT_TYPES[mask_bytes]).take(picks, 1).reshape(scores.shape)
        steps = (mask.astype(np.int64) - step.mask_zero).clip(-step.mask_reach, step.mask_reach)
        scores = np.where((steps != 0) & step.mask_absorbs, 0, scores) + (
            (steps * step.mask_ratio + 128) >> 8
        )
    distances = _distances(scores)
    table, near = step.table.values.astype(np.int64), np.minimum(distances, rows.reach)
    if x_bytes == 1:
        weights = table[near]
    else:
        octaves = near * rows.multiplier >> rows.shift
        weights = table[octaves >> 10 & 63]
        weights = (weights - (weights >> 16) * ((octaves & 1023) * 707 >> 10)) >> (octaves >> 16)
    weights *= (distances <= rows.reach) | (mask_bytes == 0)
    total, raised = _total(weights)
    share = step.certainty // (total >> 16) << 16 >> (step.shift - 8)
    scaled = long_math.upper_product(weights << raised, share)
    memory.write(rows.y, arith.saturate(((scaled + 128) >> 8) + step.zero, y_bytes))


@twin("opq_log_softmax")
def _log_softmax(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    rows = Step(**step.rows)
    x = _rows(rows, memory, x_bytes)
    total, raised = _total(_weight(rows, _distances(x)))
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
