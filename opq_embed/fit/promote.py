"""Choosing the tensors to promote from int8 to int16."""

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.calibration import live_elements
from opq_embed.fit.encodings import Group
from opq_embed.fit.planner import Planner
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.execute import rounded
from opq_embed.options import WIDTHS

_CYCLES_A_VALUE = 8  # that a wider tensor adds to the layers with no weights


def promote_tails(planner: Planner) -> None:
    """A classifier's probabilities are cheap to promote, so they may lose next to nothing."""
    if not (planner.encoder and planner.calibration and planner.judge):
        return
    tails = [node.outputs[0] for head in planner.judge.heads for node in head.tail]
    values = Simulation(planner.graph).run(planner.calibration.chosen.first(64), tails) if tails else {}
    allowed = policy.TAIL_SHARE * (
        1 - planner.options.fidelity if planner.options.fidelity else policy.ALLOWED_LOSS
    )
    names = {
        name
        for name, y in values.items()
        if np.square(rounded(y, planner.encodings[name]) - y).mean() > allowed * y.var(axis=0).mean()
    }
    # Logits that round to a tie always go the same way, which costs a rare class a point of recall.
    names.update(x for x in planner.judge.rare_logits if planner.graph.tensors[x].size <= policy.MAP_VALUES)
    planner.wide |= {
        each for each in planner.promotable if names.intersection(each.tensors) and not each.given
    }


def promote(planner: Planner, allowed: float) -> None:
    """If int8 would spend too much of the `allowed` strain, promote what saves most for its cost."""
    before, narrow = planner.activation_score().strain, planner.wide
    groups = [group for group in planner.promotable if group not in narrow]
    if before <= policy.ACTIVATION_SHARE * allowed or not groups:
        return
    graph, encodings = planner.graph, planner.encodings
    probes = [
        Simulation(graph, encodings={name: encodings[name] for name in each.tensors}) for each in groups
    ]
    scores, costs = planner.probe(probes, "Weighing the activations"), _costs(planner, groups)
    worth = {group: score.strain / costs[group] for group, score in zip(groups, scores, strict=True)}
    ranked = sorted(groups, key=worth.__getitem__, reverse=True)

    def strain(count: int) -> float:
        planner.wide = narrow | set(ranked[:count])
        return planner.activation_score().strain

    # Where even int16 loses more than that, come near to what it loses.
    goal = max(policy.ACTIVATION_SHARE * allowed, strain(len(ranked)) / policy.ACTIVATION_SHARE)
    too_few, enough = -1, len(ranked)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if strain(middle) <= goal else (middle, enough)
    strain(enough)


def _costs(planner: Planner, groups: list[Group]) -> dict[Group, float]:
    """The cycles that each would add. One percent more RAM counts as one percent more cycles."""
    graph = planner.graph
    narrow, wide = (planner.cycles(WIDTHS[-1], each) for each in (planner.wide, planner.wide | set(groups)))
    costs = {name: float(_CYCLES_A_VALUE * tensor.size) for name, tensor in graph.tensors.items()}
    for node in (node for node in graph.nodes if node.name in narrow):
        for name in (*node.inputs, *node.outputs):
            costs[name] += max(wide[node.name] - narrow[node.name], 0)
    doubled = {name for name, encoding in planner.encodings.items() if encoding.type == "int16"}
    ram = live_elements(graph, doubled)
    return {
        group: 1
        + sum(costs[name] for name in group.tensors)
        + sum(narrow.values()) * (live_elements(graph, {*doubled, *group.tensors}) / ram - 1)
        for group in groups
    }
