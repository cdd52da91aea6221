"""How the layers see input 0, for the ways of feeding it that are not all at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph, Node, Shape, WeightedOp
from opq_embed.ops.linear import SlidingOp
from opq_embed.ops.pad import Pad
from opq_embed.ops.reshape import Reshape


class Sight(NamedTuple):
    order: tuple[int, ...]  # of the input's axes: those of length 1, and then the others from the outermost
    layer: Node | None  # the first that it reaches
    image: Shape  # that layer's input


def sight_of(graph: Graph, option: str) -> Sight:
    """Follow each value's position through whatever only moves it, or works on it alone."""
    if not graph.inputs:
        raise InputError(f"{option} needs a model with an input")
    shape, size = graph.tensors[graph.inputs[0]].shape, graph.tensors[graph.inputs[0]].size
    positions = {graph.inputs[0]: np.arange(size).reshape(shape)}
    layer, seen = None, positions[graph.inputs[0]]
    for node in graph.nodes:
        if not (known := [positions[name] for name in node.inputs if name in positions]):
            continue
        result = graph.tensors[node.outputs[0]]
        if isinstance(node.op, SlidingOp | WeightedOp):
            layer, seen = node, known[0]
            break
        if node.op.moves_values or isinstance(node.op, Pad | Reshape):
            given = (positions.get(name, np.zeros(graph.tensors[name].shape, int)) for name in node.inputs)
            positions[node.outputs[0]] = node.op.run(*(each[None] for each in given))[0][0]
        elif known[0].size == result.size:
            positions[node.outputs[0]] = known[0].reshape(result.shape)
    order = [axis for axis, extent in enumerate(shape) if extent == 1]
    for axis, extent in enumerate(seen.shape):
        # Along a line through the middle, clear of padding, an outer axis of the input changes least often.
        line: list[int | slice] = [each // 2 for each in seen.shape]
        line[axis] = slice(extent // 4, extent - extent // 4)
        changes = [
            np.count_nonzero(np.diff(each)) for each in np.unravel_index(seen[tuple(line)] % size, shape)
        ]
        order += [int(each) for each in np.argsort(changes, kind="stable") if changes[each]]
    return Sight(tuple(dict.fromkeys([*order, *range(len(shape))])), layer, seen.shape)
