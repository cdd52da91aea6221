"""Which layers a plan's error comes from."""

from collections import defaultdict

import numpy as np

from opq_embed.fit.calibration import Calibration, affordable_probes
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.progress import Progress
from opq_embed.readers.samples import Samples

ACTIVATIONS = "(rounded activations)"
_SIMULATED_SAMPLES = 256


def loss_shares(judge: Judge, plan: Plan, trials: list[Runs], progress: Progress) -> dict[str, float]:
    """By layer, and for all the activations together: the share of the loss that each adds.

    A layer is fitted to what the layers before it give, so it cannot be tried alone. Instead the layers are
    quantized one after another, and each answers for the rise.
    """
    graph = judge.graph
    families = defaultdict(list)  # the first of those that share a matrix answers for them all
    for name in (name for name in graph.layers if name in plan.weights):
        families[id(plan.weights[name].matrix)].append(name)
    layers, members = [family[0] for family in families.values()], [*families.values()]
    stages = [
        Simulation(graph, {name: plan.weights[name] for each in members[: count + 1] for name in each})
        for count in range(len(layers))
    ]
    if plan.encodings:
        layers.append(ACTIVATIONS)
        stages.append(Simulation(graph, plan.weights, plan.encodings))
    if not stages:
        return {}
    some = [runs.first(affordable_probes(graph, 4 * len(stages))) for runs in trials]
    measured = judge.measure(some, stages, progress, "Tracing the error")
    rises = np.maximum(np.diff([score.typical for score in measured], prepend=0), 0)
    return dict.fromkeys(plan.weights, 0.0) | dict(
        zip(layers, (rises / max(rises.sum(), 1e-300)).tolist(), strict=True)
    )


def simulated_loss(
    graph: Graph, plan: Plan, samples: Samples, stream: bool, progress: Progress
) -> tuple[float, dict[str, float]]:
    """What a stored plan loses on some of the samples, and the share of each cause."""
    calibration = Calibration(graph, samples, stream)
    judge, trials = Judge(graph, calibration), calibration.for_probes(_SIMULATED_SAMPLES)
    (score,) = judge.measure(trials, [Simulation(graph, plan.weights, plan.encodings)])
    return score.loss, loss_shares(judge, plan, trials, progress)
