"""Loops with a fixed number of steps, which is how TensorFlow's converters write many GRUs and LSTMs.

Unrolling would store the weights once for each step. So a loop is first traced on its own, and if it
computes what a recurrent layer with the same weights does, it becomes that layer. The test is numerical,
and so holds however the gates are spelt. It is sound because the trace may only hold analytic
functions, and two of those that agree at random points agree everywhere.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.execute import run_graph
from opq_embed.ir.graph import UNLIMITED, Node
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.pool import Pool
from opq_embed.ops.unary import Unary
from opq_embed.readers import recurrent
from opq_embed.readers.constants import real
from opq_embed.readers.values import Activation, Network, Value, reshape

_ANALYTIC = (Binary("add"), Binary("subtract"), Binary("multiply"), Unary("sigmoid"), Unary("tanh"))

Layer = Callable[..., list[Value]]  # of the sequence and the initial state


@dataclass(frozen=True)
class Loop:
    """Both functions take the values that are carried from step to step."""

    condition: Callable[[list[Any]], Any]
    body: Callable[[list[Any]], list[Any]]

    def continues(self, carried: list[Any]) -> bool:
        again = self.condition(carried)
        if not isinstance(again, np.ndarray):
            raise InputError("how often it loops is not known at compile time")
        return bool(again.item())

    def unrolled(self, carried: list[Any]) -> list[Any]:
        while self.continues(carried):
            carried = self.body(carried)
        return carried

    def as_layer(self, carried: list[Any]) -> Callable[[], list[Any]] | None:
        """What builds the loop's results from one recurrent layer, if one gives them."""
        if not all(isinstance(x, Value) for x in carried) or not self.continues(carried):
            return None
        sequences, changing = self._roles(carried)
        if len(sequences) != 1 or carried[sequences[0]].ndim != 3 or not changing:
            return None
        unknown = [index for index in sequences + changing if carried[index].size]
        network, starts = _traced(carried, unknown)
        second = self.body(starts)
        if not (layers := list(_candidates(network, starts[sequences[0]].tensor))):
            return None
        ends = self.unrolled(second)
        watched = [values[index] for values in (second, ends) for index in changing]
        if not _is_analytic(network) or not all(isinstance(y, Activation) for y in watched):
            return None

        rng = np.random.default_rng(0)
        trial = {i: rng.uniform(-1, 1, carried[i].shape).astype(np.float32) for i in unknown}
        trace = network.builder.finish([network.tensor(y) for y in watched])
        results, _ = run_graph(trace, [x[None] for x in trial.values()])
        first, last = dict(zip(changing, results, strict=False)), results[len(changing) :]
        states = [index for index in changing if carried[index].ndim == 2][:2]
        for (count, layer), order in itertools.product(layers, itertools.permutations(states)):
            x, *initial = (trial[index] for index in (*sequences, *order))
            # A long sequence forgets its initial state, so the first step is compared as well.
            if count != len(order) or not _matches(layer, [x[:1], *initial], [first[i] for i in order]):
                continue
            if picks := _matches(layer, [x, *initial], last):
                unchanged = [carried[i] if isinstance(y, Activation) else y for i, y in enumerate(ends)]
                chosen = {i: (pick, ends[i].shape) for i, pick in zip(changing, picks, strict=True)}
                return partial(_build, layer, [carried[i] for i in (*sequences, *order)], unchanged, chosen)
        return None

    def _roles(self, carried: list[Any]) -> tuple[list[int], list[int]]:
        """Which are activations that every step passes on, and which are real values that a step changes."""
        activations = [index for index, x in enumerate(carried) if isinstance(x, Activation)]
        _, probes = _traced(carried, activations)
        changing = [
            index
            for index, (x, y) in enumerate(zip(probes, self.body(probes), strict=True))
            if x is not y and (isinstance(x, Activation) or real(x).dtype.kind == "f")
        ]
        return [index for index in activations if index not in changing], changing


def _traced(carried: Sequence[Any], unknown: Sequence[int]) -> tuple[Network, list[Any]]:
    """The same values in a network of their own, in which some are its inputs."""
    network = Network()
    inputs = {
        index: network.activation(network.builder.input("x", carried[index].shape)) for index in unknown
    }
    return network, [inputs.get(index, x) for index, x in enumerate(carried)]


def _is_analytic(network: Network) -> bool:
    def allowed(node: Node) -> bool:
        is_linear = isinstance(node.op, Conv) or (node.op.moves_values and not isinstance(node.op, Pool))
        return is_linear or node.op in _ANALYTIC

    builder = network.builder
    return all(map(allowed, builder.nodes)) and all(x.limits == UNLIMITED for x in builder.tensors.values())


def _candidates(network: Network, sequence: str) -> Iterator[tuple[int, Layer]]:
    """The layers that have the weights of one traced step, each with its number of states."""
    tensors, from_state = network.builder.tensors, set(network.builder.inputs) - {sequence}
    weights: dict[bool, list[Conv]] = {False: [], True: []}  # by whether they multiply the state
    offsets: dict[bool, list[np.ndarray]] = {False: [], True: []}
    for node in network.builder.nodes:
        if is_recurrent := bool(from_state.intersection(node.inputs)):
            from_state.update(node.outputs)
        if isinstance(node.op, Conv):
            weights[is_recurrent].append(node.op)
        elif node.op == Binary("add") and (constant := tensors[node.inputs[1]].constant) is not None:
            offsets[is_recurrent].append(constant.ravel())
    if any(len({op.weights.shape[1] for op in ops}) != 1 for ops in weights.values()):
        return

    def affine(is_recurrent: bool) -> tuple[np.ndarray, np.ndarray]:
        bias = np.concatenate([op.bias for op in weights[is_recurrent]])
        added = np.concatenate([np.zeros(0, np.float32), *offsets[is_recurrent]])
        return np.vstack([op.weights for op in weights[is_recurrent]]), bias + (
            added if added.size == bias.size else 0
        )

    (inward, inward_bias), (across, across_bias) = affine(False), affine(True)
    if len(inward) == len(across) == 4 * across.shape[1]:
        yield 2, lambda x, *states: recurrent.lstm(x, (inward, inward_bias + across_bias), across, *states)
    if len(inward) == len(across) == 3 * across.shape[1]:
        for resets_last in (True, False):
            yield 1, partial(_gru, (inward, inward_bias), (across, across_bias), resets_last)


def _gru(
    inward: recurrent.Affine, across: recurrent.Affine, resets_last: bool, x: Value, hidden: Value
) -> list[Value]:
    return recurrent.gru(x, inward, across, hidden, False, resets_last)


def _matches(layer: Layer, inputs: list[np.ndarray], expected: list[np.ndarray]) -> list[int] | None:
    """Which of the layer's results each expected array is."""
    try:
        results = [np.asarray(y).ravel() for y in layer(*inputs)]
    except InputError:
        return None
    found = [
        [
            index
            for index, y in enumerate(results)
            if y.size == wanted.size and np.allclose(y, wanted.ravel(), 1e-4, 1e-5)
        ]
        for wanted in expected
    ]
    return [each[0] for each in found] if all(found) else None


def _build(
    layer: Layer, operands: list[Value], results: list[Any], chosen: dict[int, tuple[int, Any]]
) -> list[Any]:
    outputs = layer(*operands)
    return [
        reshape(outputs[chosen[index][0]], chosen[index][1]) if index in chosen else y
        for index, y in enumerate(results)
    ]
