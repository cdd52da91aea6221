"""A graph that can be changed in place, so that each rewrite costs only what it touches."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opq_embed.ir.builder import Names
from opq_embed.ir.graph import UNLIMITED, Graph, Interval, Limits, Node, Op, Tensor, WeightedOp
from opq_embed.ops.reshape import Reshape


def clamped_limits(inner: Limits, outer: Limits) -> Limits:
    """The one clamp that equals `inner` followed by `outer`."""
    low, high = (min(max(bound, outer[0]), outer[1]) for bound in inner)
    return low, high


class Editor:
    """Nodes that nothing reads disappear by themselves."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.tensors = dict(graph.tensors)
        self.results = set(graph.results)
        self.producers: dict[str, Node] = {}
        self.readers: dict[str, dict[Node, None]] = defaultdict(dict)  # ordered sets
        self.spans: dict[str, Interval] = {}  # that some tensors stay within before their own clamp
        self._places: dict[Node, tuple[int, ...]] = {}
        self._names = Names([*graph.tensors, *(node.name for node in graph.nodes)])
        for index, node in enumerate(graph.nodes):
            self._attach(node, (index,))
        self._drop_unread([name for node in graph.nodes for name in node.outputs])

    def nodes(self) -> Iterator[Node]:
        """In running order. A node that is replaced meanwhile is visited in its new form."""
        for first_output in [node.outputs[0] for node in sorted(self._places, key=self._places.__getitem__)]:
            if first_output in self.producers:
                yield self.producers[first_output]

    def finish(self) -> Graph:
        nodes = tuple(self.nodes())
        used = {name for node in nodes for name in node.inputs + node.outputs}
        used |= {*self.graph.sources, *self.results}
        return replace(self.graph, nodes=nodes, tensors={k: v for k, v in self.tensors.items() if k in used})

    def span(self, tensor: str) -> Interval:
        """What a tensor's values are known to stay within."""
        constant = self.tensors[tensor].constant
        if constant is not None:
            return float(constant.min()), float(constant.max())
        return clamped_limits(self.spans.get(tensor, UNLIMITED), self.tensors[tensor].limits)

    def is_private(self, tensor: str) -> bool:
        """One node reads it and nothing else does, so its values may change along with that node."""
        return tensor not in self.results and len(self.readers[tensor]) == 1

    def shares_weights(self, node: Node) -> bool:
        """Whether another layer has the same weights, which are stored once for as long as they stay so."""
        others = (each.op for each in self._places if each is not node and isinstance(each.op, WeightedOp))
        return isinstance(op := node.op, WeightedOp) and any(
            np.array_equal(each.weights, op.weights) for each in others
        )

    def unclamped_producer(self, tensor: str, *kinds: type[Op]) -> Node | None:
        node = self.producers.get(tensor)
        return (
            node if node and isinstance(node.op, kinds) and self.tensors[tensor].limits == UNLIMITED else None
        )

    def before_moves(self, tensor: str, *kinds: type[Op]) -> str:
        """Back through the nodes of `kinds` whose unclamped outputs nothing else reads."""
        while self.is_private(tensor) and (node := self.unclamped_producer(tensor, *kinds)):
            tensor = node.inputs[0]
        return tensor

    def add_constant(self, node: Node, values: np.ndarray | float) -> str:
        name, constant = self._names.claim(f"{node.name}.constant"), np.array(values, np.float32, order="C")
        self.tensors[name] = Tensor(constant.shape, constant=constant)
        return name

    def compute_by(self, node: Node, op: Op, *inputs: str, role: str) -> None:
        """Have another operator give the values of a node's output, whatever shape it gives them."""
        shape = self.tensors[node.outputs[0]].shape
        if op.shapes(*(self.tensors[each].shape for each in inputs))[0] != shape:
            op, inputs = Reshape(shape), (self.insert_before(node, op, *inputs, role=role),)
        self.change(node, op=op, inputs=inputs)

    def update(self, tensor: str, **changes: Any) -> None:
        self.tensors[tensor] = replace(self.tensors[tensor], **changes)

    def change(self, node: Node, **changes: Any) -> Node:
        changed, place = replace(node, **changes), self._places[node]
        self._detach(node)
        self._attach(changed, place)
        self._drop_unread(list(node.inputs))
        return changed

    def insert_before(self, node: Node, op: Op, *inputs: str, role: str) -> str:
        """Add a node, whose output the caller must then have `node` read."""
        name, place = self._names.claim(f"{node.name}.{role}"), self._places[node]
        self.tensors[name] = Tensor(op.shapes(*(self.tensors[each].shape for each in inputs))[0])
        self._attach(Node(name, op, inputs, (name,)), (*place, 0))
        self._places[node] = (*place, 1)
        return name

    def remove(self, node: Node) -> None:
        self._detach(node)
        self._drop_unread(list(node.inputs))

    def redirect(self, tensor: str, replacement: str) -> None:
        """Have every reader of `tensor` read `replacement`."""
        for reader in list(self.readers[tensor]):
            self.change(
                reader, inputs=tuple(replacement if name == tensor else name for name in reader.inputs)
            )

    def merge_into_producer(self, copy: Node) -> None:
        """Remove a node that changes nothing, keeping its output's name."""
        (source,), (result,) = copy.inputs, copy.outputs
        producer = self.producers[source]
        self._detach(copy)
        self.tensors[result] = self.tensors[source]
        self.spans[result] = self.spans.get(source, UNLIMITED)
        self.change(producer, outputs=tuple(result if name == source else name for name in producer.outputs))
        self.redirect(source, result)

    def _attach(self, node: Node, place: tuple[int, ...]) -> None:
        self._places[node] = place
        self.producers |= dict.fromkeys(node.outputs, node)
        for name in node.inputs:
            self.readers[name][node] = None

    def _detach(self, node: Node) -> None:
        del self._places[node]
        for name in node.outputs:
            del self.producers[name]
        for name in node.inputs:
            self.readers[name].pop(node, None)

    def _drop_unread(self, tensors: list[str]) -> None:
        while tensors:
            node = self.producers.get(tensors.pop())
            if node and not any(self.readers[name] or name in self.results for name in node.outputs):
                self._detach(node)
                tensors += node.inputs
