"""The search for the mix of widths whose linked code and constants fit a flash budget."""

from collections.abc import Callable
from typing import TypeVar

Mix = TypeVar("Mix")

_MOST_LINKS = 7
_NEARLY_FULL = 0.99


def mixes_that_fit(
    flash: int,
    first: Mix,
    cost: Callable[[Mix], float],
    best: Callable[[float], Mix],
    size: Callable[[Mix], int],
) -> list[Mix]:
    """Those of the mixes tried that fit. Each real link corrects the estimate of all but the codes.

    `cost` estimates a mix, and `size` links it and remembers. `best` gives the most faithful mix within a
    cost, or failing that the narrowest.
    """
    tried, latest, misses = [first], first, 0
    for _ in range(_MOST_LINKS):
        misses += size(latest) > flash
        room = flash - (size(latest) - cost(latest)) - 16 * max(misses - 1, 0) ** 3
        latest = best(room)
        has_settled = latest in tried and (size(latest) <= flash or cost(latest) > room)
        tried.append(latest)
        if has_settled or _NEARLY_FULL * flash <= size(latest) <= flash:
            break
    return [mix for mix in tried if size(mix) <= flash]
