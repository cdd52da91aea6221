"""The same values under another shape."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ops.unary import Unary


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    moves_values = is_elementwise = commutes_with_scale = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape,)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.reshape(len(x), *self.shape),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        repeats, rest = divmod(channels, inputs[0].shape[1])
        return hull(*inputs) if rest else np.tile(inputs[0], repeats)

    def narrowed(self, live: np.ndarray, output: Shape) -> Op:
        return Reshape(output)

    def lower(self, node: Node, lowering: Lowering) -> None:
        Unary("identity").lower(node, lowering)
