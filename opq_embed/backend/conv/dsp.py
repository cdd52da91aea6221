"""Convolution on the micro-kernels of arch/dsp/conv_tile.h."""

from dataclasses import replace
from enum import IntEnum
from functools import lru_cache

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, Change, Tiling
from opq_embed.backend.conv.fast import FastConv, tiled_rows, weights_of
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder, Mode, choose_decoder
from opq_embed.backend.weights.layout import Layout
from opq_embed.backend.weights.small_levels import CACHED_LAYERS, SmallLevels
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Function

HEADER = "arch/dsp/conv.h"
THREE_ROWS_BITS = 6  # the widest codes that its decoder reads
LEAST_SAVING = 0.007  # of the model's time, to earn the 800 bytes of code for a panel of bytes


class Kind(IntEnum):
    THREE_ROWS = 0
    FOUR_ROWS = 1
    WIDE_ROWS = 2


def sum_shift(layer: Layer, weights: SmallLevels) -> int | None:
    """The power of two by which kernels that pack rows raise their sums, or None if they cannot serve."""
    if layer.is_int8:
        return 0
    return (
        8
        if layer.source.type == "int8" and weights.gain_up == 256 and not (weights.biases % 256).any()
        else None
    )


def halves_fit(tiles: np.ndarray, spacing: int) -> bool:
    """Whether each row of [tiles, rows, ...] shares a signed half with the next."""
    return bool(np.abs(tiles[:, :-1] + (tiles[:, 1:] << spacing)).max() < 2**15)


@lru_cache(CACHED_LAYERS)
def _packs(weights: SmallLevels, shift: int, rows: int, spacing: int) -> bool:
    """Whether the decoder's heights and the levels fit halves, and the sums can be separated."""
    order, levels = (
        tiled_rows(len(weights.codes), rows),
        (weights.levels * weights.gain_up >> shift).astype(np.int32),
    )
    reach = weights.reach[order] / 2**shift
    return bool(
        np.ptp(levels) * (1 + 2**spacing) < 2**16
        and reach[:, 0].max() < 2 ** ((rows - 1) * spacing - 1)
        and reach.max() < 2 ** (31 - spacing)
        and halves_fit(levels[weights.codes[order]], spacing)
    )


def _kind(layer: Layer, weights: SmallLevels, shift: int | None) -> Kind:
    if shift is None:
        return Kind.WIDE_ROWS
    # Four channels would fill two tiles of three.
    if weights.bits <= THREE_ROWS_BITS and layer.channels != 4 and _packs(weights, shift, 3, 10):
        return Kind.THREE_ROWS
    return Kind.FOUR_ROWS if _packs(weights, shift, 4, 8) else Kind.WIDE_ROWS


def _three_rows_order(decoder: Decoder) -> tuple[int, ...]:
    """A step takes columns 0 and 2, or 1 and 3. Evenly spaced codes give its first columns, then the rest."""
    if decoder.mode != Mode.LINEAR:
        return 0, 2, 1, 3, 4, 6, 5, 7
    return (0, 1, 4, 5, 2, 3, 6, 7) if decoder.bits < 5 else tuple(range(8))


def decoder_variant(decoder: Decoder, weights: SmallLevels, step_is_one: bool) -> tuple[int, ...]:
    """With whether it must multiply heights by a step."""
    return *decoder.variant, int(decoder.mode != Mode.ANY and weights.step(step_is_one) != 1)


def offer_dsp_conv(layer: Layer) -> Offer | None:
    weights = weights_of(layer)
    return _fast_conv(layer, weights, in_bytes=False).offer() if weights else None


def offer_dsp_conv_in_bytes(layer: Layer) -> Offer | None:
    """Twice the patches fit its scratch, so where that is short, it decodes the weights half as often."""
    if not layer.is_int8 or layer.geometry.columns <= 4 or (weights := weights_of(layer)) is None:
        return None
    if _kind(layer, weights, 0) == Kind.WIDE_ROWS:
        return None
    offer, usual = (_fast_conv(layer, weights, in_bytes).offer() for in_bytes in (True, False))

    def earns_its_code(scratch: int, cycles: float) -> bool:
        other = min((time for size, time in usual.trades if size <= scratch), default=np.inf)
        return (1 - cycles / other) * layer.share >= LEAST_SAVING

    trades = offer.trades[:1] + tuple(each for each in offer.trades[1:] if earns_its_code(*each))
    return replace(offer, cycles=trades[-1][1], trades=trades)


def _fast_conv(layer: Layer, weights: SmallLevels, in_bytes: bool) -> FastConv:
    shift, costs = sum_shift(layer, weights), layer.lowering.core.costs
    kind, decoder = _kind(layer, weights, shift), choose_decoder(layer.node, layer.lowering)
    is_split, lanes, words = layer.source.type == "int8", 3 if kind == Kind.THREE_ROWS else 2, 2 + kind
    if kind == Kind.THREE_ROWS:
        layout = Layout(3, _three_rows_order(decoder), block=24)
    else:
        layout = replace(decoder.layout(4, (0, 2, 1, 3) if is_split else (0, 1, 2, 3)), parts=2)
    tiling = Tiling(
        change=Change.SPLIT if is_split and not in_bytes else Change.COPIED,
        lanes=lanes,
        rows=layout.rows,
        pixels=lanes,
        column_step=4,
        tile_bytes=words * (4 + 2 * round_up(layer.geometry.columns, 8)) + 4 * layout.rows,
        costs=costs[kind.name.lower() + "_in_bytes" * in_bytes],
        decode_cycles=costs["decode"]["bytes" if decoder.bits == 8 else decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        fills_tiles=True,
    )
    is_packed = kind != Kind.WIDE_ROWS
    shift = shift if shift and is_packed else 0
    variant = decoder_variant(decoder, replace(weights, gain_up=weights.gain_up >> shift), is_packed)
    return FastConv(
        blocks=Blocks(layer, tiling),
        multiply=Function(
            "opq_dsp_multiply",
            "arch/dsp/conv_tile.h",
            (int(kind), layer.target.dtype.itemsize, int(in_bytes)),
        ),
        decode=Function("opq_dsp_decode", HEADER, (*variant, int(kind))),
        weights=weights,
        decoder=decoder,
        layout=layout,
        shift=shift,
        shifts_bias=True,
        step_is_one=is_packed,
        extra={"reads_bytes": 1} if in_bytes else {},
    )
