"""Rescaling the channels between two layers, so that one range and one step suit them all.

Dividing a channel by s in the layer that writes it, and multiplying by s in the layers that read it,
changes nothing in exact arithmetic. The writer has a scale for each row, so it does not notice.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.simulate import Runs, Simulation, with_weights
from opq_embed.fit.ties import tied_layers
from opq_embed.ir.graph import Graph, Node
from opq_embed.ops.linear import LinearOp

_MOST_GAIN = 1024.0


@dataclass(frozen=True)
class _Link:
    writer: str
    tensor: str
    readers: tuple[str, ...]


def equalise(graph: Graph, runs: Runs) -> Graph:
    tied = {name for name, family in tied_layers(graph).items() if len(family) > 1}
    links = [link for node in graph.nodes if (link := _link(graph, node))]
    links = [link for link in links if tied.isdisjoint((link.writer, *link.readers))]
    peaks = _channel_peaks(graph, runs, [link.tensor for link in links]) if links else {}
    headroom = policy.CHANNEL_HEADROOM * (1 + 16 / len(runs))  # few samples tell little of one channel's peak
    layers = {name: op for name, op in graph.layers.items() if isinstance(op, LinearOp)}
    for link in reversed(links):  # a reader's rows are settled before its columns are weighed
        peak = peaks[link.tensor]
        ops = [layers[name] for name in link.readers]
        norms = np.sqrt(sum(op.squares_by_channel(len(peak)) for op in ops)) + 1e-300
        if not 0 < peak.max() < math.inf:
            continue
        # Quiet on the samples is weak evidence. A channel is raised only as far as larger weights confirm it.
        divisors = np.clip(
            np.maximum(headroom * peak / peak.max(), norms[peak.argmax()] / norms), 1 / _MOST_GAIN, 1
        )
        if divisors.min() > policy.LEAST_IMBALANCE:
            continue
        writer = layers[link.writer]
        layers[link.writer] = with_weights(writer, writer.weights / divisors[:, None], writer.bias / divisors)
        for name, op in zip(link.readers, ops, strict=True):
            layers[name] = with_weights(op, op.weights * op.by_column(divisors), op.bias)
    nodes = (replace(node, op=layers.get(node.name, node.op)) for node in graph.nodes)
    return replace(graph, nodes=tuple(nodes))


def _link(graph: Graph, writer: Node) -> _Link | None:
    """Only if all between the writer and its readers commutes with a positive scale for each channel."""
    if not isinstance(writer.op, LinearOp):
        return None
    channels = len(writer.op.weights)
    pending, found = [writer.outputs[0]], []
    while pending:
        name = pending.pop()
        tensor = graph.tensors[name]
        if (
            name in graph.results
            or tensor.source_encoding
            or not set(tensor.limits) <= {0, math.inf, -math.inf}
        ):
            return None
        for node in graph.readers[name]:
            op = node.op
            keeps_channels = op.is_channelwise and tensor.channels == channels
            if isinstance(op, LinearOp) and (
                keeps_channels or (op.sums_channels and tensor.channels % channels == 0)
            ):
                found.append(node.name)
            elif op.commutes_with_scale and (keeps_channels or op.is_elementwise):
                pending.append(node.outputs[0])
            else:
                return None
    return _Link(writer.name, writer.outputs[0], tuple(found)) if found else None


def _channel_peaks(graph: Graph, runs: Runs, names: list[str]) -> dict[str, np.ndarray]:
    peaks = {name: np.zeros(graph.tensors[name].shape[-1]) for name in names}
    simulation = Simulation(graph)
    for part in runs.split(graph):
        (values,) = simulation.trace(part, names)
        for name, x in values.items():
            peaks[name] = np.maximum(peaks[name], np.abs(x).max(axis=0).reshape(-1, x.shape[-1]).max(axis=0))
    return peaks
