"""A dense layer on one vector, in fixed point."""

from dataclasses import replace

import numpy as np

from opq_embed.backend.arena import OVERREAD_BYTES
from opq_embed.backend.dense.matrix import TILE_ROWS, Matrix, dense_matrix, matrix_sums, takes_levels
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import INT32_MAX, lower_rows, rescale_rows
from opq_embed.backend.weights.small_levels import SmallLevels, conv_levels, outputs_of
from opq_embed.ir.arith import saturate
from opq_embed.ir.program import Call, Constant, Fields, Function, Implied, in_arena
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.axes import Axis
from opq_embed.ops.copying import strided_copy

MANY_ROWS = 96  # a layer with fewer does not earn an output stage of its own, unrolled or for short biases


def offer_dense(layer: Layer) -> Offer | None:
    """With the fast convolutions' bits, and their bound on the last sum."""
    if not layer.geometry.is_one_vector:
        return None
    weights = layer.lowering.plan.weights[layer.node.name]
    small = conv_levels(weights, layer.source, layer.target)
    if small is None or not takes_levels(weights.matrix):
        return None
    matrix = dense_matrix(layer, replace(weights.matrix, codes=small.codes), layer.source, small.gain_up)
    return Offer(_cycles(layer, matrix, "row"), lambda: _lower(layer, matrix, small))


def offer_long_dense(layer: Layer) -> Offer | None:
    """With the general kernel's bits. A chunk's sum fits 32 bits even if every product is the largest."""
    stored = layer.lowering.plan.weights[layer.node.name].matrix
    if not layer.geometry.is_one_vector or not takes_levels(stored):
        return None
    matrix = dense_matrix(layer, stored, layer.source, in_chunks=True)
    largest = int(
        np.abs(stored.levels.astype(np.int64)[[0, -1]] - (0 if stored.zeros is None else stored.zeros)).max()
    )
    product = max(largest, 1) * -np.iinfo(layer.source.type).min
    chunk = INT32_MAX // product // matrix.block_columns * matrix.block_columns
    if not chunk:
        return None
    return Offer(_cycles(layer, matrix, "long_row"), lambda: _lower_long(layer, matrix, chunk))


def _cycles(layer: Layer, matrix: Matrix, stage: str) -> float:
    costs = layer.lowering.core.costs["dense"]
    return costs["call"] + matrix.fill_cycles + matrix.cycles + costs[stage] * layer.channels


def output_stage(
    layer: Layer, biases: np.ndarray, gains: np.ndarray, unrolls: bool
) -> tuple[Fields, Function]:
    """The members of the layer's weights that it reads, and its function."""
    is_large = layer.channels >= MANY_ROWS and layer.lowering.core.family != "helium"
    is_short = is_large and np.abs(biases).max() < 2**15
    unrolled = TILE_ROWS if unrolls and is_large and layer.channels % TILE_ROWS == 0 else 1
    members = {
        "biases": Constant("biases", biases.astype(np.int16 if is_short else np.int32)),
        "gains": Constant("gains", gains.astype(np.int16)),
    }
    variant = layer.target.dtype.itemsize, unrolled, int(is_short)
    return members, Function("opq_dense_outputs", "dense/outputs.h", variant)


def _lower(layer: Layer, matrix: Matrix, small: SmallLevels) -> None:
    fields, biases = _fields(layer, matrix), small.biases.astype(np.int64) - matrix.excess
    members, fields["outputs"] = output_stage(layer, biases, small.gains, unrolls=True)
    fields["matrix"]["weights"] |= members
    fields["output_bytes"] = Implied(layer.target.dtype.itemsize)
    _call(layer, "opq_dense", "dense/dense.h", fields)


def _lower_long(layer: Layer, matrix: Matrix, chunk: int) -> None:
    rows = lower_rows(layer.node, layer.lowering, layer.source, layer.target)
    stage = {name: rows[name] for name in ("zeros", "multipliers", "shifts", "biases", "bias_shift")}
    fields = _fields(layer, matrix) | {
        "stage": stage | {"chunk": chunk},
        "block_columns": matrix.block_columns,
        "output_bytes": layer.target.dtype.itemsize,
    }
    _call(layer, "opq_long_dense", "dense/long.h", fields)


def _fields(layer: Layer, matrix: Matrix) -> Fields:
    node, lowering, encoding = layer.node, layer.lowering, layer.source
    columns, source = matrix.stored.codes.shape[1], lowering.place(node.inputs[0])
    spare_bytes = -columns % matrix.block_columns * encoding.dtype.itemsize
    if spare_bytes > OVERREAD_BYTES:  # the last block could be read from beyond the arena
        roomy = lowering.allocate("tensor", lowering.nbytes(node.inputs[0]) + spare_bytes)
        copy = strided_copy(node.name, in_arena(source), encoding, roomy, encoding, [Axis(columns)])
        lowering.calls.append(Call(node.name, *copy))
        source = roomy
    return {
        "matrix": matrix.fields(lowering.scratch(matrix.table_bytes)),
        "input": source,
        "output": lowering.place(node.outputs[0]),
        "rows": layer.channels,
    }


def _call(layer: Layer, name: str, header: str, fields: Fields) -> None:
    kernel = Function(name, header, (layer.source.dtype.itemsize,))
    layer.lowering.call(layer.node, kernel, fields, macs=layer.lowering.macs(layer.node))


def _inputs(step: Step, memory: Memory, input_bytes: int) -> np.ndarray:
    return memory.view(step.input, ELEMENT_TYPES[input_bytes], step.matrix["columns"])


@twin("opq_dense")
def dense(step: Step, memory: Memory, input_bytes: int) -> None:
    weights = step.matrix["weights"]
    biases = weights["biases"].values
    sums = (matrix_sums(step.matrix, _inputs(step, memory, input_bytes)) + biases).astype(np.int32)
    memory.write(step.output, outputs_of(weights, sums.astype(np.int64) - biases, step.output_bytes.value))


@twin("opq_long_dense")
def long_dense(step: Step, memory: Memory, input_bytes: int) -> None:
    inputs = _inputs(step, memory, input_bytes)
    sums = matrix_sums(step.matrix, inputs)
    if step.stage["zeros"]:
        sums -= inputs.sum(axis=1, dtype=np.int64, keepdims=True) * step.stage["zeros"].values
    memory.write(step.output, saturate(rescale_rows(step.stage, sums), step.output_bytes))
