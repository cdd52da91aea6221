"""Interval bounds on each channel of a tensor."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

Bounds = np.ndarray  # float64 [2, channels], or [2, 1] for all alike: the least and the greatest value


def extremes(rows: np.ndarray) -> Bounds:
    return np.array([rows.min(axis=0), rows.max(axis=0)], np.float64)


def hull(*parts: Bounds | Sequence[float] | float) -> Bounds:
    """The same bounds for every channel."""
    return extremes(np.concatenate([np.ravel(part) for part in parts])[:, None])


def with_zero(bounds: Bounds) -> Bounds:
    return extremes(np.vstack([bounds, np.zeros_like(bounds)]))


def piecewise_monotonic(run: Callable, inputs: Sequence[Bounds], turns: Sequence[float]) -> Bounds:
    """Of an element-wise `Op.run` that changes direction only where an input is at one of `turns`."""
    points = [[*each, *(np.clip(turn, *each) for turn in turns)] for each in inputs]
    return extremes(np.vstack([run(*(x[None] for x in at))[0] for at in itertools.product(*points)]))
