"""Choosing the tensors to promote from int8 to int16."""

import math

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.calibration import live_elements
from opq_embed.fit.encodings import Group
from opq_embed.fit.planner import Planner
from opq_embed.fit.simulate import Simulation
from opq_embed.ir.execute import rounded
from opq_embed.options import WIDTHS

_CYCLES_A_VALUE = 8  # that a wider tensor adds to the layers with no weights
_KERNEL_BYTES = 1000  # of the code that a layer with an int16 side may bring with it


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
    # Behind a winner, int8 would likewise make all the probabilities that are ranked zero.
    ranked = [head.ranking.inputs[0] for head in planner.judge.heads if head.ranking]
    tied = (*planner.judge.rare_logits, *ranked)
    names.update(x for x in tied if planner.graph.tensors[x].size <= policy.MAP_VALUES)
    planner.wide |= {
        each for each in planner.promotable if names.intersection(each.tensors) and not each.given
    }


def promote(planner: Planner, allowed: float, frees_bits: bool) -> None:
    """If int8 would spend too much of the `allowed` strain, promote what saves most for its cost.

    Where what is saved `frees_bits` of the weights, also promote what pays for itself in flash.
    """
    before, narrow = planner.activation_score().strain, planner.wide
    groups = [group for group in planner.promotable if group not in narrow]
    weights = planner.rounder.weight_count * frees_bits

    def bytes_freed(saved: float) -> float:
        """Twice the room for error is half a bit a weight."""
        return weights / 16 * math.log2(1 + saved / max(allowed - before, allowed * policy.ACTIVATION_SHARE))

    is_needed = before > policy.ACTIVATION_SHARE * allowed
    if not groups or not (is_needed or bytes_freed(before) > _KERNEL_BYTES):
        return
    graph, encodings = planner.graph, planner.encodings
    probes = [
        Simulation(graph, encodings={name: encodings[name] for name in each.tensors}) for each in groups
    ]
    scores, costs = planner.probe(probes, "Weighing the activations"), _costs(planner, groups)
    saved = {group: score.strain for group, score in zip(groups, scores, strict=True)}
    worth = {group: saved[group] / costs[group] for group in groups}
    ranked = sorted(groups, key=worth.__getitem__, reverse=True)

    def strain(count: int) -> float:
        planner.wide = narrow | set(ranked[:count])
        return planner.activation_score().strain

    if is_needed:
        # Where even int16 loses more than that, come near to what it loses.
        goal = max(policy.ACTIVATION_SHARE * allowed, strain(len(ranked)) / policy.ACTIVATION_SHARE)
        too_few, enough = -1, len(ranked)
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if strain(middle) <= goal else (middle, enough)
        strain(enough)
    if (strain_left := planner.activation_score().strain) < allowed:
        # One percent of the cycles is worth one percent of the flash, as it is at 4 bits.
        planner.wide |= {
            group
            for group in groups
            if bytes_freed(min(saved[group], strain_left)) > _KERNEL_BYTES + costs[group] * weights / 2
        }


def _costs(planner: Planner, groups: list[Group]) -> dict[Group, float]:
    """The share that each would add to the cycles, and to the peak of RAM."""
    graph = planner.graph
    narrow, wide = (planner.cycles(WIDTHS[-1], each) for each in (planner.wide, planner.wide | set(groups)))
    costs = {name: float(_CYCLES_A_VALUE * tensor.size) for name, tensor in graph.tensors.items()}
    for node in (node for node in graph.nodes if node.name in narrow):
        for name in (*node.inputs, *node.outputs):
            costs[name] += max(wide[node.name] - narrow[node.name], 0)
    doubled = {name for name, encoding in planner.encodings.items() if encoding.type == "int16"}
    ram, cycles = live_elements(graph, doubled), 1 + sum(narrow.values())
    return {
        group: (1 + sum(costs[name] for name in group.tensors)) / cycles
        + (live_elements(graph, {*doubled, *group.tensors}) / ram - 1)
        for group in groups
    }
