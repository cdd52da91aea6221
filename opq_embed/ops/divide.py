"""Division of two tensors that broadcast."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, piecewise_monotonic
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.binary import Broadcasting, Operand, aligned, call_on_pair, lower_binary, paired


@dataclass(frozen=True)
class Divide(Broadcasting):
    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return (np.divide(*aligned(*inputs)),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        avoids_zero = (inputs[1][0] > 0) | (inputs[1][1] < 0)
        return np.where(avoids_zero, piecewise_monotonic(self.run, inputs, ()), [[-np.inf], [np.inf]])

    def lower(self, node: Node, lowering: Lowering) -> None:
        a, b = (Operand.of_tensor(lowering, name) for name in node.inputs)
        if lowering.is_float:
            lower_binary(node, lowering, "divide", a, b)
            return
        target = lowering.encoding(node.outputs[0])
        ratio = a.encoding.scale / b.encoding.scale / target.scale
        shift = min(max(46 - math.frexp(ratio)[1], 14), 63)
        fields = {"multiplier": min(round(ratio * 2.0 ** (shift - 31)), 2**15), "shift": shift}
        fields |= {
            "a_zero": a.encoding.zero_point,
            "b_zero": b.encoding.zero_point,
            "zero": target.zero_point,
        }
        call_on_pair(node, lowering, Function("opq_divide", "ops/divide.h"), a, b, fields)


@twin("opq_divide")
def _divide(
    step: Step, memory: Memory, a_bytes: int, b_bytes: int, y_bytes: int, a_moves: int, b_moves: int
) -> None:
    a, b = (x.astype(np.int64) for x in paired(step.loops, memory, (a_bytes, b_bytes), (a_moves, b_moves)))
    above, below = a - step.a_zero, b - step.b_zero
    product = np.abs(above) * step.multiplier * ((2**32 - 1) // np.maximum(np.abs(below), 1))
    size = np.where((below == 0) & (above != 0), 2**17, ((product >> step.shift) + 1) >> 1)
    memory.write(
        step.loops["y"], arith.saturate(np.where(above ^ below < 0, -size, size) + step.zero, y_bytes)
    )
