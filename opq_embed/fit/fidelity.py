"""The judge: how much of a model's output a change loses, against what is allowed."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit import policy
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.heads import heads_of, presumed, settled
from opq_embed.fit.logits import Logits
from opq_embed.fit.measures import Measure
from opq_embed.fit.quantities import Evidence, Quantities
from opq_embed.fit.simulate import Runs, Simulation, joined, with_weights
from opq_embed.ir.execute import Values
from opq_embed.ir.graph import Graph, Meaning
from opq_embed.progress import Progress, quietly


class Subject(Protocol):
    """A simulation, or a program."""

    def follow(self, runs: Runs, exact: list[Values], watched: Sequence[str]) -> Iterable[Values]:
        """The watched tensors at each step. For a single step, `exact` has all of the float model's."""


@dataclass(frozen=True)
class Score:
    """All but `loss` are multiples of what is allowed, or aimed at, for the measure that comes off worst."""

    loss: float = 0.0  # one minus the fidelity
    miss: float = 0.0  # the verdict: at most 1 passes
    strain: float = 0.0  # against the search's aim, which may be stricter
    doubted: float = 0.0  # the same with a standard error more, and one more sample on a decision boundary
    typical: float = 0.0  # the strain of the means alone, which adds up over layers
    where: str = ""  # of the miss


class _Tally:
    """Sums over the samples, for one measure."""

    def __init__(self, measure: Measure) -> None:
        self.measure, self.count = measure, 0
        self.total = self.squares = self.on_boundary = self.worst = np.zeros(1)

    def add(self, measure: Measure) -> None:
        losses = measure.losses.astype(np.float64)
        self.count += len(losses)
        self.total, self.squares = (
            self.total + losses.sum(axis=0),
            self.squares + np.square(losses).sum(axis=0),
        )
        self.on_boundary = self.on_boundary + np.sum(measure.on_boundary)
        self.worst = np.maximum(self.worst, losses.max(axis=0))

    def score(self) -> Score:
        measure, count, mean = self.measure, self.count, self.total / self.count
        doubt = np.sqrt(np.maximum(self.squares / count - mean**2, 0) / max(count - 1, 1))
        doubt *= mean.size == 1  # the worst of many channels has its share of bad luck already
        rare = self.worst / policy.WORST_SAMPLE * measure.minds_each_sample
        usual, misses, doubted = (
            each / measure.allowed
            for each in (
                mean,
                np.maximum(mean, rare),
                np.maximum(mean + doubt + self.on_boundary / count**2, rare),
            )
        )
        place = f"channel {misses.argmax()} of " * (len(misses) > 1) + measure.what
        return Score(
            loss=float(mean.max()) * measure.is_fidelity,
            miss=float(misses.max()),
            strain=float(misses.max()) * measure.strictness,
            doubted=float(doubted.max()) * measure.strictness,
            typical=float(usual.max()) * measure.strictness,
            where=place + ", on its worst sample" * bool(rare.max() > mean.max()),
        )


def _worst(scores: list[Score]) -> Score:
    figures = {name: max(getattr(each, name) for each in scores) for name in vars(Score()) if name != "where"}
    return Score(**figures, where=max(scores, key=lambda each: each.miss).where)


def _unweighted(graph: Graph) -> Graph:
    ops = {name: with_weights(op, 0 * op.weights, op.bias) for name, op in graph.layers.items()}
    return replace(graph, nodes=tuple(replace(node, op=ops.get(node.name, node.op)) for node in graph.nodes))


