"""Run a float graph in numpy, on many samples at once."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Node, Op, Tensor

Values = dict[str, np.ndarray]  # by tensor, each with a leading axis of samples


def clamped(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return values if tensor.limits == UNLIMITED else np.clip(values, *tensor.limits)


def rounded(values: np.ndarray, encoding: Encoding) -> np.ndarray:
    if encoding.is_float:
        return values
    steps = values * np.float32(1 / encoding.scale)
    np.rint(steps, out=steps)
    info = np.iinfo(encoding.type)
    np.clip(steps, info.min - encoding.zero_point, info.max - encoding.zero_point, out=steps)
    steps *= np.float32(encoding.scale)
    return steps


def starting_values(graph: Graph, inputs: Sequence[np.ndarray], state: Values | None = None) -> Values:
    """The inputs, the constants, and the state: initial unless given."""
    samples = len(inputs[0])
    fixed = {name: tensor.constant for name, tensor in graph.tensors.items() if tensor.constant is not None}
    fixed |= {kept.read: kept.initial for kept in graph.states}
    values = {name: np.broadcast_to(x, (samples, *graph.tensors[name].shape)) for name, x in fixed.items()}
    for name, x in zip(graph.inputs, inputs, strict=True):
        shaped = np.asarray(x, np.float32).reshape(samples, *graph.tensors[name].shape)
        values[name] = clamped(graph.tensors[name], shaped)
    return values | (state or {})


class Execution:
    """One run. A tensor is rounded if it has an encoding, and dropped after its last use unless `kept`."""

    def __init__(
        self,
        graph: Graph,
        start: Values,
        kept: Collection[str] = (),
        encodings: Mapping[str, Encoding] | None = None,
    ) -> None:
        self.graph, self._kept, self._encodings = graph, set(kept), encodings or {}
        self.values: Values = {}
        self._store(start)

    def _store(self, values: Values) -> None:
        for name, x in values.items():
            self.values[name] = rounded(x, self._encodings[name]) if name in self._encodings else x

    def advance(self, node: Node, op: Op | None = None) -> None:
        """Run the next node, or `op` in its place, unless the caller has put its outputs in `values`."""
        if node.outputs[0] not in self.values:
            results = zip(
                node.outputs, (op or node.op).run(*(self.values[name] for name in node.inputs)), strict=True
            )
            self._store({name: clamped(self.graph.tensors[name], y) for name, y in results})
        for name in self.graph.last_used_by(node) - self._kept:
            del self.values[name]

    def finish(self, ops: Mapping[str, Op], reference: Values | None = None) -> Values:
        """Run every node, some with other `ops`. Given another run's tensors, compute only what differs."""
        for node in self.graph.nodes:
            if (
                reference
                and node.name not in ops
                and all(self.values[x] is reference[x] for x in node.inputs)
            ):
                self._store({name: reference[name] for name in node.outputs})
            self.advance(node, ops.get(node.name))
        return self.values


def next_state(graph: Graph, values: Values) -> Values:
    return {
        each.read: values[each.write].reshape(-1, *graph.tensors[each.read].shape) for each in graph.states
    }


def run_graph(
    graph: Graph, inputs: Sequence[np.ndarray], state: Values | None = None
) -> tuple[list[np.ndarray], Values]:
    """The outputs, and the state for the next run."""
    values = Execution(graph, starting_values(graph, inputs, state), graph.results).finish({})
    return [values[name] for name in graph.outputs], next_state(graph, values)
