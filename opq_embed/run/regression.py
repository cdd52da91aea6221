"""How far the float model and the C are from a regression's targets."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_MOST_ROWS = 32  # an output with more values, such as a picture, gets one row for all


class Regression:
    """Takes a batch at a time. The targets' columns are all outputs side by side, or those of one."""

    def __init__(self, sizes: Mapping[str, int], targets: np.ndarray, headings: Sequence[str]) -> None:
        self._headings = headings
        self._targets, width = targets, targets.shape[1]
        starts = dict(zip(sizes, itertools.accumulate([0, *sizes.values()]), strict=False))
        if sum(sizes.values()) != width:
            starts = {name: 0 for name, size in sizes.items() if size == width}
        self._columns = {name: slice(start, start + sizes[name]) for name, start in starts.items()}
        self._mean = targets.mean(axis=0, dtype=np.float64)
        # Squared distances from the targets: of the float model, the C, and the targets' mean.
        self._squares = {name: np.zeros((3, sizes[name])) for name in starts}

    def add(self, some: slice, exact: Mapping[str, np.ndarray], rough: Mapping[str, np.ndarray]) -> None:
        for name, columns in self._columns.items():
            wanted = self._targets[some, columns].astype(np.float64)
            guesses: Sequence[np.ndarray] = exact[name], rough[name], self._mean[None, columns]
            self._squares[name] += [np.square(y.reshape(len(y), -1) - wanted).sum(axis=0) for y in guesses]

    def figures(self, name: str) -> list[dict[str, Any]]:
        """A row for each of an output's values. R² is None where the target never varies."""
        if name not in self._squares:
            return []
        means = self._squares[name] / len(self._targets)
        means = means.mean(axis=1, keepdims=True) if means.shape[1] > _MOST_ROWS else means
        names = [name] if means.shape[1] == 1 else [f"{name}[{index}]" for index in range(means.shape[1])]
        headings = self._headings[self._columns[name]]
        if len(self._columns) * len(headings) == len(names) and all(headings):
            names = list(headings)
        return [
            {
                "name": names[index],
                "source_rmse": exact**0.5,
                "rmse": rough**0.5,
                "source_r2": 1 - exact / variance if variance else None,
                "r2": 1 - rough / variance if variance else None,
            }
            for index, (exact, rough, variance) in enumerate(means.T.tolist())
        ]
