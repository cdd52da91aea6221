"""Making a plan for given widths, and measuring what it loses."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from opq_embed.backend.kernels import best_offer
from opq_embed.backend.offers import Layer
from opq_embed.fit import policy
from opq_embed.fit.calibration import Calibration, affordable_probes
from opq_embed.fit.compensate import sweep
from opq_embed.fit.encodings import Encoder, Group
from opq_embed.fit.fidelity import Judge, Score
from opq_embed.fit.rounding import Rounder
from opq_embed.fit.simulate import Simulation
from opq_embed.fit.verdict import Verdict, verdict_on
from opq_embed.ir.core import find_core
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Graph
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.options import Options
from opq_embed.progress import Progress
from opq_embed.quant.compensation import compensate
from opq_embed.quant.moments import Objective

Widths = dict[str, int]  # by layer; one left out is not quantized
PROBED_BITS = 3


@dataclass(frozen=True, eq=False)
class Attempt:
    widths: Widths
    plan: Plan
    wide: frozenset[Group]
    score: Score  # simulated on the samples kept back, if there are any


@dataclass(eq=False)
class Planner:
    """For one graph in one arithmetic: fixed point if there is an encoder. With samples there is a judge."""

    graph: Graph
    options: Options
    core: str
    calibration: Calibration | None
    judge: Judge | None
    encoder: Encoder | None
    progress: Progress
    wide: frozenset[Group] = frozenset()
    attempts: dict[object, Attempt] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.arithmetic = "fixed" if self.encoder else "float"
        self.rounder = Rounder(self.graph, self.options, self.arithmetic)
        self.trials = self.calibration.trials if self.calibration else []
        self._activation_scores: dict[frozenset[Group], Score] = {}
        self._verdicts: dict[Attempt, Verdict] = {}
        self._expected: dict[Attempt, Score] = {}
        self._objectives: dict[str, Objective] = {}

    @property
    def encodings(self) -> dict[str, Encoding]:
        return self.encoder.encodings(self.wide) if self.encoder else {}

    @cached_property
    def goal(self) -> float:
        """The strain to aim at. A small model has little to save, so by default it risks little."""
        sizes = {name: op.weights.size for name, op in self.graph.layers.items()}
        macs = sum(size * self.rounder.uses[name] for name, size in sizes.items())
        size = max(sum(sizes.values()) / policy.SMALL_WEIGHTS, macs / policy.SMALL_MACS)
        if self.options.bits or self.options.flash or self.options.fidelity:
            return 1.0
        return float(np.clip(size**2, policy.REGRESSOR_AIM / policy.ALLOWED_LOSS, 1))

    @property
    def promotable(self) -> list[Group]:
        """A quantized source's own int8 is what its author settled for, unless a fidelity asks for more."""
        groups, tensors = self.encoder.groups if self.encoder else [], self.graph.tensors
        if self.options.fidelity is None:
            groups = [each for each in groups if not any(tensors[x].source_encoding for x in each.tensors)]
        return [group for group in groups if group.may_promote]

    def activation_score(self) -> Score:
        """Of rounding the activations, with exact weights."""
        if not self.encoder or not self.calibration:
            return Score()
        if self.wide not in self._activation_scores:
            simulation = Simulation(self.graph, encodings=self.encodings)
            (self._activation_scores[self.wide],) = self.probe([simulation], "Rounding the activations")
        return self._activation_scores[self.wide]

    def attempt(self, widths: Widths) -> Attempt:
        widths = self.rounder.tied(widths)
        key = tuple(widths.items()), self.wide
        if key not in self.attempts:
            plan, score = Plan(self.arithmetic, self._quantize(widths), self.encodings), Score()
            if self.judge and self.trials:
                (score,) = self.judge.measure(
                    self.trials, [Simulation(self.graph, plan.weights, plan.encodings)]
                )
            self.attempts[key] = Attempt(widths, plan, self.wide, score)
        return self.attempts[key]

    def expected(self, attempt: Attempt) -> Score:
        """Its score without the luck of how the activations happen to round, which any change draws anew.

        It errs high, as the weights get no credit for what they mend of the activations' errors.
        """
        plan = attempt.plan
        if not (self.judge and plan.encodings):
            return attempt.score
        if attempt not in self._expected:
            causes = [Simulation(self.graph, plan.weights), Simulation(self.graph, encodings=plan.encodings)]
            self._expected[attempt] = self.judge.measure_sum(self.trials, causes)
        return self._expected[attempt]

    def verdict(self, attempt: Attempt) -> Verdict | None:
        """None if there are no samples to judge by."""
        if self.judge and self.trials and attempt not in self._verdicts:
            self._verdicts[attempt] = verdict_on(
                self.judge, attempt.plan, self.core, self.trials, self.progress
            )
        return self._verdicts.get(attempt)

    def cycles(self, bits: int, wide: frozenset[Group]) -> dict[str, float]:
        """What the table of kernels expects each layer to take on the core."""
        weights = {name: self.rounder.round(name, bits) for name in self.graph.layers}
        plan = Plan(self.arithmetic, weights, self.encoder.encodings(wide) if self.encoder else {})
        lowering = Lowering(self.graph, plan, find_core(self.core))
        return {
            node.name: best_offer(Layer(node, lowering)).cycles
            for node in self.graph.nodes
            if node.name in weights
        }

    def _quantize(self, widths: Widths) -> dict[str, LayerWeights]:
        is_unchanged = all(self.rounder.own_weights(name, bits) for name, bits in widths.items())
        if self.calibration and not is_unchanged:
            return self._sweep(widths)
        return {name: self.rounder.round(name, bits) for name, bits in widths.items()}

    def _sweep(self, widths: Widths) -> dict[str, LayerWeights]:
        def quantize(name: str, objective: Objective) -> LayerWeights | None:
            self._objectives.setdefault(name, objective)
            return self._compensated(name, widths[name], objective, thorough=True) if name in widths else None

        assert self.calibration
        label = f"Fitting weights at {self.rounder.mean_bits(widths):.1f} bits"
        return sweep(self.graph, self.calibration.fitting, self.encodings, quantize, self.progress, label)

    def _compensated(self, name: str, bits: int, objective: Objective, thorough: bool) -> LayerWeights:
        if len(self.rounder.ties[name]) > 1:  # what suits one step's inputs would not suit the others'
            return self.rounder.round(name, bits)
        matrix = compensate(objective, self.rounder.scheme(name, bits), thorough)
        return LayerWeights(
            matrix, objective.bias(matrix.dequantize()), objective.mean_outputs.astype(np.float32)
        )

    def sensitivities(self, layers: list[str]) -> list[float]:
        """The strain for each unit of a layer's `Rounder.error`, with all the other layers exact."""
        if not self.trials:
            return [1.0] * len(layers)
        if not self._objectives:
            self._sweep({})
        probes, ties = {}, self.rounder.ties
        for name in dict.fromkeys(ties[name][0] for name in layers):
            op = self.rounder.layers[name]
            alone = self._objectives[name].aimed_at(op.weights, op.bias)
            rough = {each: self._compensated(each, PROBED_BITS, alone, thorough=False) for each in ties[name]}
            probes[name] = Simulation(self.graph, rough)
        scores = dict(zip(probes, self.probe([*probes.values()], "Weighing the layers"), strict=True))
        return [
            max(scores[ties[name][0]].typical, 1e-10) / max(self.rounder.error(name, PROBED_BITS), 1e-12)
            for name in layers
        ]

    def probe(self, simulations: list[Simulation], label: str) -> list[Score]:
        """On as many samples as they can afford together."""
        assert self.calibration and self.judge
        trials = self.calibration.for_probes(affordable_probes(self.graph, max(len(simulations), 8)))
        return self.judge.measure(trials, simulations, self.progress, label)
