"""A choice between two tensors by a third. All three broadcast."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, extremes
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.binary import Broadcasting, Operand, aligned, broadcast_loops, paired


@dataclass(frozen=True)
class Select(Broadcasting):
    """The second input where the first is not zero, and the third elsewhere. Any may be a constant."""

    keeps_whole = True

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        condition, chosen, other = aligned(*inputs)
        return (np.where(condition != 0, chosen, other),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return extremes(np.vstack(np.broadcast_arrays(*inputs[1:])))

    def lower(self, node: Node, lowering: Lowering) -> None:
        tensors, target = lowering.graph.tensors, lowering.encoding(node.outputs[0])
        if (truths := tensors[node.inputs[0]].constant) is None:
            condition = Operand.of_tensor(lowering, node.inputs[0])
        else:
            condition = Operand.stored_as(Encoding("int8"), truths != 0)
        for name, wanted in zip(node.inputs[1:], (1, 0), strict=True):
            constant = tensors[name].constant
            side = (
                Operand.of_tensor(lowering, name) if constant is None else Operand.stored_as(target, constant)
            )
            loops, moves = broadcast_loops(node, lowering, condition, side)
            fields = {"loops": loops, "a_zero": condition.encoding.zero_point, "wanted": wanted}
            if not lowering.is_float:
                (term,), offset, shift = arith.fit_terms([side.encoding], target)
                fields |= {"term": arith.with_offset(term, offset), "shift": shift}
            sizes = (each.dtype.itemsize for each in (condition.encoding, side.encoding, target))
            lowering.call(
                node, Function("opq_select", "ops/select.h", (*sizes, *moves)), fields, finishes=not wanted
            )


@twin("opq_select")
def _select(
    step: Step, memory: Memory, a_bytes: int, b_bytes: int, y_bytes: int, a_moves: int, b_moves: int
) -> None:
    condition, values = paired(step.loops, memory, (a_bytes, b_bytes), (a_moves, b_moves))
    if y_bytes < 4:
        values = arith.saturate(arith.apply_term(step.term, arith.widen(values)) >> step.shift, y_bytes)
    y = memory.view(step.loops["y"], values.dtype, values.shape[1])
    np.copyto(y, values, where=(condition != step.a_zero) == step.wanted)
