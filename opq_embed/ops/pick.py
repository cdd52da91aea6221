"""Gathering by indices that are computed at run time."""

from dataclasses import dataclass, replace

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.copying import call_in_input_encoding
from opq_embed.ops.embedding import MOST_FIXED_TOKENS, token_encoding, token_rows


@dataclass(frozen=True)
class Pick(Op):
    """[groups, rows, width] by [groups, picks] to [groups, picks, width]. Indices are read as tokens are."""

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return ((*inputs[1], inputs[0][2]),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        x, indices = inputs
        return (np.take_along_axis(x, token_rows(indices, x.shape[2])[..., None], 2),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(inputs[0])

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {1: token_encoding(inputs[0][1])}

    def lower(self, node: Node, lowering: Lowering) -> None:
        x, indices = node.inputs
        (groups, rows, width), encoding = lowering.shape(x), lowering.encoding(indices)
        if not lowering.is_float and (rows > MOST_FIXED_TOKENS or encoding.scale != 1):
            raise InputError(f"node {node.name!r}: its indices need --arithmetic float")
        fields = {"x": lowering.operand(x), "indices": lowering.place(indices), "zero": encoding.zero_point}
        fields |= {"groups": groups, "rows": rows, "picks": lowering.shape(indices)[1], "width": width}
        kernel = Function("opq_pick", "ops/pick.h", (lowering.element_bytes(x), encoding.dtype.itemsize))
        call_in_input_encoding(replace(node, inputs=(x,)), lowering, kernel, lambda y: fields | {"y": y})


@twin("opq_pick")
def _pick(step: Step, memory: Memory, size: int, index_bytes: int) -> None:
    x = memory.operand(step.x, arith.integer_type(size))[:, : step.groups * step.rows * step.width]
    indices = memory.view(step.indices, ELEMENT_TYPES[index_bytes], step.groups * step.picks)
    indices = indices.reshape(-1, step.groups, step.picks).astype(np.float64) - step.zero
    memory.write(step.y, Pick().run(x.reshape(-1, step.groups, step.rows, step.width), indices)[0])
