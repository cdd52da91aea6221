"""Which variant of a fast depthwise micro-kernel a layer gets. depthwise/filter.h says what they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from opq_embed.backend.depthwise.levels import depthwise_levels
from opq_embed.backend.depthwise.rolling import rolling_axes
from opq_embed.backend.depthwise.single import is_single
from opq_embed.backend.depthwise.tiles import Shape, Tiling, best_tiling
from opq_embed.backend.offers import Layer
from opq_embed.backend.weights.small_levels import SmallLevels
from opq_embed.ir.arith import round_up
from opq_embed.ir.lowering import Lowering
from opq_embed.ops.depthwise import Depthwise

WIDEST_SEGMENT = 15
SHARED_WIDTH = 4  # serves any window, with zeros to fill each row's last segment
FARTHEST_PIXEL = 31  # that an instruction can address from a block's start
# The magnitudes of a filter's levels may add up to this, for int8 inputs to sum within 16 bits.
NARROW_LEVELS = {"scalar": (2**15 - 1) // 128, "helium": (2**15 - 1 - 2048) // 128, "dsp": -1}
# Code that adds 1% to a model's flash must take this percentage off its time.
TIME_FOR_FLASH = 0.7
RUNTIME_BYTES = 6000


class Variant(NamedTuple):
    width: int
    height: int
    stride: int
    block: int
    narrow: int
    bytes: int


def needs_plane(layer: Layer) -> bool:
    """The kernels that read the input where it is are smaller, and nearly always faster."""
    return not is_single(layer) and not rolling_axes(layer)


def is_spread(layer: Layer) -> bool:
    """Whether a plane of pairs gives each pixel a word, because dilated taps would start within words."""
    window = layer.geometry.window
    return (
        layer.lowering.core.family != "helium"
        and window.span[1] > window.size[1]
        and window.dilation[1] % 2 == 1
    )


def _suits(layer: Layer, stride: int, block: int) -> bool:
    """A block that ends within a pair of pixels must be its row's only one. On `dsp`, it must be the row."""
    family, width = layer.lowering.core.family, layer.geometry.output[1]
    if family == "helium" or block == 1 or block * stride % 2 == 0:
        return True
    return block == width if family == "dsp" else block >= width


def _variants(layer: Layer, weights: SmallLevels) -> Iterator[Variant]:
    family, window = layer.lowering.core.family, layer.geometry.window
    (height, size), stride = window.size, window.stride[1] << is_spread(layer)
    can_be_narrow = layer.is_int8 and np.abs(weights.integers).sum(axis=1).max() <= NARROW_LEVELS[family]
    if window.span[1] > size:
        widths = {1}
    else:
        widths = {size} if size <= WIDEST_SEGMENT else set()
        widths |= {1, 3 if size % 3 == 0 else 1} if family == "helium" else {SHARED_WIDTH}
    for narrow in {False, bool(can_be_narrow)}:
        if family == "helium":
            blocks: tuple[int, ...] = (1, 2, 3, 4, 5) if narrow else (1, 2)
        elif narrow and stride % 2:
            blocks = (2, 4, 6) if stride == 1 else ()
        else:
            blocks = (1, 2, 3, 4, 5, 6)
        for width in widths:
            is_unrolled = (
                family != "helium" and width == size and (height == 1 or (height == 3 and width <= 3))
            )
            for block in filter(partial(_suits, layer, stride), blocks):
                if block == 1 or (block - 1) * stride + max(width, stride) <= FARTHEST_PIXEL:
                    for unrolled in {0, height * is_unrolled}:
                        yield Variant(
                            width, unrolled, stride, block, int(narrow), layer.target.dtype.itemsize
                        )


def _shape(layer: Layer, variant: Variant) -> Shape:
    in_pairs = layer.lowering.core.family != "helium" and not is_spread(layer)
    return Shape(
        pixel_bytes=8 if in_pairs else 16,
        block=variant.block,
        width=variant.width,
        has_one_block=variant.block == 1,
    )


