"""Joining tensors along an axis."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.graph import Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant
from opq_embed.ops.axes import Axis, row_major
from opq_embed.ops.copying import strided_copy


@dataclass(frozen=True)
class Concat(Op):
    """Inputs may be constants."""

    axis: int

    moves_values = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        joined = list(inputs[0])
        joined[self.axis] = sum(shape[self.axis] for shape in inputs)
        return (tuple(joined),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.concatenate(inputs, axis=1 + self.axis % (inputs[0].ndim - 1)),)

    @fact
    def is_pixelwise(self) -> bool:
        return self.axis in (-1, 3)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (y,) = node.outputs
        strides, encoding, target = row_major(lowering.shape(y)), lowering.encoding(y), lowering.place(y)
        parts = [name for name in node.inputs if lowering.graph.tensors[name].size]
        for index, name in enumerate(parts):
            shape, constant = lowering.shape(name), lowering.graph.tensors[name].constant
            if constant is None:
                source, source_encoding = lowering.operand(name), lowering.encoding(name)
            else:
                values = Constant("values", encoding.encode(constant).ravel())
                source, source_encoding = {"constant": values, "offset": 0}, encoding
            axes = list(map(Axis, shape, row_major(shape), strides))
            copy = strided_copy(node.name, source, source_encoding, target, encoding, axes)
            lowering.call(node, *copy, finishes=index == len(parts) - 1)
            target = target.moved(shape[self.axis] * strides[self.axis] * encoding.dtype.itemsize)
