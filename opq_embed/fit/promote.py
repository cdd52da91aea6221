"""Choosing the tensors to promote from int8 to int16."""

import numpy as np

from opq_embed.fit.encodings import Group
from opq_embed.fit.heads import heads_of
from opq_embed.fit.planner import Planner
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.execute import rounded

# Shares of the loss that may be spent. int16 is slow, so it takes much to start, and then it stops early.
_TOO_MUCH = 0.75
_ENOUGH = 0.4
_TAIL_SHARE = 0.05
_ROUNDS = 3


def promote_outputs(planner: Planner, allowed_loss: float) -> None:
    """A classifier is judged on its logits, so its probabilities, cheap to promote, are checked here."""
    graph, tails = planner.graph, [name for head in heads_of(planner.graph) for name in head.tail]
    if not planner.encoder or not planner.calibration or not tails:
        return
    values = Simulation(graph).run(planner.calibration.for_probes(64), tails)
    for name, encoding in ((name, planner.encodings[name]) for name in tails):
        noise = np.square(rounded(values[name], encoding) - values[name]).mean()
        if noise > _TAIL_SHARE * allowed_loss * values[name].var(axis=0).mean():
            planner.wide |= {
                group for group in _candidates(planner) if name in group.tensors and not group.given
            }


def promote(planner: Planner, allowed_loss: float) -> None:
    """If int8 would spend most of `allowed_loss`, promote what saves most for its cost in speed."""
    loss = before = planner.activation_loss()
    groups = _candidates(planner)
    if loss <= _TOO_MUCH * allowed_loss or not groups:
        return
    graph, encodings, narrow = planner.graph, planner.encodings, planner.wide
    probes = [
        Simulation(graph, encodings={name: encodings[name] for name in group.tensors}) for group in groups
    ]
    losses = dict(zip(groups, planner.probe(probes, "Weighing the activations"), strict=True))
    costs = _costs(planner, groups)
    waiting = sorted(groups, key=lambda group: losses[group] / costs[group])
    for attempt in range(_ROUNDS):
        total = sum(losses[group] for group in waiting)
        tolerated = total * _ENOUGH * allowed_loss / loss / (attempt + 1)
        # The tensors least worth promoting stay int8, for as long as their losses fit.
        staying = []
        for group in waiting:
            if losses[group] <= tolerated:
                tolerated -= losses[group]
                staying.append(group)
        planner.wide |= set(waiting) - set(staying)
        waiting, loss = staying, planner.activation_loss()
        if loss <= _TOO_MUCH * allowed_loss:
            return
    if loss > before * 0.8:  # the steps were not the trouble
        planner.wide = narrow


def _candidates(planner: Planner) -> list[Group]:
    tensors = planner.graph.tensors
    groups = planner.encoder.groups if planner.encoder else []
    if planner.options.fidelity is None:  # a quantized source's own int8 is what its author settled for
        groups = [
            group for group in groups if not any(tensors[name].source_encoding for name in group.tensors)
        ]
    return [group for group in groups if group.may_promote and group not in planner.wide]


def _costs(planner: Planner, groups: list[Group]) -> dict[Group, float]:
    """The work that a group would take off the fast kernels."""
    graph, uses = planner.graph, planner.graph.weight_uses()
    costs = {name: float(tensor.size) for name, tensor in graph.tensors.items()}
    for node in (node for node in graph.nodes if node.name in uses):
        products = graph.layers[node.name].weights.size * uses[node.name]
        for name in (*node.inputs, *(node.outputs if uses[node.name] > 1 else ())):
            costs[name] += products
    return {group: 1 + sum(costs[name] for name in group.tensors) for group in groups}
