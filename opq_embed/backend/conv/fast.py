"""int8 convolution on each family's micro-kernel."""

from dataclasses import dataclass, field

import numpy as np

from opq_embed.backend.conv.blocks import Panel, Tiling, gather_patches, lower_blocks
from opq_embed.backend.geometry import call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder, choose_decoder
from opq_embed.backend.weights.layout import Layout
from opq_embed.backend.weights.rows import integer_product
from opq_embed.backend.weights.small_levels import (
    SmallLevels,
    laid_out_codes,
    levels_of,
    outputs_of,
    small_levels,
)
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Constant, Fields, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin

HALF_WORD_SUM = 255  # the largest sum of magnitudes whose products with int8 inputs fit 16 signed bits
LONGEST_CHUNK = 255
FLUSH_STEPS = 0.9  # ending a chunk costs about as much as this many steps of four columns


@dataclass(frozen=True)
class TiledConv:
    """A micro-kernel, and a layer's weights as it takes them."""

    kernel: Function
    weights: SmallLevels
    decoder: Decoder
    unpack: Function
    layout: Layout
    tiling: Tiling
    column_order: np.ndarray | slice = field(default_factory=lambda: slice(None))
    extra: Fields = field(default_factory=dict)  # members of a step that wraps an `opq_conv_t`

    def offer(self, layer: Layer) -> Offer:
        return Offer(self.tiling.cycles(layer.geometry, layer.channels), lambda: self._lower(layer))

    def _lower(self, layer: Layer) -> None:
        weights, layout = self.weights, self.layout
        blocks = lower_blocks(layer.node, layer.lowering, layer.geometry, self.tiling)
        codes = weights.codes[:, self.column_order]
        fields = {
            "blocks": blocks.fields,
            "weights": weights.fields(codes, layout, tile_rows=layout.rows, step_is_one=True),
            "column_order": Implied(self.column_order),
            "unpack": self.unpack,
            **self.decoder.table_fields(),
            "table": blocks.table,
            "bounce": blocks.bounce,
        }
        step = {"conv": fields, **self.extra} if self.extra else fields
        call_for_each_image(layer.node, layer.lowering, layer.geometry, self.kernel, step, blocks.lead)


def _int8_weights(layer: Layer) -> SmallLevels | None:
    if not layer.is_int8:
        return None
    return small_levels(layer.lowering.plan.weights[layer.node.name], layer.source, layer.target, limit=127)


