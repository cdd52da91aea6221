"""Functions of two tensors, which broadcast as in numpy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull, piecewise_monotonic
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import UNLIMITED, Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.axes import Axis, axes_table, broadcast_strides, merged, visited
from opq_embed.ops.copying import in_order_lead, words

FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "maximum": np.maximum,
    "minimum": np.minimum,
}
_TURNING_POINTS = dict.fromkeys(("add", "subtract", "multiply", "prelu", "maximum", "minimum"), (0.0,))


RELATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
}


def aligned(*inputs: np.ndarray) -> list[np.ndarray]:
    """With one rank, and the samples still first."""
    rank = max(x.ndim for x in inputs)
    return [x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs]


class Broadcasting(Op):
    """Each output value comes from the values at its place in the inputs, of which any may be a constant."""

    is_channelwise = is_pixelwise = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)


@dataclass(frozen=True)
class Binary(Broadcasting):
    function: str  # a key of FUNCTIONS

    keeps_whole = True

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (FUNCTIONS[self.function](*aligned(*inputs)),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        turns = _TURNING_POINTS.get(self.function)
        return hull(UNLIMITED) if turns is None else piecewise_monotonic(self.run, inputs, turns)

    def lower(self, node: Node, lowering: Lowering) -> None:
        a, b = node.inputs
        if self.function in ("add", "subtract") and _lower_int8_sum(node, lowering, self.function):
            return
        first, second = (self._operand(node, lowering, *pair) for pair in ((a, b), (b, a)))
        lower_binary(node, lowering, self.function, first, second)

    def _operand(self, node: Node, lowering: Lowering, name: str, other: str) -> Operand:
        constant = lowering.graph.tensors[name].constant
        if constant is None:
            return Operand.of_tensor(lowering, name)
        if not lowering.is_float and self.function not in ("multiply", "prelu"):
            # Beyond this reach the output saturates anyway, so a mask's huge values cost no precision.
            bounding = [node.outputs[0], *([other] if self.function in ("add", "subtract") else [])]
            reach = sum(np.abs(lowering.encoding(each).storable).max() for each in bounding)
            constant = np.clip(constant, -reach, reach)
        return Operand.of_constant(lowering, constant)


class Operand(NamedTuple):
    fields: Fields  # an `opq_operand_t`
    encoding: Encoding
    shape: Shape

    @classmethod
    def of_tensor(cls, lowering: Lowering, name: str) -> Operand:
        return cls(lowering.operand(name), lowering.encoding(name), lowering.shape(name))

    @classmethod
    def of_constant(cls, lowering: Lowering, values: np.ndarray) -> Operand:
        encoding = FLOAT
        if not lowering.is_float:
            encoding = Encoding.spanning(float(values.min()), float(values.max()), "int16")
        return cls.stored_as(encoding, values)

    @classmethod
    def stored_as(cls, encoding: Encoding, values: np.ndarray) -> Operand:
        stored = Constant("values", encoding.encode(values).ravel())
        return cls({"constant": stored, "offset": 0}, encoding, values.shape)


# The order of the C enumeration. "self_gate" is a * (a / 6 + 1 / 2 clipped to [0, 1]).
KERNEL_FUNCTIONS = (*FUNCTIONS, "self_gate", "divide", *RELATIONS)
_GATE = Encoding("int16", 1 / 65535, -32768)


def broadcast_loops(node: Node, lowering: Lowering, a: Operand, b: Operand) -> tuple[Fields, tuple[int, int]]:
    """An `opq_broadcast_t`, and whether each operand moves along a row."""
    shape = lowering.shape(node.outputs[0])
    *outer, inner = merged(map(Axis, shape, *(broadcast_strides(x.shape, len(shape)) for x in (a, b))))
    loops = {"a": a.fields, "b": b.fields, "y": lowering.place(node.outputs[0])}
    return loops | {"axes": axes_table(node.name, outer), "count": inner.length}, (inner.first, inner.second)


def in_place_leads(node: Node, lowering: Lowering) -> dict[str, int]:
    """Of the inputs that do not broadcast."""
    tensors, (y,) = lowering.graph.tensors, node.outputs
    whole = (x for x in node.inputs if tensors[x].constant is None and tensors[x].size == tensors[y].size)
    return {x: in_order_lead(lowering, x, y) for x in whole}


def call_on_pair(
    node: Node, lowering: Lowering, kernel: Function, a: Operand, b: Operand, rule: Fields
) -> None:
    """Call an integer kernel whose last parameters are the three types and the two moves."""
    loops, moves = broadcast_loops(node, lowering, a, b)
    sizes = (each.dtype.itemsize for each in (a.encoding, b.encoding, lowering.encoding(node.outputs[0])))
    kernel = replace(kernel, variant=(*kernel.variant, *sizes, *moves))
    lowering.call(node, kernel, {"loops": loops} | rule, leads=in_place_leads(node, lowering))


def lower_binary(
    node: Node, lowering: Lowering, function: str, a: Operand, b: Operand, finishes: bool = True
) -> None:
    """Without `finishes`, which only float has, another call goes on to work in the output."""
    (y,), code = node.outputs, KERNEL_FUNCTIONS.index(function)
    if not lowering.is_float:
        kernel = Function("opq_binary", "ops/binary.h", (0 if function == "subtract" else code,))
        rule = _scaling_fields(function, a.encoding, b.encoding, lowering.encoding(y))
        call_on_pair(node, lowering, kernel, a, b, {"rule": rule})
        return
    loops, moves = broadcast_loops(node, lowering, a, b)
    low, high = limits = lowering.take_clamp(y) if finishes else UNLIMITED
    kernel = Function("opq_binary_float", "ops/binary_float.h", (code, limits != UNLIMITED, *moves))
    fields = {"loops": loops, "low": float(low), "high": float(high)}
    lowering.call(node, kernel, fields, leads=in_place_leads(node, lowering), finishes=finishes)


def _scaling_fields(function: str, a: Encoding, b: Encoding, target: Encoding) -> Fields:
    if function in ("add", "subtract", "maximum", "minimum"):
        signed = replace(b, scale=-b.scale) if function == "subtract" else b
        (first, second), offset, shift = arith.fit_terms([a, signed], target)
        if function in ("maximum", "minimum"):
            second = arith.with_offset(second, offset)
        return {"a_term": arith.with_offset(first, offset), "b_term": second, "shift": shift}
    a, b = arith.widened(a), _GATE if function == "self_gate" else arith.widened(b)
    product = arith.fit_factor(2 * a.scale * b.scale / target.scale, target.zero_point)
    fields: Fields = {"product": product, "a_zero": a.zero_point, "b_zero": b.zero_point}
    if function == "multiply":
        return fields
    (term,), offset, shift = arith.fit_terms(
        [a], target if function == "prelu" else Encoding("int16", 6 / 65535)
    )
    return fields | {"a_term": arith.with_offset(term, offset), "shift": shift}


def _lower_int8_sum(node: Node, lowering: Lowering, function: str) -> bool:
    """Use the fast kernel, if the node meets its conditions."""
    names = *node.inputs, *node.outputs
    tensors = [lowering.graph.tensors[name] for name in names]
    if any(tensor.constant is not None or tensor.size != tensors[2].size for tensor in tensors):
        return False
    a, b, target = map(lowering.encoding, names)
    if {a.type, b.type, target.type} != {"int8"}:
        return False
    first = round(4096 * a.scale / target.scale)
    second = round(4096 * b.scale / target.scale) * (-1 if function == "subtract" else 1)
    bias = round((4096 * target.zero_point + 2048 - first * a.zero_point - second * b.zero_point) / 256)
    if max(first, abs(second)) >= 2**15 or 128 * (first + abs(second)) + 256 * abs(bias) >= 2**23:
        return False
    fields: Fields = dict(zip("aby", map(lowering.place, names), strict=True))
    fields |= {"words": words(tensors[2].size), "a_multiplier": first, "b_multiplier": second, "bias": bias}
    lowering.call(
        node, Function("opq_add_int8", "ops/add_int8.h"), fields, leads=dict.fromkeys(node.inputs, 0)
    )
    return True


@twin("opq_add_int8")
def _add_int8(step: Step, memory: Memory) -> None:
    a, b = (memory.view(place, np.int8, 4 * step.words).astype(np.int32) for place in (step.a, step.b))
    total = a * step.a_multiplier + b * step.b_multiplier + 256 * step.bias
    memory.write(step.y, arith.saturate(total >> 12, 1))


def paired(loops: Fields, memory: Memory, sizes: tuple[int, int], moves: tuple[int, int]) -> list[np.ndarray]:
    """The two operands of an `opq_broadcast_t`, at every place of the output."""
    indices = visited(loops["axes"], Axis(loops["count"], *moves))
    sides = zip("ab", sizes, indices, strict=True)
    return [memory.operand(loops[side], ELEMENT_TYPES[size]).take(index, 1) for side, size, index in sides]


@twin("opq_binary")
def _binary(
    step: Step,
    memory: Memory,
    code: int,
    a_bytes: int,
    b_bytes: int,
    y_bytes: int,
    a_moves: int,
    b_moves: int,
) -> None:
    a, b = map(arith.widen, paired(step.loops, memory, (a_bytes, b_bytes), (a_moves, b_moves)))
    rule = Step(**step.rule)

    def product(other: np.ndarray) -> np.ndarray:
        return arith.apply_factor(rule.product, (a - rule.a_zero) * (other - rule.b_zero) >> 1)

    match KERNEL_FUNCTIONS[code]:
        case "multiply":
            y = product(b)
        case "prelu":
            y = np.where(a < rule.a_zero, product(b), arith.apply_term(rule.a_term, a) >> rule.shift)
        case "self_gate":
            y = product(arith.widen(arith.saturate(arith.apply_term(rule.a_term, a) >> rule.shift, 2)))
        case function:
            terms = arith.apply_term(rule.a_term, a), arith.apply_term(rule.b_term, b)
            y = FUNCTIONS[function](*terms) >> rule.shift
    memory.write(step.loops["y"], arith.saturate(y, y_bytes))


@twin("opq_binary_float")
def _binary_float(step: Step, memory: Memory, code: int, clamps: int, a_moves: int, b_moves: int) -> None:
    functions = FUNCTIONS | RELATIONS
    functions |= {"maximum": float_math.maxf, "minimum": float_math.minf, "divide": np.divide}
    a, b = paired(step.loops, memory, (4, 4), (a_moves, b_moves))
    y = functions[KERNEL_FUNCTIONS[code]](a, b).astype(np.float32)
    memory.write(step.loops["y"], float_math.clampf(y, step.low, step.high))
