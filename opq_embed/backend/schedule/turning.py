"""A model that takes input 0 with its axes in another order, and gives the same bits."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opq_embed.ir.builder import Names
from opq_embed.ir.graph import Graph, Node, Op, Shape, Tensor
from opq_embed.ir.plan import Plan
from opq_embed.ops.axes import row_major
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.linear import LinearOp
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.rescale import Rescale
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.take import Take
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes.views import as_view

WIDTH_FIRST = (0, 2, 1, 3)


def can_turn_layers(plan: Plan) -> bool:
    """That reorders each sum. Only integers with one scale a row keep their bits."""
    matrices = [each.matrix for each in plan.weights.values()]
    return plan.arithmetic == "fixed" and all(matrix.scales.shape[1] == 1 for matrix in matrices)


def turned(graph: Graph, plan: Plan, shape: Shape, order: tuple[int, ...]) -> tuple[Graph, Plan]:
    """Input 0, seen with that shape, comes transposed. Layers follow only if the order is WIDTH_FIRST."""
    long = [axis for axis in order if shape[axis] > 1]
    return (graph, plan) if long == sorted(long) else _Turning(graph, plan, shape, order).finish()


class _Turning:
    """Each node works on the turned tensors if it can, and otherwise gets a copy as it was."""

    def __init__(self, graph: Graph, plan: Plan, shape: Shape, order: tuple[int, ...]) -> None:
        self._graph, self._plan, self._order = graph, plan, order
        self._tensors, self._weights, self._encodings = (
            dict(graph.tensors),
            dict(plan.weights),
            dict(plan.encodings),
        )
        self._names = Names([*graph.tensors, *(node.name for node in graph.nodes)])
        self._nodes: list[Node] = []
        self._shapes = {graph.inputs[0]: shape}  # of the turned tensors, as they were
        self._restored: dict[str, str] = {}
        for node in graph.nodes:
            follows = any(name in self._shapes for name in node.inputs) and len(node.outputs) == 1
            made = self._follow(node) if follows else None
            self._nodes.append(made or replace(node, inputs=tuple(map(self._as_it_was, node.inputs))))

    def finish(self) -> tuple[Graph, Plan]:
        outputs = tuple(map(self._as_it_was, self._graph.outputs))
        states = tuple(replace(each, write=self._as_it_was(each.write)) for each in self._graph.states)
        for name, shape in self._shapes.items():
            self._tensors[name] = replace(self._tensors[name], shape=self._turn(shape))
        graph = Graph(self._tensors, tuple(self._nodes), self._graph.inputs, outputs, states)
        return graph, Plan(self._plan.arithmetic, self._weights, self._encodings)

    def _turn(self, items: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(items[axis] for axis in self._order)

    def _twin(self, name: str, role: str, tensor: Tensor) -> str:
        twin = self._names.claim(f"{name} {role}")
        self._tensors[twin] = tensor
        self._encodings |= {twin: self._encodings[name]} if name in self._encodings else {}
        return twin

    def _back(self, name: str) -> View:
        strides = row_major(self._turn(self._shapes[name]))
        return View(self._shapes[name], tuple(strides[axis] for axis in np.argsort(self._order)))

    def _as_it_was(self, name: str) -> str:
        if name in self._shapes and name not in self._restored:
            tensor = self._graph.tensors[name]
            back = self._twin(name, "turned back", replace(tensor, shape=self._shapes[name]))
            self._restored[name] = upright = self._twin(name, "upright", tensor)
            self._nodes.append(Node(back, self._back(name), (name,), (back,)))
            self._nodes.append(Node(upright, Reshape(tensor.shape), (back,), (upright,)))
        return self._restored.get(name, name)

    def _follow(self, node: Node) -> Node | None:
        (y,), tensors, rank = node.outputs, self._graph.tensors, len(self._order)
        shape = tensors[y].shape
        if isinstance(node.op, View) or (
            isinstance(node.op, Reshape) and shape != self._shapes[node.inputs[0]]
        ):
            return self._follow_view(node)
        others = [name for name in node.inputs if name not in self._shapes]
        if isinstance(node.op, Unary) and tensors[node.inputs[0]].shape != self._shapes[node.inputs[0]]:
            self._shapes[y] = self._shapes[node.inputs[0]]  # the input, before it is reshaped to an image
            return node
        are_upright = all(
            tensors[name].shape == self._shapes[name] for name in node.inputs if name not in others
        )
        # Turning changes nothing in a tensor of channels alone, so long as the channels stay last.
        if self._order[-1] == rank - 1:
            others = [name for name in others if tensors[name].size > tensors[name].channels]
        if len(shape) != rank or any(tensors[name].constant is None for name in others):
            return None
        op = (
            Reshape(self._turn(shape))
            if isinstance(node.op, Reshape)
            else are_upright and self._turned_op(node)
        )
        if not op:
            return None
        constants = {}
        for name in others:
            values = np.array(tensors[name].constant, ndmin=rank).transpose(self._order).copy()
            constants[name] = self._twin(
                name, "turned", replace(tensors[name], shape=values.shape, constant=values)
            )
        self._shapes[y] = shape
        return replace(node, op=op, inputs=tuple(constants.get(name, name) for name in node.inputs))

    def _follow_view(self, node: Node) -> Node | None:
        """Its output is turned too, if that lets it read its rows in order."""
        (x,), (y,), op = node.inputs, node.outputs, node.op
        if not isinstance(op, View):  # a reshape rounds in its own way where encodings differ
            is_plain = self._plan.encodings.get(x) == self._plan.encodings.get(y)
            shape = self._graph.tensors[y].shape
            if not is_plain or self._graph.tensors[x].limits != self._graph.tensors[y].limits:
                return None
            op = View(shape, row_major(shape))
        if (view := as_view(self._back(x).picks().ravel()[op.picks()])) is None:
            return None
        if len(view.shape) == len(self._order) and not _is_in_order(view):
            other = View(self._turn(view.shape), self._turn(view.strides), view.start)
            if _is_in_order(other):
                self._shapes[y], view = view.shape, other
        return replace(node, op=view)

    def _turned_op(self, node: Node) -> Op | None:
        op: Any = node.op
        shape, rank = self._graph.tensors[node.outputs[0]].shape, len(self._order)
        if isinstance(op, Unary | Binary) or (op.is_pixelwise and self._order[-1] == rank - 1):
            return op
        if isinstance(op, Pad):
            return Pad(self._turn(op.before), self._turn(op.after), op.value)
        if isinstance(op, Concat) or (isinstance(op, Take) and np.ndim(op.indices) == 1):
            return replace(op, axis=self._order.index(op.axis % rank))
        if isinstance(op, Rescale):
            lines = np.stack(
                [np.resize(each, shape).transpose(self._order) for each in (op.factors, op.offsets)]
            )
            pixels = lines.reshape(2, -1, lines.shape[-1])
            return (
                Rescale(pixels[0, 0], pixels[1, 0], op.is_entry) if (pixels == pixels[:, :1]).all() else None
            )
        if self._order != WIDTH_FIRST or not can_turn_layers(self._plan):
            return None
        if isinstance(op, Pool):
            top, left, bottom, right = op.counted
            return replace(op, window=op.window.transposed(), counted=(left, top, right, bottom))
        return self._turned_layer(node.name, op) if isinstance(op, LinearOp) else None

    def _turned_layer(self, name: str, op: Any) -> Op:
        columns = np.arange(op.weights.shape[1]).reshape(*op.window.size, -1).swapaxes(0, 1).ravel()
        layer = self._weights[name]
        self._weights[name] = replace(
            layer, matrix=replace(layer.matrix, codes=layer.matrix.codes[:, columns])
        )
        return replace(op, window=op.window.transposed(), weights=op.weights[:, columns], source_weights=None)


def _is_in_order(view: View) -> bool:
    """Whether its outermost axis takes the longest steps."""
    strides = [abs(stride) for extent, stride in zip(view.shape, view.strides, strict=True) if extent > 1]
    return not strides or strides[0] == max(strides)
