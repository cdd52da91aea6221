"""ONNX operators that pick, place or combine values along axes."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import formulas, indexing, layers, sums
from opq_embed.readers.constants import Constant, integers
from opq_embed.readers.onnx.types import argmax, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Value, axis_of, reshape


@reads("GatherND", label="gather", moves=True)
def gather_nd(x: Value, indices: Constant, /, *, batch_dims: Literal[0] = 0) -> Value:
    return indexing.gather_nd(x, indices)


@reads("GatherElements", label="gather", moves=True)
def gather_elements(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    """With indices that are computed at run time, only of one row."""
    if isinstance(indices, np.ndarray):
        return indexing.gather_elements(x, indices, axis)
    if x.size != x.shape[axis_of(axis, x.ndim)]:
        raise InputError("its input 'indices' is computed at run time, so its data must be one row")
    return formulas.gather(reshape(x, (-1,)), 0, indices)


@reads("ScatterND", label="scatter")
def scatter_nd(
    x: Value, indices: Constant, updates: Value, /, *, reduction: Literal["none"] = "none"
) -> Value:
    return indexing.scatter_nd(x, indices, updates)


@reads("ReverseSequence", label="reverse", moves=True)
def reverse_sequence(x: Value, lengths: Constant, /, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return indexing.reverse_sequence(x, lengths, time_axis, batch_axis)


@reads("Trilu")
def triangle(x: Value, k: Constant | None = None, /, *, upper: int = 1) -> Value:
    return layers.binary(
        "multiply", x, (np.triu if upper else np.tril)(np.ones(x.shape[-2:]), 0 if k is None else k.item())
    )


@reads("TopK", label="top")
def top(x: Value, /, k: Constant, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """Only the first."""
    require(k=(integers(k), [[1]]))
    index = argmax(x, node=SourceNode("", "ArgMax" if largest else "ArgMin", {}, 1), axis=axis)
    return [layers.reduce(x, "max" if largest else "min", [axis], keep=True), index]


@reads("CumSum", label="sum")
def cumulative_sum(x: Value, axis: Constant, /, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return sums.cumulative_sum(x, axis.item(), bool(exclusive), bool(reverse))


@reads("Einsum", label="dense")
def einsum(*operands: Value, equation: str) -> Value:
    """Of one or two operands, with no diagonals."""
    return sums.einsum(equation, *operands)
