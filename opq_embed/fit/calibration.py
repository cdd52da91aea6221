"""Dividing the samples between fitting and judging, within bounds on time and memory."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from opq_embed.fit.inputs import survey_inputs
from opq_embed.fit.simulate import Runs, Simulation, joined
from opq_embed.ir.graph import Graph
from opq_embed.readers.samples import Samples

FEWEST_TO_JUDGE = 8  # different samples; with fewer, none are kept back
_FITTING_WORK = 8e9  # in the units of `work`: about a second for one run over them all
_SAMPLE_COUNTS = (192, 4096)  # whatever the work
_HELD_ELEMENTS = 1 << 26  # of live tensors, over all the samples in the fitting
_PROBING_WORK = 3e10  # over all the variants together
_PROBING_COUNTS = (12, 256)
_MOST_KEPT_BACK = 512
_RANGE_FACTOR = 4  # ranges see up to this many times the samples that weights are fitted to
_SEGMENT_STEPS = 1024  # a longer stream is cut into segments, which run side by side
_JUDGED_STEPS = 64


def work(graph: Graph) -> float:
    """The rough cost of one sample in numpy, counted in multiply-accumulates."""
    uses = graph.weight_uses()
    products = sum(op.weights.size * uses[name] for name, op in graph.layers.items())
    return (
        1 + products + 32 * sum(tensor.size for tensor in graph.tensors.values() if tensor.constant is None)
    )


def affordable_probes(graph: Graph, probes: int) -> int:
    """On how many samples to run each of several variants of a model."""
    return int(np.clip(_PROBING_WORK / (work(graph) * max(probes, 1)), *_PROBING_COUNTS))


def _live_elements(graph: Graph) -> int:
    live, most = set(graph.sources), 1
    for node in graph.nodes:
        live |= set(node.outputs)
        most = max(most, sum(graph.tensors[name].size for name in live))
        live -= graph.last_used_by(node)
    return most


class Calibration:
    """`fitting` is one step, with the float model's state. `kept_back` is None if the samples are too few."""

    def __init__(self, graph: Graph, samples: Samples, stream: bool) -> None:
        self.graph, self.samples, self.stream = graph, samples, stream
        self.survey = survey_inputs(graph, samples)
        affordable = int(np.clip(_FITTING_WORK / work(graph), *_SAMPLE_COUNTS))
        count = min(affordable, max(2 * FEWEST_TO_JUDGE, _HELD_ELEMENTS // _live_elements(graph)))
        self.kept_back: Runs | None = None
        self._others = np.zeros(0, int)  # samples that only ranges see
        if stream:
            self._split_stream(count)
        else:
            self._split_samples(count)

    def _split_samples(self, count: int) -> None:
        order = np.random.default_rng(0).permutation(self.survey.usual)
        self._others = np.sort(order[count : count * _RANGE_FACTOR])
        inputs = self.samples.take(np.sort(order[:count]))
        # A copy of a fitted sample among those kept back would flatter the fit.
        self.chosen = Runs([inputs]).select(np.random.default_rng(1).permutation(_distinct(inputs)))
        total = self.chosen.lanes
        kept = min(math.ceil(total / 4), _MOST_KEPT_BACK) if total >= FEWEST_TO_JUDGE else 0
        self.fitting = self.chosen.select(slice(kept, None))
        if kept:
            self.kept_back = self.chosen.select(slice(kept))

    def _split_stream(self, count: int) -> None:
        total = len(self.samples)
        used = min(total, count)
        lanes = math.ceil(used / _SEGMENT_STEPS)
        length = used // lanes
        starts = np.linspace(0, total - length, lanes).astype(int)
        inputs = self.samples.take((starts[:, None] + np.arange(length)).ravel())
        inputs = [
            np.clip(x, *self.survey.extremes[name]) for name, x in zip(self.graph.inputs, inputs, strict=True)
        ]
        self.chosen = self._carried(inputs, lanes)
        position = np.arange(length * lanes).reshape(length, lanes)
        kept = math.ceil(length / 4) if len(_distinct(inputs)) >= FEWEST_TO_JUDGE else 0
        if kept:
            pieces = math.ceil(kept / _JUDGED_STEPS)
            kept -= kept % pieces
            steps = [
                self.chosen.select(each.ravel()) for each in np.stack(np.split(position[-kept:], pieces), 1)
            ]
            self.kept_back = Runs([step.steps[0] for step in steps], steps[0].state)
        self.fitting = self.chosen.select(position[: length - kept].ravel())

    def _carried(self, inputs: list[np.ndarray], lanes: int) -> Runs:
        """Consecutive samples as one step, each with the state that it meets. Time is the slower axis."""
        by_step = [x.reshape(lanes, -1, *x.shape[1:]).swapaxes(0, 1) for x in inputs]
        runs = Runs([list(step) for step in zip(*by_step, strict=True)])
        state = joined(list(Simulation(self.graph).trace(runs, [each.read for each in self.graph.states])))
        return Runs([[x.reshape(-1, *x.shape[2:]) for x in by_step]], state)

    def for_probes(self, count: int) -> Runs:
        """Those kept back come first. A stream has only those, as only they run with the state fed back."""
        return (self.kept_back if self.stream and self.kept_back else self.chosen).first(count)

    def for_ranges(self) -> Iterator[Runs]:
        yield self.chosen
        if self.graph.states and not self.stream:
            # The firmware may well not reset between runs, and must not saturate if it does not.
            yield self._carried(self.chosen.select(slice(_SEGMENT_STEPS // 4)).steps[0], 1)
        size = max(self.chosen.lanes, 2 * FEWEST_TO_JUDGE)
        for start in range(0, len(self._others), size):
            yield Runs([self.samples.take(self._others[start : start + size])])


def _distinct(inputs: list[np.ndarray]) -> np.ndarray:
    digests = [
        hashlib.blake2b(b"".join(x.tobytes() for x in sample)).digest()
        for sample in zip(*inputs, strict=True)
    ]
    return np.sort(np.unique(digests, return_index=True)[1])
