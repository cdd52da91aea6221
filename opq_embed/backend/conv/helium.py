"""Convolution on the micro-kernels of arch/helium/conv.h."""

from dataclasses import replace

from opq_embed.backend.conv.blocks import Blocks, Tiling
from opq_embed.backend.conv.fast import FastConv, weights_of
from opq_embed.backend.conv.strips import in_strips, takes_strips
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import choose_decoder
from opq_embed.ir.arith import round_up
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ops.conv import Conv

HEADER = "arch/helium/conv.h"
BANDS = ((0, 2), (4, 6), (1, 3), (5, 7))
SHORT_OUTPUTS = (0, 4, 1, 5, 2, 6, 3, 7)
MACS_FOR_EACH_SHORT_OUTPUT = 1000  # each saves 1.7 cycles, and the code takes 200 bytes


def _short_layers(lowering: Lowering) -> set[str]:
    """Those whose patch is one vector, if together they earn a kernel."""
    uses, shapes = (
        lowering.weight_uses,
        {name: each.matrix.codes.shape for name, each in lowering.plan.weights.items()},
    )
    convs = {node.name for node in lowering.graph.nodes if isinstance(node.op, Conv)}
    short = {name for name in convs & shapes.keys() if shapes[name][1] <= 16}
    macs = sum(uses[name] * rows * columns for name, (rows, columns) in shapes.items())
    return (
        short
        if sum(uses[name] * shapes[name][0] for name in short) * MACS_FOR_EACH_SHORT_OUTPUT >= macs
        else set()
    )


def offer_helium_conv(layer: Layer) -> Offer | None:
    weights = weights_of(layer)
    if weights is None or weights.levels.min() < -128 or weights.levels.max() > 127:
        return None
    decoder, costs = choose_decoder(layer.node, layer.lowering, has_any=True), layer.lowering.core.costs
    input_bytes, shift = layer.source.dtype.itemsize, weights.gain_up.bit_length() - 1
    lanes, shifts = 16 // input_bytes, bool(shift) or not layer.is_int8
    is_short = not shifts and layer.node.name in layer.lowering.once(_short_layers)
    tiling = Tiling(
        rows=8,
        pixels=2,
        column_step=lanes,
        tile_bytes=64 + 8 * round_up(layer.geometry.columns, 16),
        costs=costs["short_vectors" if is_short else "byte_vectors" if input_bytes == 1 else "half_vectors"],
        decode_cycles=costs["decode"][decoder.mode.name.lower()],
        table_bytes=decoder.table_bytes,
        fills_tiles=True,
    )
    conv = FastConv(
        blocks=Blocks(layer, tiling),
        multiply=Function(
            "opq_helium_multiply",
            HEADER,
            (input_bytes, layer.target.dtype.itemsize, int(shifts), int(is_short)),
        ),
        decode=Function("opq_helium_decode", HEADER, decoder.variant),
        weights=weights,
        decoder=decoder,
        layout=replace(decoder.layout(8, tuple(range(lanes))), bands=BANDS),
        shift=shift,
        outputs=SHORT_OUTPUTS if is_short else None,
    )
    return (in_strips(conv) if not is_short and takes_strips(layer, tiling) else conv).offer()
