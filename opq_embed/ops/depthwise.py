"""Depthwise convolution: one filter for each channel."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Node, Shape, WeightedOp
from opq_embed.lowering import Lowering
from opq_embed.ops.products.geometry import Geometry
from opq_embed.ops.products.planes import lower_planes
from opq_embed.ops.products.rolling import lower_rolling
from opq_embed.ops.products.small_levels import small_levels
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.window import Window


@dataclass(frozen=True, eq=False)
class Depthwise(WeightedOp):
    """[batch, height, width, channels] in and out. A depth multiplier repeats the channels first."""

    weights: np.ndarray  # [channels, window height * window width]
    bias: np.ndarray
    window: Window
    source_weights: QuantizedMatrix | None = None

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        ((batch, height, width, channels),) = inputs
        return ((batch, *self.window.output(height, width), channels),)

    def uses(self, *inputs: Shape) -> int:
        return math.prod(self.shapes(*inputs)[0][:-1])

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.window.slide(inputs[0]), -1, 0).reshape(
            len(self.weights), -1, self.window.taps
        )

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        filters = np.ascontiguousarray(self.weights.T).reshape(*self.window.size, -1)
        y = np.einsum("...ijc,ijc->...c", self.window.slide(inputs[0]), filters)
        y += self.bias
        return (y,)

    def lower(self, node: Node, lowering: Lowering) -> None:
        geometry = Geometry.of(lowering.shape(node.inputs[0]), self.window, is_depthwise=True)
        source, target = lowering.encoding(node.inputs[0]), lowering.encoding(node.outputs[0])
        is_int8, weights = source.type == target.type == "int8", None
        if not lowering.is_float:
            # Helium holds an int8 layer's levels in int8, and every family must give the same bits.
            limit = 127 if is_int8 else 32767
            weights = small_levels(lowering.plan.weights[node.name], source, target, limit=limit)
        may_roll = is_int8 and lowering.kernels != "helium" and not lowering.is_frugal
        if not (weights and may_roll and lower_rolling(node, lowering, geometry, weights)):
            lower_planes(node, lowering, geometry, weights)
