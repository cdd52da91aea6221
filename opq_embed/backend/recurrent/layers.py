"""The lowering of recurrent layers, in both arithmetics."""

import math

import numpy as np

from opq_embed.backend.dense.floating import float_matrix_fields, takes_float_weights
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.recurrent.gates import GateRows, gate_rows, is_rectified
from opq_embed.backend.weights.rows import lower_rows
from opq_embed.ir import arith
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Call, Constant, Fields, Function, in_arena
from opq_embed.ops.axes import Axis
from opq_embed.ops.copying import strided_copy
from opq_embed.ops.recurrent import Gru, Lstm, Recurrent, Rnn

CELL = Encoding("int16", 2.0**-16)  # the kernels hold it in 32 bits
LARGEST_CELL = 2**29
LANES = 4  # the most values that the gates read at once


def offer_recurrent(layer: Layer) -> Offer:
    node, lowering = layer.node, layer.lowering
    op = node.op
    assert isinstance(op, Recurrent)
    lower = _lower_lstm if isinstance(op, Lstm) else _lower_gru if isinstance(op, Gru) else _lower_rnn
    if lowering.is_float:
        is_fast = takes_float_weights(lowering.plan.weights.get(node.name))
        return Offer(
            layer.cycles("float_dense" if is_fast else "float_recurrent"),
            lambda: lower(node, lowering, _float_fields(op, node, lowering)),
        )
    rows = gate_rows(layer, _state(op, node, lowering))
    turn = rows.cycles + len(op.weights) * lowering.core.costs["recurrent"]["row"]
    return Offer(
        turn * lowering.weight_uses[node.name],
        lambda: lower(node, lowering, _fixed_fields(op, node, lowering, rows)),
    )


def _lower_lstm(node: Node, lowering: Lowering, layer: Fields) -> None:
    op = node.op
    assert isinstance(op, Lstm)
    first, last = node.inputs[2], node.outputs[1]
    fields: Fields = {"layer": layer | _order(op, node, lowering), "last_cell": lowering.place(last)}
    if lowering.is_float:
        kernel = Function("opq_lstm_float", "recurrent/floating.h")
        fields |= {"first_cell": lowering.operand(first), "cell_clip": float(op.cell_clip)}
    else:
        (operand, source), target = _as_int16(node, lowering, first), lowering.encoding(last)
        clip = round(min(op.cell_clip / CELL.scale, LARGEST_CELL))
        # A step adds at most one to a cell, and counting two covers all rounding.
        farthest = (np.abs(source.storable).max() + 2 * lowering.shape(node.inputs[0])[0]) / CELL.scale
        kernel = Function("opq_lstm", "recurrent/fixed.h", (int(farthest > clip),))
        reach = min(math.ceil(np.abs(target.storable).max() / CELL.scale), LARGEST_CELL)
        gain = 2 ** (31 - reach.bit_length())
        fields |= {
            "first_cell": _scaled(operand, source, CELL),
            "cell_clip": clip,
            "last_reach": reach,
            "last_gain": gain,
            "last_factor": arith.fit_factor(CELL.scale / gain / target.scale, target.zero_point),
            "last_bytes": target.dtype.itemsize,
        }
    lowering.call(node, kernel, fields, macs=lowering.macs(node))


def _lower_gru(node: Node, lowering: Lowering, layer: Fields) -> None:
    op = node.op
    assert isinstance(op, Gru)
    if lowering.is_float:
        kernel = Function("opq_gru_float", "recurrent/floating.h", (op.linear_before_reset,))
    else:
        kernel = Function("opq_gru", "recurrent/fixed.h", (op.linear_before_reset,))
    lowering.call(node, kernel, layer | _order(op, node, lowering), macs=lowering.macs(node))


def _lower_rnn(node: Node, lowering: Lowering, layer: Fields) -> None:
    op = node.op
    assert isinstance(op, Rnn)
    if lowering.is_float:
        kernel = Function("opq_rnn_float", "recurrent/floating.h", (op.function == "relu",))
    else:
        kernel = Function("opq_rnn", "recurrent/fixed.h", (op.function == "relu",))
    lowering.call(node, kernel, layer | _order(op, node, lowering), macs=lowering.macs(node))


