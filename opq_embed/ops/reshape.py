"""The same values under another shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ops.unary import Unary


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    @property
    def moves_values(self) -> bool:
        return True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape,)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.reshape(len(x), *self.shape),)

    def lower(self, node: Node, lowering: Lowering) -> None:
        Unary("identity").lower(node, lowering)
