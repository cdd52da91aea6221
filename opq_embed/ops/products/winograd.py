"""When a convolution runs as F(2, 3) on Arm DSP (dsp/winograd.h), and the order of its columns."""

import numpy as np

from opq_embed.graph import Node, WeightedOp
from opq_embed.lowering import Lowering
from opq_embed.ops.products.geometry import Geometry
from opq_embed.ops.products.small_levels import SmallLevels
from opq_embed.window import Window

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
    macs, suited = {}, set()
    for node in lowering.graph.nodes:
        if isinstance(node.op, WeightedOp):
            macs[node.name] = node.op.weights.size * lowering.weight_uses[node.name]
            if isinstance(window := getattr(node.op, "window", None), Window):
                geometry = Geometry.of(lowering.shape(node.inputs[0]), window)
                rows, columns = node.op.weights.shape
                if columns == window.taps * geometry.channels and _suits(geometry, rows):  # not depthwise
                    suited.add(node.name)
    return suited if sum(macs[name] for name in suited) >= LEAST_SHARE * sum(macs.values()) else set()


def wants_winograd(node: Node, lowering: Lowering, geometry: Geometry, weights: SmallLevels) -> bool:
    """Whether it is faster, earns its code, and provably cannot overflow."""
    if node.name not in lowering.once(_worthwhile):
        return False
    order = column_order(geometry.window.size[0], weights.codes.shape[1])
    g1, g0, g2 = np.split(weights.integers[:, order], 3, axis=1)
    reach = 128 * np.abs(weights.integers).sum(axis=1)
    return bool(
        max(np.abs(each).max() for each in (np.abs(g0 + g2) + np.abs(g1), 2 * g0, 2 * g2)) <= 127
        and reach.max() < 2**22
        and (np.abs(weights.biases) + reach).max() < 2**30
    )


def column_order(height: int, columns: int) -> np.ndarray:
    """The window's middle column comes first, then its left and its right."""
    return np.arange(columns).reshape(height, 3, -1).swapaxes(0, 1)[[1, 0, 2]].ravel()
