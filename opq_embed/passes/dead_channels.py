"""Remove the channels that bounds prove to make no difference.

Weight decay leaves some networks with channels that are constant, or that no later layer reads. One
test finds both: replacing the channel by a constant must move no convolution that reads it by more
than rounding. The constant then goes into those layers' biases.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.ir.graph import Graph, Limits, Node, Op, Tensor
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.unary import Unary
from opq_embed.passes.bounds import Bounds, channel_bounds, is_padded
from opq_embed.passes.weights import select

TOLERANCE = 2.0**-17  # of a saturating tensor's range: half a step of int16, and 1/512 of one of int8
FLOAT_TOLERANCE = 2.0**-24  # of the bias, for an output with no known range: half a step of float32
_ROUNDS = 8  # each frees more only along a chain of layers that are read by dead channels alone


@dataclass(eq=False)
class _Family:
    """Tensors that must keep the same channels, as operators work on them channel by channel."""

    tensors: list[str]
    readers: list[Node] = field(default_factory=list)  # the convolutions in which the channels end
    is_fixed: bool = False


def remove_dead_channels(graph: Graph, limits: Mapping[str, Limits]) -> Graph:
    """`limits` are ranges that tensors are known to saturate at, as in fixed point. Inputs' are enough
    for a few layers, but bounds widen with depth, so give every range that is known.

    For any input, no layer's output moves by more than the tolerance in one round. Names are kept.
    """
    for _ in range(_ROUNDS):
        bounds = channel_bounds(graph, limits)
        kept: dict[str, np.ndarray] = {}
        # From the outputs backwards, so that rows about to be removed do not keep a channel alive.
        for family in reversed(_families(graph)):
            if not (live := _live_channels(graph, family, bounds, limits, kept)).all():
                kept |= {name: np.resize(live, graph.tensors[name].shape[-1]) for name in family.tensors}
        if not kept:
            break
        graph = _narrowed(graph, kept, bounds)
    return graph


def _families(graph: Graph) -> list[_Family]:
    """Those whose channels are free to change, in running order."""
    families = {name: _Family([name]) for name in graph.tensors}
    for name in (
        *graph.inputs,
        *graph.outputs,
        *(x for state in graph.states for x in (state.read, state.write)),
    ):
        families[name].is_fixed = True
    for node in graph.nodes:
        if isinstance(node.op, Conv):
            families[node.inputs[0]].readers.append(node)
        elif (
            isinstance(node.op, Depthwise | Pool | Unary | Binary | Reshape)
            and graph.tensors[node.outputs[0]].shape
        ):
            for name in node.inputs:
                if (1, *graph.tensors[name].shape)[-1] > 1 or not isinstance(node.op, Binary):
                    _join(families, name, node.outputs[0])
        else:
            for name in node.inputs + node.outputs:
                families[name].is_fixed = True
    in_order = dict.fromkeys(families[node.outputs[0]] for node in graph.nodes)
    return [
        family
        for family in in_order
        if not family.is_fixed and all(graph.tensors[name].shape for name in family.tensors)
    ]


def _join(families: dict[str, _Family], one: str, other: str) -> None:
    small, large = sorted((families[one], families[other]), key=lambda family: len(family.tensors))
    if small is not large:
        large.tensors += small.tensors
        large.readers += small.readers
        large.is_fixed |= small.is_fixed
        families |= dict.fromkeys(small.tensors, large)


def _live_channels(
    graph: Graph,
    family: _Family,
    bounds: Mapping[str, Bounds],
    limits: Mapping[str, Limits],
    kept: Mapping[str, np.ndarray],
) -> np.ndarray:
    channels = math.gcd(*(graph.tensors[name].shape[-1] for name in family.tensors))  # a flatten repeats them
    shares = [np.zeros((1, channels))]  # of each row's tolerance that each channel would use up
    for node in family.readers:
        assert isinstance(node.op, Conv)
        (source,), (result,) = node.inputs, node.outputs
        swing = np.abs(bounds[source] - _stand_ins(node.op, bounds[source])).max(axis=0)
        errors = (
            np.abs(node.op.weights).reshape(len(node.op.bias), -1, len(swing)).sum(axis=1, dtype=np.float64)
            * swing
        )
        errors = errors.reshape(len(errors), -1, channels).sum(axis=1)
        tolerance = _tolerance(node.op, graph.tensors[result], limits.get(result))
        shares.append((errors / tolerance[:, None])[kept.get(result, slice(None))])
    share = np.vstack(shares)
    order = np.argsort(share.max(axis=0), kind="stable")
    live = np.empty(channels, bool)
    live[order] = share[:, order].cumsum(axis=1).max(axis=0) > 1
    live[order[-1]] = True  # a tensor cannot be empty
    return live


def _stand_ins(op: Conv, bounds: Bounds) -> np.ndarray:
    """The constant to put for each channel. Beside zero padding, only zero adds the same to every pixel."""
    return np.zeros(bounds.shape[1]) if is_padded(op) else bounds.mean(axis=0)


def _tolerance(op: Conv, result: Tensor, saturation: Limits | None) -> np.ndarray:
    low, high = saturation or result.limits
    if math.isfinite(high - low):
        return np.full(len(op.bias), TOLERANCE * (high - low) + 1e-100)
    return FLOAT_TOLERANCE * np.abs(op.bias.astype(np.float64)) + 1e-100


def _narrowed(graph: Graph, kept: Mapping[str, np.ndarray], bounds: Mapping[str, Bounds]) -> Graph:
    tensors = dict(graph.tensors)
    for name, live in kept.items():
        tensor = tensors[name]
        constant = None if tensor.constant is None else np.ascontiguousarray(tensor.constant[..., live])
        tensors[name] = replace(tensor, shape=(*tensor.shape[:-1], int(live.sum())), constant=constant)

    def narrowed(node: Node) -> Op:
        op, source, result = node.op, node.inputs[0], node.outputs[0]
        if isinstance(op, Conv) and source in kept:
            dead = np.tile(np.where(kept[source], 0, _stand_ins(op, bounds[source])), op.window.taps)
            op = replace(op, bias=(op.bias + op.weights @ dead).astype(np.float32))
            op = select(op, columns=np.tile(kept[source], op.window.taps))
        if isinstance(op, Conv | Depthwise) and result in kept:
            return select(op, rows=kept[result])
        return Reshape(tensors[result].shape) if isinstance(op, Reshape) else op

    return replace(
        graph, tensors=tensors, nodes=tuple(replace(node, op=narrowed(node)) for node in graph.nodes)
    )
