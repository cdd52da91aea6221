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
from opq_embed.ops.axes import Axis, axes_table, merged, row_major, visited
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


@dataclass(frozen=True)
class Binary(Op):
    """Either input may be a constant."""

    function: str  # a key of FUNCTIONS

    is_channelwise = is_pixelwise = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        rank = max(x.ndim for x in inputs)
        a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs)
        return (FUNCTIONS[self.function](a, b),)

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
        stored = Constant("values", encoding.encode(values).ravel())
        return cls({"constant": stored, "offset": 0}, encoding, values.shape)

    def strides(self, rank: int) -> list[int]:
        shape = (1,) * (rank - len(self.shape)) + self.shape
        return [stride * (length > 1) for length, stride in zip(shape, row_major(shape), strict=True)]


# The order of the C enumeration. "self_gate" is a * (a / 6 + 1 / 2 clipped to [0, 1]).
KERNEL_FUNCTIONS = (*FUNCTIONS, "self_gate")
_GATE = Encoding("int16", 1 / 65535, -32768)


def lower_binary(node: Node, lowering: Lowering, function: str, a: Operand, b: Operand) -> None:
    (y,) = node.outputs
    shape, target = lowering.shape(y), lowering.encoding(y)
    *outer, inner = merged(map(Axis, shape, a.strides(len(shape)), b.strides(len(shape))))
    loops = {"a": a.fields, "b": b.fields, "y": lowering.place(y)}
    loops |= {"axes": axes_table(node.name, outer), "count": inner.length}
    code, moves = KERNEL_FUNCTIONS.index(function), (inner.first, inner.second)
    if lowering.is_float:
        low, high = limits = lowering.take_clamp(y)
        kernel = Function("opq_binary_float", "ops/binary_float.h", (code, limits != UNLIMITED, *moves))
        fields = {"loops": loops, "low": float(low), "high": float(high)}
    else:
        sizes = (encoding.dtype.itemsize for encoding in (a.encoding, b.encoding, target))
        kernel = Function(
            "opq_binary", "ops/binary.h", (0 if function == "subtract" else code, *sizes, *moves)
        )
        fields = {"loops": loops, "rule": _scaling_fields(function, a.encoding, b.encoding, target)}
    tensors = lowering.graph.tensors
    whole = [
        name
        for name in node.inputs
        if tensors[name].constant is None and tensors[name].size == tensors[y].size
    ]
    lowering.call(node, kernel, fields, leads={name: in_order_lead(lowering, name, y) for name in whole})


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


def _broadcast(
    loops: Fields, memory: Memory, sizes: tuple[int, int], moves: tuple[int, int]
) -> list[np.ndarray]:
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
    a, b = map(arith.widen, _broadcast(step.loops, memory, (a_bytes, b_bytes), (a_moves, b_moves)))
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
    functions = FUNCTIONS | {"maximum": float_math.maxf, "minimum": float_math.minf}
    y = functions[KERNEL_FUNCTIONS[code]](*_broadcast(step.loops, memory, (4, 4), (a_moves, b_moves)))
    memory.write(step.loops["y"], float_math.clampf(y, step.low, step.high))
