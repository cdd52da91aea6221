"""A dense layer on one vector, in fixed point."""

import numpy as np

from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder, Mode, choose_decoder
from opq_embed.backend.weights.rows import integer_product
from opq_embed.backend.weights.small_levels import (
    SmallLevels,
    laid_out_codes,
    levels_of,
    outputs_of,
    small_levels,
)
from opq_embed.ir.arith import round_up
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin

CROSSED_HEIGHT = 128  # the most for which two products with unsigned bytes fit 16 bits


def offer_dense(layer: Layer) -> Offer | None:
    if not layer.geometry.is_one_vector:
        return None
    node, lowering = layer.node, layer.lowering
    offset, size = 0 if lowering.core.family == "dsp" else 128, layer.source.dtype.itemsize
    weights = small_levels(
        lowering.plan.weights[node.name],
        layer.source,
        layer.target,
        limit=2**20,
        input_offset=_whole_offset(offset, size),
    )
    if weights is None:
        return None
    return Offer(layer.cycles("dense"), lambda: _lower(node, lowering, weights, offset))


def _lower(node: Node, lowering: Lowering, weights: SmallLevels, offset: int) -> None:
    (source,), (target,) = node.inputs, node.outputs
    size = lowering.element_bytes(source)
    decoder, is_crossed = choose_decoder(node, lowering), lowering.core.family == "scalar"
    if is_crossed and decoder.mode == Mode.TABLE and np.ptp(weights.levels) > CROSSED_HEIGHT:
        decoder = Decoder(0, Mode.ANY)
    if decoder.is_helium:
        tiles = Function("opq_helium_dense", "arch/helium/dense.h", decoder.variant)
        layout = decoder.layout(4)
    else:
        tiles = Function("opq_dense_pairs", "dense/dense_pairs.h", (*decoder.variant, int(is_crossed)))
        layout = decoder.layout(4, (2, 0, 3, 1) if is_crossed else (0, 2, 1, 3))
    rows, columns = weights.codes.shape
    scratch = lowering.scratch(decoder.table_bytes + (2 * round_up(columns, 4) if size == 2 else 0))
    fields = {
        "weights": weights.fields(weights.codes, layout, tile_rows=1, step_is_one=False),
        "tiles": tiles,
        **decoder.table_fields(),
        "input": lowering.place(source),
        "output": lowering.place(target),
        "table": scratch,
        "bytes": scratch.moved(decoder.table_bytes),
        "columns": columns,
        "rows": rows,
        "input_offset": offset,
        "output_bytes": lowering.element_bytes(target),
    }
    lowering.call(node, Function("opq_dense", "dense/dense.h", (size,)), fields, macs=rows * columns)


def _whole_offset(byte_offset: int, input_bytes: int) -> int:
    """What the kernel adds to an input. An int16's low byte is made signed first."""
    return byte_offset if input_bytes == 1 else 257 * byte_offset - 128


@twin("opq_dense")
def dense(step: Step, memory: Memory, input_bytes: int) -> None:
    weights = step.weights
    codes = laid_out_codes(weights)
    stored = memory.view(step.input, ELEMENT_TYPES[input_bytes], step.columns)
    inputs = stored.astype(np.int64) + _whole_offset(step.input_offset, input_bytes)
    sums = integer_product(inputs, levels_of(weights, codes[: step.rows, : step.columns]))
    memory.write(step.output, outputs_of(weights, sums, step.output_bytes))
