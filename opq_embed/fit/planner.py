"""Making a plan for given widths, and measuring what it loses."""

from dataclasses import dataclass
from functools import cached_property

from opq_embed.fit.calibration import Calibration, affordable_probes
from opq_embed.fit.compensate import sweep
from opq_embed.fit.encodings import Encoder, Group
from opq_embed.fit.fidelity import Judge, likely_worst_loss, mean_loss
from opq_embed.fit.rounding import Rounder
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Graph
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
    loss: float = 0.0  # on the samples kept back, if there are any
    likely_worst: float = 0.0


class Planner:
    def __init__(
        self,
        graph: Graph,
        calibration: Calibration | None,
        options: Options,
        encoder: Encoder | None,
        progress: Progress,
    ) -> None:
        self.graph, self.calibration, self.options = graph, calibration, options
        self.encoder, self.progress = encoder, progress
        self.arithmetic = "fixed" if encoder else "float"
        self.rounder = Rounder(graph, options, self.arithmetic)
        self.kept_back = calibration.kept_back if calibration else None
        self.wide: frozenset[Group] = frozenset()
        self.attempts: dict[object, Attempt] = {}
        self._activation_losses: dict[frozenset[Group], float] = {}
        self._objectives: dict[str, Objective] = {}

    @cached_property
    def judge(self) -> Judge:
        assert self.calibration
        return Judge(self.graph, self.calibration.chosen, judges_state=not self.calibration.stream)

    @property
    def encodings(self) -> dict[str, Encoding]:
        return self.encoder.encodings(self.wide) if self.encoder else {}

    def activation_loss(self) -> float:
        """What rounding the activations loses, with exact weights."""
        if not self.encoder or not self.calibration:
            return 0.0
        if self.wide not in self._activation_losses:
            simulation = Simulation(self.graph, encodings=self.encodings)
            (self._activation_losses[self.wide],) = self.probe([simulation], "Rounding the activations")
        return self._activation_losses[self.wide]

    def attempt(self, widths: Widths) -> Attempt:
        key = tuple(widths.items()), self.wide
        if key not in self.attempts:
            plan = Plan(self.arithmetic, self._quantize(widths), self.encodings)
            self.attempts[key] = Attempt(widths, plan)
            if self.kept_back:
                (terms,) = self.judge.measure(
                    self.kept_back, [Simulation(self.graph, plan.weights, plan.encodings)]
                )
                self.attempts[key] = Attempt(
                    widths, plan, loss=mean_loss(terms), likely_worst=likely_worst_loss(terms)
                )
        return self.attempts[key]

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
        matrix = compensate(objective, self.rounder.scheme(name, bits), thorough)
        return LayerWeights(matrix, objective.bias(matrix.dequantize()))

    def sensitivities(self, layers: list[str]) -> list[float]:
        """The loss for each unit of a layer's `Rounder.error`, with all the other layers exact."""
        if not self.kept_back:
            return [1.0] * len(layers)
        if not self._objectives:
            self._sweep({})
        probes = []
        for name in layers:
            op = self.rounder.layers[name]
            alone = self._objectives[name].aimed_at(op.weights, op.bias)
            probes.append(
                Simulation(self.graph, {name: self._compensated(name, PROBED_BITS, alone, thorough=False)})
            )
        losses = zip(layers, self.probe(probes, "Weighing the layers"), strict=True)
        return [max(loss, 1e-12) / max(self.rounder.error(name, PROBED_BITS), 1e-12) for name, loss in losses]

    def probe(self, simulations: list[Simulation], label: str) -> list[float]:
        """The loss of each, on as many samples as they can afford together."""
        assert self.calibration
        count = affordable_probes(self.graph, max(len(simulations), 8))
        runs = self.calibration.for_probes(count)
        return [mean_loss(terms) for terms in self.judge.measure(runs, simulations, self.progress, label)]
