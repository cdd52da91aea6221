"""Gathering by constant indices: also uneven resizing, and reflect and edge padding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


@dataclass(frozen=True, eq=False)
class Take(Op):
    """As `numpy.take`: the axis is replaced by the shape of `indices`."""

    axis: int
    indices: tuple[int, ...] | np.ndarray

    @property
    def moves_values(self) -> bool:
        return True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        (shape,) = inputs
        axis = self.axis % len(shape)
        return ((*shape[:axis], *np.shape(self.indices), *shape[axis + 1 :]),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.take(self.indices, axis=1 + self.axis % (x.ndim - 1)),)
