"""When a convolution runs as F(2, 3) on Arm DSP (arch/dsp/winograd.h)."""

from dataclasses import replace

import numpy as np

from opq_embed.backend.conv.blocks import Panel
from opq_embed.backend.conv.fast import dsp_conv
from opq_embed.backend.geometry import Geometry
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.small_levels import SmallLevels
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ops.conv import Conv

LEAST_SHARE = 0.2  # of the model's multiplications, to earn 1.8 KB of code
LEAST_COLUMNS = 24  # of a section, for the products saved to outweigh the transforms
LEAST_PIXELS = 16


def _suits(geometry: Geometry, channels: int) -> bool:
    window, width = geometry.window, geometry.output[1]
    return (
        window.size[1] == 3
        and window.stride == window.dilation == (1, 1)
        and max(window.before[1], window.after[1]) <= 1
        and geometry.channels % 4 == channels % 4 == 0
        and window.size[0] * geometry.channels >= LEAST_COLUMNS
        and geometry.pixels >= LEAST_PIXELS
        and (width % 2 == 0 or width >= 7)
    )


def _worthwhile(lowering: Lowering) -> set[str]:
    """The layers that suit, if together they earn the code."""
    layers = [Layer(node, lowering) for node in lowering.graph.nodes if node.name in lowering.weight_uses]
    suited = [
        each.node
        for each in layers
        if isinstance(each.node.op, Conv) and _suits(each.geometry, each.channels)
    ]
    earns = sum(map(lowering.macs, suited)) >= LEAST_SHARE * sum(lowering.macs(each.node) for each in layers)
    return {node.name for node in suited if earns}


def offer_winograd_conv(layer: Layer) -> Offer | None:
    if layer.node.name not in layer.lowering.once(_worthwhile) or not (direct := dsp_conv(layer)):
        return None
    columns, costs = layer.geometry.columns, layer.lowering.core.costs["winograd"]
    order = _column_order(layer.geometry.window.size[0], columns)
    if not _cannot_overflow(direct.weights, order):
        return None
    tiling = replace(
        direct.tiling,
        panel=Panel.WINOGRAD,
        tile_bytes=32 + 16 * columns // 3,
        mac_cycles=costs["mac"],
        decode_cycles=direct.tiling.decode_cycles + costs["transform"],
        spills=False,
    )
    kernel = Function("opq_winograd_conv", "arch/dsp/winograd.h")
    return replace(direct, kernel=kernel, tiling=tiling, column_order=order).offer(layer)


def _cannot_overflow(weights: SmallLevels, order: np.ndarray) -> bool:
    """The transformed weights must fit int8, and twice a row's sum the 24 bits that an odd row has."""
    g1, g0, g2 = np.split(weights.integers[:, order], 3, axis=1)
    reach = 128 * np.abs(weights.integers).sum(axis=1)
    return bool(
        max(np.abs(each).max() for each in (np.abs(g0 + g2) + np.abs(g1), 2 * g0, 2 * g2)) <= 127
        and reach.max() < 2**22
        and (np.abs(weights.biases) + reach).max() < 2**30
    )


def _column_order(height: int, columns: int) -> np.ndarray:
    """The window's middle column comes first, then its left and its right."""
    return np.arange(columns).reshape(height, 3, -1).swapaxes(0, 1)[[1, 0, 2]].ravel()
