"""With no samples: the layers that cannot be shown to take 8 bits without harm."""

import bisect
import functools
from dataclasses import replace

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.calibration import Calibration, work
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.rounding import Rounder
from opq_embed.fit.simulate import Runs, Simulation, with_weights
from opq_embed.ir.graph import Graph, Node, Shape
from opq_embed.ops.linear import LinearOp
from opq_embed.options import WIDTHS
from opq_embed.readers.samples import Samples

_WORK = 1e9  # for one run over the made-up inputs
_COUNTS = (4, 64)
_MOST_FEATURES = 1024


def harmed_layers(graph: Graph, rounder: Rounder, layers: list[str]) -> list[str]:
    """The fewest that must stay in float for the judge to pass the rest on made-up inputs."""
    weights = {name: rounder.round(name, WIDTHS[-1]) for name in layers}
    errors = {name: each.matrix.dequantize() - graph.layers[name].weights for name, each in weights.items()}
    first = _first_layers(graph)
    exposed = [
        node.name
        for node in first
        if node.name in errors and _may_meet_own_units(graph, node, errors[node.name])
    ]

    # Made-up inputs are real numbers, whatever type the source gives them.
    graph = replace(graph, tensors={name: replace(x, is_whole=False) for name, x in graph.tensors.items()})
    usual, quiet = _made_up(graph, first)
    # Each loudness has its own judge, or the variance of the loud would excuse noise on the quiet.
    hearings = [_Hearing(graph, usual, policy.ALLOWED_LOSS)]
    maps = [name for name in hearings[0].judge.quantities if graph.tensors[name].size > policy.MAP_VALUES]
    if len(maps) < len(graph.outputs):  # a map's errors count against a level that its loud parts set
        hearings.append(_Hearing(graph, quiet, policy.MADE_UP_MISS * policy.ALLOWED_LOSS))
    harm = _local_harm(graph, hearings[0].calibration.chosen.first(2), errors)
    ranked = sorted((name for name in layers if name not in exposed), key=harm.__getitem__, reverse=True)

    @functools.cache
    def passes(count: int) -> bool:
        simulation = Simulation(graph, {name: weights[name] for name in ranked[count:]})
        return all(each.passes(simulation) for each in hearings)

    return exposed + ranked[: 0 if passes(0) else bisect.bisect_left(range(len(ranked)), True, key=passes)]


class _Hearing:
    """A judge, and made-up inputs of one loudness."""

    def __init__(self, graph: Graph, samples: Samples, allowed_loss: float) -> None:
        self.calibration = Calibration(graph, samples, stream=bool(graph.states), varies=False)
        self.calibration.is_made_up = True
        self.judge, self._allowed_loss = Judge(graph, self.calibration), allowed_loss

    def passes(self, simulation: Simulation) -> bool:
        (score,) = self.judge.measure(self.calibration.for_probes(_COUNTS[1]), [simulation])
        allowed_strain = policy.MADE_UP_AIM if self.judge.unproved else policy.MADE_UP_MISS
        return score.strain <= allowed_strain and score.loss <= self._allowed_loss


def _first_layers(graph: Graph) -> list[Node]:
    """Those that meet the inputs before any other layer has."""
    raw, first = set(graph.inputs), []
    for node in graph.nodes:
        if raw.intersection(node.inputs) and node.name in graph.layers:
            first.append(node)
        elif raw.intersection(node.inputs):
            raw.update(node.outputs)
    return first


def _may_meet_own_units(graph: Graph, node: Node, errors: np.ndarray) -> bool:
    """A small column may be there for a large input, and a large bias for an offset that magnifies errors."""
    op, channels = node.op, graph.tensors[node.inputs[0]].channels
    if not isinstance(op, LinearOp):
        return False
    lost, whole = (each.squares_by_channel(channels) for each in (with_weights(op, errors, op.bias), op))
    return bool((lost > policy.COLUMN_ERROR**2 * whole).any() or np.abs(op.bias).max() > policy.LARGEST_BIAS)


