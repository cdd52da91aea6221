"""Searching the mixes of widths: the smallest that is faithful enough, or the most faithful that fits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opq_embed.errors import CheckError
from opq_embed.fit.planner import Attempt, Planner, Widths
from opq_embed.graph import Graph
from opq_embed.ops.conv import Conv
from opq_embed.options import WIDTHS
from opq_embed.plan import Plan
from opq_embed.quant.allocation import frontier

LinkedBytes = Callable[[Graph, Plan], int]

_FIRST_BITS = 4
_DECODER_BYTES = 300  # of code, for each width that a convolution uses
# Wider weights multiply more slowly on cores without SIMD. This is how much of the flash that is deemed worth.
_SLOWNESS = {5: 0.1, 6: 0.4, 7: 0.4, 8: 0.4}
_REFINEMENTS = 3
_WORTH_ANOTHER_FIT = 0.03  # of the bytes
PRIOR = 0.25


class Mixes:
    """The best mixes by a model that adds up the layers' losses: by rising cost and falling loss."""

    def __init__(self, planner: Planner, fixed: Widths, free: list[str], minds_speed: bool) -> None:
        self.fixed, self.free, self._order = fixed, free, list(planner.rounder.layers)
        rounder = planner.rounder
        self.first = planner.attempt(self.uniform(_FIRST_BITS))
        sizes = np.array([rounder.layers[name].weights.size for name in free], float)
        is_conv = np.array([isinstance(rounder.layers[name], Conv) for name in free])
        self._costs = np.ceil(np.outer(sizes, WIDTHS) / 8)
        self._is_conv = is_conv
        if minds_speed:
            products = sizes * [rounder.uses[name] for name in free]
            shares = products / max(products.sum(), 1) * is_conv * (products > sizes)
            self._costs += np.outer(shares, [_SLOWNESS.get(bits, 0) for bits in WIDTHS]) * sizes.sum() / 2
        errors = np.array([[rounder.error(name, bits) for bits in WIDTHS] for name in free])
        sensitivities = np.array(list(planner.sensitivities(free).values()))
        # A layer that the samples hardly exercise may matter on other inputs, so lean towards equal widths.
        sensitivities += PRIOR * sizes * np.median(sensitivities / (sizes + 1))
        self._losses = sensitivities[:, None] * (errors + 1e-9 * 0.25 ** np.array(WIDTHS))
        self.frontier = frontier(self._costs, self._losses, [_DECODER_BYTES] * len(WIDTHS), is_conv)

    def _complete(self, chosen: Widths) -> Widths:
        widths = self.fixed | chosen
        return {name: widths[name] for name in self._order if name in widths}

    def uniform(self, bits: int) -> Widths:
        return self._complete(dict.fromkeys(self.free, bits))

    def __getitem__(self, index: int) -> Widths:
        return self._complete(
            {name: WIDTHS[each] for name, each in zip(self.free, self.frontier.choices[index], strict=True)}
        )

    def _choices(self, widths: Widths) -> np.ndarray:
        return np.array([WIDTHS.index(widths[name]) for name in self.free])

    def cost(self, widths: Widths) -> float:
        choices = self._choices(widths)
        return float(self._costs[np.arange(len(choices)), choices].sum()) + _DECODER_BYTES * len(
            set(choices[self._is_conv])
        )

    def loss(self, widths: Widths) -> float:
        return float(self._losses[np.arange(len(self.free)), self._choices(widths)].sum())

    def cheapest(self, loss: float) -> Widths:
        """The cheapest that loses no more, or failing that the widest."""
        enough = np.flatnonzero(self.frontier.losses <= loss)
        return self[enough[0]] if len(enough) else self.uniform(WIDTHS[-1])

    def best(self, cost: float) -> Widths:
        """The most faithful that costs no more, or failing that the narrowest."""
        affordable = np.flatnonzero(self.frontier.costs <= cost)
        return self[affordable[-1]] if len(affordable) else self.uniform(WIDTHS[0])


