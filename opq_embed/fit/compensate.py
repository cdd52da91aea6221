"""Quantizing a graph's layers in order, each to make up for the errors of those before it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit.encodings import readers_of
from opq_embed.fit.simulate import Runs, Simulation, dying_tensors, with_weights
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import Values, clamped
from opq_embed.ir.graph import Graph, Node, WeightedOp
from opq_embed.ir.plan import LayerWeights
from opq_embed.ops.binary import Binary
from opq_embed.ops.recurrent import Recurrent
from opq_embed.progress import Progress
from opq_embed.quant.moments import Moments, Objective

# An error shared by all of a sample's pixels survives pooling, where others cancel. It counts this much more.
_COHERENT_WEIGHT = 3.0


def sweep(
    graph: Graph,
    runs: Runs,
    encodings: Mapping[str, Encoding],
    quantize: Callable[[str, Objective], LayerWeights | None],
    progress: Progress,
    label: str,
) -> dict[str, LayerWeights]:
    """Each layer is fed what the quantized layers before it give, and aims at what the float model gives."""
    exact, rough = Simulation(graph), Simulation(graph, encodings=encodings)
    parts = runs.split(graph)
    pairs = [
        (exact.start(part.steps[0], part.state), rough.start(part.steps[0], part.state)) for part in parts
    ]
    dying, readers = dying_tensors(graph), readers_of(graph)
    chosen = {}
    for node in progress(graph.nodes, label):
        quantized = node
        if isinstance(node.op, WeightedOp):
            objective = _objective(
                graph, node, node.op, pairs, _partner(graph, node, readers[node.outputs[0]])
            )
            if layer := quantize(node.name, objective):
                chosen[node.name] = layer
                quantized = with_weights(node, layer.matrix.dequantize(), layer.bias)
        for wanted, given in pairs:
            if node.outputs[0] not in wanted:
                wanted |= exact.step(node, wanted)
            given |= rough.step(quantized, given)
            for name in dying[node.name]:
                del wanted[name], given[name]
    return chosen


def _objective(
    graph: Graph, node: Node, op: WeightedOp, pairs: list[tuple[Values, Values]], partner: str | None
) -> Objective:
    moments, uses = Moments(op.weights), op.uses(*graph.shapes(node.inputs))
    for wanted, given in pairs:
        vectors, outputs = _observe(graph, node, op, wanted, given, partner)
        moments.add(vectors, outputs)
        if uses > 1 and not isinstance(op, Recurrent):
            moments.add(_means(vectors, uses), _means(outputs, uses), _COHERENT_WEIGHT * uses)
    try:
        return moments.objective()
    except OverflowError:
        raise InputError(f"layer {node.name!r} overflows float32 on the samples: check their scale") from None


def _means(vectors: np.ndarray, uses: int) -> np.ndarray:
    """One vector for each sample."""
    return np.full(uses, 1 / uses, np.float32) @ vectors.reshape(len(vectors), -1, uses, vectors.shape[2])


def _partner(graph: Graph, node: Node, readers: list[Node]) -> str | None:
    """What a layer's output is added to, if that is its only use: the layer can mend that tensor too."""
    output = node.outputs[0]
    if len(readers) == 1 and readers[0].op == Binary("add") and output not in graph.outputs:
        others = [name for name in readers[0].inputs if name != output]
        if others and graph.tensors[others[0]].shape == graph.tensors[output].shape:
            return others[0]
    return None


def _observe(
    graph: Graph, node: Node, op: WeightedOp, wanted: Values, given: Values, partner: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The vectors that a layer meets and the outputs wanted. A convolution's are also left in `wanted`."""
    vectors = op.patches(*(given[name] for name in node.inputs))
    inputs = [wanted[name] for name in node.inputs]
    if isinstance(op, Recurrent):
        by_set = op.weights.reshape(len(vectors), -1, op.weights.shape[1])
        return vectors, op.patches(*inputs) @ by_set.swapaxes(1, 2) + op.bias.reshape(len(vectors), 1, -1)
    (output,), (products,) = node.outputs, op.run(*inputs)
    wanted[output] = clamped(graph, output, products)
    if partner in wanted:
        products = products + (wanted[partner] - given[partner]) * (wanted[output] == products)
    return vectors, products.reshape(vectors.shape[1], len(vectors), -1).swapaxes(0, 1)
