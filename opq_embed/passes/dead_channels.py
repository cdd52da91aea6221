"""Remove the channels that bounds prove to make no difference.

Weight decay leaves some networks with channels that are constant, or that no later layer reads. One
test finds both: replacing the channel by a constant must move no convolution that reads it by more
than rounding. The constant then goes into those layers' biases.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.ir.bounds import Bounds
from opq_embed.ir.graph import Graph, Interval, Node, Op, Tensor
from opq_embed.ops.linear import LinearOp
from opq_embed.passes.bounds import channel_bounds

TOLERANCE = 2.0**-17  # of a saturating tensor's range: half a step of int16, and 1/512 of one of int8
FLOAT_TOLERANCE = 2.0**-24  # of the bias, for an output with no known range: half a step of float32
_ROUNDS = 8  # each frees more only along a chain of layers that are read by dead channels alone


@dataclass(eq=False)
class _Bundle:
    """Tensors that must keep the same channels, as operators work on them channel by channel."""

    tensors: list[str]
    readers: list[Node] = field(default_factory=list)  # the convolutions in which the channels end
    is_fixed: bool = False


def remove_dead_channels(graph: Graph, ranges: Mapping[str, Interval]) -> Graph:
    """`ranges` are those that tensors are known to saturate at, as in fixed point. Inputs' are enough
    for a few layers, but bounds widen with depth, so give every range that is known.

    For any input, no layer's output moves by more than the tolerance in one round. Names are kept.
    """
    for _ in range(_ROUNDS):
        bounds = channel_bounds(graph, ranges)
        kept: dict[str, np.ndarray] = {}
        # From the outputs backwards, so that rows about to be removed do not keep a channel alive.
        for bundle in reversed(_bundles(graph)):
            if not (live := _live_channels(graph, bundle, bounds, ranges, kept)).all():
                kept |= {name: np.resize(live, graph.tensors[name].shape[-1]) for name in bundle.tensors}
        if not kept:
            break
        graph = _narrowed(graph, kept, bounds)
    return graph


def _bundles(graph: Graph) -> list[_Bundle]:
    """Those whose channels are free to change, in running order."""
    ports = {*graph.sources, *graph.results}
    bundles = {
        name: _Bundle([name], is_fixed=name in ports or not x.shape) for name, x in graph.tensors.items()
    }
    for node in graph.nodes:
        if node.op.sums_channels:
            bundles[node.inputs[0]].readers.append(node)
        elif (node.op.is_channelwise or node.op.is_elementwise) and graph.tensors[node.outputs[0]].shape:
            for name in node.inputs:
                if graph.tensors[name].channels > 1 or len(node.inputs) == 1:  # else it is broadcast
                    _join(bundles, name, node.outputs[0])
        else:
            for name in node.inputs + node.outputs:
                bundles[name].is_fixed = True
    in_order = dict.fromkeys(bundles[node.outputs[0]] for node in graph.nodes)
    return [bundle for bundle in in_order if not bundle.is_fixed]


def _join(bundles: dict[str, _Bundle], one: str, other: str) -> None:
    small, large = sorted((bundles[one], bundles[other]), key=lambda bundle: len(bundle.tensors))
    if small is not large:
        large.tensors += small.tensors
        large.readers += small.readers
        large.is_fixed |= small.is_fixed
        bundles |= dict.fromkeys(small.tensors, large)


def _live_channels(
    graph: Graph,
    bundle: _Bundle,
    bounds: Mapping[str, Bounds],
    ranges: Mapping[str, Interval],
    kept: Mapping[str, np.ndarray],
) -> np.ndarray:
    channels = math.gcd(*(graph.tensors[name].shape[-1] for name in bundle.tensors))  # a flatten repeats them
    shares = [np.zeros((1, channels))]  # of each row's tolerance that each channel would use up
    for node in bundle.readers:
        assert isinstance(node.op, LinearOp)
        (source,), (result,) = node.inputs, node.outputs
        swing = np.abs(bounds[source] - _stand_ins(node.op, bounds[source])).max(axis=0)
        errors = (
            np.abs(node.op.weights).reshape(len(node.op.bias), -1, len(swing)).sum(axis=1, dtype=np.float64)
            * swing
        )
        errors = errors.reshape(len(errors), -1, channels).sum(axis=1)
        tolerance = _tolerance(node.op, graph.tensors[result], ranges.get(result))
        shares.append((errors / tolerance[:, None])[kept.get(result, slice(None))])
    share = np.vstack(shares)
    order = np.argsort(share.max(axis=0), kind="stable")
    live = np.empty(channels, bool)
    live[order] = share[:, order].cumsum(axis=1).max(axis=0) > 1
    live[order[-1]] = True  # a tensor cannot be empty
    return live


def _stand_ins(op: LinearOp, bounds: Bounds) -> np.ndarray:
    """The constant to put for each channel. Beside zero padding, only zero adds the same to every pixel."""
    return np.zeros(bounds.shape[1]) if op.is_padded else bounds.mean(axis=0)


def _tolerance(op: LinearOp, result: Tensor, saturation: Interval | None) -> np.ndarray:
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
        if isinstance(op, LinearOp) and op.sums_channels and source in kept:
            dead = np.tile(np.where(kept[source], 0, _stand_ins(op, bounds[source])), op.window.taps)
            op = op.select(columns=np.tile(kept[source], op.window.taps), bias=op.bias + op.weights @ dead)
        return op.narrowed(kept[result], tensors[result].shape) if result in kept else op

    return replace(
        graph, tensors=tensors, nodes=tuple(replace(node, op=narrowed(node)) for node in graph.nodes)
    )