def _made_up(graph: Graph, first: list[Node]) -> list[Samples]:
    """Noise with structure at every scale, about the level that the first layers expect.

    First of the size that they expect, and then quieter: that size is a guess, and a controller spends its
    time near rest, where what rounding does to the constant part of a layer's results does not shrink.
    """
    count, random = int(np.clip(_WORK / work(graph), *_COUNTS)), np.random.default_rng(0)
    sizes = [graph.tensors[name].size for name in graph.inputs]

    def as_inputs(rows: np.ndarray) -> list[np.ndarray]:
        parts = zip(np.split(rows, np.cumsum(sizes)[:-1], axis=1), graph.shapes(graph.inputs), strict=True)
        return [x.reshape(len(x), *shape).astype(np.float32) for x, shape in parts]

    def results(rows: np.ndarray) -> np.ndarray:
        """[samples, all that the first layers give]"""
        met = Simulation(graph).run(Runs([as_inputs(rows)]), [name for node in first for name in node.inputs])
        each = [node.op.run(*(met[name] for name in node.inputs))[0] for node in first] or [rows]
        return np.nan_to_num(np.hstack([y.reshape(len(y), -1) for y in each]).astype(np.float64))

    # Features may each have their own units. The values of an image or a signal share theirs.
    are_features = sum(sizes) <= _MOST_FEATURES and all(graph.weight_uses()[node.name] == 1 for node in first)
    directions = np.eye(sum(sizes)) if are_features else np.ones((1, sum(sizes)))
    at_zero = results(0 * directions[:1])
    slopes = results(directions) - at_zero
    lengths = np.linalg.norm(slopes, axis=1)
    units = np.divide(1, lengths, out=np.ones(len(lengths)), where=lengths > 0)
    # Training leaves a layer's results about zero, with a spread of about one.
    centre = (np.linalg.lstsq(slopes.T * units, -at_zero[0], rcond=1e-3)[0] * units) @ directions
    noise = np.array(
        [
            np.hstack([_pink(shape, random).ravel() for shape in graph.shapes(graph.inputs)])
            for _ in range(count)
        ]
    )
    noise *= units if are_features else 1
    spread = np.sqrt(results(centre + noise).var(axis=0).mean()) or 1
    shifts = 0 if are_features else random.normal(size=(count, 1))
    return [
        Samples("made-up inputs", tuple(as_inputs(centre + (noise + shifts) / (spread * quieter))), None)
        for quieter in (1, policy.MADE_UP_QUIETER)
    ]


def _pink(shape: Shape, random: np.random.Generator) -> np.ndarray:
    """With less power at higher frequencies along each long axis, as images and signals have."""
    x = random.normal(size=shape)
    for axis in (axis for axis, extent in enumerate(shape) if extent > 8 and extent < x.size):
        spectrum = np.moveaxis(np.fft.rfft(x, axis=axis), axis, -1)
        spectrum *= np.arange(1, spectrum.shape[-1] + 1) ** -0.75
        x = np.moveaxis(np.fft.irfft(spectrum, shape[axis]), -1, axis)
    return (x / np.sqrt(np.square(x).mean())).astype(np.float32)


def _local_harm(graph: Graph, runs: Runs, errors: dict[str, np.ndarray]) -> dict[str, float]:
    """The noise in each layer's own results, over their variance, for each weight that float would store."""
    nodes = [node for node in graph.nodes if node.name in errors]
    values, harm = Simulation(graph).run(runs, {name for node in nodes for name in node.inputs}), {}
    for node in nodes:
        op, inputs = graph.layers[node.name], [values[name] for name in node.inputs]
        exact, rough = (
            each.run(*inputs)[0] for each in (op, with_weights(op, op.weights + errors[node.name], op.bias))
        )
        variance = exact.reshape(-1, exact.shape[-1]).var(axis=0, dtype=np.float64).mean()
        harm[node.name] = float(
            np.square(rough - exact, dtype=np.float64).mean() / (variance + 1e-300) / op.weights.size
        )
    return harm