def smallest_faithful(planner: Planner, mixes: Mixes, allowed: float, floor: float) -> Attempt:
    """`floor` is what the activations lose. Each real fit corrects the model's scale for the next guess."""
    attempts = [mixes.first]
    widest = mixes.uniform(WIDTHS[-1])
    while True:
        latest = attempts[-1]
        passed = [each for each in attempts if each.likely_worst <= allowed]
        best = min(passed, key=lambda each: mixes.cost(each.widths), default=None)
        base = min(floor, 0.9 * allowed, 0.9 * latest.likely_worst)
        ratio = 0.95 * (allowed - base) / max(latest.likely_worst - base, 1e-12)
        if best is None:
            if latest.widths == widest:
                return latest
            ratio = (
                min(ratio, 0.9) * 0.7 ** max(len(attempts) - 2, 0) ** 2
            )  # ever firmer, so that it ends soon
        widths = mixes.cheapest(mixes.loss(latest.widths) * ratio)
        if best is not None:
            is_smaller = mixes.cost(widths) < mixes.cost(best.widths) * (1 - _WORTH_ANOTHER_FIT)
            if (
                not is_smaller
                or len(attempts) > _REFINEMENTS
                or any(widths == each.widths for each in attempts)
            ):
                return _or_uniform(
                    planner, mixes, best, mixes.cost(best.widths), lambda each: each.likely_worst <= allowed
                )
        attempts.append(planner.attempt(widths))


def most_faithful(planner: Planner, mixes: Mixes, flash: int, linked_bytes: LinkedBytes) -> Attempt:
    """Each real link corrects the estimate of everything but the codes."""
    sizes: dict[Attempt, int] = {}

    def size(attempt: Attempt) -> int:
        if attempt not in sizes:
            sizes[attempt] = linked_bytes(planner.graph, attempt.plan)
        return sizes[attempt]

    latest, misses = mixes.first, 0
    for _ in range(2 * _REFINEMENTS + 1):
        overhead = size(latest) - mixes.cost(latest.widths)
        misses += size(latest) > flash
        latest = planner.attempt(mixes.best(flash - overhead - 16 * max(misses - 1, 0) ** 3))
        if latest in sizes or flash * (1 - _WORTH_ANOTHER_FIT / 3) <= size(latest) <= flash:
            break
    fitting = [each for each in sizes if sizes[each] <= flash]
    if not fitting:
        return smallest(planner, mixes.uniform(WIDTHS[0]), flash, linked_bytes)
    best = min(fitting, key=lambda each: (each.loss, mixes.loss(each.widths)))
    room = mixes.cost(best.widths) + flash - sizes[best]
    return _or_uniform(planner, mixes, best, room, lambda each: each.loss < best.loss and size(each) <= flash)


def smallest(planner: Planner, widths: Widths, flash: int, linked_bytes: LinkedBytes) -> Attempt:
    """The narrowest widths, with int16 given up if that is what it takes to fit."""
    sizes = []
    for wide in dict.fromkeys([planner.wide, frozenset()]):
        planner.wide = wide
        attempt = planner.attempt(widths)
        sizes.append(linked_bytes(planner.graph, attempt.plan))
        if sizes[-1] <= flash:
            return attempt
    raise CheckError(
        f"nothing fits in {flash:,} bytes of flash. The minimum is {min(sizes)} bytes, with every layer that is not "
        f"pinned at {WIDTHS[0]} bits: raise --flash to at least that, or use a smaller model"
    )


def _or_uniform(
    planner: Planner, mixes: Mixes, best: Attempt, cost: float, wins: Callable[[Attempt], bool]
) -> Attempt:
    """The model can be wrong, so try one width for all where that is affordable and not far behind."""
    affordable = [mixes.uniform(bits) for bits in WIDTHS if mixes.cost(mixes.uniform(bits)) <= cost]
    if affordable and planner.kept_back and mixes.loss(affordable[-1]) < 1.5 * mixes.loss(best.widths):
        uniform = planner.attempt(affordable[-1])
        if wins(uniform):
            return uniform
    return best
