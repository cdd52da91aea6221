"""Any weight matrix, row by row: the lowering and twins of weights/rows.h and weights/rows_float.h."""

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, WeightedOp
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import LayerWeights
from opq_embed.ir.program import Constant, Fields
from opq_embed.quant.levels import linear_levels
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.packing import pack, unpack

INT32_MAX = 2**31 - 1
FACTOR_SHIFT = 12


def lower_rows(node: Node, lowering: Lowering, source: Encoding, target: Encoding) -> Fields:
    """An `opq_rows_t` from values in `source` to values in `target`, or an `opq_float_rows_t`."""
    op, layer = node.op, lowering.plan.weights.get(node.name)
    assert isinstance(op, WeightedOp)
    if layer is None:
        columns = op.weights.shape[1]
        return {
            "codes": Constant("weights", np.asarray(op.weights, np.float32).ravel()),
            "biases": Constant("biases", np.asarray(op.bias, np.float32)),
            "columns": columns,
            "bits": 32,
        }
    if lowering.is_float:
        return _code_fields(layer.matrix) | {
            "scales": Constant("scales", layer.matrix.scales.astype(np.float32).ravel()),
            "biases": Constant("biases", np.asarray(layer.bias, np.float32)),
        }
    return _fixed_fields(layer, source, target)


def packed_codes(codes: np.ndarray, bits: int) -> Constant:
    """For weights/codes.h: one stream, unpadded between rows, in little-endian words, and a spare word."""
    data = pack(codes.ravel(), bits)
    return Constant("codes", np.pad(data, (0, -len(data) % 4 + 4)).view("<u4"))


def unpacked_codes(fields: Fields, rows: int, columns: int) -> np.ndarray:
    return unpack(fields["codes"].values.view(np.uint8), fields["bits"], rows * columns).reshape(
        rows, columns
    )


def level_table(matrix: QuantizedMatrix) -> Constant | None:
    """None where each level is its code less half the number of codes."""
    is_plain = np.array_equal(matrix.levels, linear_levels(matrix.bits))
    return None if is_plain else Constant("levels", matrix.levels.astype(np.int16))


def _code_fields(matrix: QuantizedMatrix) -> Fields:
    return {
        "codes": packed_codes(matrix.codes, matrix.bits),
        "levels": level_table(matrix),
        "zeros": None if matrix.zeros is None else Constant("zeros", matrix.zeros.astype(np.int16).ravel()),
        "columns": matrix.codes.shape[1],
        "group_size": matrix.group_size,
        "groups": matrix.scales.shape[1],
        "bits": matrix.bits,
    }


def _fixed_fields(layer: LayerWeights, source: Encoding, target: Encoding) -> Fields:
    matrix = layer.matrix
    fields = _code_fields(matrix) | {"factors": None}
    scales = matrix.scales.astype(np.float64)
    row_scales = scales[:, 0]
    if scales.shape[1] > 1:
        # Group scales fold into 14-bit weights as a row is decoded.
        row_scales = np.maximum(np.abs(matrix.dequantize()).max(axis=1).astype(np.float64), 1e-45) / 16000
        ratios = np.clip(scales / row_scales[:, None], -16000, 16000) * 2**FACTOR_SHIFT
        exponents = np.clip(np.frexp(ratios)[1] - 11, 0, 15)
        mantissas = np.clip(np.rint(np.ldexp(ratios, -exponents)), -2047, 2047).astype(np.int16)
        fields["factors"] = Constant("factors", (mantissas * 16 + exponents).astype(np.int16).ravel())
    weights = _integer_weights(fields, len(scales))

    gains = row_scales * source.scale / target.scale
    offsets = layer.bias.astype(np.float64) / target.scale + target.zero_point + 0.5
    largest = np.abs(offsets - gains * source.zero_point * weights.sum(axis=1)).max()
    headroom = min(29 - np.frexp(largest)[1], 15 - np.frexp(np.abs(gains).max())[1])
    bias_shift = int(np.clip(headroom, 0, 8))
    shifts = np.clip(15 - np.frexp(gains)[1] - bias_shift, 0, 62)
    multipliers = np.clip(np.rint(np.ldexp(gains, shifts + bias_shift)), -32767, 32767)
    offsets -= np.ldexp(multipliers, -shifts - bias_shift) * source.zero_point * weights.sum(axis=1)
    biases = np.clip(np.rint(offsets * 2**bias_shift), -INT32_MAX, INT32_MAX)
    largest_product = -np.iinfo(source.type).min * max(int(np.abs(weights).max()), 1)
    return fields | {
        "multipliers": Constant("multipliers", multipliers.astype(np.int16)),
        "shifts": Constant("shifts", shifts.astype(np.uint8)),
        "biases": Constant("biases", biases.astype(np.int32)),
        "chunk": max(2, INT32_MAX // largest_product // 2 * 2),
        "bias_shift": bias_shift,
    }


def _by_column(fields: Fields, name: str, rows: int) -> np.ndarray:
    groups = fields[name].values.reshape(rows, -1)
    return groups[:, np.arange(fields["columns"]) // fields["group_size"]]


def _levels(fields: Fields, rows: int) -> np.ndarray:
    bits, codes = fields["bits"], unpacked_codes(fields, rows, fields["columns"]).astype(np.int64)
    levels = codes - 2 ** (bits - 1) if fields["levels"] is None else fields["levels"].values[codes]
    return levels.astype(np.int64) - (0 if fields["zeros"] is None else _by_column(fields, "zeros", rows))


def _integer_weights(fields: Fields, rows: int) -> np.ndarray:
    levels = _levels(fields, rows)
    if fields["factors"] is None:
        return levels
    factors = _by_column(fields, "factors", rows).astype(np.int64)
    return (levels * (factors >> 4 << (factors & 15)) + 2 ** (FACTOR_SHIFT - 1)) >> FACTOR_SHIFT


def decode_rows(fields: Fields) -> np.ndarray:
    """[rows, columns], as `opq_decode_row` or `opq_decode_float_row` gives them."""
    rows = len(fields["biases"].values)
    if fields["bits"] == 32:
        return fields["codes"].values.reshape(rows, -1)
    if "scales" in fields:
        return _levels(fields, rows).astype(np.float32) * _by_column(fields, "scales", rows)
    return _integer_weights(fields, rows)


def integer_product(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """values @ weights.T. Sums stay below 2^53, so float64 is exact, and far faster than integers."""
    flat = values.reshape(-1, values.shape[-1]).astype(np.float64)
    return (flat @ weights.T.astype(np.float64)).astype(np.int64).reshape(*values.shape[:-1], len(weights))


def rescale_rows(fields: Fields, sums: np.ndarray) -> np.ndarray:
    """The twin of `opq_rescale_row`, on [..., rows]."""
    scaled = sums * fields["multipliers"].values >> fields["shifts"].values
    return np.clip((scaled + fields["biases"].values) >> fields["bias_shift"], -(2**30), 2**30)


def apply_rows(fields: Fields, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """[..., columns] to [..., rows]: decode (unless given the weights), dot and rescale each row."""
    weights = decode_rows(fields) if weights is None else weights
    if weights.dtype != np.float32:
        return rescale_rows(fields, integer_product(values, weights))
    sums = np.broadcast_to(fields["biases"].values, (*values.shape[:-1], len(weights))).copy()
    for column, column_weights in enumerate(np.ascontiguousarray(weights.T)):
        sums += values[..., column, None] * column_weights
    return sums
