"""Searching the mixes of widths: the smallest that is faithful enough, or the most faithful that fits."""

import functools
import math
from collections.abc import Callable

import numpy as np

from opq_embed.errors import CheckError
from opq_embed.fit import policy
from opq_embed.fit.budget import mixes_that_fit
from opq_embed.fit.mixes import Mixes
from opq_embed.fit.planner import Attempt, Planner, Widths
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.options import WIDTHS

LinkedBytes = Callable[[Graph, Plan], int]

_COST_RESOLUTION = 1.025


def smallest_faithful(planner: Planner, mixes: Mixes, goal: float, floor: float) -> Attempt:
    """Bisect the cost, with a real fit at each step. `floor` is the strain of the activations alone."""

    def doubted(attempt: Attempt) -> float:
        """Bad luck in rounding one sample's activations must not rule out all the narrower mixes."""
        return float(np.clip(planner.expected(attempt).doubted, attempt.score.strain, attempt.score.doubted))

    best = None
    too_little, enough = (mixes.overhead + mixes.cost(mixes[index]) for index in (0, len(mixes) - 1))
    too_little /= _COST_RESOLUTION**2  # so that the narrowest is tried too
    while enough > too_little * _COST_RESOLUTION:
        middle = math.sqrt(too_little * enough)
        attempt = planner.attempt(mixes.best(middle - mixes.overhead))
        if doubted(attempt) <= goal:
            best, enough = attempt, min(middle, mixes.overhead + mixes.cost(attempt.widths))
        else:
            too_little = middle
    if best is None:
        return planner.attempt(mixes.uniform(WIDTHS[-1]))
    assert planner.judge
    price = policy.RISK_PRICE / math.sqrt(sum(map(len, planner.trials)) * planner.judge.readings)
    safer = planner.attempt(_with_margin(mixes, best, price * max(doubted(best) - floor, 0) / planner.goal))
    best = safer if doubted(safer) <= goal else best
    uniform = _uniform_rival(planner, mixes, best, mixes.cost(best.widths))
    return uniform if uniform and doubted(uniform) < doubted(best) else best


def _with_margin(mixes: Mixes, least: Attempt, worth: float) -> Widths:
    """The least that passes has often passed by luck. No loss would be `worth` this share of its cost."""
    cost, loss = mixes.overhead + mixes.cost(least.widths), mixes.loss(least.widths)
    wider = [mixes.best(cost * share - mixes.overhead) for share in np.linspace(1, 1 + worth, 32)]
    return min(
        [least.widths, *wider], key=lambda each: mixes.cost(each) / cost + worth * mixes.loss(each) / loss
    )


def most_faithful(planner: Planner, mixes: Mixes, flash: int, linked_bytes: LinkedBytes) -> Attempt:
    size = functools.cache(lambda attempt: linked_bytes(planner.graph, attempt.plan))
    fitting = mixes_that_fit(
        flash,
        planner.attempt(mixes.uniform(4)),
        lambda each: mixes.cost(each.widths),
        lambda cost: planner.attempt(mixes.best(cost)),
        size,
    )
    if not fitting:
        return smallest(planner, mixes.uniform(WIDTHS[0]), flash, linked_bytes)
    # Near the activations' own loss, chance decides the measurement, so the model has a say too.
    best = min(fitting, key=lambda each: (each.score.strain + 1e-12) * mixes.loss(each.widths))
    uniform = _uniform_rival(planner, mixes, best, mixes.cost(best.widths) + flash - size(best))
    return (
        uniform if uniform and uniform.score.strain < best.score.strain and size(uniform) <= flash else best
    )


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
        + ". A tiny one may take less with --arithmetic float"
        * bool(planner.encoder)
    )


def _uniform_rival(planner: Planner, mixes: Mixes, best: Attempt, cost: float) -> Attempt | None:
    """The model can be wrong, so try one width for all where that is affordable and not far behind."""
    affordable = [each for each in map(mixes.uniform, mixes.widths) if mixes.cost(each) <= cost]
    if (
        affordable
        and planner.trials
        and mixes.loss(affordable[-1]) < policy.UNIFORM_DOUBT * mixes.loss(best.widths)
    ):
        return planner.attempt(affordable[-1])
    return None