def _segment_work(family: str, variant: Variant) -> tuple[int, int]:
    """The multiplies and the loads of a block's segment."""
    width, _, stride, block, narrow, _ = variant
    if family == "helium":
        held = min(6 - block, 3) if narrow else 2
        passes = [min(held, width - first) for first in range(0, width, held)]
        return width * block * (2 - narrow), sum(n + min((block - 1) * stride + n, block * n) for n in passes)
    if narrow and stride == 1:
        multiplies, weights = (width | 1) * block // 2, width | 1
    elif narrow or family == "dsp":
        at_odd = block // 2 * (stride % 2)
        multiplies = (block - at_odd) * ((width + 1) // 2) + at_odd * (width // 2 + 1)
        weights = max(width - 1, 1) if stride % 2 else (width + 1) // 2
    else:
        multiplies, weights = width * block, width
    if family == "dsp" and stride == 1 and block <= 4:  # no word is loaded twice
        return multiplies, weights + (block + width) // 2
    passes_count = -(-weights // (2 if family == "dsp" else 3))
    return multiplies, weights + passes_count * ((block - 1) * stride + -(-width // passes_count) + 1) // 2


def _is_row(family: str, variant: Variant) -> bool:
    """Whether its loop has a whole row to a block."""
    return family == "dsp" and variant.block > 1 and variant.block * variant.stride % 2 == 1


def _cycles(layer: Layer, variant: Variant, tiling: Tiling) -> float:
    core, geometry = layer.lowering.core, layer.geometry
    costs, (height, size) = {**core.costs["depthwise"], **core.costs["depthwise_tile"]}, geometry.window.size
    multiplies, loads = _segment_work(core.family, variant)
    segment = multiplies * costs["multiply"] + loads * costs["load"] + (not variant.height) * costs["segment"]
    block = height * -(-size // variant.width) * segment + costs["block"] + variant.block * costs["sum"]
    down, across = tiling.counts
    is_filled = size % variant.width > 0
    setup = costs["channel"] + height * (
        round_up(size, variant.width) * costs["tap"] + is_filled * costs["run"]
    )
    copied_rows = tiling.loaded(0) * across
    each = (
        tiling.blocks * block
        + geometry.pixels * costs["narrow_output" if variant.narrow else "output"]
        + geometry.output[0] * across * costs["whole_row" if _is_row(core.family, variant) else "row"]
        + tiling.decodes * setup
        + tiling.slides * down * costs["slide"]
        + tiling.slid_bytes * costs["slid_byte"]
        + tiling.loaded(0) * (tiling.loaded(1) << is_spread(layer)) * costs["pixel"]
        + copied_rows * costs["copied_row"]
    )
    # Helium's costs are for a vector of channels.
    lanes = -(-geometry.channels // 8) if core.family == "helium" else geometry.channels
    return geometry.images * (
        lanes * each + tiling.decodes * costs["tile"] + across * tiling.plane_bytes * costs["pad"]
    )


def _code_bytes(family: str, variant: Variant) -> float:
    multiplies, loads = _segment_work(family, variant)
    outputs = (14 if _is_row(family, variant) else 26) * variant.block
    return 140 + max(variant.height, 1) * (6 * multiplies + 4 * loads) + outputs


def _timed(layer: Layer, variant: Variant) -> tuple[Tiling, float]:
    return best_tiling(layer, _shape(layer, variant), lambda tiling: _cycles(layer, variant, tiling))


def _earned(lowering: Lowering) -> set[Variant]:
    """The variants whose speed is worth their flash, for all the model's layers together."""
    times: list[Mapping[Variant, float]] = []
    for node in lowering.graph.nodes:
        layer = Layer(node, lowering)
        if isinstance(node.op, Depthwise) and needs_plane(layer) and (weights := depthwise_levels(layer)):
            times.append({variant: _timed(layer, variant)[1] for variant in _variants(layer, weights)})
    if not times:
        return set()
    variants = sorted({variant for each in times for variant in each})
    matrices = {name: lowering.plan.weights[name].matrix for name in lowering.weight_uses}
    flash = RUNTIME_BYTES + sum(each.codes.size * each.bits / 8 for each in matrices.values())
    macs = sum(uses * matrices[name].codes.size for name, uses in lowering.weight_uses.items())
    cycles = macs * lowering.core.costs["depthwise"]["model_mac"]
    prices = (
        np.array([_code_bytes(lowering.core.family, each) for each in variants])
        * TIME_FOR_FLASH
        * cycles
        / flash
    )
    table = np.array([[each.get(variant, 1e15) for variant in variants] for each in times])

    def cost(chosen: frozenset[int]) -> float:
        return float(table[:, list(chosen)].min(axis=1, initial=1e15).sum() + prices[list(chosen)].sum())

    chosen = frozenset[int]()
    while True:  # add, drop or swap one, for as long as that helps
        rests = [chosen, *(chosen - {index} for index in sorted(chosen))]
        best = min([*rests, *(rest | {index} for rest in rests for index in range(len(variants)))], key=cost)
        if best == chosen:
            return {variants[index] for index in chosen}
        chosen = best


def choose_variant(layer: Layer, weights: SmallLevels) -> tuple[Variant, Tiling, float]:
    """The fastest of those that the model has earned, with its tiles and cycles."""
    usable = set(_variants(layer, weights))
    timed = [(each, *_timed(layer, each)) for each in sorted(usable & layer.lowering.once(_earned) or usable)]
    return min(timed, key=lambda each: each[2])
