"""Loops with a fixed number of steps, which is how TensorFlow's converters write recurrent layers.

A loop is first traced on its own, and if it computes what a recurrent layer with the same weights does, it
becomes that layer. The test is numerical, and so holds however the gates are spelt. It is sound because the
trace may only hold analytic functions, and two of those that agree at random points agree everywhere. A mask
is tried both ways at every step. The one other function allowed is a plain RNN's ReLU.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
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
from opq_embed.ops.select import Select
from opq_embed.ops.unary import Unary
from opq_embed.readers import layers, moves, recurrent
from opq_embed.readers.constants import finite, real
from opq_embed.readers.values import Activation, Network, Value, reshape

_ANALYTIC = (Binary("add"), Binary("subtract"), Binary("multiply"), Unary("sigmoid"), Unary("tanh"))
_RELU = 0.0, math.inf

Layer = Callable[..., list[Value]]  # of the sequence and each initial state, and with the keyword `mask`


@dataclass(frozen=True)
class Loop:
    """Both functions take the values that are carried from step to step."""

    condition: Callable[[list[Any]], Any]
    body: Callable[[list[Any]], list[Any]]
    booleans: Collection[int] = ()  # which of them are, by their type in the source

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
        passed_on, changing = self._roles(carried)
        masks = [index for index in passed_on if index in self.booleans]
        sequences = [index for index in passed_on if index not in masks]
        if len(sequences) != 1 or len(masks) > 1 or carried[sequences[0]].ndim != 3 or not changing:
            return None
        unknown = [index for index in passed_on + changing if carried[index].size]
        network, starts = _traced(carried, unknown)
        second = self.body(starts)
        trace = _Trace(network, starts[sequences[0]].tensor, [starts[index].tensor for index in masks])
        if not (candidates := list(trace.candidates())):
            return None
        ends = self.unrolled(second)
        watched = [values[index] for values in (second, ends) for index in changing]
        if not trace.is_analytic() or not all(isinstance(y, Activation) for y in watched):
            return None

        graph = network.builder.finish([network.tensor(y) for y in watched])
        trials = _trials({index: carried[index] for index in unknown}, masks, 100 if trace.has_relu() else 1)
        results, _ = run_graph(graph, list(trials.values()))
        first, last = dict(zip(changing, results, strict=False)), results[len(changing) :]
        states = [index for index in changing if carried[index].ndim == 2][:3]
        for count, layer in candidates:
            for order in itertools.permutations(states, count):
                x, initial, mask = ([trials[i] for i in each] for each in (sequences, order, masks))
                # A long sequence forgets its initial state, so the first step is compared as well.
                start = [x[0][:, :1], *initial, *(each[:, :1] for each in mask)]
                run = partial(_results, layer, count)
                if _matches(run, start, [first[i] for i in order]) and (
                    picks := _matches(run, x + initial + mask, last)
                ):
                    unchanged = [carried[i] if isinstance(y, Activation) else y for i, y in enumerate(ends)]
                    chosen = {i: (pick, ends[i].shape) for i, pick in zip(changing, picks, strict=True)}
                    return partial(
                        _build, run, [carried[i] for i in (*sequences, *order, *masks)], unchanged, chosen
                    )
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


def _trials(carried: dict[int, Value], masks: Collection[int], reach: float) -> dict[int, np.ndarray]:
    """Two samples of each value. The second has the opposite mask, and activations out to `reach`."""
    rng = np.random.default_rng(0)

    def samples(index: int, x: Value) -> list[np.ndarray]:
        if index in masks:
            truths = rng.random(x.shape) < 0.5
            return [truths, ~truths]
        return [rng.uniform(-n, n, x.shape) if isinstance(x, Activation) else finite(x) for n in (1, reach)]

    return {index: np.array(samples(index, x), np.float32) for index, x in carried.items()}


@dataclass(frozen=True)
class _Trace:
    """Of as many steps as have been run so far."""

    network: Network
    sequence: str
    masks: list[str]

    def nodes(self) -> Iterator[tuple[Node, bool]]:
        """Those that compute on more than the mask, and whether each is a choice by it."""
        builder = self.network.builder
        settled = {*self.masks, *(name for name, x in builder.tensors.items() if x.constant is not None)}
        for node in builder.nodes:
            if settled.issuperset(node.inputs):
                settled.update(node.outputs)
            else:
                yield node, isinstance(node.op, Select) and node.inputs[0] in settled

    def limits(self) -> set[tuple[float, float]]:
        return {self.network.builder.tensors[node.outputs[0]].limits for node, _ in self.nodes()}

    def has_relu(self) -> bool:
        return _RELU in self.limits()

    def is_analytic(self) -> bool:
        def is_linear(node: Node) -> bool:
            return isinstance(node.op, Conv) or (node.op.passes_values and not isinstance(node.op, Pool))

        allowed = (is_choice or is_linear(node) or node.op in _ANALYTIC for node, is_choice in self.nodes())
        return all(allowed) and self.limits() <= {UNLIMITED, _RELU}

    def candidates(self) -> Iterator[tuple[int, Layer]]:
        """The layers that have the weights of one traced step, each with its number of states."""
        builder = self.network.builder
        from_state = set(builder.inputs) - {self.sequence, *self.masks}
        weights: dict[bool, list[Conv]] = {False: [], True: []}  # by whether they multiply the state
        offsets: dict[bool, list[np.ndarray]] = {False: [], True: []}
        for node, _ in self.nodes():
            if is_recurrent := bool(from_state.intersection(node.inputs)):
                from_state.update(node.outputs)
            if isinstance(node.op, Conv):
                weights[is_recurrent].append(node.op)
            elif (
                node.op == Binary("add")
                and (constant := builder.tensors[node.inputs[1]].constant) is not None
            ):
                offsets[is_recurrent].append(constant.ravel())
        if any(len({op.weights.shape[1] for op in ops}) != 1 for ops in weights.values()):
            return

        def affine(is_recurrent: bool) -> tuple[np.ndarray, np.ndarray]:
            bias = np.concatenate([op.bias for op in weights[is_recurrent]])
            added = np.concatenate([np.zeros(0, np.float32), *offsets[is_recurrent]])
            matrix = np.vstack([op.weights for op in weights[is_recurrent]])
            return matrix, bias + (added if added.size == bias.size else 0)

        (inward, inward_bias), (across, across_bias) = affine(False), affine(True)
        gates = len(across) / across.shape[1] if len(inward) == len(across) else 0
        if gates == 1:
            function = "relu" if self.has_relu() else "tanh"
            yield 1, partial(recurrent.rnn, (inward, inward_bias + across_bias), across, function=function)
        if gates == 4 and not self.has_relu():
            yield 2, partial(recurrent.lstm, (inward, inward_bias + across_bias), across)
        if gates == 3 and not self.has_relu():
            for resets_last in (True, False):
                both = (inward, inward_bias), (across, across_bias)
                yield 1, partial(recurrent.gru, *both, linear_before_reset=resets_last)


def _results(layer: Layer, states: int, x: Value, *others: Value) -> list[Value]:
    """All that a loop may keep of a layer. Keras can also give zeros for the steps that are masked."""
    if len(others) == states:
        return layer(x, *others)
    mask = reshape(others[-1], x.shape[:2])
    results = layer(x, *others[:states], mask=mask)
    zeroed = layers.binary("multiply", results[0], moves.unsqueeze(mask, -1))
    return [*results, zeroed, moves.take(zeroed, 0, np.array(-1))]


def _matches(run: Layer, inputs: list[np.ndarray], expected: list[np.ndarray]) -> list[int] | None:
    """Which of the layer's results each expected array is, for every sample."""
    try:
        samples = [run(*each) for each in zip(*inputs, strict=True)]
    except InputError:
        return None

    def is_same(y: Any, wanted: np.ndarray) -> bool:
        tolerance = 3e-5 * max(np.abs(wanted).max(), 1)
        return y.size == wanted.size and bool(np.abs(y.ravel() - wanted.ravel()).max() <= tolerance)

    found = [
        [index for index, ys in enumerate(zip(*samples, strict=True)) if all(map(is_same, ys, wanted))]
        for wanted in expected
    ]
    return [each[0] for each in found] if all(found) else None


def _build(
    run: Layer, operands: list[Value], results: list[Any], chosen: dict[int, tuple[int, Any]]
) -> list[Any]:
    outputs = run(*operands)
    return [
        reshape(outputs[chosen[index][0]], chosen[index][1]) if index in chosen else y
        for index, y in enumerate(results)
    ]
