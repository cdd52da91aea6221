"""ONNX operators that pick, place or combine values along axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from opq_embed.readers import indexing, layers, sums
from opq_embed.readers.constants import Constant
from opq_embed.readers.onnx.types import INDEX, reads
from opq_embed.readers.values import Activation, Value


@reads("GatherND", label="gather", moves=True)
def gather_nd(x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    return indexing.gather_nd(x, indices, batch_dims)


@reads("GatherElements", label="gather", moves=True)
def gather_elements(x: Value, indices: Value, /, *, axis: int = 0) -> Value:
    return indexing.gather_elements(x, indices, axis)


@reads("ScatterND", label="scatter")
def scatter_nd(
    x: Value, indices: Constant, updates: Value, /, *, reduction: Literal["none", "add"] = "none"
) -> Value:
    return (indexing.scatter_add if reduction == "add" else indexing.scatter_nd)(x, indices, updates)


@reads("Scatter", "ScatterElements", label="scatter")
def scatter_elements(
    x: Value,
    indices: Constant,
    updates: Value,
    /,
    *,
    axis: int = 0,
    reduction: Literal["none", "add"] = "none",
) -> Value:
    return scatter_nd(x, indexing.element_coordinates(indices, axis), updates, reduction=reduction)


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
    values, places = indexing.top(x, np.asarray(k).item(), axis, bool(largest))
    return [values, replace(places, integers=INDEX) if isinstance(places, Activation) else places]


@reads("CumSum", label="sum")
def cumulative_sum(x: Value, axis: Constant, /, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return sums.cumulative_sum(x, axis.item(), bool(exclusive), bool(reverse))


@reads("Einsum", label="dense")
def einsum(*operands: Value, equation: str) -> Value:
    """With no diagonals."""
    return sums.einsum(equation, *operands)
