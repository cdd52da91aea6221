"""Convolution, and with a 1x1 window every dense layer."""

from dataclasses import dataclass, field

import numpy as np

from opq_embed.ir.graph import Meaning, Shape
from opq_embed.ir.window import Window
from opq_embed.ops.linear import LinearOp
from opq_embed.quant.matrix import QuantizedMatrix


@dataclass(frozen=True, eq=False)
class Conv(LinearOp):
    """[batch, height, width, channels] in and out. With the default window, any shape [..., channels]."""

    weights: np.ndarray  # [output channels, window height * window width * input channels]
    bias: np.ndarray
    window: Window = field(default_factory=Window)
    source_weights: QuantizedMatrix | None = None

    sums_channels = True
    meaning = Meaning.SCORES

    @property
    def is_pointwise(self) -> bool:
        return self.window == Window()

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        (shape,) = inputs
        pixels = shape[:-1] if self.is_pointwise else (shape[0], *self.window.output(*shape[1:3]))
        return ((*pixels, len(self.weights)),)

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        (x,) = inputs
        return (x if self.is_pointwise else self.window.slide(x)).reshape(1, -1, self.weights.shape[1])

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        y = self.patches(x)[0] @ self.weights.T
        y += self.bias
        return (y.reshape(len(x), *self.shapes(x.shape[1:])[0]),)
