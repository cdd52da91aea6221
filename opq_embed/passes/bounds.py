"""Interval bounds on every channel of every tensor, valid for any input."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from opq_embed.ir.graph import UNLIMITED, Graph, Limits, Node
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.unary import Unary

Bounds = np.ndarray  # float64 [2, channels]: the least and the greatest value

LARGEST = float(np.finfo(np.float32).max)  # stands for infinity, so that a zero weight cancels it
_TURNING_POINTS = (0.0, -1.5)  # of leaky ReLU and hard swish; the other functions are monotonic


def channel_bounds(graph: Graph, limits: Mapping[str, Limits]) -> dict[str, Bounds]:
    """`limits` are further clamps on tensors, beside the graph's own."""
    bounds: dict[str, Bounds] = {}

    def record(name: str, unclamped: Bounds) -> None:
        tensor = graph.tensors[name]
        values = np.clip(np.clip(unclamped, *tensor.limits), *limits.get(name, UNLIMITED))
        bounds[name] = np.broadcast_to(np.clip(values, -LARGEST, LARGEST), (2, (1, *tensor.shape)[-1]))

    for name in (*graph.inputs, *(state.read for state in graph.states)):
        record(name, _hull(-LARGEST, LARGEST))
    for name, tensor in graph.tensors.items():
        if tensor.constant is not None:
            record(name, _extremes(tensor.constant.reshape(-1, (1, *tensor.shape)[-1])))
    for node in graph.nodes:
        with np.errstate(over="ignore"):
            record(node.outputs[0], _first_output(graph, node, [bounds[name] for name in node.inputs]))
        for name in node.outputs[1:]:
            record(name, _hull(-LARGEST, LARGEST))
    return bounds


def with_zero(bounds: Bounds) -> Bounds:
    return _extremes(np.vstack([bounds, np.zeros_like(bounds)]))


def is_padded(op: Conv | Depthwise) -> bool:
    return any(op.window.before + op.window.after)


def _first_output(graph: Graph, node: Node, inputs: list[Bounds]) -> Bounds:
    op, x = node.op, inputs[0]
    channels = (1, *graph.tensors[node.outputs[0]].shape)[-1]
    match op:
        case Conv() | Depthwise():
            x = with_zero(x) if is_padded(op) else x
            taps = op.weights.astype(np.float64).reshape(channels, op.window.taps, -1)
            rising, falling = np.maximum(taps, 0).sum(axis=1), np.minimum(taps, 0).sum(axis=1)
            if isinstance(op, Depthwise):
                return x * rising.T + x[::-1] * falling.T + op.bias
            return x @ rising.T + x[::-1] @ falling.T + op.bias
        case Unary() | Binary():
            points = [[*each, *(np.clip(turn, *each) for turn in _TURNING_POINTS)] for each in inputs]
            return _extremes(
                np.vstack([op.run(*(y[None] for y in at))[0] for at in itertools.product(*points)])
            )
        case Pool():
            return with_zero(x) if any(op.counted) else x
        case Reshape() if channels % x.shape[1] == 0:
            return np.tile(x, channels // x.shape[1])
        case Pad():
            return _hull(x, op.value)
        case Softmax():
            return _hull(x.min() - x.max() - np.log(channels), 0) if op.log else _hull(0, 1)
        case Lstm():
            return _hull(-1, 1)
        case Gru():
            return _hull(-1, 1, inputs[1])
    return _hull(*inputs) if op.moves_values else _hull(-LARGEST, LARGEST)


def _extremes(rows: np.ndarray) -> Bounds:
    return np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)


def _hull(*parts: Bounds | float) -> Bounds:
    """The same bounds for every channel."""
    return _extremes(np.concatenate([np.ravel(part) for part in parts])[:, None])
