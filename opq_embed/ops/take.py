"""Gathering by constant indices: also uneven resizing, and reflect and edge padding."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function, in_arena
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.axes import Axis
from opq_embed.ops.copying import call_in_input_encoding, strided_copy, widest_unit

_LONG, _MOST_RUNS = 512, 4


@dataclass(frozen=True, eq=False)
class Take(Op):
    """As `numpy.take`: the axis is replaced by the shape of `indices`."""

    axis: int
    indices: tuple[int, ...] | np.ndarray

    moves_values = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        (shape,) = inputs
        axis = self.axis % len(shape)
        return ((*shape[:axis], *np.shape(self.indices), *shape[axis + 1 :]),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        return (x.take(self.indices, axis=1 + self.axis % (x.ndim - 1)),)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,) = node.inputs
        shape, size = lowering.shape(x), lowering.element_bytes(x)
        axis = self.axis % len(shape)
        rows = np.ravel(self.indices) % shape[axis]
        if runs := _few_runs(rows):
            _copy_runs(node, lowering, axis, runs)
            return
        indices = rows.astype(np.min_scalar_type(rows.max()))
        row_bytes = math.prod(shape[axis + 1 :]) * size
        unit = widest_unit(size, [row_bytes])
        fields = {
            "x": lowering.place(x),
            "indices": Constant("indices", indices),
            "groups": math.prod(shape[:axis]),
            "x_rows": shape[axis],
            "y_rows": len(indices),
            "row_size": row_bytes // unit,
        }
        kernel = Function("opq_take", "ops/copy.h", (unit, indices.itemsize))
        call_in_input_encoding(node, lowering, kernel, lambda y: fields | {"y": y})


def _few_runs(rows: np.ndarray) -> list[range]:
    """Long indices as a few evenly spaced runs, which need no table: the padding of a sound, for one."""
    if rows.size < _LONG:
        return []
    runs: list[range] = []
    while rows.size and len(runs) < _MOST_RUNS:
        steps = np.diff(rows)
        count = 1 + int(np.append(steps != steps[:1], True).argmax()) if steps[:1].any() else 1
        step = int(steps[0]) if count > 1 else 1
        runs, rows = [*runs, range(rows[0], rows[0] + step * count, step)], rows[count:]
    return [] if rows.size else runs


def _copy_runs(node: Node, lowering: Lowering, axis: int, runs: list[range]) -> None:
    (x,), (y,) = node.inputs, node.outputs
    shape, source, encoding = lowering.shape(x), lowering.encoding(x), lowering.encoding(y)
    row, total, target = math.prod(shape[axis + 1 :]), sum(map(len, runs)), lowering.place(y)
    for run in runs:
        groups = Axis(math.prod(shape[:axis]), shape[axis] * row, total * row)
        start = in_arena(lowering.place(x).moved(run.start * row * source.dtype.itemsize))
        axes = [groups, Axis(len(run), run.step * row, row), Axis(row)]
        copy = strided_copy(node.name, start, source, target, encoding, axes)
        lowering.call(node, *copy, finishes=run is runs[-1])
        target = target.moved(len(run) * row * encoding.dtype.itemsize)


@twin("opq_take")
def _take(step: Step, memory: Memory, size: int, index_bytes: int) -> None:
    x = memory.view(step.x, arith.integer_type(size), step.groups * step.x_rows * step.row_size)
    memory.write(step.y, x.reshape(-1, step.x_rows, step.row_size).take(step.indices.values, 1))
