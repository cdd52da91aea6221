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
    shape = graph.tensors[graph.inputs[0]].shape
    positions = {graph.inputs[0]: np.arange(np.prod(shape, dtype=int)).reshape(shape)}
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
    middle = np.array(seen.shape, int) // 2
    for step in np.eye(seen.ndim, dtype=int)[np.array(seen.shape) > 1]:
        pair = [
            np.unravel_index(int(seen[tuple(at)]) % np.prod(shape), shape) for at in (middle, middle - step)
        ]
        order += np.flatnonzero(np.subtract(pair[0], pair[1]))[:1].tolist()
    return Sight(tuple(dict.fromkeys([*order, *range(len(shape))])), layer, seen.shape)
