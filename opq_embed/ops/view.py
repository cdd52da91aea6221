"""Strided copies: transpose, slice, expand, repeat and resizing by whole factors."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Fields, Place, Region, in_arena
from opq_embed.ops.axes import Axis, merged, row_major
from opq_embed.ops.copying import can_alias, strided_copy


@dataclass(frozen=True)
class View(Op):
    """output[index] = flat input[start + sum(index * strides)], with strides of any sign or zero."""

    shape: Shape
    strides: tuple[int, ...]
    start: int = 0

    moves_values = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape,)

    def picks(self) -> np.ndarray:
        """The flat position in the input of each output value."""
        steps = map(np.multiply, np.indices(self.shape, sparse=True), self.strides)
        return np.asarray(sum(steps, np.full(self.shape, self.start, np.intp)))

    def axes(self) -> list[Axis]:
        return merged(map(Axis, self.shape, self.strides, row_major(self.shape)))

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.reshape(len(x), -1).take(self.picks(), axis=1),)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        axes, offset = self.axes(), int(self.start) * lowering.element_bytes(x)
        if len(axes) == 1 and axes[0].first == 1 and offset % 4 == 0 and can_alias(lowering, x, y):
            lowering.alias(y, x, offset)
            return
        source, target = in_arena(lowering.place(x).moved(offset)), lowering.place(y)
        copy = strided_copy(node.name, source, lowering.encoding(x), target, lowering.encoding(y), axes)
        lowering.call(node, *copy)


def copy_tensor(
    layer: str, source: Fields, source_encoding: Encoding, target: Place, encoding: Encoding, count: int
) -> Call:
    """Copy a whole tensor from an `opq_operand_t` to a buffer of its own."""
    copy = strided_copy(layer, source, source_encoding, target, encoding, [Axis(count)])
    return Call(layer, *copy, results=(Region(target, encoding.type, count),))
