"""Rounding columns in turn, each making up for the errors of those before it.

With a beam of one this is GPTQ (Frantar et al. 2022). A wider beam keeps the best few roundings of each row
open, and decides between them at the end.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from opq_embed.quant.moments import Block

_PANEL = 32  # columns between updates of all the later ones


class Grid:
    """Rounding by look-up: midpoints between whole levels are multiples of a half, so floor(2x) decides."""

    def __init__(self, levels: np.ndarray) -> None:
        levels = levels.astype(np.float32)
        self._lowest = levels[0]
        centres = np.arange(2 * levels[0], 2 * levels[-1] + 1) / 2 + 0.25
        self._codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, centres).astype(np.uint8)
        self._nearest = levels[self._codes]
        above = np.clip(np.searchsorted(levels, centres), 1, len(levels) - 1)
        self._neighbours = np.stack([levels[above - 1], levels[above]], axis=1)

    def _cells(self, x: np.ndarray) -> np.ndarray:
        return (np.minimum(x - self._lowest, 1e6) * 2).astype(np.intp)

    def codes(self, x: np.ndarray) -> np.ndarray:
        return self._codes.take(self._cells(x), mode="clip")

    def nearest(self, x: np.ndarray) -> np.ndarray:
        return self._nearest.take(self._cells(x), mode="clip")

    def neighbours(self, x: np.ndarray) -> np.ndarray:
        return self._neighbours.take(self._cells(x), axis=0, mode="clip")


@dataclass(frozen=True, eq=False)
class Rounding:
    """The arrays are [sets, columns in the block's order, rows of a set]."""

    block: Block
    grid: Grid
    target: np.ndarray
    inverse_steps: np.ndarray
    errors: np.ndarray
    losses: np.ndarray  # [rows]

    def codes(self) -> np.ndarray:
        return self._by_row(self.grid.codes((self.target - self.errors) * self.inverse_steps))

    def aims(self) -> np.ndarray:
        """What each weight had become when its turn came."""
        return self._by_row(self.target + self.block.factors[1] @ self.errors)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        restored = values[np.arange(len(values))[:, None], self.block.factors[0].argsort(axis=1)]
        return restored.swapaxes(1, 2).reshape(-1, values.shape[1])


def round_with_feedback(
    block: Block, target: np.ndarray, steps: np.ndarray, grid: Grid, beam: int
) -> Rounding:
    """target[row, k] may become any level times steps[row, k]."""
    order, feedback, costs = block.factors
    sets, size = order.shape
    in_order = np.arange(sets)[:, None], order
    target, steps = (
        np.ascontiguousarray(x.reshape(sets, -1, size).swapaxes(1, 2)[in_order]) for x in (target, steps)
    )
    inverses = np.divide(1, steps, out=np.zeros_like(steps), where=np.abs(steps) > 1e-20)
    worst = costs.max(axis=1, keepdims=True)
    weights = (costs / worst).astype(np.float32)
    search = _greedy if beam == 1 else partial(_beam_search, beam=beam)
    errors, losses = search(target, steps, inverses, feedback, weights, grid)
    return Rounding(block, grid, target, inverses, errors, (losses * worst).ravel())


def _panels(size: int) -> list[slice]:
    return [slice(start, min(start + _PANEL, size)) for start in range(0, size, _PANEL)]


def _greedy(
    target: np.ndarray,
    steps: np.ndarray,
    inverses: np.ndarray,
    feedback: np.ndarray,
    costs: np.ndarray,
    grid: Grid,
) -> tuple[np.ndarray, np.ndarray]:
    errors, losses = np.empty_like(target), np.zeros_like(target[:, 0])
    for panel in _panels(target.shape[1]):
        aims = target[:, panel] + feedback[:, panel, : panel.start] @ errors[:, : panel.start]
        for k in range(panel.start, panel.stop):
            aim = aims[:, k - panel.start]
            aim += (feedback[:, k, None, panel.start : k] @ errors[:, panel.start : k])[:, 0]
            value = grid.nearest(aim * inverses[:, k]) * steps[:, k]
            np.subtract(target[:, k], value, out=errors[:, k])
            aim -= value
        losses += (costs[:, None, panel] @ np.square(aims))[:, 0]
    return errors, losses


def _beam_search(
    target: np.ndarray,
    steps: np.ndarray,
    inverses: np.ndarray,
    feedback: np.ndarray,
    costs: np.ndarray,
    grid: Grid,
    beam: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A path is one way to round a row so far. Each offers the levels on both sides, and the best live on."""
    sets, size, rows = target.shape
    paths = sets * rows * beam
    errors = np.zeros((paths, size), np.float32)
    losses = np.full((sets, rows, beam), np.inf, np.float32)
    losses[..., 0] = 0
    first_offers = np.arange(0, 2 * paths, 2 * beam).reshape(sets, rows, 1)
    for panel in _panels(size):
        earlier = slice(panel.start)
        carried = errors.reshape(sets, -1, size)[..., earlier] @ feedback[:, panel, earlier].swapaxes(1, 2)
        carried = carried.reshape(paths, -1)
        recent, ancestors = np.zeros_like(carried), np.arange(paths)
        for local, k in enumerate(range(panel.start, panel.stop)):
            correction = (recent.reshape(sets, rows * beam, -1) @ feedback[:, k, panel, None]).ravel()
            aims = target[:, k, :, None] + (correction + carried[ancestors, local]).reshape(losses.shape)
            values = grid.neighbours(aims * inverses[:, k, :, None]) * steps[:, k, :, None, None]
            offers = losses[..., None] + costs[:, k, None, None, None] * np.square(aims[..., None] - values)
            kept = offers.reshape(sets, rows, -1).argsort(axis=2)[..., :beam] + first_offers
            losses, parents = offers.take(kept), kept.ravel() >> 1
            recent, ancestors = recent.take(parents, axis=0), ancestors.take(parents)
            recent[:, local] = (target[:, k, :, None] - values.take(kept)).ravel()
        errors[:, earlier] = errors[ancestors, earlier]
        errors[:, panel] = recent
    return errors[::beam].reshape(sets, rows, size).swapaxes(1, 2), losses[..., 0]
