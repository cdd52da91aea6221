"""The lowering of recurrent layers, in both arithmetics."""

import math

import numpy as np

from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import lower_rows
from opq_embed.ir import arith
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ops.recurrent import Gru, Lstm, Recurrent, Rnn

GATE_INPUT = Encoding("int16", 2.0**-12)  # the kernels hold these two in 32 bits
CELL = Encoding("int16", 2.0**-16)
LARGEST_CELL = 2**29
SPARE_WORDS = 2  # that opq_dot_codes may read, beyond the one that all codes have


def offer_lstm(layer: Layer) -> Offer:
    return Offer(layer.cycles("recurrent"), lambda: _lower_lstm(layer.node, layer.lowering))


def offer_gru(layer: Layer) -> Offer:
    return Offer(layer.cycles("recurrent"), lambda: _lower_gru(layer.node, layer.lowering))


def offer_rnn(layer: Layer) -> Offer:
    return Offer(layer.cycles("recurrent"), lambda: _lower_rnn(layer.node, layer.lowering))


def _lower_lstm(node: Node, lowering: Lowering) -> None:
    op = node.op
    assert isinstance(op, Lstm)
    first, last = node.inputs[2], node.outputs[1]
    fields: Fields = {"layer": _layer_fields(op, node, lowering), "last_cell": lowering.place(last)}
    if lowering.is_float:
        kernel = Function("opq_lstm_float", "recurrent/floating.h")
        fields |= {"first_cell": lowering.operand(first), "cell_clip": float(op.cell_clip)}
    else:
        kernel, target = Function("opq_lstm", "recurrent/fixed.h"), lowering.encoding(last)
        reach = min(math.ceil(np.abs(target.storable).max() / CELL.scale), LARGEST_CELL)
        gain = 2 ** (31 - reach.bit_length())
        fields |= {
            "first_cell": _scaled(lowering, first, lowering.encoding(first), CELL),
            "cell_clip": round(min(op.cell_clip / CELL.scale, LARGEST_CELL)),
            "last_reach": reach,
            "last_gain": gain,
            "last_factor": arith.fit_factor(CELL.scale / gain / target.scale, target.zero_point),
            "last_bytes": target.dtype.itemsize,
        }
    lowering.call(node, kernel, fields, macs=lowering.macs(node))


def _lower_gru(node: Node, lowering: Lowering) -> None:
    op = node.op
    assert isinstance(op, Gru)
    if lowering.is_float:
        kernel = Function("opq_gru_float", "recurrent/floating.h", (op.linear_before_reset,))
    else:
        kernel = Function("opq_gru", "recurrent/fixed.h", (op.linear_before_reset,))
    lowering.call(node, kernel, _layer_fields(op, node, lowering), macs=lowering.macs(node))


def _lower_rnn(node: Node, lowering: Lowering) -> None:
    op = node.op
    assert isinstance(op, Rnn)
    if lowering.is_float:
        kernel = Function("opq_rnn_float", "recurrent/floating.h", (op.function == "relu",))
    else:
        kernel = Function("opq_rnn", "recurrent/fixed.h", (op.function == "relu",))
    lowering.call(node, kernel, _layer_fields(op, node, lowering), macs=lowering.macs(node))


def _layer_fields(op: Recurrent, node: Node, lowering: Lowering) -> Fields:
    """An `opq_recurrent_t` or an `opq_recurrent_float_t`."""
    steps, batch, _ = lowering.shape(node.inputs[0])
    fields = _float_fields(op, node, lowering) if lowering.is_float else _fixed_fields(op, node, lowering)
    mask = node.inputs[-1] if len(node.inputs) > 1 + op.states else None
    fields |= {
        "mask_bytes": lowering.element_bytes(mask) if mask else 0,
        "mask": lowering.place(mask) if mask else 0,
    }
    if not lowering.is_float:
        stored = lowering.encoding(mask) if mask else FLOAT
        fields["mask_half"] = min(math.floor(0.5 / stored.scale) + stored.zero_point, 32767)
    return fields | {"steps": steps, "batch": batch, "reverse": int(op.reverse)}


def _float_fields(op: Recurrent, node: Node, lowering: Lowering) -> Fields:
    row_bytes, kept = 4 * op.units, 0
    if node.name in lowering.plan.weights and op.uses(lowering.shape(node.inputs[0])) > 1:
        # Rows that are used again stay decoded, as far as there is room.
        kept = min(max((lowering.room or {}).get(node.name, 0) // row_bytes - 2, 0), len(op.weights))
    scratch = lowering.scratch((kept + 2) * row_bytes)
    return {
        "rows": lower_rows(node, lowering, FLOAT, FLOAT),
        "projected": lowering.operand(node.inputs[0]),
        "first_hidden": lowering.operand(node.inputs[1]),
        "sequence": lowering.place(node.outputs[0]),
        "spare": scratch,
        "decoded": scratch.moved(row_bytes),
        "kept": kept,
    }


def _fixed_fields(op: Recurrent, node: Node, lowering: Lowering) -> Fields:
    (projected, first, *_), sequence = node.inputs, node.outputs[0]
    # Only the first state can be beyond one.
    constant = lowering.graph.tensors[first].constant
    largest = np.abs(lowering.encoding(first).storable if constant is None else constant).max()
    shift = min(max(math.frexp(largest)[1], 0), 15)
    state = Encoding("int16", 2.0 ** (shift - 15))
    total = GATE_INPUT
    if isinstance(op, Rnn) and op.function == "relu":  # its sums are its state
        reach = [np.abs(lowering.encoding(name).storable).max() for name in (sequence, projected)]
        state = total = Encoding(
            "int16", 2.0 ** (math.frexp(max(largest, 2 * reach[0], reach[1] / 64))[1] - 15)
        )
    rows = lower_rows(node, lowering, state, total)
    vector_bytes = 2 * arith.round_up(op.units, 8)
    if rows["zeros"] is None and rows["factors"] is None:
        rows["codes"] = Constant("codes", np.pad(rows["codes"].values, (0, SPARE_WORDS)))
        variant = rows["bits"], rows["levels"] is not None, rows["chunk"] < op.units
        dot = Function("opq_dot_codes", "recurrent/dot.h", variant)
        scratch = lowering.scratch(4 * vector_bytes)
        decoded = scratch
    else:
        dot = Function("opq_dot_decoded", "recurrent/dot.h")
        scratch = lowering.scratch(5 * vector_bytes)
        decoded = scratch.moved(4 * vector_bytes)
    return {
        "rows": rows,
        "projected": _scaled(lowering, projected, lowering.encoding(projected), total),
        "first_hidden": _scaled(lowering, first, lowering.encoding(first), state),
        "sequence": _scaled(lowering, sequence, state, lowering.encoding(sequence)),
        "tanh": Constant("tanh", arith.saturate(np.rint(np.tanh(np.arange(193) / 32) * 32768), 2)),
        "dot": dot,
        "hidden": scratch,
        "decoded": decoded,
        "hidden_shift": shift,
    }


def _scaled(lowering: Lowering, tensor: str, source: Encoding, target: Encoding) -> Fields:
    """An `opq_scaled_t`."""
    (term,), offset, shift = arith.fit_terms([source], target)
    fields = {"at": lowering.operand(tensor), "term": arith.with_offset(term, offset)}
    return fields | {"shift": shift, "bytes": lowering.element_bytes(tensor)}
