"""A float dense layer on one vector, with quantized weights."""

import numpy as np

from opq_embed.backend.conv.general import finish, output_fields
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import apply_rows, level_table, packed_codes
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import LayerWeights
from opq_embed.ir.program import Constant, Fields, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin

TILE_ROWS = 4


def takes_float_weights(weights: LayerWeights | None) -> bool:
    return weights is not None and weights.matrix.zeros is None and weights.matrix.scales.shape[1] == 1


def offer_float_dense(layer: Layer) -> Offer | None:
    node, lowering = layer.node, layer.lowering
    # One pixel of a convolution must keep the order in which that adds.
    is_dense = lowering.weight_uses[node.name] == 1 and layer.geometry.is_one_vector
    if not is_dense or not takes_float_weights(lowering.plan.weights.get(node.name)):
        return None
    return Offer(layer.cycles("float_dense"), lambda: _lower(node, lowering))


def float_matrix_fields(layer: LayerWeights) -> Fields:
    """An `opq_float_matrix_t`, and the function that multiplies it."""
    matrix, levels = layer.matrix, level_table(layer.matrix)
    rows, columns = matrix.codes.shape
    codes = matrix.codes if levels else matrix.codes ^ 1 << matrix.bits - 1
    tiles = np.pad(codes, ((0, -rows % TILE_ROWS), (0, 0))).reshape(-1, TILE_ROWS, columns)
    return {
        "matrix": {
            "codes": packed_codes(tiles.swapaxes(1, 2), matrix.bits),
            "levels": levels,
            "scales": Constant("scales", matrix.scales.astype(np.float32).ravel()),
            "biases": Constant("biases", np.asarray(layer.bias, np.float32)),
            "columns": columns,
            "meaning": Implied((matrix.levels, matrix.codes)),
        },
        "rows_of": Function("opq_float_rows_of", "dense/floating.h", (matrix.bits, int(levels is not None))),
    }


def _lower(node: Node, lowering: Lowering) -> None:
    layer = lowering.plan.weights[node.name]
    fields = float_matrix_fields(layer) | {
        "input": lowering.place(node.inputs[0]),
        "output": lowering.place(node.outputs[0]),
        "rows": len(layer.bias),
        **output_fields(node, lowering),
    }
    lowering.call(node, Function("opq_float_dense", "dense/floating.h"), fields, macs=layer.matrix.codes.size)


def float_matrix_rows(matrix: Fields, inputs: np.ndarray) -> np.ndarray:
    """The twin of `opq_float_rows_of`, from [..., columns] to [..., rows]."""
    levels, codes = matrix["meaning"].value
    unbiased = {"biases": Constant("biases", np.zeros(len(codes), np.float32))}
    sums = apply_rows(unbiased, inputs, levels.astype(np.float32)[codes])
    return sums * matrix["scales"].values + matrix["biases"].values


@twin("opq_float_dense")
def float_dense(step: Step, memory: Memory) -> None:
    inputs = memory.view(step.input, "float32", step.matrix["columns"])
    memory.write(step.output, finish(step, float_matrix_rows(step.matrix, inputs)))
