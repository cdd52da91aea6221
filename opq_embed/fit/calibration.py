"""Dividing the samples between fitting and judging, within bounds on time and memory."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.inputs import survey_inputs
from opq_embed.fit.simulate import Runs, Simulation, joined
from opq_embed.fit.variants import at_other_loudness, is_logarithmic, sound_inputs, with_other_masks
from opq_embed.ir.execute import Values
from opq_embed.ir.graph import Graph
from opq_embed.readers.samples import SampleArray, Samples

_FITTING_WORK = 8e9  # in the units of `work`: about a second for one run over them all
_SAMPLE_COUNTS = (192, 4096)  # whatever the work
_HELD_ELEMENTS = 1 << 26  # of live tensors, over all the samples in the fitting
_PROBING_WORK = 3e10  # over all the variants together
_PROBING_COUNTS = (12, 256)
_MOST_KEPT_BACK = 512
_RANGE_FACTOR = 4  # ranges see up to this many times the samples that weights are fitted to
_SEGMENT_STEPS = 1024  # a longer stream is cut into segments, which run side by side
_JUDGED_STEPS = 256
_HELD_STEPS = 64  # for which an unusual input is held, so that the state builds up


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


def live_elements(graph: Graph, doubled: Collection[str] = ()) -> int:
    """The most that are needed at once."""
    live, most = set(graph.sources), 1
    for node in graph.nodes:
        live |= set(node.outputs)
        most = max(most, sum(graph.tensors[name].size * (1 + (name in doubled)) for name in live))
        live -= graph.last_used_by(node)
    return most


class Calibration:
    """`fitting` is one step, with the float model's state. `trials` are kept back, if there are enough.

    A model with state is fitted and judged on the samples as a stream. Unless `stream` says that they are
    one, it also meets each of them afresh, or with the state that `states` gives for it. Unless `varies`
    is false, the samples' variants count too.
    """

    is_made_up = False

    def __init__(
        self,
        graph: Graph,
        samples: Samples,
        stream: bool,
        states: Mapping[str, SampleArray] | None = None,
        varies: bool = True,
    ) -> None:
        self.graph, self.samples, self.stream, self._states = graph, samples, stream, states or {}
        self.inputs, self._oddness = survey_inputs(graph, samples)
        affordable = int(np.clip(_FITTING_WORK / work(graph), *_SAMPLE_COUNTS))
        count = min(affordable, max(2 * policy.FEWEST_SAMPLES, _HELD_ELEMENTS // live_elements(graph)))
        self.trials: list[Runs] = []
        self._others = np.zeros(0, int)  # samples that only ranges see
        splits = [self._split_stream] * bool(graph.states) + [self._split_samples] * (not stream)
        parts = [split(count // len(splits)) for split in splits]
        self.chosen = _side_by_side([chosen for chosen, _, _ in parts])
        self.fitting = _side_by_side([fitting for _, fitting, _ in parts])
        # Targets go with the samples as they were meant to be run.
        runs, _, indices = parts[0 if not self._states else -1]
        labels, targets = (None if y is None else y[indices] for y in (samples.labels, samples.targets))
        self.labelled = runs, labels, targets
        self.fitted_count, self.kept_count = len(self.fitting), sum(map(len, self.trials))  # of real samples
        self._other_loudness: list[Runs] = []
        if varies:
            self._add_variants()

    def _add_variants(self) -> None:
        graph = self.graph
        if masks := [name for name, each in self.inputs.items() if each.is_mask and each.is_constant]:
            self.chosen, self.fitting = (
                _side_by_side([each, with_other_masks(graph, masks, each)])
                for each in (self.chosen, self.fitting)
            )
            self.trials += [with_other_masks(graph, masks, each) for each in self.trials]
        if sounds := sound_inputs(graph):
            self._other_loudness = [at_other_loudness(graph, self.inputs, self.chosen)]
            for name in sounds:
                self.inputs[name].observer.add(self._other_loudness[0].steps[0][graph.inputs.index(name)])
            if is_logarithmic(graph):  # otherwise the loudest would drown all others in the fit
                some = self.fitting.first(len(self.fitting) // 4)
                self.fitting = _side_by_side([self.fitting, at_other_loudness(graph, self.inputs, some)])

    def _take(self, indices: np.ndarray) -> Runs:
        """Each with the state that it is given, or else the first."""
        state = {
            each.read: np.array(self._states[each.read][indices], np.float32)
            if each.read in self._states
            else np.broadcast_to(each.initial, (len(indices), *each.initial.shape))
            for each in self.graph.states
        }
        return Runs([self.samples.take(indices)], state)

    def _split_samples(self, count: int) -> tuple[Runs, Runs, np.ndarray]:
        random, by_oddness = np.random.default_rng(0), np.argsort(-self._oddness, kind="stable")
        # However large the file, its most unusual samples are seen.
        oddest = min(len(by_oddness) - count, count // 16) if len(by_oddness) > count else 0
        order = np.concatenate([by_oddness[:oddest], random.permutation(by_oddness[oddest:])])
        self._others, indices = np.sort(order[count : count * _RANGE_FACTOR]), np.sort(order[:count])
        runs = self._take(indices)
        # A copy of a fitted sample among those kept back would flatter the fit.
        lanes = _distinct(runs.steps[0])
        # They are dealt out by how unusual they are, so that a rare kind is both fitted and judged.
        lanes = lanes[np.argsort(-self._oddness[indices[lanes]], kind="stable")]
        period = max(4, math.ceil(len(lanes) / _MOST_KEPT_BACK))
        is_kept = (np.arange(len(lanes)) % period == 1) & (len(lanes) >= policy.FEWEST_SAMPLES)
        # Probes take the first few, which must be a fair choice, and the most unusual with them.
        kept = np.concatenate([lanes[is_kept][:2], random.permutation(lanes[is_kept][2:])])
        lanes = np.concatenate([kept, random.permutation(lanes[~is_kept])])
        chosen = runs.select(lanes)
        self.trials += [chosen.select(slice(len(kept)))] * bool(len(kept))
        return chosen, chosen.select(slice(len(kept), None)), indices[lanes]

    def _split_stream(self, count: int) -> tuple[Runs, Runs, np.ndarray]:
        total = len(self.samples)
        lanes = math.ceil(min(total, count) / _SEGMENT_STEPS)
        length = min(total, count) // lanes
        starts = np.linspace(0, total - length, lanes).astype(int)
        indices = (np.arange(length)[:, None] + starts).ravel()  # time is the slower axis
        self._others = np.argsort(-self._oddness, kind="stable")[: count // 16]
        inputs = self.samples.take(indices)
        steps = [[x[at : at + lanes] for x in inputs] for at in range(0, len(indices), lanes)]
        chosen = self._carried(Runs(steps, self._take(starts).state))
        position = np.arange(length * lanes).reshape(length, lanes)
        kept = math.ceil(length / 4) if len(_distinct(inputs)) >= policy.FEWEST_SAMPLES else 0
        if kept:
            pieces = math.ceil(kept / _JUDGED_STEPS)
            kept -= kept % pieces
            judged = [chosen.select(each.ravel()) for each in np.stack(np.split(position[-kept:], pieces), 1)]
            self.trials.append(Runs([step.steps[0] for step in judged], judged[0].state))
        return chosen, chosen.select(position[: length - kept].ravel()), indices

    def _carried(self, runs: Runs) -> Runs:
        """A stream as one step, each sample with the state that it meets."""
        state = joined(list(Simulation(self.graph).trace(runs, [each.read for each in self.graph.states])))
        return Runs([[np.concatenate(each) for each in zip(*runs.steps, strict=True)]], state)

    def for_probes(self, count: int) -> list[Runs]:
        """Those kept back come first. With state there are only those, as only they feed it back."""
        return [
            runs.first(count)
            for runs in (self.trials if self.graph.states and self.trials else [self.chosen])
        ]

    def for_ranges(self) -> Iterator[Runs]:
        yield self.chosen
        yield from self._other_loudness
        size = max(self.chosen.lanes, 2 * policy.FEWEST_SAMPLES)
        for start in range(0, len(self._others), size):
            yield self._take(self._others[start : start + size])

    @cached_property
    def unusual(self) -> Runs:
        """Made-up inputs beyond the samples: stretched, with one value far out, and shuffled."""
        random, some = np.random.default_rng(0), self.chosen.first(affordable_probes(self.graph, 16))
        stretch = policy.STRETCH * max(1, policy.ENOUGH_SAMPLES / len(self.chosen))
        kinds: list[list[np.ndarray]] = [[], [], []]
        for name, x, seen in zip(self.graph.inputs, some.steps[0], self.chosen.steps[0], strict=True):
            low, high = self.inputs[name].bounds
            mean, reach = seen.mean(axis=0), high - low if high < np.inf else np.ptp(seen, axis=0) / 2
            spikes = np.eye(1, x[0].size, dtype=np.float32) * random.choice([-1, 1], (len(x), 1))
            spikes = random.permuted(spikes, axis=1).reshape(x.shape)
            made_up = (
                mean + stretch * (x - mean),
                x + stretch * spikes * reach,
                random.permuted(x, axis=0),
            )
            for kind, values in zip(kinds, made_up, strict=True):
                values = np.rint(values) if self.inputs[name].is_whole else values
                kind.append(np.clip(values, low, high).astype(np.float32))
        parts = [replace(some, steps=[kind]) for kind in kinds]
        if self.graph.states and not self.stream:
            # Samples in no order never build the state up as a lasting input does.
            held = some.first(max(some.lanes // 16, 2))
            parts.append(self._carried(replace(held, steps=held.steps * _HELD_STEPS)))
        return _side_by_side(parts)


def _side_by_side(parts: list[Runs]) -> Runs:
    """Runs of one step, as one."""
    if len(parts) == 1:
        return parts[0]
    inputs = [np.concatenate(each) for each in zip(*(part.steps[0] for part in parts), strict=True)]
    state: Values = joined([part.state for part in parts])
    return Runs([inputs], state)


def _distinct(inputs: list[np.ndarray]) -> np.ndarray:
    digests = [
        hashlib.blake2b(b"".join(x.tobytes() for x in sample)).digest()
        for sample in zip(*inputs, strict=True)
    ]
    return np.sort(np.unique(digests, return_index=True)[1])
