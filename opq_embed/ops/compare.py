"""Comparisons of two tensors that broadcast. True is 1 and false is 0."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.binary import RELATIONS, Broadcasting, Operand, aligned, call_on_pair, lower_binary, paired

TRUTH = Encoding("int8", 1 / 64)  # exact, and fine enough for the bias of a layer that reads it


@dataclass(frozen=True)
class Compare(Broadcasting):
    relation: str  # a key of RELATIONS

    output_range = (0.0, 1.0)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (RELATIONS[self.relation](*aligned(*inputs)).astype(np.float32),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(self.output_range)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {2: TRUTH}

    def lower(self, node: Node, lowering: Lowering) -> None:
        if lowering.is_float:
            a, b = (Operand.of_tensor(lowering, name) for name in node.inputs)
            lower_binary(node, lowering, self.relation, a, b)
            return
        order = 1 if lowering.graph.tensors[node.inputs[0]].constant is None else -1  # a constant goes second
        first, second = node.inputs[::order]
        a, constant = Operand.of_tensor(lowering, first), lowering.graph.tensors[second].constant
        if constant is None:
            b = Operand.of_tensor(lowering, second)
            left, right = arith.widened(a.encoding), arith.widened(b.encoding)
            scales = left.scale, right.scale
            a_multiplier, b_multiplier = (max(round(2**14 * scale / max(scales)), 1) for scale in scales)
            bias = right.zero_point * b_multiplier - left.zero_point * a_multiplier
        else:
            b = _thresholds(constant, a.encoding)
            a_multiplier, b_multiplier, bias = 2, 256 if a.encoding.type == "int8" else 1, 0
        results = RELATIONS[self.relation](np.array([-order, 0, order]), np.zeros(3))
        fields = {"a_multiplier": a_multiplier, "b_multiplier": b_multiplier, "bias": bias}
        stored = lowering.encoding(node.outputs[0]).encode(results).tolist()
        fields |= dict(zip(("below", "equal", "above"), stored, strict=True))
        call_on_pair(node, lowering, Function("opq_compare", "ops/compare.h"), a, b, fields)


def _thresholds(constant: np.ndarray, source: Encoding) -> Operand:
    """Twice the stored value that means each constant, or an odd number between two. So none is rounded."""
    info = np.iinfo(source.type)
    meanings = source.decode(np.arange(info.min, info.max + 1))
    # A scale is rounded, so 7 may be stored as 91 thirteenths that miss it by a bit.
    slack = np.nan_to_num(np.abs(values := constant.ravel().astype(np.float64)) * 2.0**-22)
    places = meanings.searchsorted(values - slack, "left") + meanings.searchsorted(values + slack, "right")
    halves = places - 1 + 2 * info.min
    fields = {"constant": Constant("thresholds", np.asarray(halves, np.int32)), "offset": 0}
    return Operand(fields, Encoding("int32"), constant.shape)


@twin("opq_compare")
def _compare(
    step: Step, memory: Memory, a_bytes: int, b_bytes: int, y_bytes: int, a_moves: int, b_moves: int
) -> None:
    pair = paired(step.loops, memory, (a_bytes, b_bytes), (a_moves, b_moves))
    a, b = (x.astype(np.int64) if x.itemsize == 4 else arith.widen(x) for x in pair)
    lead = a * step.a_multiplier - b * step.b_multiplier + step.bias
    memory.write(
        step.loops["y"], np.array([step.equal, step.above, step.below], f"i{y_bytes}")[np.sign(lead)]
    )
