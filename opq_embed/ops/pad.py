"""Padding with a constant."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import FLOAT
from opq_embed.ir.graph import Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant
from opq_embed.ops.axes import Axis, row_major
from opq_embed.ops.copying import strided_copy, words


@dataclass(frozen=True)
class Pad(Op):
    before: tuple[int, ...]  # for each axis, and never negative
    after: tuple[int, ...]
    value: float = 0.0

    @fact
    def moves_values(self) -> bool:
        return self.value == 0  # every encoding holds zero, but another value may need a wider one

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True))),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        margins = [(0, 0), *zip(self.before, self.after, strict=True)]
        return (np.pad(inputs[0], margins, constant_values=self.value),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return hull(*inputs, self.value)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        shape, strides = lowering.shape(x), row_major(lowering.shape(y))
        encoding, target, size = lowering.encoding(y), lowering.place(y), lowering.element_bytes(y)
        # Filling everything, a word at a time, takes far less code than a call for each margin.
        value = encoding.encode(np.full(4 // size, np.clip(self.value, *lowering.graph.tensors[y].limits)))
        filler = {"constant": Constant("padding", value.view(np.uint32)), "offset": 0}
        fill = strided_copy(
            node.name, filler, FLOAT, target, FLOAT, [Axis(words(lowering.nbytes(y)), first=0)]
        )
        is_all_margin = not lowering.nbytes(x)  # as a band of rows may be
        lowering.call(node, *fill, finishes=is_all_margin)
        if is_all_margin:
            return
        inside = target.moved(int(np.dot(self.before, strides)) * size)
        axes = list(map(Axis, shape, row_major(shape), strides))
        copy = strided_copy(node.name, lowering.operand(x), lowering.encoding(x), inside, encoding, axes)
        lowering.call(node, *copy)
