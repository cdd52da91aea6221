"""Quantizing a graph's layers in order, each to make up for the errors of those before it."""

from collections.abc import Callable, Mapping

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit import policy
from opq_embed.fit.simulate import Runs, with_weights
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import Execution, Values, clamped, starting_values
from opq_embed.ir.graph import Graph, Node, WeightedOp
from opq_embed.ir.plan import LayerWeights
from opq_embed.ops.binary import Binary
from opq_embed.ops.linear import LinearOp
from opq_embed.progress import Progress
from opq_embed.quant.moments import Moments, Objective


def sweep(
    graph: Graph,
    runs: Runs,
    encodings: Mapping[str, Encoding],
    quantize: Callable[[str, Objective], LayerWeights | None],
    progress: Progress,
    label: str,
) -> dict[str, LayerWeights]:
    """Each layer is fed what the quantized layers before it give, and aims at what the float model gives."""
    starts = (starting_values(graph, part.steps[0], part.state) for part in runs.split(graph))
    pairs = [(Execution(graph, start), Execution(graph, start, encodings=encodings)) for start in starts]
    chosen = {}
    for node in progress(graph.nodes, label):
        op = graph.layers.get(node.name)
        if op and (layer := quantize(node.name, _objective(graph, node, op, pairs))):
            chosen[node.name] = layer
            op = with_weights(op, layer.matrix.dequantize(), layer.bias)
        for exact, rough in pairs:
            exact.advance(node)
            rough.advance(node, op)
    return chosen


def _objective(
    graph: Graph, node: Node, op: WeightedOp, pairs: list[tuple[Execution, Execution]]
) -> Objective:
    moments, uses = Moments(op.weights), op.uses(*graph.shapes(node.inputs))
    for exact, rough in pairs:
        vectors, outputs = _observe(graph, node, op, exact.values, rough.values)
        moments.add(vectors, outputs)
        if uses > 1 and isinstance(op, LinearOp):
            moments.add(_means(vectors, uses), _means(outputs, uses), policy.COHERENT_WEIGHT * uses)
    try:
        return moments.objective()
    except OverflowError:
        raise InputError(f"layer {node.name!r} overflows float32 on the samples: check their scale") from None


def _means(vectors: np.ndarray, uses: int) -> np.ndarray:
    """One vector for each sample."""
    return np.full(uses, 1 / uses, np.float32) @ vectors.reshape(len(vectors), -1, uses, vectors.shape[2])


def _partner(graph: Graph, node: Node) -> str | None:
    """What a layer's output is added to, if that is its only use: the layer can mend that tensor too."""
    output, readers = node.outputs[0], graph.readers[node.outputs[0]]
    if len(readers) == 1 and readers[0].op == Binary("add") and output not in graph.outputs:
        others = [name for name in readers[0].inputs if name != output]
        if others and graph.tensors[others[0]].shape == graph.tensors[output].shape:
            return others[0]
    return None


def _observe(
    graph: Graph, node: Node, op: WeightedOp, wanted: Values, given: Values
) -> tuple[np.ndarray, np.ndarray]:
    """The vectors that a layer meets and the outputs wanted. A convolution's are also left in `wanted`."""
    vectors = op.patches(*(given[name] for name in node.inputs))
    inputs = [wanted[name] for name in node.inputs]
    if not isinstance(op, LinearOp):
        by_set = op.weights.reshape(len(vectors), -1, op.weights.shape[1])
        return vectors, op.patches(*inputs) @ by_set.swapaxes(1, 2) + op.bias.reshape(len(vectors), 1, -1)
    (output,), (products,) = node.outputs, op.run(*inputs)
    wanted[output] = clamped(graph.tensors[output], products)
    if (partner := _partner(graph, node)) in wanted:
        products = products + (wanted[partner] - given[partner]) * (wanted[output] == products)
    return vectors, products.reshape(vectors.shape[1], len(vectors), -1).swapaxes(0, 1)
