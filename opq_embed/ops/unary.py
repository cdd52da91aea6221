"""Functions of one value."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Constant, Fields, Function, Region
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.axes import Axis
from opq_embed.ops.binary import Operand, lower_binary
from opq_embed.ops.copying import (
    can_alias,
    in_order_lead,
    stored_limits,
    strided_copy,
    words,
)

FUNCTIONS = "identity", "sigmoid", "tanh", "hard_swish", "leaky_relu", "exp"  # in the C enumeration's order
TABLE_COUNT = 256  # from this many int8 elements, speed is worth a table of every result
CURVE_TOLERANCE = {"int8": 0.75, "int16": 10.0}  # in steps of the output


def sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@dataclass(frozen=True)
class Unary(Op):
    """With the output's limits, "identity" is every ReLU, clip and requantization."""

    function: str  # one of FUNCTIONS
    slope: float = 0.0  # of "leaky_relu" below zero

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        match self.function:
            case "identity":
                return (x,)
            case "sigmoid":
                return (sigmoid(x),)
            case "tanh":
                return (np.tanh(x),)
            case "hard_swish":
                return (x * np.clip(x / 6 + 0.5, 0, 1),)
            case "leaky_relu":
                return (np.where(x < 0, x * float(self.slope), x),)
            case "exp":
                with np.errstate(over="ignore"):
                    return (np.exp(x),)
        raise ValueError(f"unknown function {self.function!r}")

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        source, target, count = lowering.encoding(x), lowering.encoding(y), lowering.graph.tensors[y].size
        if self.function == "identity" and can_alias(lowering, x, y):
            lowering.clamped.add(y)
            lowering.alias(y, x)
            return
        if lowering.is_float:
            kernel, fields = self.float_step(lowering, x, y)
        elif self.function == "identity" and source == target:
            kernel, fields = _clamp_step(lowering, x, y)
        elif source.type == target.type == "int8" and count >= TABLE_COUNT:
            results = self.on_stored(source, np.arange(256).astype(np.int8))
            table = Constant("table", target.encode(np.clip(results, *lowering.take_clamp(y))))
            kernel = Function("opq_lookup", "ops/unary.h")
            fields = {"x": lowering.place(x), "y": lowering.place(y), "words": words(count), "table": table}
        elif self.function == "identity":
            axes = [Axis(count, 1, 1)]
            kernel, fields = strided_copy(
                node.name, lowering.operand(x), source, lowering.place(y), target, axes
            )
        elif self.function in ("leaky_relu", "hard_swish"):
            values = Operand.of_tensor(lowering, x)
            if self.function == "hard_swish":
                lower_binary(node, lowering, "self_gate", values, values)
            else:
                lower_binary(
                    node, lowering, "prelu", values, Operand.of_constant(lowering, np.array(self.slope))
                )
            return
        else:
            kernel = Function("opq_curve", "ops/unary.h", (source.dtype.itemsize, target.dtype.itemsize))
            fields = {"x": lowering.place(x), "y": lowering.place(y), "count": count}
            fields |= _curve_fields(self, source, target)
        lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})

    def on_stored(self, source: Encoding, stored: np.ndarray) -> np.ndarray:
        """The real result for each stored input, in double precision."""
        return self.run((stored.astype(np.float64) - source.zero_point) * source.scale)[0]

    def float_step(self, lowering: Lowering, x: str, y: str) -> tuple[Function, Fields]:
        low, high = limits = lowering.take_clamp(y)
        fields = {"x": lowering.place(x), "y": lowering.place(y), "count": lowering.graph.tensors[y].size}
        fields |= {"slope": float(self.slope), "low": float(low), "high": float(high)}
        variant = FUNCTIONS.index(self.function), limits != UNLIMITED
        return Function("opq_unary_float", "ops/unary_float.h", variant), fields


