"""A dense layer on one int8 vector."""

import numpy as np

from opq_embed.graph import Node
from opq_embed.lowering import Lowering
from opq_embed.ops.products.decoding import Decoder, Mode, choose_decoder, helium_layout, is_linear
from opq_embed.ops.products.layout import Layout
from opq_embed.ops.products.small_levels import levels_of, outputs_of, small_levels
from opq_embed.ops.rows import integer_product
from opq_embed.program import Constant, Function
from opq_embed.twins import ELEMENT_TYPES, Memory, Step, twin

CROSSED_HEIGHT = 128  # the most for which two products with unsigned bytes fit 16 bits


def lower_dense(node: Node, lowering: Lowering) -> bool:
    """Add the call, unless the layer needs the general kernel."""
    (source,), (target,) = node.inputs, node.outputs
    encodings = lowering.encoding(source), lowering.encoding(target)
    weights = small_levels(lowering.plan.weights[node.name], *encodings, limit=2**20, input_offset=128)
    if weights is None:
        return False
    if lowering.kernels == "helium":
        decoder = Decoder(0, Mode.ANY)
        tile = Function(
            "opq_helium_dense_tile", "helium/dense.h", (weights.bits, int(not is_linear(weights.levels)))
        )
    else:
        decoder, is_crossed = choose_decoder(node, lowering), lowering.kernels == "scalar"
        if is_crossed and decoder.mode == Mode.TABLE and np.ptp(weights.levels) > CROSSED_HEIGHT:
            decoder = Decoder(0, Mode.ANY)
        tile = Function(
            "opq_dense_pairs", "dense_pairs.h", (decoder.bits, int(decoder.mode), int(is_crossed))
        )
    layout, (rows, columns) = _layout(tile), weights.codes.shape
    codes = Constant("codes", layout.pack(weights.codes, weights.bits))
    fields = {
        "weights": weights.fields(codes, 1, -(-columns // layout.block_columns), step_is_one=False),
        "tile": tile,
        **decoder.table_fields(),
        "input": lowering.place(source),
        "output": lowering.place(target),
        "table": lowering.scratch(decoder.table_bytes),
        "columns": columns,
        "rows": rows,
        "output_bytes": lowering.element_bytes(target),
    }
    lowering.call(node, Function("opq_dense", "dense.h"), fields, macs=rows * columns)
    return True


def _layout(tile: Function) -> Layout:
    if tile.name == "opq_helium_dense_tile":
        return helium_layout(4)
    bits, mode, is_crossed = tile.variant
    return Decoder(bits, Mode(mode)).pairs_layout(4, (2, 0, 3, 1) if is_crossed else (0, 2, 1, 3))


@twin("opq_dense")
def dense(step: Step, memory: Memory) -> None:
    weights = step.weights
    codes = _layout(step.tile).unpack(weights["codes"].values, weights["bits"], weights["tile_blocks"])
    unsigned = memory.view(step.input, "int8", step.columns).astype(np.int64) + 128
    sums = integer_product(unsigned, levels_of(weights, codes[: step.rows, : step.columns]))
    memory.write(step.output, outputs_of(weights, sums, ELEMENT_TYPES[step.output_bytes]))