class Judge:
    """Knows how the float model's outputs vary over the samples. `asked` replaces the default losses."""

    def __init__(self, graph: Graph, calibration: Calibration, asked: float | None = None) -> None:
        self.graph, exact = graph, Simulation(graph)
        heads = heads_of(graph)
        ends = [name for head in heads for name in (head.judged, head.output)]
        ranks = [head.ranking.outputs[0] for head in heads if head.ranking]
        self.watched = list(dict.fromkeys(ends + ranks))
        runs, labels, targets = calibration.labelled
        seen = exact.run(runs, [*self.watched, *graph.inputs])
        for name in () if calibration.is_made_up else graph.outputs:
            if not np.isfinite(seen[name]).all():
                raise InputError(
                    f"{calibration.samples.name}: on some samples the float model's output {name!r} is "
                    "NaN or infinite. Remove them, or prepare them as in training"
                )
        has_targets = targets is not None and labels is None
        if calibration.is_made_up:  # then the values say nothing of what an output is
            self.heads = [presumed(head, graph) for head in heads]
        else:
            self.heads = [
                each for head in heads for each in settled(head, seen[head.judged], labels, has_targets)
            ]
        self.quantities = [head.output for head in self.heads if head.meaning is Meaning.VALUES]
        evidence = Evidence(
            seen,
            unweighted=Simulation(_unweighted(graph)).run(runs, self.quantities) if self.quantities else {},
            unusual=exact.run(calibration.unusual, self.quantities) if self.quantities else {},
            targets=targets,
        )
        self._measurers = [
            Quantities(graph, head, evidence, asked)
            if head.meaning is Meaning.VALUES
            else Logits(graph, head, seen, asked)
            for head in self.heads
        ]
        copied = (each.reconstructed for each in self._measurers if isinstance(each, Quantities))
        self._compared = [*self.watched, *filter(None, copied)]

    @property
    def readings(self) -> int:
        """How many separate values a sample gives to judge by. The values of a large output move together."""
        sizes = [
            self.graph.tensors[head.judged].size - (head.meaning is Meaning.CLASSES) for head in self.heads
        ]
        return int(np.clip(min(sizes), 1, 16))

    @property
    def unproved(self) -> list[str]:
        """The outputs that are judged strictly for want of targets."""
        return [
            each.head.output
            for each in self._measurers
            if isinstance(each, Quantities) and each.strictness > 1
        ]

    @property
    def rare_logits(self) -> list[str]:
        """The tensors that decide on classes which the samples show to be rare."""
        return [
            each.head.judged for each in self._measurers if isinstance(each, Logits) and each.has_rare_classes
        ]

    def of(self, graph: Graph) -> "Judge":
        """For a graph that has the same outputs and logits."""
        judge = copy.copy(self)
        judge.graph = graph
        return judge

    def measure(
        self,
        trials: Sequence[Runs],
        subjects: Sequence[Subject],
        progress: Progress = quietly,
        label: str = "",
    ) -> list[Score]:
        """Each subject's score on its worst trial. They share one run of the float model."""
        tallies: list[dict[tuple[int, int], _Tally]] = [{} for _ in subjects]
        for trial, by_subject in self._measures(trials, subjects, progress, label):
            for found, measures in zip(tallies, by_subject, strict=True):
                _add(found, trial, measures)
        return [_worst([tally.score() for tally in found.values()]) for found in tallies]

    def measure_sum(self, trials: Sequence[Runs], subjects: Sequence[Subject]) -> Score:
        """Of independent errors: each sample's losses are added, so none cancel or join by chance."""
        found: dict[tuple[int, int], _Tally] = {}
        for trial, by_subject in self._measures(trials, subjects, quietly, ""):
            sums = [
                replace(
                    alike[0],
                    losses=np.sum([each.losses for each in alike], axis=0),
                    on_boundary=np.sum([each.on_boundary for each in alike], axis=0),
                )
                for alike in zip(*by_subject, strict=True)
            ]
            _add(found, trial, sums)
        return _worst([tally.score() for tally in found.values()])

    def _measures(
        self, trials: Sequence[Runs], subjects: Sequence[Subject], progress: Progress, label: str
    ) -> Iterator[tuple[int, list[list[Measure]]]]:
        """For each part of each trial, every subject's."""
        used = {name for node in self.graph.nodes for name in (*node.inputs, *node.outputs)}
        parts = [(trial, part) for trial, runs in enumerate(trials) for part in runs.split(self.graph)]
        for trial, part in progress(parts, label):
            wanted = (
                {*used, *self.graph.sources, *self.graph.results} if len(part.steps) == 1 else self._compared
            )
            steps = list(Simulation(self.graph).trace(part, wanted))
            exact = _joined(steps, self._compared)
            results = (_joined(each.follow(part, steps, self.watched), self.watched) for each in subjects)
            yield (
                trial,
                [[m for each in self._measurers for m in each.measures(exact, rough)] for rough in results],
            )


def _add(tallies: dict[tuple[int, int], _Tally], trial: int, measures: list[Measure]) -> None:
    for index, measure in enumerate(measures):
        tallies.setdefault((trial, index), _Tally(measure)).add(measure)


def _joined(steps: Iterable[Values], names: list[str]) -> Values:
    return joined([{name: step[name] for name in names} for step in steps])
