"""Run a float graph in numpy, on many samples at once."""

from collections.abc import Sequence

import numpy as np

from opq_embed.ir.graph import UNLIMITED, Graph, Node

Values = dict[str, np.ndarray]  # by tensor, each with a leading axis of samples


def clamped(graph: Graph, tensor: str, values: np.ndarray) -> np.ndarray:
    limits = graph.tensors[tensor].limits
    return values if limits == UNLIMITED else np.clip(values, *limits)


def starting_values(graph: Graph, inputs: Sequence[np.ndarray], state: Values | None = None) -> Values:
    """The inputs, the constants, and the state: initial unless given."""
    samples = len(inputs[0])
    fixed = {name: tensor.constant for name, tensor in graph.tensors.items() if tensor.constant is not None}
    fixed |= {kept.read: kept.initial for kept in graph.states}
    values = {name: np.broadcast_to(x, (samples, *graph.tensors[name].shape)) for name, x in fixed.items()}
    for name, x in zip(graph.inputs, inputs, strict=True):
        shaped = np.asarray(x, np.float32).reshape(samples, *graph.tensors[name].shape)
        values[name] = clamped(graph, name, shaped)
    return values | (state or {})


def run_node(graph: Graph, node: Node, values: Values) -> Values:
    results = node.op.run(*(values[name] for name in node.inputs))
    return {name: clamped(graph, name, y) for name, y in zip(node.outputs, results, strict=True)}


def run_graph(
    graph: Graph, inputs: Sequence[np.ndarray], state: Values | None = None
) -> tuple[list[np.ndarray], Values]:
    """The outputs, and the state for the next run."""
    values = starting_values(graph, inputs, state)
    kept = {*graph.outputs, *(each.write for each in graph.states)}
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    for node in graph.nodes:
        values |= run_node(graph, node, values)
        for name in set(node.inputs) - kept:
            if last_reader[name] is node:
                del values[name]
    return [values[name] for name in graph.outputs], {each.read: values[each.write] for each in graph.states}
