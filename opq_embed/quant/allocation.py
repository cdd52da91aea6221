"""Choosing a width for each layer: the mixes that no other beats on both cost and loss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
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


def frontier(costs: np.ndarray, losses: np.ndarray, fees: Sequence[float], pays_fee: np.ndarray) -> Frontier:
    """Solve the knapsack for every budget at once.

    Costs and losses are [layers, choices] and add up over layers; an infinite cost bars a choice. A choice's fee is
    paid once if any of the layers marked in `pays_fee` takes it.
    """
    allowed = np.isfinite(costs)
    resolution = max(float(np.where(allowed, costs, 0).max(axis=1).sum()) / _RESOLUTION, 1e-9)
    choices = range(costs.shape[1])
    has_choice = pays_fee & (allowed.sum(axis=1) > 1)
    # More than three kinds gain next to nothing where fees matter, and where they do not, all may be used.
    menus = [*(menu for size in (1, 2, 3) for menu in itertools.combinations(choices, size)), tuple(choices)]
    found = []
    for menu in menus if has_choice.any() else menus[-1:]:
        offered = allowed & (np.isin(choices, menu) | ~has_choice[:, None])
        if offered.any(axis=1).all():
            found.append(_knapsack(costs, losses, offered, resolution * (1 if len(menu) > 3 else 4)))
    mixes = np.concatenate([each.choices for each in found])
    paid = sum(fee * (mixes[:, pays_fee] == choice).any(axis=1) for choice, fee in enumerate(fees))
    totals = np.concatenate([each.costs for each in found]) + paid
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
