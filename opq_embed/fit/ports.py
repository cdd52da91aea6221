"""A scale and an offset for each channel of a port, for when one scale cannot serve them all.

Such a port is float, as are the tensors that only rearrange it. A `Rescale` beside them takes over the
model's own scaling, and the layer next to that sees channels of one size about zero.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.simulate import Runs, Simulation, with_weights
from opq_embed.ir.graph import UNLIMITED, Graph, Node, Tensor
from opq_embed.ops.binary import Binary
from opq_embed.ops.linear import LinearOp
from opq_embed.ops.pad import Pad
from opq_embed.ops.rescale import Rescale
from opq_embed.passes.editor import Editor


def uneven_ports(graph: Graph, runs: Runs, outputs: Collection[str]) -> tuple[list[str], list[str]]:
    """The inputs, and those of `outputs`, that have a channel far smaller than their whole range.

    Inputs that are joined count together.
    """
    sources = {name: {name} for name in graph.inputs}
    for node in graph.nodes:
        if _rearranges(node) and all(name in sources for name in node.inputs):
            sources[node.outputs[0]] = set().union(*(sources[name] for name in node.inputs))
    watched = [name for name, each in sources.items() if name in graph.inputs or len(each) > 1]
    values = Simulation(graph).run(runs, [*watched, *outputs])

    def is_uneven(name: str) -> bool:
        x = values[name]
        spans = [
            np.ptp(np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1), axis=1) for axis in range(1, x.ndim)
        ]
        least = min((span[span > 0].min(initial=np.inf) for span in spans), default=np.ptp(x))
        return not graph.tensors[name].source_encoding and policy.UNEVEN_PORT * least < max(x.max(), 0) - min(
            x.min(), 0
        )

    uneven = {source for name in filter(is_uneven, watched) for source in sources[name]}
    return [name for name in graph.inputs if name in uneven - set(graph.results)], list(
        filter(is_uneven, outputs)
    )


@dataclass(frozen=True)
class _Line:
    """A tensor as source * factors + offsets, each of the tensor's own shape."""

    source: str
    factors: np.ndarray
    offsets: np.ndarray

    def then(self, factors: np.ndarray, offsets: np.ndarray) -> "_Line":
        return _Line(self.source, self.factors * factors, self.offsets * factors + offsets)

    def rescale(self, is_entry: bool) -> Rescale:
        """With the shortest period of whole axes."""
        both = np.stack([self.factors, self.offsets])
        for period in np.cumprod([1, *both.shape[:0:-1]]):
            rows = both.reshape(2, -1, period)
            if (rows == rows[:, :1]).all():
                break
        return Rescale(rows[0, 0].copy(), rows[1, 0].copy(), is_entry)


