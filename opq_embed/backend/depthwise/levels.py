"""The integer weights that every fast depthwise kernel takes, so that all give the same bits."""

import numpy as np

from opq_embed.backend.offers import Layer
from opq_embed.backend.weights.small_levels import SmallLevels, small_levels


def depthwise_levels(layer: Layer) -> SmallLevels | None:
    """Levels that fit int8, and are raised no further than their gains need. No family bears on them."""
    weights = layer.lowering.plan.weights[layer.node.name]
    if not -128 <= weights.matrix.levels.min() <= weights.matrix.levels.max() <= 127:
        return None
    limits = (127, 256, 512, 1024, 2048, 4096, 8192, 16384)
    # An int16 output also gains accuracy from high levels, and is never narrow.
    for limit in limits if layer.is_int8 else (32767, *limits):
        if found := small_levels(weights, layer.source, layer.target, limit=limit, recodes=True):
            return found
    return None


def in_groups(codes: np.ndarray, lanes: int) -> np.ndarray:
    """With spare channels to fill the last group."""
    return np.pad(codes, ((0, -len(codes) % lanes), (0, 0)))
