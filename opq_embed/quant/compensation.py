"""Rounding that minimises a layer's output error, for any method's levels.

Columns are rounded in turn, and each makes up for the errors of those before it (GPTQ, Frantar et al. 2022).
Several scales are tried that way for each row. Then a beam search keeps the best few roundings of each row open,
where GPTQ keeps one.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.quant.moments import Block, Objective

_PANEL = 32  # columns between updates of all the later ones
_TRIED_WEIGHTS = 1 << 21  # a layer's weights times its candidate scales, or times its beam
MOST_SCALES = 24
WIDEST_BEAM = 16


@dataclass(frozen=True)
class Scheme:
    """What the user asks of a layer's weights, and what the fast kernels ask of its levels."""

    recipe: Recipe
    limit: int | None = None
    linear: bool = False

    def round(self, weights: np.ndarray, importance: np.ndarray | None = None) -> QuantizedMatrix:
        return quantize_matrix(weights, self.recipe, importance, self.limit, self.linear)

    @property
    def has_free_scales(self) -> bool:
        """A clip ratio and the paper's recipe both dictate the scales."""
        return self.recipe.clip is None and self.recipe.method != "paper"


@dataclass(frozen=True, eq=False)
class _Rounding:
    codes: np.ndarray  # [rows, columns]
    aims: np.ndarray  # what each weight had become when it was rounded
    errors: np.ndarray  # [rows]


