"""Summaries of error as a function of α."""

from collections.abc import Sequence
from typing import Any

import numpy as np

FLAT_TOLERANCE = 0.015  # the paper's own measure of "as good as the best"


def describe_curve(alphas: Sequence[float], errors: Sequence[float] | np.ndarray) -> dict[str, Any]:
    """The points, the best α, and the unbroken stretch around it whose error is within the tolerance."""
    first = last = best = int(np.argmin(errors))
    is_flat = np.asarray(errors) <= errors[best] * (1 + FLAT_TOLERANCE)
    while first > 0 and is_flat[first - 1]:
        first -= 1
    while last + 1 < len(alphas) and is_flat[last + 1]:
        last += 1
    return {
        "best_alpha": alphas[best],
        "best_error": float(errors[best]),
        "flat_region": [alphas[first], alphas[last]],
        "alphas": list(alphas),
        "errors": [float(error) for error in errors],
    }