def _order(op: Recurrent, node: Node, lowering: Lowering) -> Fields:
    """Which steps run, and in which order."""
    steps, batch, _ = lowering.shape(node.inputs[0])
    fields: Fields = {"steps": steps, "batch": batch, "reverse": int(op.reverse), "mask_bytes": 0}
    if len(node.inputs) > 1 + op.states:
        mask = node.inputs[-1]
        fields |= {"mask_bytes": lowering.element_bytes(mask), "mask": lowering.place(mask)}
        if not lowering.is_float:
            stored = lowering.encoding(mask)
            fields["mask_half"] = min(math.floor(0.5 / stored.scale) + stored.zero_point, 32767)
    return fields


def _float_fields(op: Recurrent, node: Node, lowering: Lowering) -> Fields:
    scratch = lowering.scratch(4 * (len(op.weights) + op.units))
    fields: Fields = {
        "projected": lowering.operand(node.inputs[0]),
        "first_hidden": lowering.operand(node.inputs[1]),
        "sequence": lowering.place(node.outputs[0]),
        "recalled": scratch,
        "units": op.units,
    }
    if takes_float_weights(lowering.plan.weights.get(node.name)):
        return fields | float_matrix_fields(lowering.plan.weights[node.name])
    general = Function("opq_recall_general_rows", "recurrent/floating.h")
    rows = lower_rows(node, lowering, FLOAT, FLOAT)
    return fields | {
        "rows_of": None,
        "general": general,
        "rows": rows,
        "decoded": lowering.scratch(4 * op.units),
    }


def _state(op: Recurrent, node: Node, lowering: Lowering) -> Encoding:
    """Of the hidden state within a run. Without a ReLU, only the first can be beyond one."""
    first = node.inputs[1]
    constant = lowering.graph.tensors[first].constant
    largest = np.abs(lowering.encoding(first).storable if constant is None else constant).max()
    if is_rectified(op):  # its sums are its state
        sequence, projected = (
            np.abs(lowering.encoding(name).storable).max() for name in (node.outputs[0], node.inputs[0])
        )
        return Encoding("int16", 2.0 ** (math.frexp(max(largest, 2 * sequence, projected / 64))[1] - 15))
    return Encoding("int16", 2.0 ** (min(max(math.frexp(largest)[1], 0), 15) - 15))


def _fixed_fields(op: Recurrent, node: Node, lowering: Lowering, rows: GateRows) -> Fields:
    state, sequence = rows.state, node.outputs[0]
    projected, projected_encoding = _as_int16(node, lowering, node.inputs[0])
    first_hidden = _scaled(*_as_int16(node, lowering, node.inputs[1]), state)
    # A micro-kernel reads whole blocks of the state, and ignores what follows it.
    vector_bytes = 2 * arith.round_up(op.units, rows.block_columns)
    scratch = lowering.scratch(4 * vector_bytes + rows.table_bytes)
    return rows.fields(scratch.moved(4 * vector_bytes), projected_encoding) | {
        "tanh": Constant(
            "tanh", np.rint(np.tanh(np.arange(-256, 257) / 32) * 32768).clip(-32767, 32767).astype(np.int16)
        ),
        "first_hidden": first_hidden,
        "sequence": _scaled(lowering.operand(sequence), state, lowering.encoding(sequence)),
        "projected": projected,
        "hidden": scratch,
        "vector_bytes": vector_bytes,
        "hidden_shift": 0 if is_rectified(op) else round(math.log2(state.scale)) + 15,
    }


def _as_int16(node: Node, lowering: Lowering, tensor: str) -> tuple[Fields, Encoding]:
    """An `opq_operand_t` and its encoding. An int8 tensor is widened first."""
    operand, encoding = lowering.operand(tensor), lowering.encoding(tensor)
    wide, count = arith.widened(encoding), lowering.graph.tensors[tensor].size
    if operand["constant"]:
        values = np.pad(arith.widen(operand["constant"].values), (0, LANES - 1))
        return operand | {"constant": Constant("values", values.astype(np.int16))}, wide
    if encoding.type == "int16":
        return operand, wide
    place = lowering.allocate("tensor", 2 * count)
    lowering.calls.append(
        Call(node.name, *strided_copy(node.name, operand, encoding, place, wide, [Axis(count)]))
    )
    return in_arena(place), wide


def _scaled(operand: Fields, source: Encoding, target: Encoding) -> Fields:
    """An `opq_scaled_t`."""
    (term,), offset, shift = arith.fit_terms([source], target)
    return {
        "at": operand,
        "term": arith.with_offset(term, offset),
        "shift": shift,
        "bytes": target.dtype.itemsize,
    }
