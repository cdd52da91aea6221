"""Searching the mixes of widths: the smallest that is faithful enough, or the most faithful that fits."""

import functools
from collections.abc import Callable

from opq_embed.errors import CheckError
from opq_embed.fit.budget import mixes_that_fit
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner, Widths
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.options import WIDTHS

LinkedBytes = Callable[[Graph, Plan], int]

_MOST_FITS = 3  # once one has passed
_WORTH_ANOTHER_FIT = 0.03  # of the cost
_MARGIN_COST = 0.06  # the share of the cost that is spent on a margin, if that leaves _MARGIN_LOSS or less
_MARGIN_LOSS = 0.8
_UNIFORM_DOUBT = 1.5  # one width for all gets a real fit if the model puts its loss within this factor


def smallest_faithful(planner: Planner, mixes: Mixes, allowed: float, floor: float) -> Attempt:
    """`floor` is what the activations lose. Each real fit corrects the model's scale for the next guess."""
    attempts = [mixes.first]
    while True:
        latest = attempts[-1]
        passed = [each for each in attempts if each.likely_worst <= allowed]
        best = min(passed, key=lambda each: mixes.cost(each.widths), default=None)
        base = min(floor, 0.9 * allowed, 0.9 * latest.likely_worst)
        ratio = 0.95 * (allowed - base) / max(latest.likely_worst - base, 1e-12)
        if best is None:
            if latest.widths == mixes.uniform(WIDTHS[-1]):
                return latest
            # Each miss makes the next step firmer, so that the search soon ends.
            ratio = min(ratio, 0.9) * 0.7 ** (max(len(attempts) - 2, 0) ** 2)
        widths = mixes.cheapest(mixes.loss(latest.widths) * ratio)
        if best is not None:
            is_smaller = mixes.cost(widths) < mixes.cost(best.widths) * (1 - _WORTH_ANOTHER_FIT)
            if not is_smaller or len(attempts) >= _MOST_FITS:
                return _with_margin(planner, mixes, best, allowed)
        attempts.append(planner.attempt(widths))


def _with_margin(planner: Planner, mixes: Mixes, best: Attempt, allowed: float) -> Attempt:
    """The least that passes has often passed by luck, and a few small layers can cut its loss for little."""
    safer = mixes.best(mixes.cost(best.widths) * (1 + _MARGIN_COST))
    if mixes.loss(safer) <= _MARGIN_LOSS * mixes.loss(best.widths):
        attempt = planner.attempt(safer)
        best = attempt if attempt.likely_worst <= allowed else best
    uniform = _uniform_rival(planner, mixes, best, mixes.cost(best.widths))
    return uniform if uniform and uniform.likely_worst < best.likely_worst else best


def most_faithful(planner: Planner, mixes: Mixes, flash: int, linked_bytes: LinkedBytes) -> Attempt:
    size = functools.cache(lambda attempt: linked_bytes(planner.graph, attempt.plan))
    fitting = mixes_that_fit(
        flash,
        mixes.first,
        lambda each: mixes.cost(each.widths),
        lambda cost: planner.attempt(mixes.best(cost)),
        size,
    )
    if not fitting:
        return smallest(planner, mixes.uniform(WIDTHS[0]), flash, linked_bytes)
    # Near the activations' own loss, chance decides the measurement, so the model has a say too.
    best = min(fitting, key=lambda each: (each.loss + 1e-12) * mixes.loss(each.widths))
    uniform = _uniform_rival(planner, mixes, best, mixes.cost(best.widths) + flash - size(best))
    return uniform if uniform and uniform.loss < best.loss and size(uniform) <= flash else best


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
        f"the model cannot fit in {flash:,} bytes of flash. The minimum is {min(sizes):,} bytes, with every "
        f"layer that is not pinned at {WIDTHS[0]} bits: give --flash {min(sizes)} or more, or a smaller model"
    )


def _uniform_rival(planner: Planner, mixes: Mixes, best: Attempt, cost: float) -> Attempt | None:
    """The model can be wrong, so try one width for all where that is affordable and not far behind."""
    affordable = [each for each in map(mixes.uniform, mixes.widths) if mixes.cost(each) <= cost]
    if (
        affordable
        and planner.kept_back
        and mixes.loss(affordable[-1]) < _UNIFORM_DOUBT * mixes.loss(best.widths)
    ):
        return planner.attempt(affordable[-1])
    return None
