"""Depthwise convolution: one filter for each channel."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.window import Window
from opq_embed.ops.linear import LinearOp
from opq_embed.quant.matrix import QuantizedMatrix


@dataclass(frozen=True, eq=False)
class Depthwise(LinearOp):
    """A depth multiplier repeats the channels first."""

    weights: np.ndarray  # [channels, window height * window width]
    bias: np.ndarray
    window: Window
    source_weights: QuantizedMatrix | None = None

    is_channelwise = True

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.window.slide(inputs[0]), -1, 0).reshape(
            len(self.weights), -1, self.window.taps
        )

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        filters = np.ascontiguousarray(self.weights.T).reshape(*self.window.size, -1)
        y = np.einsum("...ijc,ijc->...c", self.window.slide(inputs[0]), filters)
        y += self.bias
        return (y,)
