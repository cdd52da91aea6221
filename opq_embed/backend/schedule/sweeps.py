"""How a node gives its output a few rows at a time.

Rows are equal, contiguous parts of a flat tensor, so neighbouring nodes need not agree on what a row is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from opq_embed.ir.graph import Graph, Node, Op, Shape
from opq_embed.ir.window import Window
from opq_embed.ops.concat import Concat
from opq_embed.ops.interpolate import ONE, Interpolate
from opq_embed.ops.linear import SlidingOp
from opq_embed.ops.pad import Pad
from opq_embed.ops.rescale import Rescale
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.take import Take
from opq_embed.ops.view import View


class Reach(NamedTuple):
    """Output row r reads `length` elements from `first + r * step`. Any outside the input are padding."""

    first: int
    step: int
    length: int

    def of(self, start: int, stop: int) -> tuple[int, int]:
        return self.first + start * self.step, self.first + (stop - 1) * self.step + self.length


class Cut(NamedTuple):
    """The operator that gives some rows, and the shapes of the tensors that it takes and gives in part."""

    op: Op
    shapes: dict[str, Shape]


@dataclass(frozen=True, eq=False)
class Sweep:
    rows: int
    reaches: dict[str, Reach]  # every row needs all of any other input
    cut: Callable[[int, int], Cut]  # for the rows from start to stop
    takes_skew: bool = False  # its kernels take an input that starts between words
    span: Callable[[int, int], tuple[int, int]] | None = (
        None  # what rows read, if padding reads the input too
    )
    collects: bool = False  # the rows are the input's, and the output is there only after the last


def sweep_of(node: Node, graph: Graph) -> Sweep | None:
    if len(node.outputs) != 1:
        return None
    sweep = _sweep(node.op, node, graph)
    if (
        sweep is None
        or sweep.rows < 2
        or any(graph.tensors[name].constant is not None for name in sweep.reaches)
    ):
        return None
    return sweep


def row_axis(shape: Shape) -> int:
    """The outermost axis that is longer than one."""
    return next((axis for axis, extent in enumerate(shape) if extent > 1), 0)


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


@singledispatch
def _sweep(op: Op, node: Node, graph: Graph) -> Sweep | None:
    shape = graph.tensors[node.outputs[0]].shape
    has_rows = row_axis(shape) < len(shape) - 1 or op.is_channelwise
    return _row_by_row(op, node, graph) if op.is_pixelwise and has_rows else None


def _row_by_row(op: Op, node: Node, graph: Graph) -> Sweep | None:
    """Each row comes from that row of the inputs, which broadcast as in numpy."""
    (y,) = node.outputs
    shape = graph.tensors[y].shape
    if not shape:
        return None
    axis, axes = row_axis(shape), {}
    for name in node.inputs:
        given = graph.tensors[name].shape
        own = axis if len(node.inputs) == 1 else axis + len(given) - len(shape)
        if 0 <= own < len(given) and given[own] > 1:
            if given[own] != shape[axis] or own != row_axis(given):
                return None
            axes[name] = own

    def cut(start: int, stop: int) -> Cut:
        along = axes | {y: axis}
        return Cut(
            op, {name: resized(graph.tensors[name].shape, at, stop - start) for name, at in along.items()}
        )

    pitches = {name: graph.tensors[name].size // shape[axis] for name in axes}
    return Sweep(shape[axis], {name: Reach(0, pitch, pitch) for name, pitch in pitches.items()}, cut)


@_sweep.register
def _concat(op: Concat, node: Node, graph: Graph) -> Sweep | None:
    shape = graph.tensors[node.outputs[0]].shape
    return _row_by_row(op, node, graph) if op.axis % len(shape) > row_axis(shape) else None


@_sweep.register
def _take(op: Take, node: Node, graph: Graph) -> Sweep | None:
    (x,), (y,), shape = node.inputs, node.outputs, graph.tensors[node.inputs[0]].shape
    axis = op.axis % len(shape)
    if axis != row_axis(shape) or np.ndim(op.indices) != 1:
        return _row_by_row(op, node, graph) if axis > row_axis(shape) else None
    # Padding that repeats the input's own rows, as by reflection.
    rows, pitch = np.asarray(op.indices) % shape[axis], math.prod(shape[axis + 1 :])
    top = int(np.median(np.arange(len(rows)) - rows))
    if top < 0 or not np.array_equal(rows[top : top + shape[axis]], np.arange(shape[axis])):
        return None

    def span(start: int, stop: int) -> tuple[int, int]:
        return int(rows[start:stop].min()) * pitch, (int(rows[start:stop].max()) + 1) * pitch

    def cut(start: int, stop: int) -> Cut:
        taken = rows[start:stop] - rows[start:stop].min()
        shapes = {x: resized(shape, axis, int(taken.max()) + 1), y: resized(shape, axis, len(taken))}
        return Cut(Take(axis, taken), shapes)

    return Sweep(len(rows), {x: Reach(-top * pitch, pitch, pitch)}, cut, span=span)


@_sweep.register
def _reshape(op: Reshape, node: Node, graph: Graph) -> Sweep | None:
    (x,), (y,) = node.inputs, node.outputs
    rows = max((*shape, 1)[row_axis(shape)] for shape in graph.shapes([x, y]))
    pitch = graph.tensors[y].size // rows

    def cut(start: int, stop: int) -> Cut:
        shape = stop - start, pitch
        return Cut(Reshape(shape), {x: shape, y: shape})

    return Sweep(rows, {x: Reach(0, pitch, pitch)}, cut)


@_sweep.register
def _rescale(op: Rescale, node: Node, graph: Graph) -> Sweep | None:
    sweep = _row_by_row(op, node, graph)
    return (
        sweep
        if sweep and sweep.reaches and sweep.reaches[node.inputs[0]].step % len(op.factors) == 0
        else None
    )


@_sweep.register
def _view(op: View, node: Node, graph: Graph) -> Sweep | None:
    (x,), (y,), axis = node.inputs, node.outputs, row_axis(op.shape)
    if not op.shape or op.strides[axis] <= 0:
        return None
    travels = [(extent - 1) * stride for extent, stride in zip(op.shape, op.strides, strict=True)][axis + 1 :]
    back = sum(min(travel, 0) for travel in travels)
    reach = Reach(int(op.start + back), int(op.strides[axis]), int(sum(map(abs, travels)) + 1))

    def cut(start: int, stop: int) -> Cut:
        (low, high), shape = reach.of(start, stop), resized(op.shape, axis, stop - start)
        return Cut(View(shape, op.strides, -back), {x: (high - low,), y: shape})

    return Sweep(op.shape[axis], {x: reach}, cut, takes_skew=True)


@_sweep.register
def _pad(op: Pad, node: Node, graph: Graph) -> Sweep | None:
    (x,), (y,) = node.inputs, node.outputs
    source, target = graph.shapes([x, y])
    axis = row_axis(target)
    pitch, top = math.prod(source[axis + 1 :]), op.before[axis]

    def cut(start: int, stop: int) -> Cut:
        before = min(max(top - start, 0), stop - start)
        after = min(max(stop - top - source[axis], 0), stop - start)
        shapes = {
            x: resized(source, axis, stop - start - before - after),
            y: resized(target, axis, stop - start),
        }
        return Cut(Pad(resized(op.before, axis, before), resized(op.after, axis, after), op.value), shapes)

    return Sweep(target[axis], {x: Reach(-top * pitch, pitch, pitch)}, cut, takes_skew=True)


@_sweep.register
def _interpolate(op: Interpolate, node: Node, graph: Graph) -> Sweep | None:
    """By a whole factor, if the output rows about each inner input row lie alike. Those make one row here."""
    (x,), (y,) = node.inputs, node.outputs
    source, target = graph.shapes([x, y])
    height, pitch = source[1], math.prod(source[2:])
    if source[0] > 1 or len(op.down) % height:
        return None
    places = op.down.astype(np.int64).reshape(height, -1)
    offsets = places - ONE * np.arange(height)[:, None]
    if np.abs(offsets).max() > ONE or (offsets[1:-1] != offsets[1:2]).any():
        return None

    def cut(start: int, stop: int) -> Cut:
        low, high = max(start - 1, 0), min(stop + 1, height)
        down = (places[start:stop].ravel() - low * ONE).astype(np.uint32)
        shapes = {x: resized(source, 1, high - low), y: resized(target, 1, len(down))}
        return Cut(Interpolate(down, op.across), shapes)

    return Sweep(height, {x: Reach(-pitch, pitch, 3 * pitch)}, cut)


@_sweep.register(SlidingOp)
def _sliding(op: Any, node: Node, graph: Graph) -> Sweep | None:
    (x,), (y,), window = node.inputs, node.outputs, op.window
    source, target = graph.shapes([x, y])
    axis = row_axis(target)
    if window == Window() or axis == 0:
        return _row_by_row(op, node, graph) if axis < len(target) - 1 else None
    if axis not in (1, 2) or math.prod(source[:axis]) > 1:
        return None
    side, pitch = axis - 1, math.prod(source[axis + 1 :])
    rows = Reach(-window.before[side], window.stride[side], window.span[side])
    if max(window.before[side], window.after[side]) >= rows.length:
        return None  # a band could be all padding

    def cut(start: int, stop: int) -> Cut:
        low, high = rows.of(start, stop)
        before, after = max(-low, 0), max(high - source[axis], 0)
        padding: Any = {
            "before": resized(window.before, side, before),
            "after": resized(window.after, side, after),
        }
        shapes = {
            x: resized(source, axis, high - low - before - after),
            y: resized(target, axis, stop - start),
        }
        return Cut(replace(op, window=replace(window, **padding)), shapes)

    # Kernels that slide take each image of a batch, wherever it starts.
    return Sweep(target[axis], {x: Reach(*(each * pitch for each in rows))}, cut, takes_skew=True)
