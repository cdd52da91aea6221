"""Interval bounds on every channel of every tensor, valid for any input."""

from collections.abc import Mapping

import numpy as np

from opq_embed.ir.bounds import Bounds, extremes, hull
from opq_embed.ir.graph import UNLIMITED, Graph, Interval

LARGEST = float(np.finfo(np.float32).max)  # stands for infinity, so that a zero weight cancels it


def channel_bounds(graph: Graph, ranges: Mapping[str, Interval]) -> dict[str, Bounds]:
    """`ranges` are those that tensors saturate at, beside their limits."""
    bounds: dict[str, Bounds] = {}

    def record(name: str, unclamped: Bounds) -> None:
        tensor = graph.tensors[name]
        values = np.clip(np.clip(unclamped, *tensor.limits), *ranges.get(name, UNLIMITED))
        bounds[name] = np.broadcast_to(np.clip(values, -LARGEST, LARGEST), (2, tensor.channels))

    for name in graph.sources:
        record(name, hull(UNLIMITED))
    for name, tensor in graph.tensors.items():
        if tensor.constant is not None:
            record(name, extremes(tensor.constant.reshape(-1, tensor.channels)))
    for node in graph.nodes:
        channels = graph.tensors[node.outputs[0]].channels
        with np.errstate(over="ignore"):
            record(node.outputs[0], node.op.bounds(channels, *(bounds[name] for name in node.inputs)))
        for name in node.outputs[1:]:
            record(name, hull(UNLIMITED))
    return bounds
