"""Levels, scales and codes that minimise a layer's output error, for any method."""

from __future__ import annotations

from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np

from opq_embed.quant.feedback import Grid, Rounding, round_with_feedback
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.quant.moments import Objective

_TRIED_WEIGHTS = 1 << 21  # a layer's weights times its candidate scales, or times its beam
_FEWEST_SCALES, _MOST_SCALES = 4, 24
_WIDEST_BEAM = 16
_LINE_TOLERANCE = 1.25  # of the squared error: 1 dB


@dataclass(frozen=True)
class Scheme:
    """What the user asks of a layer's weights, and what the fast kernels ask of its levels."""

    recipe: Recipe
    limit: int | None = None
    linear: bool = False
    likes_lines: bool = False  # evenly spaced levels are worth a little more error

    def round(self, weights: np.ndarray, importance: np.ndarray | None = None) -> QuantizedMatrix:
        best = quantize_matrix(weights, self.recipe, importance, self.limit, self.linear)
        if not self.likes_lines or self.linear or self.recipe.method != "power" or self.recipe.alpha:
            return best
        line = quantize_matrix(weights, self.recipe, importance, self.limit, linear=True)
        costs = 1 if importance is None else importance
        errors = [
            np.sum(costs * np.square(each.dequantize() - weights, dtype=np.float64)) for each in (line, best)
        ]
        return line if errors[0] <= _LINE_TOLERANCE * errors[1] else best

    @property
    def has_free_scales(self) -> bool:
        """A clip ratio and the paper's recipe both dictate the scales."""
        return self.recipe.clip is None and self.recipe.method != "paper"


def compensate(objective: Objective, scheme: Scheme, thorough: bool = True) -> QuantizedMatrix:
    """Without `thorough`, this is plain GPTQ."""
    target, importance = objective.target.astype(np.float32), objective.importance()
    matrix = scheme.round(target, importance)
    if not thorough:
        return _Rows(objective, matrix).rounded(beam=1)
    effort = _TRIED_WEIGHTS // target.size
    if scheme.has_free_scales:
        curves = [matrix]
        if scheme.recipe.method == "power" and effort >= _FEWEST_SCALES:
            # Feedback spreads the values that are really rounded, so their curve is not the weights' own.
            curves.append(scheme.round(_Rows(objective, matrix).aims(), importance))
        count = int(np.clip(effort // 2, _FEWEST_SCALES, _MOST_SCALES))
        _, matrix = min((_best_scales(objective, each, scheme, count) for each in curves), key=itemgetter(0))
    matrix = _Rows(objective, matrix).rounded(beam=int(np.clip(effort, 1, _WIDEST_BEAM)))
    return _refit_scales(objective, matrix, scheme) if scheme.has_free_scales else matrix


def _best_scales(
    objective: Objective, matrix: QuantizedMatrix, scheme: Scheme, count: int
) -> tuple[float, QuantizedMatrix]:
    """The error that the best multiple of each row's scales leaves, and the matrix with those scales."""
    # Plain symmetric and affine scales span the extremes, which is far too wide for few bits.
    lowest = 0.8 if scheme.recipe.method == "power" else min(0.9, matrix.bits / 7)
    factors = np.append(np.geomspace(lowest, 1.25, count + 1)[1:-1], 1).astype(np.float32)
    errors = _Rows(objective, matrix).errors(factors)
    is_shared = scheme.recipe.granularity == "tensor"
    best = np.full(len(errors), errors.sum(axis=0).argmin()) if is_shared else errors.argmin(axis=1)
    total = float(errors[np.arange(len(errors)), best].sum())
    return total, replace(matrix, scales=matrix.scales * factors[best, None])


def _refit_scales(objective: Objective, matrix: QuantizedMatrix, scheme: Scheme) -> QuantizedMatrix:
    """With the codes held, so that outputs follow the target's with a slope of one.

    Least squares would draw them all towards their mean, and so away from every rare class.
    """
    weights = matrix.dequantize().astype(np.float64)
    weighed = objective.weigh(objective.target)
    axis = None if scheme.recipe.granularity == "tensor" else 1
    energy, along = ((weighed * each).sum(axis=axis, keepdims=True) for each in (objective.target, weights))
    factors = np.divide(energy, along, out=np.ones_like(along), where=2 * along > np.abs(energy))
    return replace(matrix, scales=(matrix.scales * factors).astype(np.float32))


class _Rows:
    """A layer's target, to be rounded with a matrix's levels, scales and zeros."""

    def __init__(self, objective: Objective, matrix: QuantizedMatrix) -> None:
        self._blocks, self._matrix = objective.blocks, matrix
        self._first = int(matrix.method in ("paper", "symmetric"))  # these leave the lowest code unused
        self._grid = Grid(matrix.levels[self._first :])
        # Each row is worked on in units of its largest scale, so that no square leaves float32's range.
        self._units = np.abs(matrix.scales).max(axis=1, keepdims=True)
        self._units[self._units < np.finfo(np.float32).tiny] = 1
        self._target = (objective.target / self._units).astype(np.float32)
        self._steps = matrix.spread(matrix.scales / self._units)
        self._zeros = 0 if matrix.zeros is None else matrix.spread(matrix.zeros).astype(np.float32)

    def _round(self, factors: np.ndarray, beam: int) -> list[Rounding]:
        steps = self._steps[:, None] * factors[:, None]
        target = self._target[:, None] + (self._zeros * self._steps)[:, None] * factors[:, None]
        target, steps = (each.reshape(-1, each.shape[2]) for each in (target, steps))
        return [
            round_with_feedback(block, target[:, block.columns], steps[:, block.columns], self._grid, beam)
            for block in self._blocks
        ]

    def rounded(self, beam: int) -> QuantizedMatrix:
        codes = np.hstack([part.codes() for part in self._round(np.ones(1, np.float32), beam)])
        return replace(self._matrix, codes=codes + np.uint8(self._first))

    def aims(self) -> np.ndarray:
        return np.hstack([part.aims() for part in self._round(np.ones(1, np.float32), 1)]) * self._units

    def errors(self, factors: np.ndarray) -> np.ndarray:
        """[rows, factors], with the scales multiplied by each."""
        losses = np.sum([part.losses for part in self._round(factors, 1)], axis=0)
        return losses.reshape(-1, len(factors)) * np.square(self._units, dtype=np.float64)