def dsp_conv(layer: Layer) -> TiledConv | None:
    weights = _int8_weights(layer)
    # An odd row's sum is recovered from 256 times itself.
    if weights is None or 128 * np.abs(weights.integers[1::2]).sum(axis=1).max(initial=0) >= 2**23:
        return None
    decoder, costs = choose_decoder(layer.node, layer.lowering), layer.lowering.core.costs["conv"]
    tiling = Tiling(
        panel=Panel.PAIRS,
        rows=4,
        pixels=2,
        column_step=4,
        value_bytes=2,
        tile_bytes=32 + 4 * round_up(layer.geometry.columns, 4),
        mac_cycles=costs["mac"],
        decode_cycles=costs[decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        spills=True,
    )
    return TiledConv(
        kernel=Function("opq_dsp_conv", "arch/dsp/conv.h"),
        weights=weights,
        decoder=decoder,
        unpack=Function("opq_dsp_unpack", "arch/dsp/conv.h", decoder.variant),
        layout=decoder.layout(4, (0, 2, 1, 3)),
        tiling=tiling,
    )


def offer_dsp_conv(layer: Layer) -> Offer | None:
    conv = dsp_conv(layer)
    return conv.offer(layer) if conv else None


def offer_helium_conv(layer: Layer) -> Offer | None:
    if (weights := _int8_weights(layer)) is None:
        return None
    decoder, costs = choose_decoder(layer.node, layer.lowering), layer.lowering.core.costs["conv"]
    tiling = Tiling(
        panel=Panel.ROWS,
        rows=8,
        pixels=2,
        column_step=16,
        value_bytes=1,
        tile_bytes=64 + 8 * round_up(layer.geometry.columns, 16),
        mac_cycles=costs["mac"],
        decode_cycles=costs[decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        spills=True,
        overread=96,
    )
    return TiledConv(
        kernel=Function("opq_helium_conv", "arch/helium/conv.h"),
        weights=weights,
        decoder=decoder,
        unpack=Function("opq_helium_unpack", "arch/helium/codes.h", decoder.variant),
        layout=decoder.layout(8),
        tiling=tiling,
    ).offer(layer)


def offer_scalar_conv(layer: Layer) -> Offer | None:
    if (weights := _int8_weights(layer)) is None:
        return None
    decoder, costs = choose_decoder(layer.node, layer.lowering), layer.lowering.core.costs["conv"]
    rows, chunks, pitch = _scalar_chunks(weights)
    tiling = Tiling(
        panel=Panel.ROWS,
        rows=rows,
        pixels=4,
        column_step=4,
        value_bytes=1,
        tile_bytes=68 + 16 * round_up(layer.geometry.columns, 32 // rows),
        mac_cycles=costs["mac"] * 4 / rows,
        decode_cycles=costs[decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        spills=True,
    )
    return TiledConv(
        kernel=Function("opq_scalar_conv", "arch/scalar/conv.h"),
        weights=weights,
        decoder=decoder,
        unpack=Function("opq_scalar_unpack", "arch/scalar/conv.h", (*decoder.variant, rows)),
        layout=decoder.layout(rows, (0,)),
        tiling=tiling,
        extra={"chunks": Constant("chunks", chunks.astype(np.uint8).ravel()), "chunks_pitch": pitch},
    ).offer(layer)


def _scalar_chunks(weights: SmallLevels) -> tuple[int, np.ndarray, int]:
    """The rows of a tile, eight if two can share a multiply; each tile's chunks; and their pitch."""
    channels, columns = weights.codes.shape
    steps, chunks = -(-columns // 4), _half_word_chunks(weights.integers)
    unshared_steps = -(-channels // 4) * (steps + FLUSH_STEPS)
    if chunks is not None and chunks.sum() + FLUSH_STEPS * np.count_nonzero(chunks) < unshared_steps:
        return 8, chunks, chunks.shape[1]
    return 4, np.array([*np.diff([*range(0, steps, LONGEST_CHUNK), steps]), 0]), 0


def _half_word_chunks(integers: np.ndarray) -> np.ndarray | None:
    """For each tile of eight rows, the longest runs of four columns whose sums fit 16 bits, then zeros."""
    magnitudes = np.pad(np.abs(integers), ((0, -len(integers) % 8), (0, -integers.shape[1] % 4)))
    by_step = magnitudes.reshape(len(magnitudes) // 8, 8, -1, 4).sum(axis=3)
    if by_step.max() > HALF_WORD_SUM:
        return None
    tiles = np.arange(len(by_step))
    chunks = np.zeros((len(tiles), by_step.shape[2] + 1), np.int64)
    current, sums = np.zeros(len(tiles), np.int64), np.zeros(by_step.shape[:2], np.int64)
    for step in np.moveaxis(by_step, 2, 0):
        is_full = ((sums + step).max(axis=1) > HALF_WORD_SUM) | (chunks[tiles, current] == LONGEST_CHUNK)
        current += is_full
        sums = np.where(is_full[:, None], 0, sums) + step
        chunks[tiles, current] += 1
    return chunks[:, : current.max() + 2]


@twin("opq_dsp_conv")
@twin("opq_winograd_conv")
@twin("opq_helium_conv")
def fast_conv(step: Step, memory: Memory) -> None:
    patches, weights = gather_patches(step.blocks, memory)[..., step.column_order.value], step.weights
    levels = levels_of(weights, laid_out_codes(weights)[: step.blocks["channels"], : patches.shape[-1]])
    memory.write(step.blocks["output"], outputs_of(weights, integer_product(patches, levels)))


@twin("opq_scalar_conv")
def scalar_conv(step: Step, memory: Memory) -> None:
    fast_conv(Step(**step.conv), memory)