@functools.lru_cache(1024)  # a model is lowered several times
def _curve_fields(op: Unary, source: Encoding, target: Encoding) -> Fields:
    """The fewest knots that keep a rising function within tolerance on every possible input."""
    inputs = np.arange(np.iinfo(source.type).min, np.iinfo(source.type).max + 1)
    exact = np.clip(op.on_stored(source, inputs), *target.storable) / target.scale + target.zero_point
    first = max(int(np.searchsorted(exact, exact[0] + 0.125)) - 1, 0)
    last = min(max(int(np.searchsorted(exact, exact[-1] - 0.125)), first + 1), len(inputs) - 1)
    first = min(first, last - 1)
    # The kernel rounds down, so the knots are raised by half of its step.
    heights = (exact[first : last + 1] + 0.5) * 64 if target.type == "int8" else exact[first : last + 1] / 2
    for spacing in range(14, -1, -1):
        fields = {"knots": _knots(heights, spacing), "low": inputs[first], "high": inputs[last]}
        fields["spacing"] = spacing
        error = np.abs(_along_curve(Step(**fields), inputs, target.dtype.itemsize) - exact).max()
        if error <= CURVE_TOLERANCE[target.type]:
            break
    return fields


def _knots(heights: np.ndarray, spacing: int) -> Constant:
    """About every 2^spacing-th height, and one more that puts the last height on the last line."""
    knots, rest = heights[:: 2**spacing], (len(heights) - 1) % 2**spacing
    if spacing:  # let the lines cross the curve, which halves their error
        knots = np.concatenate([knots[:1], knots[1:-1] - np.diff(knots, 2) / 16, knots[1:][-1:]])
    beyond = knots[-1] + (heights[-1] - knots[-1]) * 2**spacing / max(rest, 1)
    return Constant("knots", arith.saturate(np.rint(np.append(knots, beyond)), 2))


def _clamp_step(lowering: Lowering, x: str, y: str) -> tuple[Function, Fields]:
    lowering.clamped.add(y)
    limits, size = stored_limits(lowering, y), lowering.element_bytes(y)
    low, high = limits.repeat(4 // size).view(np.uint32)
    fields = {"x": lowering.place(x), "y": lowering.place(y), "words": words(lowering.nbytes(y))}
    variant = size, int(limits[1] < np.iinfo(limits.dtype).max)
    return Function("opq_clamp", "ops/unary.h", variant), fields | {"low": low, "high": high}


def clamp_in_place(node: Node, tensor: str, lowering: Lowering) -> None:
    """Apply the limits of a tensor that has a buffer of its own."""
    step = Unary("identity").float_step if lowering.is_float else _clamp_step
    result = Region(
        lowering.place(tensor), lowering.encoding(tensor).type, lowering.graph.tensors[tensor].size
    )
    lowering.calls.append(Call(node.name, *step(lowering, tensor, tensor), results=(result,)))


@twin("opq_clamp")
def _clamp(step: Step, memory: Memory, size: int, has_high: int) -> None:
    lanes = np.array([step.low, step.high], np.uint32).view(arith.integer_type(size))
    memory.write(step.y, memory.view(step.x, lanes.dtype, step.words * 4 // size).clip(lanes[0], lanes[-1]))


@twin("opq_lookup")
def _lookup(step: Step, memory: Memory) -> None:
    memory.write(step.y, step.table.values[memory.view(step.x, np.uint8, 4 * step.words)])


def _along_curve(step: Step, x: np.ndarray, y_bytes: int) -> np.ndarray:
    along, knots = x.astype(np.int32).clip(step.low, step.high) - step.low, step.knots.values.astype(np.int32)
    index, within = along >> step.spacing, along & (2**step.spacing - 1)
    value = knots[index] + (np.diff(knots)[index] * within >> step.spacing)
    return arith.saturate(value >> 6 if y_bytes == 1 else value * 2, y_bytes)


@twin("opq_curve")
def _curve(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    memory.write(step.y, _along_curve(step, memory.view(step.x, ELEMENT_TYPES[x_bytes], step.count), y_bytes))


@twin("opq_unary_float")
def _unary_float(step: Step, memory: Memory, code: int, clamps: int) -> None:
    x = memory.view(step.x, np.float32, step.count)
    match FUNCTIONS[code]:
        case "sigmoid":
            y = float_math.sigmoidf(x)
        case "tanh":
            y = float_math.tanhf(x)
        case "exp":
            y = float_math.expf(x)
        case "hard_swish":
            y = x * float_math.clampf(x * 0.166666672 + 0.5, 0, 1)
        case exactly_as_in_c:
            (y,) = Unary(exactly_as_in_c, step.slope).run(x)
    memory.write(step.y, float_math.clampf(y, step.low, step.high))
