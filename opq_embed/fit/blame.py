"""Which layers a plan's error comes from."""

from collections import defaultdict

import numpy as np

from opq_embed.fit.calibration import Calibration, affordable_probes
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.ranges import reaches
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.plan import Plan
from opq_embed.progress import Progress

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
    plan: Plan, calibration: Calibration, progress: Progress
) -> tuple[float, dict[str, float]]:
    """What a stored plan loses on some of the samples, and the share of each cause."""
    graph = calibration.graph
    judge, trials = Judge(graph, calibration), calibration.for_probes(_SIMULATED_SAMPLES)
    (score,) = judge.measure(trials, [Simulation(graph, plan.weights, plan.encodings)])
    return score.loss, loss_shares(judge, plan, trials, progress)


def saturated_shares(plan: Plan, calibration: Calibration) -> dict[str, float]:
    """For each computed tensor, in running order: the share of the float model's values that it cannot hold.

    An end past which nothing changes anyway, as before a tanh, does not count.
    """
    graph, runs = calibration.graph, calibration.chosen.first(_SIMULATED_SAMPLES)
    names = [name for name in graph.writers if name in plan.encodings]
    shares, matters = dict.fromkeys(names, 0.0), reaches(graph, is_wide=False)
    for part in runs.split(graph):
        (values,) = Simulation(graph).trace(part, names)
        for name, x in values.items():
            (low, high), step = plan.encodings[name].storable, plan.encodings[name].scale
            x = np.clip(x, -matters[name], matters[name])
            shares[name] += float(np.mean((x < low - step) | (x > high + step))) * len(part) / len(runs)
    return shares
