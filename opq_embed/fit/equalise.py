"""Rescaling the channels between two layers, so that one range and one step suit them all.

Dividing a channel by s in the layer that writes it, and multiplying by s in the layers that read it, changes nothing
in exact arithmetic (Nagel et al. 2019). The writer has a scale for each row, so it does not notice.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.fit.encodings import passes_values, readers_of
from opq_embed.fit.simulate import Runs, Simulation, with_weights
from opq_embed.graph import Graph, Node, WeightedOp
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.unary import Unary

GAIN = 8.0  # the most that a quiet channel is raised: the samples may never have excited it
POWER = 0.5


@dataclass(frozen=True)
class _Link:
    writer: str
    tensor: str
    readers: tuple[str, ...]


def equalise(graph: Graph, runs: Runs) -> Graph:
    readers = readers_of(graph)
    links = [link for node in graph.nodes if (link := _link(graph, node, readers))]
    if not links:
        return graph
    peaks, variances = _channel_statistics(graph, runs, [link.tensor for link in links])
    nodes = {node.name: node for node in graph.nodes}
    for link in reversed(links):  # a reader's rows are settled before its columns are weighed
        peak = peaks[link.tensor]
        if not 0 < peak.max() < math.inf:
            continue
        ops = [_weighted(nodes[name]) for name in link.readers]
        divisors = np.maximum(peak / peak.max(), 1 / GAIN)
        if convs := [op for op in ops if isinstance(op, Conv)]:
            # The readers' rounding error is least with the channel's signal and its weights in balance.
            norms = sum(
                np.square(op.weights, dtype=np.float64).reshape(-1, len(peak)).sum(axis=0) for op in convs
            )
            balance = (_floored(np.sqrt(variances[link.tensor])) / _floored(np.sqrt(norms))) ** POWER
            # No channel may stretch the range far past the others.
            divisors = np.maximum(balance * np.quantile(divisors / balance, 0.9), divisors)
        writer = _weighted(nodes[link.writer])
        nodes[link.writer] = with_weights(
            nodes[link.writer], writer.weights / divisors[:, None], writer.bias / divisors
        )
        for name, op in zip(link.readers, ops, strict=True):
            factors = np.resize(divisors, op.weights.shape[1]) if isinstance(op, Conv) else divisors[:, None]
            nodes[name] = with_weights(nodes[name], op.weights * factors, op.bias)
    return replace(graph, nodes=tuple(nodes.values()))


def _weighted(node: Node) -> WeightedOp:
    assert isinstance(node.op, WeightedOp)
    return node.op


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, sizes.max() / GAIN + 1e-30)


def _link(graph: Graph, writer: Node, readers: dict[str, list[Node]]) -> _Link | None:
    """Only if everything between the writer and its readers commutes with a positive scale for each channel."""
    if not isinstance(writer.op, Conv | Depthwise):
        return None
    channels = len(writer.op.weights)
    exposed = {*graph.outputs, *(each.write for each in graph.states)}
    pending, found = [writer.outputs[0]], []
    while pending:
        name = pending.pop()
        tensor = graph.tensors[name]
        if name in exposed or tensor.source_encoding or not set(tensor.limits) <= {0, math.inf, -math.inf}:
            return None
        last_axis = tensor.shape[-1] if tensor.shape else 1
        for node in readers[name]:
            op = node.op
            if (isinstance(op, Conv) and last_axis % channels == 0) or (
                isinstance(op, Depthwise) and last_axis == channels
            ):
                found.append(node.name)
            elif (
                isinstance(op, Reshape)
                or (isinstance(op, Pool) and last_axis == channels)
                or (isinstance(op, Unary) and (passes_values(node) or op.function == "leaky_relu"))
            ):
                pending.append(node.outputs[0])
            else:
                return None
    return _Link(writer.name, writer.outputs[0], tuple(found)) if found else None


def _channel_statistics(graph: Graph, runs: Runs, names: list[str]) -> tuple[dict[str, np.ndarray], ...]:
    """Each channel's largest magnitude and its variance."""
    peaks, sums, squares = (
        {name: np.zeros(graph.tensors[name].shape[-1]) for name in names} for _ in range(3)
    )
    simulation = Simulation(graph)
    for part in runs.split(graph):
        (values,) = simulation.trace(part, names)
        for name, x in values.items():
            rows = x.reshape(-1, x.shape[-1])
            share = np.full(len(rows), len(x) / (len(rows) * len(runs)), np.float32)
            peaks[name] = np.maximum(peaks[name], np.abs(x).max(axis=0).reshape(-1, x.shape[-1]).max(axis=0))
            sums[name] += share @ rows
            squares[name] += share @ np.square(rows)
    return peaks, {name: np.maximum(squares[name] - np.square(sums[name]), 0) for name in names}
