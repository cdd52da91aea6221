"""Padding with a constant."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


@dataclass(frozen=True)
class Pad(Op):
    before: tuple[int, ...]  # for each axis, and never negative
    after: tuple[int, ...]
    value: float = 0.0

    @property
    def moves_values(self) -> bool:
        return self.value == 0  # every encoding holds zero, but another value may need a wider one

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (tuple(map(sum, zip(self.before, inputs[0], self.after, strict=True))),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        margins = [(0, 0), *zip(self.before, self.after, strict=True)]
        return (np.pad(inputs[0], margins, constant_values=self.value),)