def compensate(objective: Objective, scheme: Scheme, thorough: bool = True) -> QuantizedMatrix:
    target = objective.target.astype(np.float32)
    importance = objective.importance()
    matrix = scheme.round(target, importance)
    rounding = _round(objective, target, matrix, 1)
    if not thorough:
        return replace(matrix, codes=rounding.codes)
    effort = _TRIED_WEIGHTS // target.size
    if scheme.has_free_scales:
        # Feedback spreads the values that are really rounded, so their curve is not the weights' own.
        curves = (
            [matrix, scheme.round(rounding.aims, importance)] if scheme.recipe.method == "power" else [matrix]
        )
        count = int(np.clip(effort // 2, 4, MOST_SCALES))
        matrix, _ = min(
            (_best_scales(objective, target, each, scheme, count) for each in curves), key=lambda x: x[1]
        )
    matrix = replace(
        matrix, codes=_round(objective, target, matrix, int(np.clip(effort, 2, WIDEST_BEAM))).codes
    )
    return _refit_scales(objective, matrix, scheme) if scheme.has_free_scales else matrix


def _best_scales(
    objective: Objective, target: np.ndarray, matrix: QuantizedMatrix, scheme: Scheme, count: int
) -> tuple[QuantizedMatrix, float]:
    """The best multiple of each row's scales, and the error that it leaves."""
    # Plain symmetric and affine scales span the extremes, which is far too wide for few bits.
    lowest = 0.8 if scheme.recipe.method == "power" else min(0.9, matrix.bits / 7)
    factors = np.append(np.geomspace(lowest, 1.25, count - 1), 1).astype(np.float32)
    rows = len(target)
    repeated = replace(
        matrix,
        codes=np.broadcast_to(matrix.codes[:1], (rows * count, target.shape[1])),
        scales=(matrix.scales[:, None] * factors[:, None]).reshape(rows * count, -1),
        zeros=None if matrix.zeros is None else np.repeat(matrix.zeros, count, axis=0),
    )
    errors = _round(objective, np.repeat(target, count, axis=0), repeated, 1).errors.reshape(rows, count)
    best = (
        np.full(rows, errors.sum(axis=0).argmin())
        if scheme.recipe.granularity == "tensor"
        else errors.argmin(axis=1)
    )
    return replace(matrix, scales=matrix.scales * factors[best, None]), float(
        errors[np.arange(rows), best].sum()
    )


def _refit_scales(objective: Objective, matrix: QuantizedMatrix, scheme: Scheme) -> QuantizedMatrix:
    """Least squares, with the codes held."""
    weights = matrix.dequantize().astype(np.float64)
    weighed = objective.weigh(weights)
    axis = None if scheme.recipe.granularity == "tensor" else 1
    along, energy = ((weighed * each).sum(axis=axis, keepdims=True) for each in (objective.target, weights))
    factors = np.divide(along, energy, out=np.ones_like(along), where=energy > 0)
    return replace(matrix, scales=(matrix.scales * factors).astype(np.float32))


def _round(objective: Objective, target: np.ndarray, matrix: QuantizedMatrix, beam: int) -> _Rounding:
    first = int(matrix.method in ("paper", "symmetric"))  # these leave the lowest code unused
    levels = matrix.levels[first:].astype(np.float32)
    # Each row is worked on in units of its largest scale, so that no square leaves float32's range.
    units = np.abs(matrix.scales).max(axis=1, keepdims=True)
    units[units < np.finfo(np.float32).tiny] = 1
    steps = matrix.spread(matrix.scales / units)
    shifted = target / units + (
        0 if matrix.zeros is None else matrix.spread(matrix.zeros).astype(np.float32) * steps
    )
    parts = [
        _round_block(block, shifted[:, block.columns], steps[:, block.columns], levels, beam)
        for block in objective.blocks
    ]
    return _Rounding(
        np.concatenate([part.codes for part in parts], axis=1) + np.uint8(first),
        np.concatenate([part.aims for part in parts], axis=1) * units,
        sum(part.errors for part in parts) * np.square(units[:, 0], dtype=np.float64),
    )


def _round_block(
    block: Block, target: np.ndarray, steps: np.ndarray, levels: np.ndarray, beam: int
) -> _Rounding:
    """Weight k of a row may become levels[code] * steps[k]."""
    order, feedback, costs = block.factors
    sets, size = order.shape
    rows = len(target)
    order = np.repeat(order, rows // sets, axis=0)
    target, steps = (np.take_along_axis(each, order, axis=1) for each in (target, steps))
    inverses = np.divide(1, steps, out=np.zeros_like(steps), where=np.abs(steps) > 1e-20)
    worst = costs.max(axis=1, keepdims=True)
    relative_costs = np.repeat((costs / worst).astype(np.float32), rows // sets, axis=0)
    grid = _Grid(levels)

    # A path is one way to round a row so far, and each row has `beam` of them.
    errors = np.zeros((rows * beam, size), np.float32)
    losses = np.full((rows, beam), np.inf, np.float32)
    losses[:, 0] = 0
    first_paths = np.arange(rows)[:, None] * beam
    for start in range(0, size, _PANEL):
        panel = slice(start, min(start + _PANEL, size))
        carried = errors.reshape(sets, -1, size)[..., :start] @ feedback[:, :start, panel]
        carried = carried.reshape(rows * beam, -1)
        recent, ancestors = np.zeros_like(carried), np.arange(rows * beam)
        for local, k in enumerate(range(panel.start, panel.stop)):
            correction = recent.reshape(sets, -1, recent.shape[1]) @ feedback[:, panel, k, None]
            correction = correction.ravel() + (carried[:, local] if beam == 1 else carried[ancestors, local])
            aims = target[:, k, None] + correction.reshape(rows, beam)
            if beam == 1:
                values = grid.nearest(aims * inverses[:, k, None]) * steps[:, k, None]
                losses += relative_costs[:, k, None] * np.square(aims - values)
            else:
                pairs = grid.neighbours(aims * inverses[:, k, None]) * steps[:, k, None, None]
                offers = losses[..., None] + relative_costs[:, k, None, None] * np.square(
                    aims[..., None] - pairs
                )
                kept = offers.reshape(rows, -1).argsort(axis=1)[:, :beam] + 2 * first_paths
                losses, values, parents = offers.take(kept), pairs.take(kept), kept.ravel() >> 1
                recent, ancestors = recent.take(parents, axis=0), ancestors.take(parents)
            recent[:, local] = (target[:, k, None] - values).ravel()
        if beam > 1:
            errors[:, :start] = errors[ancestors, :start]
        errors[:, panel] = recent

    errors = errors[::beam]
    aims = target + (errors.reshape(sets, -1, size) @ feedback).reshape(rows, size)
    codes = grid.codes((target - errors) * inverses)
    back = order.argsort(axis=1)
    scale = np.repeat(worst[:, 0], rows // sets)
    return _Rounding(
        np.take_along_axis(codes, back, 1), np.take_along_axis(aims, back, 1), losses[:, 0] * scale
    )


class _Grid:
    """Rounding by look-up: midpoints between whole levels are multiples of a half, so floor(2x) decides."""

    def __init__(self, levels: np.ndarray) -> None:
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
