"""Loops over two strided tensors at once, as c_runtime/core/axes.h runs them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.program import Constant

MOST_AXES = 10  # OPQ_MOST_AXES


class Axis(NamedTuple):
    length: int
    first: int = 1  # the stride of each tensor
    second: int = 1


def row_major(shape: Shape) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


def broadcast_strides(shape: Shape, rank: int) -> list[int]:
    """As one of `rank` axes that broadcasts."""
    shape = (1,) * (rank - len(shape)) + shape
    return [stride * (length > 1) for length, stride in zip(shape, row_major(shape), strict=True)]


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """The fewest axes, outermost first, that visit the same elements in the same order."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.length == 1:
            continue
        if kept and kept[-1][1:] == (axis.first * axis.length, axis.second * axis.length):
            axis = axis._replace(length=axis.length * kept.pop().length)
        kept.append(axis)
    return kept or [Axis(length=1)]


def axes_table(layer: str, outer: Sequence[Axis]) -> Constant:
    if len(outer) > MOST_AXES:
        raise InputError(
            f"node {layer!r} steps through {len(outer) + 1} separate axes, and the limit is "
            f"{MOST_AXES + 1}: split it into two nodes"
        )
    table, rewound = [], np.zeros(2, np.int64)
    for length, *strides in reversed(outer):
        table += [length, *(strides - rewound)]
        rewound += np.multiply(strides, length - 1)
    return Constant("axes", np.array([*table, 0], np.int32))


def visited(table: Constant, inner: Axis) -> tuple[np.ndarray, np.ndarray]:
    """The index into each tensor at every turn of the loops."""
    starts = np.zeros((1, 2), np.int64)
    for length, *jumps in table.values[:-1].reshape(-1, 3):
        starts = (np.arange(length)[:, None, None] * (starts[-1] + jumps) + starts).reshape(-1, 2)
    first, second = ((starts[:, [k]] + np.arange(inner.length) * inner[1 + k]).ravel() for k in (0, 1))
    return first, second
