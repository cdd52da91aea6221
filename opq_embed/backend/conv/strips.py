"""Panels in which neighbouring patches share their columns: the lowering of conv/strips.h."""

import math
from dataclasses import replace

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, Tiling
from opq_embed.backend.conv.fast import FastConv
from opq_embed.backend.offers import Layer, convolutions
from opq_embed.ir.arith import round_up
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ir.window import Window

HEADER = "conv/strips.h"
LEAST_SHARE = 0.2  # of the model's multiplications, to earn 500 bytes of code
SLACK = 1.05  # strips take less RAM, and may spare the code for patches, which is worth this much time


class Strips(Blocks):
    """For micro-kernels that read plain patches."""

    @property
    def _column_bytes(self) -> int:
        return self.depth * self.layer.geometry.window.size[0]

    def pack(self) -> Function:
        return Function("opq_pack_strips", HEADER, (int(self.tiling.change),))

    def gather_cycles(self) -> float:
        geometry, costs = self.layer.geometry, self.layer.lowering.core.costs["gather"]
        (height, width), stride, pixels = geometry.window.size, geometry.window.stride[1], geometry.output[1]
        column = geometry.channels * self.tiling.costs["gather"] + costs["pixel"]
        return height * (column * (stride + (width - stride) / pixels) + costs["line"] / pixels)

    def panel_bytes(self, pixels: int) -> int:
        geometry = self.layer.geometry
        width, advance = geometry.output[1], self._column_bytes * geometry.window.stride[1]
        strips = min(-(-(pixels + width - math.gcd(pixels, width)) // width), geometry.output[0])
        # A micro-kernel may read the patches that would complete its last group.
        return (pixels + self.tiling.pixels - 1) * advance + strips * (max(self.pitch - advance, 0) + 4) + 4

    def sweeps(self, pixels: int) -> tuple[int, int]:
        width = self.layer.geometry.output[1]
        cuts = np.union1d(np.arange(0, self.count, pixels), np.arange(0, self.count + 1, width))
        return len(cuts) - 1, int((-(-np.diff(cuts) // self.tiling.pixels)).sum()) * self.tiling.pixels

    def row_cycles(self) -> float:
        width, costs = self.layer.geometry.output[1], self.layer.lowering.core.costs["block"]
        products = round_up(width, self.tiling.pixels) * self.patch_cycles
        return products + width * self.gather_cycles() + self.tiles * costs["tile"]


def _suits(layer: Layer) -> bool:
    window = layer.geometry.window
    is_in_words = layer.geometry.channels * layer.source.dtype.itemsize % 4 == 0
    return is_in_words and window.dilation[1] == 1 and window != Window()


def _overlaps(layer: Layer) -> bool:
    return _suits(layer) and layer.geometry.window.stride[1] < layer.geometry.window.size[1]


def _earned(lowering: Lowering) -> bool:
    return sum(each.share for each in convolutions(lowering) if _overlaps(each)) >= LEAST_SHARE


def takes_strips(layer: Layer, tiling: Tiling) -> bool:
    """It sets the order of the weights, so it does not depend on the image's height."""
    if not _suits(layer) or layer.geometry.columns % tiling.column_step or not layer.lowering.once(_earned):
        return False
    blocks = Blocks(layer, tiling)
    apart = layer.geometry.output[1] * (blocks.patch_cycles + blocks.gather_cycles())
    return Strips(layer, tiling).row_cycles() <= SLACK * apart


def strip_order(size: tuple[int, int], columns: int) -> np.ndarray:
    return np.arange(columns).reshape(*size, -1).swapaxes(0, 1).ravel()


def in_strips(conv: FastConv) -> FastConv:
    layer = conv.blocks.layer
    return replace(
        conv,
        blocks=Strips(layer, conv.blocks.tiling),
        multiply=Function("opq_multiply_strips", HEADER),
        column_order=strip_order(layer.geometry.window.size, layer.geometry.columns),
        extra=conv.extra | {"multiply_strip": conv.multiply},
    )
