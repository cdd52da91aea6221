"""A float dense layer on one vector, with quantized weights."""

import numpy as np

from opq_embed.backend.conv.general import finish, output_fields
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import apply_rows, level_table, packed_codes, unpacked_codes
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function
from opq_embed.ir.twins import Memory, Step, twin

TILE_ROWS = 4


def offer_float_dense(layer: Layer) -> Offer | None:
    weights = layer.lowering.plan.weights.get(layer.node.name)
    # One pixel of a convolution must keep the order in which that adds.
    if layer.lowering.weight_uses[layer.node.name] > 1 or not layer.geometry.is_one_vector or weights is None:
        return None
    if weights.matrix.zeros is not None or weights.matrix.scales.shape[1] > 1:
        return None
    return Offer(layer.cycles("float_dense"), lambda: _lower(layer.node, layer.lowering))


def _lower(node: Node, lowering: Lowering) -> None:
    layer = lowering.plan.weights[node.name]
    matrix, levels = layer.matrix, level_table(layer.matrix)
    rows, columns = matrix.codes.shape
    tiles = np.pad(matrix.codes, ((0, -rows % TILE_ROWS), (0, 0))).reshape(-1, TILE_ROWS, columns)
    fields = {
        "codes": packed_codes(tiles.swapaxes(1, 2), matrix.bits),
        "levels": levels,
        "scales": Constant("scales", matrix.scales.astype(np.float32).ravel()),
        "biases": Constant("biases", np.asarray(layer.bias, np.float32)),
        "input": lowering.place(node.inputs[0]),
        "output": lowering.place(node.outputs[0]),
        "columns": columns,
        "rows": rows,
        **output_fields(node, lowering),
    }
    kernel = Function("opq_float_dense", "dense/floating.h", (matrix.bits, int(levels is not None)))
    lowering.call(node, kernel, fields, macs=rows * columns)


@twin("opq_float_dense")
def float_dense(step: Step, memory: Memory, bits: int, has_levels: int) -> None:
    tiles = unpacked_codes(
        {"codes": step.codes, "bits": bits}, -(-step.rows // TILE_ROWS), TILE_ROWS * step.columns
    )
    codes = tiles.reshape(len(tiles), -1, TILE_ROWS).swapaxes(1, 2).reshape(-1, step.columns)[: step.rows]
    levels = step.levels.values[codes] if has_levels else codes.astype(np.int16) - 2 ** (bits - 1)
    unbiased = {"biases": Constant("biases", np.zeros(step.rows, np.float32))}
    sums = apply_rows(unbiased, memory.view(step.input, "float32", step.columns), levels.astype(np.float32))
    memory.write(step.output, finish(step, sums * step.scales.values + step.biases.values))
