"""A model with its images' height and width exchanged, for a window that slides along the width."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from opq_embed.ir.builder import Names
from opq_embed.ir.graph import Graph, Node, Op
from opq_embed.ir.plan import Plan
from opq_embed.ops.axes import row_major
from opq_embed.ops.linear import LinearOp
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.rescale import Rescale
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.view import View

Item = TypeVar("Item")


def can_turn(plan: Plan) -> bool:
    """Turning reorders each sum. Only integers with one scale a row keep their bits."""
    return plan.arithmetic == "fixed" and all(
        each.matrix.scales.shape[1] == 1 for each in plan.weights.values()
    )


def turned(graph: Graph, plan: Plan, image: tuple[int, ...]) -> tuple[Graph, Plan]:
    """Input 0, whose values make that image, comes turned. Nodes that need it as it was get a copy."""
    tensors, weights, encodings = dict(graph.tensors), dict(plan.weights), dict(plan.encodings)
    names, nodes = Names([*tensors, *(node.name for node in graph.nodes)]), []
    shapes = {graph.inputs[0]: image}  # of the turned tensors, as they were
    restored: dict[str, str] = {}

    def as_it_was(name: str) -> str:
        if name in shapes and name not in restored:
            back, upright = names.claim(f"{name} turned back"), names.claim(f"{name} upright")
            view = View(shapes[name], _swapped(row_major(_swapped(shapes[name]))))
            nodes.append(Node(back, view, (name,), (back,)))
            nodes.append(Node(upright, Reshape(graph.tensors[name].shape), (back,), (upright,)))
            tensors[back], tensors[upright] = (
                replace(graph.tensors[name], shape=shapes[name]),
                graph.tensors[name],
            )
            encodings[back] = encodings[upright] = encodings[name]
            restored[name] = upright
        return restored.get(name, name)

    for node in graph.nodes:
        if (op := _turned_op(node, graph, shapes)) is None:
            nodes.append(replace(node, inputs=tuple(map(as_it_was, node.inputs))))
            continue
        shapes[node.outputs[0]] = graph.tensors[node.outputs[0]].shape
        if isinstance(node.op, LinearOp):
            columns = (
                np.arange(node.op.weights.shape[1]).reshape(*node.op.window.size, -1).swapaxes(0, 1).ravel()
            )
            matrix = weights[node.name].matrix
            weights[node.name] = replace(
                weights[node.name], matrix=replace(matrix, codes=matrix.codes[:, columns])
            )
            op = replace(op, weights=node.op.weights[:, columns], source_weights=None)  # type: ignore[type-var]
        nodes.append(replace(node, op=op))
    outputs = tuple(map(as_it_was, graph.outputs))
    tensors |= {name: replace(tensors[name], shape=_swapped(shape)) for name, shape in shapes.items()}
    return Graph(tensors, tuple(nodes), graph.inputs, outputs), Plan(plan.arithmetic, weights, encodings)


def _swapped(items: tuple[Item, ...]) -> tuple[Item, ...]:
    return items[0], items[2], items[1], items[3]


def _turned_op(node: Node, graph: Graph, shapes: dict[str, tuple[int, ...]]) -> Op | None:
    op: Any = node.op
    shape, first = graph.tensors[node.outputs[0]].shape, node.inputs[0]
    others = [graph.tensors[name] for name in node.inputs if name not in shapes]
    if (
        len(shape) != 4
        or len(others) == len(node.inputs)
        or any(each.size > each.channels for each in others)
    ):
        return None
    if isinstance(op, Reshape | View):
        is_plain = isinstance(op, Reshape) or (op.strides, op.start) == (row_major(shape), 0)
        plain = (
            Reshape(_swapped(shape))
            if isinstance(op, Reshape)
            else View(_swapped(shape), row_major(_swapped(shape)))
        )
        return plain if is_plain and shape == shapes[first] else None
    if any(graph.tensors[name].shape != shapes[name] for name in node.inputs if name in shapes):
        return None
    if isinstance(op, Pool):
        top, left, bottom, right = op.counted
        return replace(op, window=op.window.transposed(), counted=(left, top, right, bottom))
    if isinstance(op, LinearOp):
        return replace(op, window=op.window.transposed())  # type: ignore[type-var]
    if isinstance(op, Pad):
        return Pad(_swapped(op.before), _swapped(op.after), op.value)
    is_by_channel = isinstance(op, Rescale) and shape[3] % len(op.factors) == 0
    return op if op.is_pixelwise or is_by_channel else None
