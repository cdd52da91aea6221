"""Choosing a width for each layer: the mixes that no other beats on both cost and loss."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

_RESOLUTION = 1500  # mixes closer in cost than one part in this count as one


@dataclass(frozen=True, eq=False)
class Frontier:
    """By rising cost and falling loss."""

    costs: np.ndarray
    losses: np.ndarray
    choices: np.ndarray  # [mixes, layers]

    def pruned(self, resolution: float) -> Frontier:
        order = np.lexsort((self.losses, np.ceil((self.costs - self.costs.min()) / resolution)))
        losses = self.losses[order]
        kept = order[np.append(True, losses[1:] < np.minimum.accumulate(losses)[:-1])]
        return Frontier(self.costs[kept], self.losses[kept], self.choices[kept])


def frontier(costs: np.ndarray, losses: np.ndarray, fee: float, pays_fee: np.ndarray) -> Frontier:
    """Solve the knapsack for every budget at once.

    Costs and losses are [layers, choices] and add up over layers. The fee is due once for each choice that
    any of the layers marked in `pays_fee` takes.
    """
    resolution = max(float(costs.max(axis=1).sum()) / _RESOLUTION, 1e-9)
    choices = range(costs.shape[1])
    # More than three kinds gain next to nothing where fees matter, and where they do not, all may be used.
    menus = [menu for size in (1, 2, 3) for menu in itertools.combinations(choices, size)]
    found = [_knapsack(costs, losses, np.ones(costs.shape, bool), resolution)]
    for menu in menus if pays_fee.any() and fee > resolution else []:
        found.append(_knapsack(costs, losses, np.isin(choices, menu) | ~pays_fee[:, None], 4 * resolution))
    mixes = np.concatenate([each.choices for each in found])
    fees = sum(fee * (mixes[:, pays_fee] == choice).any(axis=1) for choice in choices)
    totals = np.concatenate([each.costs for each in found]) + fees
    return Frontier(totals, np.concatenate([each.losses for each in found]), mixes).pruned(resolution)


def _knapsack(costs: np.ndarray, losses: np.ndarray, offered: np.ndarray, resolution: float) -> Frontier:
    best = Frontier(np.zeros(1), np.zeros(1), np.zeros((1, len(costs)), np.uint8))
    # Small layers go first, and are told apart more finely while the total is still small.
    sizes = np.where(offered, costs, 0).max(axis=1)
    order = np.argsort(sizes, kind="stable")
    for layer, share in zip(order, np.cumsum(sizes[order]) / max(sizes.sum(), 1e-9), strict=True):
        options = np.flatnonzero(offered[layer])
        known = len(best.costs)
        sums = (
            (costs[layer, options, None] + best.costs).ravel(),
            (losses[layer, options, None] + best.losses).ravel(),
        )
        kept = Frontier(*sums, np.arange(known * len(options))).pruned(max(resolution * share, 1e-9))
        best = Frontier(kept.costs, kept.losses, best.choices[kept.choices % known])
        best.choices[:, layer] = options[kept.choices // known]
    return best
