"""Softmax and its logarithm, along the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


@dataclass(frozen=True)
class Softmax(Op):
    log: bool = False

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        shifted = x - x.max(-1, keepdims=True)
        powers = np.exp(shifted)
        total = powers.sum(-1, keepdims=True)
        return (shifted - np.log(total) if self.log else powers / total,)