class _Rewriter:
    def __init__(self, graph: Graph, runs: Runs) -> None:
        self.graph, self.runs, self.tensors = graph, runs, dict(graph.tensors)
        self.nodes = {node.name: node for node in graph.nodes}
        self.added: dict[str, list[Node]] = {}  # to run after a node, or for "" before all
        self.floats: set[str] = set()

    def finish(self) -> tuple[Graph, set[str]]:
        nodes = [*self.added.get("", ())]
        for name, node in self.nodes.items():
            nodes += [node, *self.added.get(name, ())]
        graph = Editor(replace(self.graph, tensors=self.tensors, nodes=tuple(nodes))).finish()
        return graph, self.floats & graph.tensors.keys()

    def _twin(self, name: str, role: str, **changes: object) -> str:
        twin = f"{name}.{role}"
        while twin in self.tensors or twin in self.nodes:
            twin += "_"
        self.tensors[twin] = replace(Tensor(self.tensors[name].shape), **changes)  # type: ignore[arg-type]
        return twin

    def _same(self, name: str) -> _Line:
        return _Line(name, np.ones(self.tensors[name].shape), np.zeros(self.tensors[name].shape))

    def _statistics(self, name: str, may_centre: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's centre, and its greatest distance from that."""
        x = Simulation(self.graph).run(self.runs, [name])[name].reshape(-1, self.tensors[name].channels)
        centres = x.mean(axis=0, dtype=np.float64) * may_centre
        return centres, np.abs(x - centres).max(axis=0)

    def enter(self, inputs: Collection[str]) -> None:
        lines = {name: self._same(name) for name in inputs}
        self.floats.update(inputs)
        inside = set()
        for node in self.graph.nodes:
            ends_here = any(
                name not in self.graph.inputs and self.tensors[name].limits != UNLIMITED
                for name in node.inputs
            )
            if (
                not ends_here
                and node.outputs[0] not in self.graph.results
                and (line := self._next_line(node, lines))
            ):
                lines[node.outputs[0]] = line
                inside.add(node.name)
        for name, line in lines.items():
            self._leave_float(
                name, line, [node for node in self.graph.readers[name] if node.name not in inside]
            )

    def _next_line(self, node: Node, lines: dict[str, _Line]) -> _Line | None:
        (result, *_), sources = node.outputs, [lines.get(name) for name in node.inputs]
        if (step := _affine(self.graph, node)) and step.source in lines:
            return lines[step.source].then(step.factors, step.offsets)
        known = [line for line in sources if line]
        if not _rearranges(node) or len(known) < len(sources):
            return None
        moved = self._twin(result, "float")
        self.floats.add(moved)
        self.added.setdefault(node.name, []).append(
            Node(moved, node.op, tuple(each.source for each in known), (moved,))
        )
        factors, offsets = (
            node.op.run(*(getattr(each, part)[None] for each in known))[0][0]
            for part in ("factors", "offsets")
        )
        return _Line(moved, factors, offsets)

    def _leave_float(self, name: str, line: _Line, readers: list[Node]) -> None:
        """Layers that read the tensor take it standardized, and other nodes as it is."""
        limits = self.tensors[name].limits
        layers = [node for node in readers if isinstance(node.op, LinearOp) and limits == UNLIMITED]
        others, writer = [node for node in readers if node not in layers], self.graph.writers.get(name)
        for group, role in ((layers, "standard"), (others, "fixed")):
            if not group:
                continue
            taken = self._twin(name, role, limits=limits)
            step = self._standardize(name, line, [node.name for node in group]) if group is layers else line
            entry = Node(taken, step.rescale(is_entry=True), (line.source,), (taken,))
            self.added.setdefault(writer.name if writer else "", []).append(entry)
            for node in (self.nodes[node.name] for node in group):
                self.nodes[node.name] = replace(
                    node, inputs=tuple(taken if x == name else x for x in node.inputs)
                )

    def _standardize(self, name: str, line: _Line, layers: list[str]) -> _Line:
        ops = [op for layer in layers if isinstance(op := self.nodes[layer].op, LinearOp)]
        centres, sizes = self._statistics(name, may_centre=not any(op.is_padded for op in ops))
        norms = np.sqrt(sum(op.squares_by_channel(len(sizes)) for op in ops))
        # A channel that hardly moves in the samples may yet do so. Its weights tell its size in training.
        effects = (sizes * norms)[sizes * norms > 0]
        trained = (np.median(effects) if len(effects) else 1) / np.where(norms > 0, norms, np.inf)
        sizes = np.where(sizes > 0, np.maximum(sizes, trained / policy.QUIET_CHANNEL_GAIN), trained)
        sizes[sizes == 0] = 1
        for layer, op in zip(layers, ops, strict=True):
            weights = op.weights.astype(np.float64)
            bias = op.bias + (weights * op.by_column(centres)).sum(axis=1)
            self.nodes[layer] = replace(
                self.nodes[layer], op=with_weights(op, weights * op.by_column(sizes), bias)
            )
        return line.then(1 / sizes, -centres / sizes)

    def leave(self, name: str) -> None:
        """Make a tensor that only leads to an output float."""
        writer = self.graph.writers.get(name)
        if writer is None or name in self.floats or (self.graph.readers[name] and name in self.graph.outputs):
            return
        self.floats.add(name)
        if (
            _rearranges(writer)
            and self.tensors[name].limits == UNLIMITED
            and all(map(self._is_private, writer.inputs))
        ):
            for source in writer.inputs:
                self.leave(source)
            return
        last, line = writer, self._same(name)
        while (
            self.tensors[line.source].limits == UNLIMITED
            and (step := _affine(self.graph, last))
            and self._is_private(step.source)
        ):
            line = step.then(line.factors, line.offsets)
            last = self.graph.writers[step.source]
        source, op = line.source, self.nodes[last.name].op
        limits = np.array(self.tensors[source].limits)
        if isinstance(op, LinearOp) and set(np.abs(limits)) <= {0, np.inf}:
            centres, sizes = self._statistics(source, may_centre=bool(np.isinf(limits).all()))
            sizes = np.where(sizes > 0, sizes, np.abs(op.bias) + 1e-30)
            op = with_weights(op, op.weights / sizes[:, None], (op.bias - centres) / sizes)
            line = _Line(source, sizes * line.factors, centres * line.factors + line.offsets)
        fixed = self._twin(source, "fixed", limits=self.tensors[source].limits)
        outputs = tuple(fixed if each == source else each for each in self.nodes[last.name].outputs)
        self.tensors[name] = replace(self.tensors[name], limits=UNLIMITED)
        self.nodes[last.name] = replace(self.nodes[last.name], op=op, outputs=outputs)
        exit = Node(f"{fixed}.float", line.rescale(is_entry=False), (fixed,), (name,))
        self.added.setdefault(last.name, []).append(exit)
        while writer is not last:
            del self.nodes[writer.name]
            writer = next(self.graph.writers[x] for x in writer.inputs if x in self.graph.writers)

    def _is_private(self, name: str) -> bool:
        is_computed = name in self.graph.writers and name not in self.graph.results
        return is_computed and len(self.graph.readers[name]) == 1


def with_float_ports(
    graph: Graph, runs: Runs, inputs: Collection[str], outputs: Collection[str]
) -> tuple[Graph, set[str]]:
    """The same function, and which of its tensors are float."""
    entering = _Rewriter(graph, runs)
    entering.enter(inputs)
    graph, floats = entering.finish()
    leaving = _Rewriter(graph, runs)
    for name in outputs:
        if name not in (each.write for each in graph.states):
            leaving.leave(name)
    graph, more = leaving.finish()
    return graph, floats | more


def _rearranges(node: Node) -> bool:
    return node.op.moves_values and not node.op.is_channelwise and not isinstance(node.op, Pad)


def _affine(graph: Graph, node: Node) -> _Line | None:
    """The node as a line, if it adds, subtracts or multiplies by a constant."""
    if node.op not in (Binary("add"), Binary("subtract"), Binary("multiply")):
        return None
    constants = [graph.tensors[name].constant for name in node.inputs]
    sources = [name for name, x in zip(node.inputs, constants, strict=True) if x is None]
    shape = graph.tensors[node.outputs[0]].shape
    if len(sources) != 1 or graph.tensors[sources[0]].shape != shape:
        return None

    def at(value: float) -> np.ndarray:
        return node.op.run(*((np.full(shape, value) if x is None else x)[None] for x in constants))[0][0]

    return _Line(sources[0], at(1) - at(0), at(0))
