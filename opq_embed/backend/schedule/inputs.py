"""The layout of input 0, for the ways of feeding it that are not all at once."""

from __future__ import annotations

from dataclasses import replace

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph, Node, Shape
from opq_embed.ops.axes import row_major
from opq_embed.ops.view import View


def first_nodes(graph: Graph) -> list[Node]:
    """The nodes that input 0 goes through, for as long as it has one way to go."""
    nodes, name = [], graph.inputs[0]
    while len(graph.readers[name]) == 1 and name not in graph.results:
        nodes.append(graph.readers[name][0])
        name = nodes[-1].outputs[0]
    return nodes


def transposition(node: Node, shape: Shape) -> tuple[int, ...] | None:
    """The order that a node gives to the axes of its input, if that is all it does."""
    if not isinstance(node.op, View) or node.op.start:
        return None
    axes = {pair: axis for axis, pair in enumerate(zip(shape, row_major(shape), strict=True)) if pair[0] > 1}
    taken = [pair for pair in zip(node.op.shape, node.op.strides, strict=True) if pair[0] > 1]
    if sorted(taken) != sorted(axes):
        return None
    return *(axis for axis, extent in enumerate(shape) if extent == 1), *(axes[pair] for pair in taken)


def channels_last(graph: Graph, option: str) -> tuple[Graph, tuple[int, ...]]:
    """The graph with input 0 already as its first node would transpose it, and that order of its axes."""
    if not graph.inputs:
        raise InputError(f"{option} needs a model with an input")
    name, tensors = graph.inputs[0], dict(graph.tensors)
    shape, nodes = tensors[name].shape, first_nodes(graph)
    if not nodes or not (order := transposition(nodes[0], shape)):
        return graph, tuple(range(len(shape)))
    turned = tensors[nodes[0].outputs[0]].shape
    tensors[name], plain = (
        replace(tensors[name], shape=turned),
        replace(nodes[0], op=View(turned, row_major(turned))),
    )
    return replace(
        graph, tensors=tensors, nodes=tuple(plain if n is nodes[0] else n for n in graph.nodes)
    ), order
