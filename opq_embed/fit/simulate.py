"""A plan's arithmetic imitated in float32: the same weights and the same rounding of every tensor."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import Execution, Values, next_state, starting_values
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import LayerWeights

_BATCH_ELEMENTS = 1 << 18  # of the largest tensor, so that a batch stays in cache


@contextmanager
def one_thread() -> Iterator[None]:
    """The products are too small to gain from threads, and one thread gives the same sums on every run."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        yield


def with_weights(op: Any, weights: np.ndarray, bias: np.ndarray) -> Any:
    return replace(op, weights=weights.astype(np.float32), bias=bias.astype(np.float32), source_weights=None)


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
        size = max(1, _BATCH_ELEMENTS // max(1, *(tensor.size for tensor in graph.tensors.values())))
        return [self.select(slice(start, start + size)) for start in range(0, self.lanes, size)]


class Simulation:
    """A graph with some of its weights quantized and some of its tensors rounded."""

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, LayerWeights] | None = None,
        encodings: Mapping[str, Encoding] | None = None,
    ) -> None:
        self.graph, self.encodings = graph, encodings
        self._ops = {
            name: with_weights(graph.layers[name], layer.matrix.dequantize(), layer.bias)
            for name, layer in (weights or {}).items()
        }

    def trace(self, runs: Runs, watched: Collection[str]) -> Iterator[Values]:
        """The watched tensors at each step."""
        kept, state = {*watched, *self.graph.results}, runs.state
        for inputs in runs.steps:
            start = starting_values(self.graph, inputs, state)
            values = Execution(self.graph, start, kept, self.encodings).finish(self._ops)
            state = next_state(self.graph, values)
            yield {name: values[name] for name in watched}

    def run(self, runs: Runs, watched: Collection[str]) -> Values:
        return joined([values for part in runs.split(self.graph) for values in self.trace(part, watched)])

    def follow(self, runs: Runs, exact: list[Values], watched: Collection[str]) -> Iterable[Values]:
        """As `trace`. A single step has all the float model's tensors, and computes only what differs."""
        if len(runs.steps) > 1:
            return self.trace(runs, watched)
        start = {name: x for name, x in exact[0].items() if name not in self.graph.writers}
        return [Execution(self.graph, start, watched, self.encodings).finish(self._ops, exact[0])]


def joined(parts: Sequence[Values]) -> Values:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
