"""The quantization methods, each turning a matrix into levels, scales and codes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from opq_embed.errors import InputError
from opq_embed.quant.checks import check_alpha, check_bits, finite_floats, is_whole
from opq_embed.quant.groups import (
    divide,
    extremes,
    half_exponent,
    join_groups,
    round_to_halves,
    split_groups,
    tiles,
)
from opq_embed.quant.levels import linear_levels, nearest, paper_levels
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.paper import PAPER_ALPHAS, paper_steps
from opq_embed.quant.search import search_curve, search_scales, signed_peaks

METHODS = ("power", "paper", "symmetric", "affine")
GRANULARITIES = ("tensor", "channel", "group")
_LARGEST_ZERO = 32000  # with room for the rounding of a scale to float16


@dataclass(frozen=True)
class Recipe:
    """How to quantize one tensor. A `group_size` makes the granularity "group"."""

    bits: int
    method: str = "power"
    alpha: float | None = None
    clip: float | None = None
    granularity: str = "channel"
    group_size: int | None = None

    def __post_init__(self) -> None:
        check_bits(self.bits)
        object.__setattr__(self, "bits", int(self.bits))
        if self.method not in METHODS:
            raise InputError(f"method must be one of {', '.join(METHODS)}, not {self.method!r}.")
        if self.alpha is not None:
            check_alpha(self.alpha)
            if self.method not in ("power", "paper"):
                raise InputError(f"The {self.method} method is linear. Drop alpha, or use power or paper.")
            object.__setattr__(self, "alpha", float(self.alpha))
        if self.clip is not None and not (isinstance(self.clip, Real) and 0.001 <= self.clip <= 1):
            raise InputError(f"clip is a ratio from 0.001 to 1, such as 0.95, not {self.clip!r}.")
        if self.granularity not in GRANULARITIES:
            raise InputError(
                f"granularity must be one of {', '.join(GRANULARITIES)}, not {self.granularity!r}."
            )
        if self.group_size is None:
            if self.granularity == "group":
                raise InputError("The granularity 'group' needs a group size, such as 32.")
            return
        if not is_whole(self.group_size) or self.group_size < 1:
            raise InputError(f"The group size must be a positive whole number, not {self.group_size!r}.")
        if self.granularity == "tensor":
            raise InputError(
                "One scale for the tensor and a group size contradict each other. Give only one."
            )
        object.__setattr__(self, "group_size", int(self.group_size))
        object.__setattr__(self, "granularity", "group")


@dataclass
class _Block:
    """Groups of one length, one a row, and what has been decided for each."""

    weights: np.ndarray
    importance: np.ndarray | None
    scales: np.ndarray = field(init=False)
    ranges: np.ndarray = field(init=False)  # the paper's R
    zeros: np.ndarray = field(init=False)

    def encode(self, codes_of: Callable[["_Block", np.ndarray, slice], np.ndarray]) -> np.ndarray:
        codes = np.empty(self.weights.shape, np.uint8)
        for rows, columns in tiles(codes.shape):
            codes[rows, columns] = codes_of(self, self.weights[rows, columns], rows)
        return codes


def quantize_matrix(
    weights: np.ndarray,
    recipe: Recipe,
    importance: np.ndarray | None = None,
    limit: int | None = None,
    linear: bool = False,
) -> QuantizedMatrix:
    """Round each of weights[rows, columns] on its own.

    The power method weights its squared error by `importance` ([columns] or [rows, columns]), keeps its
    levels within ±`limit`, and tries only evenly spaced ones if `linear`. A recipe's own α outranks `linear`,
    and any limit too low for its curve; code - 2^(bits-1) counts as within every limit.
    """
    weights = finite_floats(weights)
    rows, columns = weights.shape
    group_size = max(min(recipe.group_size or columns, columns), 1)
    if not weights.size:
        scales = np.zeros((rows, columns // group_size), np.float32)
        codes = np.zeros(weights.shape, np.uint8)
        return QuantizedMatrix(
            recipe.bits, codes, linear_levels(recipe.bits), scales, group_size, None, recipe.method
        )

    split = None if recipe.granularity == "tensor" else group_size
    blocks = [_Block(block, None) for block in split_groups(weights, split)]
    if importance is not None and np.any(importance):
        relative = np.broadcast_to((importance / np.max(importance)).astype(np.float32), weights.shape)
        for block, part in zip(blocks, split_groups(relative, split), strict=True):
            block.importance = part

    if recipe.method == "power":
        levels, alpha, parts = _power(blocks, recipe, limit, linear)
    elif recipe.method == "paper":
        levels, alpha, parts = _paper(blocks, recipe, limit)
    else:
        levels, alpha, parts = (_symmetric if recipe.method == "symmetric" else _affine)(blocks, recipe)

    def by_group(values: list[np.ndarray]) -> np.ndarray:
        return np.full((rows, 1), values[0][0]) if split is None else join_groups(values, rows)

    scales = by_group([block.scales for block in blocks])
    zeros = by_group([block.zeros for block in blocks]) if recipe.method == "affine" else None
    return QuantizedMatrix(
        recipe.bits, join_groups(parts, rows), levels, scales, group_size, zeros, recipe.method, alpha
    )


_Encoded = tuple[np.ndarray, float, list[np.ndarray]]  # levels, α, and each block's codes


def _store_scales(blocks: list[_Block], scales: list[np.ndarray], recipe: Recipe) -> None:
    """Round the scales as they will be stored, so that the codes are chosen for the stored ones."""
    exponent = half_exponent(np.array([np.abs(each).max() for each in scales]))
    for block, exact in zip(blocks, scales, strict=True):
        block.scales = round_to_halves(exact, exponent) if recipe.group_size else exact.astype(np.float32)


def _ranges(block: _Block, recipe: Recipe) -> np.ndarray:
    return np.abs(signed_peaks(block.weights)) * np.float32(recipe.clip or 1)


def _power(blocks: list[_Block], recipe: Recipe, limit: int | None, linear: bool) -> _Encoded:
    main = blocks[0]
    curve = search_curve(
        main.weights,
        recipe.bits,
        main.importance,
        alpha=recipe.alpha,
        clip=recipe.clip,
        limit=limit,
        linear=linear,
    )
    levels = curve.levels
    _store_scales(
        blocks, [search_scales(each.weights, levels, each.importance, recipe.clip) for each in blocks], recipe
    )

    def codes_of(block: _Block, weights: np.ndarray, rows: slice) -> np.ndarray:
        return nearest(levels, divide(weights, block.scales[rows]))

    return levels, curve.alpha, [block.encode(codes_of) for block in blocks]


def _paper(blocks: list[_Block], recipe: Recipe, limit: int | None) -> _Encoded:
    bits, alpha = recipe.bits, recipe.alpha or PAPER_ALPHAS[recipe.bits]
    levels = paper_levels(bits, alpha)
    if limit is not None and limit < levels[-1] and np.diff(paper_levels(bits, alpha, limit)[1:]).all():
        levels = paper_levels(bits, alpha, limit)
    for block in blocks:
        block.ranges = _ranges(block, recipe)
    _store_scales(blocks, [block.ranges / np.float32(levels[-1]) for block in blocks], recipe)

    def codes_of(block: _Block, weights: np.ndarray, rows: slice) -> np.ndarray:
        return paper_steps(weights, block.ranges[rows, None], bits, alpha).astype(np.int16) + (
            1 << (bits - 1)
        )

    return levels, alpha, [block.encode(codes_of) for block in blocks]


def _symmetric(blocks: list[_Block], recipe: Recipe) -> _Encoded:
    most = (1 << (recipe.bits - 1)) - 1
    _store_scales(blocks, [_ranges(block, recipe) / np.float32(most) for block in blocks], recipe)

    def codes_of(block: _Block, weights: np.ndarray, rows: slice) -> np.ndarray:
        return np.clip(np.rint(divide(weights, block.scales[rows])), -most, most) + (most + 1)

    return linear_levels(recipe.bits), 1.0, [block.encode(codes_of) for block in blocks]


def affine_range(block: np.ndarray, clip: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each group's range, shrunk by `clip` towards its point nearest to zero."""
    low, high = (each.astype(np.float64) for each in extremes(block))
    anchor = np.clip(0, low, high)
    return anchor + (low - anchor) * (clip or 1), anchor + (high - anchor) * (clip or 1)


def _affine(blocks: list[_Block], recipe: Recipe) -> _Encoded:
    most = (1 << recipe.bits) - 1
    spans = [affine_range(block.weights, recipe.clip) for block in blocks]
    # A narrow range far from zero takes coarser steps, so that its zero point fits 16 bits.
    scales = [np.maximum((high - low) / most, np.abs(low) / _LARGEST_ZERO) for low, high in spans]
    _store_scales(blocks, scales, recipe)
    for block, (low, _) in zip(blocks, spans, strict=True):
        zeros = np.rint(divide(-low[:, None], block.scales))[:, 0]
        block.zeros = np.clip(zeros, -32500, 32500).astype(np.int16)

    def codes_of(block: _Block, weights: np.ndarray, rows: slice) -> np.ndarray:
        return np.clip(np.rint(divide(weights, block.scales[rows])) + block.zeros[rows, None], 0, most)

    return np.arange(most + 1, dtype=np.int16), 1.0, [block.encode(codes_of) for block in blocks]
