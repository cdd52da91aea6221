"""A plan made without fitting, with int8 tensors wherever possible. Its values mean nothing."""

from dataclasses import replace

import numpy as np

from opq_embed.backend.lower import lower
from opq_embed.errors import CheckError, InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, WeightedOp
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.quant.matrix import QuantizedMatrix

TABLE_BYTES = 1024  # of scratch, which other widths may not need
_SCALES = {"int8": 2.0**-5, "int16": 2.0**-13}


def stand_in(graph: Graph, arithmetic: str | None, core: str) -> tuple[Graph, Plan] | None:
    """None if some operator cannot do with made-up scales."""
    tensors = {name: replace(tensor, limits=UNLIMITED) for name, tensor in graph.tensors.items()}
    encodings = {
        name: Encoding("int8", _SCALES["int8"]) for name in tensors if tensors[name].constant is None
    }
    for node in graph.nodes:
        for position, wanted in node.op.required_encodings(*graph.shapes(node.inputs)).items():
            encoding = Encoding(wanted, _SCALES[wanted]) if isinstance(wanted, str) else wanted
            encodings[(node.inputs + node.outputs)[position]] = encoding
    weights = {name: _four_bits(op) for name, op in graph.layers.items()}
    plan = Plan("float", weights, {}) if arithmetic == "float" else Plan("fixed", weights, encodings)
    unlimited = replace(graph, tensors=tensors)
    try:
        lower(unlimited, plan, core)
    except (CheckError, InputError):
        return None
    return unlimited, plan


def _four_bits(op: WeightedOp) -> LayerWeights:
    """Levels on a curve, whose table takes the most scratch."""
    (rows, columns), levels = op.weights.shape, np.array([-12, -9, *range(-6, 6), 8, 11], np.int16)
    codes, scales = np.full((rows, columns), 8, np.uint8), np.full((rows, 1), 2.0**-8, np.float32)
    codes[:, 0] = 9
    return LayerWeights(QuantizedMatrix(4, codes, levels, scales, columns), np.zeros_like(op.bias))
