"""Strided copies: transpose, slice, expand, repeat and resizing by whole factors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


def positions(shape: Shape, strides: tuple[int, ...]) -> np.ndarray:
    """sum(index * strides), for every index of a shape."""
    steps = (index * stride for index, stride in zip(np.indices(shape, sparse=True), strides, strict=True))
    return sum(steps, np.zeros(shape, np.intp))


@dataclass(frozen=True)
class View(Op):
    """output[index] = flat input[start + sum(index * strides)], with strides of any sign or zero."""

    shape: Shape
    strides: tuple[int, ...]
    start: int = 0

    @property
    def moves_values(self) -> bool:
        return True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (self.shape,)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.reshape(len(x), -1).take(self.start + positions(self.shape, self.strides), axis=1),)
