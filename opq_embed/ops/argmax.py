"""The position of the greatest value along the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.encoding import Encoding
from opq_embed.graph import Op, Shape


@dataclass(frozen=True)
class ArgMax(Op):
    """Drops the last axis."""

    last: bool = False  # which of equal values wins
    labels: tuple[int, ...] | None = None  # reported in place of the positions

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (inputs[0][:-1],)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        results = self.labels or (0, inputs[0][-1] - 1)
        return {1: Encoding("int8" if min(results) >= -128 and max(results) <= 127 else "int16")}

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        index = x.shape[-1] - 1 - x[..., ::-1].argmax(-1) if self.last else x.argmax(-1)
        return ((index if self.labels is None else np.array(self.labels)[index]).astype(np.float32),)
