"""The product of two activations, as in attention."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.axes import Axis, axes_table, broadcast_strides, merged, visited
from opq_embed.ops.binary import aligned

_POINT = {1: 8, 2: 1}  # OPQ_MATMUL_POINT


@dataclass(frozen=True)
class MatMul(Op):
    """scale * a @ b, on the last two axes. The others broadcast, and either input may be a constant."""

    depth: int  # the number of products in a sum
    transposes_a: bool = False
    transposes_b: bool = False
    scale: float = 1.0  # positive

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        a, b = inputs
        return ((*np.broadcast_shapes(a[:-2], b[:-2]), a[-2 + self.transposes_a], b[-1 - self.transposes_b]),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        a, b = aligned(*inputs)
        return ((a.mT if self.transposes_a else a) @ (b.mT if self.transposes_b else b) * self.scale,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        products = np.outer(*map(hull, inputs)) * self.depth * self.scale
        return hull(UNLIMITED if np.isnan(products).any() else products)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (a, b), (y,) = node.inputs, node.outputs
        *batch, rows, columns = shape = lowering.shape(y)
        strides = (broadcast_strides(lowering.shape(name), len(shape))[:-2] for name in (a, b))

        def matrix(name: str, lines: int, is_by_rows: bool) -> Fields:
            line_step, step = (self.depth, 1) if is_by_rows else (1, lines)
            return {"values": lowering.operand(name), "lines": lines, "line_step": line_step, "step": step}

        matrices = {
            "a": matrix(a, rows, not self.transposes_a),
            "b": matrix(b, columns, self.transposes_b),
            "y": lowering.place(y),
            "depth": self.depth,
            "axes": axes_table(node.name, merged(map(Axis, batch, *strides))),
        }
        if lowering.is_float:
            kernel = Function("opq_matmul_float", "ops/matmul_float.h", (4 if columns >= 4 else 1,))
            fields: Fields = {"scale": float(self.scale)}
        else:
            encodings = [lowering.encoding(name) for name in (a, b, y)]
            pitch = arith.round_up(self.depth, 4)
            variant = *(each.dtype.itemsize for each in encodings), 2 if pitch % 8 else 4
            kernel = Function("opq_matmul", "ops/matmul.h", variant)
            scratch = lowering.scratch(2 * pitch * (2 + arith.round_up(columns, 2)))
            fields = {"scratch": scratch, "pitch": pitch} | self._scaling_fields(*encodings)
        lowering.call(node, kernel, {"matrices": matrices} | fields, macs=math.prod(shape) * self.depth)

    def _scaling_fields(self, a: Encoding, b: Encoding, target: Encoding) -> Fields:
        """Drop bits until values fit 16 and sums 32: first an int8's idle ones, then the larger side's."""
        wide, shifts = [arith.widened(a), arith.widened(b)], [0, 0]
        idle = [16 - 8 * each.dtype.itemsize for each in (a, b)]

        def offset(side: int) -> int:
            return (1 << shifts[side] >> 1) - wide[side].zero_point

        def peak(side: int) -> int:
            return max(-((offset(side) - 2**15) >> shifts[side]), (offset(side) + 2**15 - 1) >> shifts[side])

        for side in (0, 1):
            while peak(side) >= 2**15:
                shifts[side] += 1
        while peak(0) * peak(1) * self.depth >= 2**31:
            shifts[max((0, 1), key=lambda side: (shifts[side] < idle[side], peak(side)))] += 1
        ratio = self.scale * wide[0].scale * wide[1].scale * 2 ** sum(shifts) / target.scale
        sides = {name: {"offset": offset(side), "shift": shifts[side]} for side, name in enumerate("ab")}
        point = _POINT[target.dtype.itemsize]
        multiplier = min(round(ratio * 2 ** (32 + point)), 2**31 - 1)
        return sides | {"multiplier": multiplier, "bias": (target.zero_point << point) + (1 << point >> 1)}


def _lines(matrices: Fields, memory: Memory, side: str, size: int) -> np.ndarray:
    """[samples, batch, lines, depth]"""
    matrix, starts = matrices[side], visited(matrices["axes"], Axis(1))["ab".index(side)]
    lines = np.arange(matrix["lines"])[:, None] * matrix["line_step"]
    picks = starts[:, None, None] + lines + np.arange(matrices["depth"]) * matrix["step"]
    return memory.operand(matrix["values"], ELEMENT_TYPES[size]).take(picks, 1)


@twin("opq_matmul")
def _matmul(step: Step, memory: Memory, a_bytes: int, b_bytes: int, y_bytes: int, words: int) -> None:
    a, b = (
        (arith.widen(_lines(step.matrices, memory, side, size)) + rule["offset"]) >> rule["shift"]
        for side, size, rule in (("a", a_bytes, step.a), ("b", b_bytes, step.b))
    )
    sums = a.astype(np.float64) @ b.astype(np.float64).mT  # exact, and faster than integers
    scaled = (sums.astype(np.int64) * step.multiplier >> 32) + step.bias
    memory.write(step.matrices["y"], arith.saturate(scaled >> _POINT[y_bytes], y_bytes))


@twin("opq_matmul_float")
def _matmul_float(step: Step, memory: Memory, across: int) -> None:
    a, b = (_lines(step.matrices, memory, side, 4) for side in "ab")
    sums = np.zeros((*a.shape[:-1], b.shape[-2]), np.float32)
    for index in range(a.shape[-1]):
        sums += a[..., :, None, index] * b[..., None, :, index]
    memory.write(step.matrices["y"], sums * step.scale)
