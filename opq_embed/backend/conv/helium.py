"""Convolution on the micro-kernels of arch/helium/conv.h."""

from dataclasses import replace

from opq_embed.backend.conv.blocks import Blocks, Tiling
from opq_embed.backend.conv.fast import FastConv, weights_of
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import choose_decoder
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Function

HEADER = "arch/helium/conv.h"
BANDS = ((0, 2), (4, 6), (1, 3), (5, 7))


def offer_helium_conv(layer: Layer) -> Offer | None:
    weights = weights_of(layer)
    if weights is None or weights.levels.min() < -128 or weights.levels.max() > 127:
        return None
    decoder, costs = choose_decoder(layer.node, layer.lowering), layer.lowering.core.costs
    input_bytes, shift = layer.source.dtype.itemsize, weights.gain_up.bit_length() - 1
    lanes, shifts = 16 // input_bytes, bool(shift) or not layer.is_int8
    tiling = Tiling(
        rows=8,
        pixels=2,
        column_step=lanes,
        tile_bytes=64 + 8 * round_up(layer.geometry.columns, 16),
        costs=costs["byte_vectors" if input_bytes == 1 else "half_vectors"],
        decode_cycles=costs["decode"][decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        fills_tiles=True,
    )
    return FastConv(
        blocks=Blocks(layer, tiling),
        multiply=Function(
            "opq_helium_multiply", HEADER, (input_bytes, layer.target.dtype.itemsize, int(shifts))
        ),
        decode=Function("opq_helium_decode", HEADER, decoder.variant),
        weights=weights,
        decoder=decoder,
        layout=replace(decoder.layout(8, tuple(range(lanes))), bands=BANDS),
        shift=shift,
    ).offer()
