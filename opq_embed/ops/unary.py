"""Functions of one value."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from opq_embed.errors import CheckError, InputError
from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull, piecewise_monotonic
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Constant, Fields, Function, Region
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.axes import Axis
from opq_embed.ops.binary import Operand, lower_binary
from opq_embed.ops.copying import can_alias, in_order_lead, stored_limits, strided_copy, words
from opq_embed.ops.curves import fit_curve
from opq_embed.ops.functions import FUNCTIONS

TABLE_COUNT = 256  # from this many int8 elements, speed is worth a table of every result


def _from_entry(name: str) -> Any:
    return fact(lambda op: getattr(FUNCTIONS[op.function], name))


@dataclass(frozen=True)
class Unary(Op):
    """With the output's limits, "identity" is every ReLU, clip and requantization."""

    function: str  # a key of FUNCTIONS
    slope: float = 0.0  # of "leaky_relu" below zero, or the exponent of "power"

    is_elementwise = is_channelwise = is_pixelwise = True
    saturation, output_range = _from_entry("saturation"), _from_entry("output_range")
    commutes_with_scale, meaning = _from_entry("commutes_with_scale"), _from_entry("meaning")

    @fact
    def is_identity(self) -> bool:
        return self.function == "identity"

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(all="ignore"):
            return (FUNCTIONS[self.function].run(inputs[0], float(self.slope)),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        turns = FUNCTIONS[self.function].turning_points
        if self.function == "power" and self.slope > 0:
            turns = (0.0,)
        if turns is None:
            return hull(self.output_range or UNLIMITED)
        return piecewise_monotonic(self.run, [self._within_domain(inputs[0])], turns)

    def _within_domain(self, x: np.ndarray) -> np.ndarray:
        is_root = self.function == "power" and self.slope % 1
        return np.maximum(x, 0) if is_root or FUNCTIONS[self.function].needs_positive else x

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        source, target, count = lowering.encoding(x), lowering.encoding(y), lowering.graph.tensors[y].size
        if self.is_identity and can_alias(lowering, x, y):
            lowering.clamped.add(y)
            lowering.alias(y, x)
            return
        if (constant := lowering.graph.tensors[x].constant) is not None:  # an output, such as anchor boxes
            stored = Operand.stored_as(target, self.run(constant)[0]).fields
            lowering.call(
                node, *strided_copy(node.name, stored, target, lowering.place(y), target, [Axis(count)])
            )
            return
        if lowering.is_float:
            if FUNCTIONS[self.function].float_twin is None:
                raise InputError(f"node {node.name!r}: {self.function} needs --arithmetic fixed")
            kernel, fields = self.float_step(lowering, x, y)
        elif self.is_identity and source == target:
            kernel, fields = _clamp_step(lowering, x, y)
        elif source.type == target.type == "int8" and lowering.whole.graph.tensors[y].size >= TABLE_COUNT:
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
        elif curve := _curve(self, source, target):
            kernel, fields = (
                curve[0],
                {"x": lowering.place(x), "y": lowering.place(y), "count": count} | curve[1],
            )
        else:
            raise CheckError(
                f"node {node.name!r}: no curve follows {self.function} closely enough from "
                f"{source.storable[0]:.4g} to {source.storable[1]:.4g}: use --arithmetic float"
            )
        lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})

    def on_stored(self, source: Encoding, stored: np.ndarray) -> np.ndarray:
        """The real result for each stored input, in double precision."""
        real = (stored.astype(np.float64) - source.zero_point) * source.scale
        if FUNCTIONS[self.function].gives_whole:  # three thirds are one, although the scale was rounded
            real = source.decode(stored).astype(np.float64)
        return self.run(self._within_domain(real))[0]

    def float_step(self, lowering: Lowering, x: str, y: str) -> tuple[Function, Fields]:
        low, high = limits = lowering.take_clamp(y)
        fields = {"x": lowering.place(x), "y": lowering.place(y), "count": lowering.graph.tensors[y].size}
        fields |= {"slope": float(self.slope), "low": float(low), "high": float(high)}
        variant = list(FUNCTIONS).index(self.function), limits != UNLIMITED
        return Function("opq_unary_float", "ops/unary_float.h", variant), fields


@lru_cache(1024)  # a model is lowered several times
def _curve(op: Unary, source: Encoding, target: Encoding) -> tuple[Function, Fields] | None:
    stored = np.arange(np.iinfo(source.type).min, np.iinfo(source.type).max + 1)
    exact = np.clip(op.on_stored(source, stored), *target.storable) / target.scale + target.zero_point
    return fit_curve(stored, exact, source, target, FUNCTIONS[op.function].gives_whole)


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


@twin("opq_unary_float")
def _unary_float(step: Step, memory: Memory, code: int, clamps: int) -> None:
    x = memory.view(step.x, np.float32, step.count)
    function = list(FUNCTIONS.values())[code].float_twin
    assert function
    memory.write(step.y, float_math.clampf(function(x, float(step.slope)), step.low, step.high))
