"""The lowering and twins of ops/embedding.h and ops/embedding_float.h."""

import math
from functools import partial

import numpy as np

from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import level_table, packed_codes, unpacked_codes
from opq_embed.errors import InputError
from opq_embed.ir import arith
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.embedding import MOST_FIXED_TOKENS, token_rows
from opq_embed.quant.matrix import QuantizedMatrix


def offer_embedding(layer: Layer) -> Offer:
    return Offer(0, partial(_lower, layer))


def _lower(layer: Layer) -> None:
    node, lowering = layer.node, layer.lowering
    (x,), (y,), weights = node.inputs, node.outputs, lowering.graph.layers[node.name].weights
    rows, columns = weights.shape
    table = {"x": lowering.place(x), "y": lowering.place(y), "count": lowering.graph.tensors[x].size}
    table |= {"rows": rows, "columns": columns}
    chosen = lowering.plan.weights.get(node.name)
    if chosen is None:
        table |= {
            "codes": Constant("weights", weights.ravel()),
            "group_size": columns,
            "groups": 1,
            "bits": 32,
        }
        lowering.call(
            node, Function("opq_embedding_float", "ops/embedding_float.h", (False,)), {"table": table}
        )
        return
    matrix = chosen.matrix
    table |= {
        "codes": packed_codes(matrix.codes, matrix.bits),
        "levels": level_table(matrix),
        "zeros": None if matrix.zeros is None else Constant("zeros", matrix.zeros.astype(np.int16).ravel()),
        "group_size": matrix.group_size,
        "groups": matrix.scales.shape[1],
        "bits": matrix.bits,
    }
    if lowering.is_float:
        kernel = Function("opq_embedding_float", "ops/embedding_float.h", (True,))
        fields: Fields = {"scales": Constant("scales", matrix.scales.astype(np.float32).ravel())}
    elif rows > MOST_FIXED_TOKENS:
        raise InputError(
            f"node {node.name!r} has {rows:,} tokens, and 16 bits hold {MOST_FIXED_TOKENS:,}: "
            "use --arithmetic float"
        )
    else:
        variant = lowering.element_bytes(x), lowering.element_bytes(y)
        kernel = Function("opq_embedding", "ops/embedding.h", variant)
        fields = {"x_zero": layer.source.zero_point} | _gain_fields(matrix, layer.target)
    lowering.call(node, kernel, {"table": table} | fields)


def _gain_fields(matrix: QuantizedMatrix, target: Encoding) -> Fields:
    gains = matrix.scales.astype(np.float64).ravel() / target.scale
    starts = np.arange(0, matrix.codes.shape[1], matrix.group_size)
    levels = np.maximum.reduceat(np.abs(matrix.integers()), starts, axis=1).ravel()
    most = 2**30 / np.maximum(levels, 16)  # that each group's levels, and a mantissa, can take
    shift = min(max(-math.frexp(np.abs(gains / most).max())[1], 0), 30)
    gains = np.ldexp(gains, shift).clip(-most, most)
    exponents = np.clip(np.frexp(gains)[1] - 11, 0, 15)
    mantissas = np.rint(np.ldexp(gains, -exponents)).clip(-2047, 2047)
    packed = Constant("gains", (16 * mantissas + exponents).astype(np.int16))
    return {"gains": packed, "y_zero": target.zero_point, "shift": shift}


def _levels(table: Step, tokens: np.ndarray, by_group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each token's levels less their zero points, and beside each its group's entry of `by_group`."""
    rows = token_rows(tokens, table.rows)
    groups = rows[..., None] * table.groups + np.arange(table.columns) // table.group_size
    codes = unpacked_codes(vars(table), table.rows, table.columns)[rows].astype(np.int64)
    levels = codes - 2 ** (table.bits - 1) if table.levels is None else table.levels.values[codes]
    return levels.astype(np.int64) - (0 if table.zeros is None else table.zeros.values[groups]), by_group[
        groups
    ]


@twin("opq_embedding")
def _embedding(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    table = Step(**step.table)
    tokens = memory.view(table.x, ELEMENT_TYPES[x_bytes], table.count).astype(np.int64) - step.x_zero
    levels, gains = _levels(table, tokens, step.gains.values.astype(np.int64))
    values = (levels * (gains >> 4 << (gains & 15)) + (1 << step.shift >> 1)) >> step.shift
    memory.write(table.y, arith.saturate(values + step.y_zero, y_bytes))


@twin("opq_embedding_float")
def _embedding_float(step: Step, memory: Memory, is_quantized: int) -> None:
    table = Step(**step.table)
    tokens = memory.view(table.x, np.float32, table.count)
    if is_quantized:
        levels, scales = _levels(table, tokens, step.scales.values)
        memory.write(table.y, levels.astype(np.float32) * scales)
    else:
        memory.write(table.y, table.codes.values.reshape(table.rows, -1)[token_rows(tokens, table.rows)])
