"""Which layers a plan's error comes from."""

import numpy as np

from opq_embed.fit.calibration import affordable_probes
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.plan import Plan
from opq_embed.progress import Progress

ACTIVATIONS = "(rounded activations)"


def loss_shares(judge: Judge, plan: Plan, runs: Runs, progress: Progress) -> dict[str, float]:
    """By layer, and for all the activations together: the share of the loss that each adds.

    A layer is fitted to what the layers before it give, so it cannot be tried alone. Instead the layers are
    quantized one after another, and each answers for the rise.
    """
    graph = judge.graph
    layers = [name for name in graph.layers if name in plan.weights]
    stages = [
        Simulation(graph, {name: plan.weights[name] for name in layers[: count + 1]})
        for count in range(len(layers))
    ]
    if plan.encodings:
        layers.append(ACTIVATIONS)
        stages.append(Simulation(graph, plan.weights, plan.encodings))
    if not stages:
        return {}
    runs = runs.first(affordable_probes(graph, 4 * len(stages)))
    measured = judge.measure(runs, stages, progress, "Tracing the error")
    rises = np.maximum(np.diff([terms[..., 0].mean(axis=0).sum() for terms in measured], prepend=0), 0)
    return dict(zip(layers, (rises / max(rises.sum(), 1e-300)).tolist(), strict=True))
