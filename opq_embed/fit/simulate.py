"""A plan's arithmetic imitated in float32: the same weights and the same rounding of every tensor."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import Values, run_node, starting_values
from opq_embed.ir.graph import Graph, Node, WeightedOp
from opq_embed.ir.plan import LayerWeights

_BATCH_ELEMENTS = 1 << 18  # of the largest tensor, so that a batch stays in cache


@contextmanager
def one_thread() -> Iterator[None]:
    """The products are too small to gain from threads, and one thread gives the same sums on every run."""
    with threadpool_limits(1), np.errstate(over="ignore", under="ignore", invalid="ignore"):
        yield


def layers_of(graph: Graph) -> dict[str, WeightedOp]:
    """The nodes with weights, by name and in running order."""
    return {node.name: node.op for node in graph.nodes if isinstance(node.op, WeightedOp)}


def with_weights(node: Node, weights: np.ndarray, bias: np.ndarray) -> Node:
    op: Any = node.op
    changed = replace(
        op, weights=weights.astype(np.float32), bias=bias.astype(np.float32), source_weights=None
    )
    return replace(node, op=changed)


def rounded(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    steps = values * np.float32(1 / encoding.scale)
    np.rint(steps, out=steps)
    info = np.iinfo(encoding.type)
    np.clip(steps, info.min - encoding.zero_point, info.max - encoding.zero_point, out=steps)
    steps *= np.float32(encoding.scale)
    return steps


def batches(graph: Graph, count: int) -> list[slice]:
    size = max(1, _BATCH_ELEMENTS // max(1, *(tensor.size for tensor in graph.tensors.values())))
    return [slice(start, start + size) for start in range(0, count, size)]


def dying_tensors(graph: Graph) -> dict[str, set[str]]:
    """By node: the tensors that no later node reads."""
    last = {name: node.name for node in graph.nodes for name in (*node.outputs, *node.inputs)}
    return {
        node.name: {name for name in (*node.inputs, *node.outputs) if last[name] == node.name}
        for node in graph.nodes
    }


@dataclass(frozen=True, eq=False)
class Runs:
    """Samples to run side by side. A stream has several steps, and state carries from each to the next."""

    steps: list[list[np.ndarray]]  # each step's inputs
    state: Values = field(default_factory=dict)  # before the first step; the initial state if empty

    @property
    def lanes(self) -> int:
        return len(self.steps[0][0])

    def __len__(self) -> int:
        return self.lanes * len(self.steps)

    def select(self, lanes: slice | np.ndarray) -> Runs:
        state = {name: values[lanes] for name, values in self.state.items()}
        return Runs([[x[lanes] for x in inputs] for inputs in self.steps], state)

    def first(self, count: int) -> Runs:
        """About `count` samples, in whole lanes."""
        return self.select(slice(max(1, count // len(self.steps))))

    def split(self, graph: Graph) -> list[Runs]:
        return [self.select(lanes) for lanes in batches(graph, self.lanes)]


class Simulation:
    """A graph with some of its weights quantized and some of its tensors rounded."""

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, LayerWeights] | None = None,
        encodings: Mapping[str, Encoding] | None = None,
    ) -> None:
        self.graph, self.weights, self.encodings = graph, weights or {}, encodings or {}
        self.nodes = [self._quantized(node) for node in graph.nodes]
        self._dying = dying_tensors(graph)

    def _quantized(self, node: Node) -> Node:
        layer = self.weights.get(node.name)
        return node if layer is None else with_weights(node, layer.matrix.dequantize(), layer.bias)

    def stored(self, values: Values) -> Values:
        encodings = self.encodings
        return {name: rounded(x, encodings[name]) if name in encodings else x for name, x in values.items()}

    def start(self, inputs: Sequence[np.ndarray], state: Values) -> Values:
        return self.stored(starting_values(self.graph, inputs, state))

    def step(self, node: Node, values: Values) -> Values:
        return self.stored(run_node(self.graph, node, values))

    def trace(self, runs: Runs, watched: Collection[str]) -> Iterator[Values]:
        """The watched tensors at each step."""
        kept = {*watched, *(each.write for each in self.graph.states)}
        state = runs.state
        for inputs in runs.steps:
            values = self.start(inputs, state)
            for node in self.nodes:
                values |= self.step(node, values)
                for name in self._dying[node.name] - kept:
                    del values[name]
            state = {each.read: values[each.write] for each in self.graph.states}
            yield {name: values[name] for name in watched}

    def run(self, runs: Runs, watched: Collection[str]) -> Values:
        return joined([values for part in runs.split(self.graph) for values in self.trace(part, watched)])

    def rerun(self, reference: Values, watched: Collection[str]) -> Values:
        """One step, given all of the float model's tensors. Only what differs from them is computed."""
        computed = {name for node in self.nodes for name in node.outputs}
        changed = self.stored({name: reference[name] for name in self.encodings.keys() - computed})
        for node in self.nodes:
            if node.name in self.weights or not changed.keys().isdisjoint(node.inputs):
                changed |= self.step(node, {name: changed.get(name, reference[name]) for name in node.inputs})
            else:
                changed |= self.stored(
                    {name: reference[name] for name in node.outputs if name in self.encodings}
                )
            for name in self._dying[node.name].difference(watched):
                changed.pop(name, None)
        return {name: changed.get(name, reference[name]) for name in watched}


def joined(parts: Sequence[Values]) -> Values:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
