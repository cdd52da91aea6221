"""Maximum and average pooling. Global pooling and means are windows over the whole image."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape
from opq_embed.window import Window


@dataclass(frozen=True)
class Pool(Op):
    """[batch, height, width, channels] in and out."""

    function: str  # "max" or "average"
    window: Window
    counted: tuple[int, int, int, int] = (0, 0, 0, 0)  # padding in an average: top, left, bottom, right

    @property
    def moves_values(self) -> bool:
        return self.function == "max"

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        ((batch, height, width, channels),) = inputs
        return ((batch, *self.window.output(height, width), channels),)

    def divisors(self, axis: int, image: Shape) -> np.ndarray:
        """For each output position along an axis, the taps that count in an average."""
        window = self.window
        starts = np.arange(window.output(*image)[axis]) * window.stride[axis] - window.before[axis]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        return ((taps >= -self.counted[axis]) & (taps < image[axis] + self.counted[axis + 2])).sum(1)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        if self.function == "max":
            return (self.window.slide(x, -np.inf).max((-3, -2)),)
        divisors = np.outer(*(self.divisors(axis, x.shape[2:4]) for axis in (0, 1)))
        return (self.window.slide(x).sum((-3, -2)) / np.maximum(divisors, 1)[..., None].astype(np.float32),)
