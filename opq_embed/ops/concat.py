"""Joining tensors along an axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


@dataclass(frozen=True)
class Concat(Op):
    """Inputs may be constants."""

    axis: int

    @property
    def moves_values(self) -> bool:
        return True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        joined = list(inputs[0])
        joined[self.axis] = sum(shape[self.axis] for shape in inputs)
        return (tuple(joined),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.concatenate(inputs, axis=1 + self.axis % (inputs[0].ndim - 1)),)
