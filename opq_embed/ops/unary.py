"""Functions of one value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from opq_embed.errors import CheckError, InputError
from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull, piecewise_monotonic
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Interval, Meaning, Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Constant, Fields, Function, Region
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.axes import Axis
from opq_embed.ops.binary import Operand, lower_binary
from opq_embed.ops.copying import can_alias, in_order_lead, stored_limits, strided_copy, words

TABLE_COUNT = 256  # from this many int8 elements, speed is worth a table of every result
CURVE_TOLERANCE = {"int8": 0.75, "int16": 10.0}  # in steps of the output


def sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@dataclass(frozen=True)
class Entry:
    """A function and its facts, named as in `Op`. With `run` alone it is safe, and runs in fixed point."""

    run: Callable[[np.ndarray, float], np.ndarray]  # of the values and the slope
    float_twin: Callable[[np.ndarray, float], np.ndarray] | None = None  # of its case in ops/unary_float.h
    turning_points: tuple[float, ...] | None = None  # between which it is monotonic; None if unknown
    saturation: float = math.inf
    output_range: Interval | None = None
    commutes_with_scale: bool = False
    meaning: Meaning = Meaning.VALUES


def _leaky_relu(x: np.ndarray, slope: float) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


FUNCTIONS = {  # in the C enumeration's order
    "identity": Entry(lambda x, _: x, lambda x, _: x, turning_points=(), commutes_with_scale=True),
    "sigmoid": Entry(
        lambda x, _: sigmoid(x),
        lambda x, _: float_math.sigmoidf(x),
        turning_points=(),
        saturation=8.0,
        output_range=(0.0, 1.0),
        meaning=Meaning.DETECTIONS,
    ),
    "tanh": Entry(
        lambda x, _: np.tanh(x),
        lambda x, _: float_math.tanhf(x),
        turning_points=(),
        saturation=4.0,
        output_range=(-1.0, 1.0),
    ),
    "hard_swish": Entry(
        lambda x, _: x * np.clip(x / 6 + 0.5, 0, 1),
        lambda x, _: x * float_math.clampf(x * 0.166666672 + 0.5, 0, 1),
        turning_points=(-1.5,),
    ),
    "leaky_relu": Entry(_leaky_relu, _leaky_relu, turning_points=(0.0,), commutes_with_scale=True),
    "exp": Entry(lambda x, _: np.exp(x), lambda x, _: float_math.expf(x), turning_points=()),
}


def _from_entry(name: str) -> Any:
    return fact(lambda op: getattr(FUNCTIONS[op.function], name))


@dataclass(frozen=True)
class Unary(Op):
    """With the output's limits, "identity" is every ReLU, clip and requantization."""

    function: str  # a key of FUNCTIONS
    slope: float = 0.0  # of "leaky_relu" below zero

    is_elementwise = is_channelwise = is_pixelwise = True
    saturation, output_range = _from_entry("saturation"), _from_entry("output_range")
    commutes_with_scale, meaning = _from_entry("commutes_with_scale"), _from_entry("meaning")

    @fact
    def is_identity(self) -> bool:
        return self.function == "identity"

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(over="ignore"):
            return (FUNCTIONS[self.function].run(inputs[0], float(self.slope)),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        turns = FUNCTIONS[self.function].turning_points
        return hull(UNLIMITED) if turns is None else piecewise_monotonic(self.run, inputs, turns)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        source, target, count = lowering.encoding(x), lowering.encoding(y), lowering.graph.tensors[y].size
        if self.is_identity and can_alias(lowering, x, y):
            lowering.clamped.add(y)
            lowering.alias(y, x)
            return
        if lowering.is_float:
            if FUNCTIONS[self.function].float_twin is None:
                raise InputError(f"node {node.name!r}: {self.function} needs --arithmetic fixed")
            kernel, fields = self.float_step(lowering, x, y)
        elif self.is_identity and source == target:
            kernel, fields = _clamp_step(lowering, x, y)
        elif source.type == target.type == "int8" and count >= TABLE_COUNT:
            results = self.on_stored(source, np.arange(256).astype(np.int8))
            table = Constant("table", target.encode(np.clip(results, *lowering.take_clamp(y))))
            kernel = Function("opq_lookup", "ops/unary.h")
            fields = {"x": lowering.place(x), "y": lowering.place(y), "words": words(count), "table": table}
        elif self.is_identity:
            kernel, fields = strided_copy(
                node.name, lowering.operand(x), source, lowering.place(y), target, [Axis(count)]
            )
        elif self.function in ("leaky_relu", "hard_swish"):
            values = Operand.of_tensor(lowering, x)
            slope = Operand.of_constant(lowering, np.array(self.slope))
            function, other = ("self_gate", values) if self.function == "hard_swish" else ("prelu", slope)
            lower_binary(node, lowering, function, values, other)
            return
        else:
            kernel = Function("opq_curve", "ops/unary.h", (source.dtype.itemsize, target.dtype.itemsize))
            fields = {"x": lowering.place(x), "y": lowering.place(y), "count": count}
            if (curve := _curve_fields(self, source, target)) is None:
                raise CheckError(
                    f"node {node.name!r}: no curve follows {self.function} closely enough from "
                    f"{source.storable[0]:.4g} to {source.storable[1]:.4g}: use --arithmetic float"
                )
            fields |= curve
        lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})

    def on_stored(self, source: Encoding, stored: np.ndarray) -> np.ndarray:
        """The real result for each stored input, in double precision."""
        return self.run((stored.astype(np.float64) - source.zero_point) * source.scale)[0]

    def float_step(self, lowering: Lowering, x: str, y: str) -> tuple[Function, Fields]:
        low, high = limits = lowering.take_clamp(y)
        fields = {"x": lowering.place(x), "y": lowering.place(y), "count": lowering.graph.tensors[y].size}
        fields |= {"slope": float(self.slope), "low": float(low), "high": float(high)}
        variant = list(FUNCTIONS).index(self.function), limits != UNLIMITED
        return Function("opq_unary_float", "ops/unary_float.h", variant), fields


@lru_cache(1024)  # a model is lowered several times
def _curve_fields(op: Unary, source: Encoding, target: Encoding) -> Fields | None:
    """The fewest knots that keep a function within tolerance on every possible input, if any do."""
    inputs = np.arange(np.iinfo(source.type).min, np.iinfo(source.type).max + 1)
    exact = np.clip(op.on_stored(source, inputs), *target.storable) / target.scale + target.zero_point
    if np.isnan(exact).any():
        return None
    # The flat stretch at each end needs no knots.
    head, tail = (np.flatnonzero(np.abs(exact - end) >= 0.125) for end in exact[[0, -1]])
    first = max(int(head.min(initial=len(inputs))) - 1, 0)
    last = min(max(int(tail.max(initial=-1)), first) + 1, len(inputs) - 1)
    first = min(first, last - 1)
    # The kernel rounds down, so the knots are raised by half of its step.
    heights = (exact[first : last + 1] + 0.5) * 64 if target.type == "int8" else exact[first : last + 1] / 2
    for spacing in range(14, -1, -1):
        fields = {"knots": _knots(heights, spacing), "low": inputs[first], "high": inputs[last]}
        fields["spacing"] = spacing
        error = np.abs(_along_curve(Step(**fields), inputs, target.dtype.itemsize) - exact).max()
        if error <= CURVE_TOLERANCE[target.type]:
            return fields
    return None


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
    function = list(FUNCTIONS.values())[code].float_twin
    assert function
    memory.write(step.y, float_math.clampf(function(x, float(step.slope)), step.low, step.high))
