"""The search for a tensor's levels and for each group's scale.

Each group is divided by its largest weight and binned once. The error of any candidate (levels, range)
is then a sum of entries of a table that does not depend on the weights, so many candidates cost little.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from opq_embed.quant.groups import TILE, divide, extremes, tiles
from opq_embed.quant.levels import FULL_TOP, linear_levels, nearest, power_levels

ALPHAS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
DELTAS = (0.0, 0.25, 0.5)
SMALL_LEVELS_TOLERANCE = 1.02  # the squared error that smaller integer levels may cost
_LONGEST_GROUP = 1 << 16  # longer ones are searched as a histogram
_SAMPLE_SIZES = (1 << 13, 1 << 17)  # the least and most weights that levels are chosen on


@dataclass(frozen=True)
class Curve:
    """One table of levels."""

    bits: int
    alpha: float
    delta: float
    top: int

    @classmethod
    def linear(cls, bits: int, odd: bool = False) -> Curve:
        return cls(bits, 1.0, 0.5 if odd else 0.0, -int(linear_levels(bits, odd)[0]))

    @property
    def levels(self) -> np.ndarray:
        return power_levels(self.bits, self.alpha, self.delta, self.top)


@dataclass(frozen=True)
class _Ladder:
    """The ranges to try, as multiples of a group's peak, and the bins on each side of zero."""

    lowest: float
    highest: float
    rungs: int
    bins: int
    both_signs: bool = False

    @classmethod
    def for_block(cls, block: np.ndarray, peaks: np.ndarray, bits: int, weighted: bool) -> _Ladder:
        # Sizes are rounded to powers of two: few distinct ladders, so that their tables are reused.
        length = 1 << (block.shape[1] - 1).bit_length()
        step, bins = 2.0 ** (1 - bits), max(8 << bits, 256)
        # Clipping the peak by more than this costs more than all the rounding in the group.
        lowest = max(1 - step * (length / 12) ** 0.5 * (3 if weighted else 1), min(0.4, 4 * length**-0.5))
        highest = 1 + min(2 * step, 0.25)
        if length <= 64 and not weighted:
            return cls(lowest, highest, 16, bins)
        if length <= 4096:
            return cls(lowest, highest, 32, bins, both_signs=bits <= 3)
        # In a long group the peak may be far out, but no range below the root mean square is any good.
        sample = divide(block[:, :: length // 4096 | 1], peaks)[peaks != 0]
        least_power = np.square(sample).mean(axis=1).min(initial=1)
        octaves = int(np.ceil(-np.log2(max(lowest, least_power**0.5))))
        return cls(
            max(lowest, 2.0**-octaves), highest, 16 + 12 * octaves, max(bins, 16 << octaves), bits <= 3
        )

    def ratios(self, levels: np.ndarray) -> np.ndarray:
        if self.rungs == 1:
            return np.array([self.lowest])
        # With the peak on the first or second level, weights that already lie on a grid come out exact.
        exact = [1.0, levels[0] / min(levels[1], -1)]
        ratios = np.concatenate([exact, np.geomspace(self.lowest, self.highest, self.rungs - 2)])
        return np.concatenate([ratios, -ratios]) if self.both_signs else ratios


@lru_cache(maxsize=512)
def _error_table(level_bytes: bytes, ladder: _Ladder) -> tuple[np.ndarray, np.ndarray]:
    """The candidate scales for a peak of 1, and each one's squared error on each bin: [bins, candidates]."""
    levels = np.frombuffer(level_bytes, np.int16)
    scales = (ladder.ratios(levels) / levels[0]).astype(np.float32)
    centres = np.linspace(-1, 1, 2 * ladder.bins + 1, dtype=np.float32)[:, None]
    rounded = levels.astype(np.float32).take(nearest(levels, centres / scales))
    return scales, np.square(rounded * scales - centres)


def signed_peaks(block: np.ndarray) -> np.ndarray:
    """Each group's weight of largest magnitude."""
    low, high = extremes(block)
    return np.where(high >= -low, high, low)


def _bin(normalised: np.ndarray, bins: int) -> np.ndarray:
    return (normalised * np.float32(bins) + np.float32(bins + 0.5)).astype(np.intp)


class _BinnedGroups:
    """Groups with a peak of 1, ready to be summed over any error table."""

    def __init__(self, normalised: np.ndarray, importance: np.ndarray | None, bins: int) -> None:
        groups, length = normalised.shape
        width = 2 * bins + 1
        self.importance = importance
        self.histogram = None
        if width <= 8 * length:
            index = _bin(normalised, bins) + np.arange(groups)[:, None] * width
            counts = np.bincount(
                index.ravel(), None if importance is None else importance.ravel(), groups * width
            )
            self.histogram = counts.reshape(groups, width).astype(np.float32)
        else:
            self.index = np.ascontiguousarray(_bin(normalised, bins).T)

    def errors(self, table: np.ndarray) -> np.ndarray:
        """[groups, candidates]"""
        if self.histogram is not None:
            return self.histogram @ table
        length, groups = self.index.shape
        errors = np.zeros((groups, table.shape[1]), np.float32)
        for positions, some in tiles((length, groups), 4096):
            terms = table.take(self.index[positions, some], axis=0, mode="wrap")
            if self.importance is not None:
                terms *= self.importance.T[positions, some, None]
            errors[some] += terms.sum(axis=0)
        return errors


def _normalise(
    block: np.ndarray, peaks: np.ndarray, importance: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Groups divided by their peaks. Very long ones become evenly spaced values, weighted by their counts."""
    if block.shape[1] <= _LONGEST_GROUP:
        return divide(block, peaks), importance
    bins = _LONGEST_GROUP // 2 - 1
    counts = np.zeros((len(block), 2 * bins + 1))
    for row, columns in tiles(block.shape, _LONGEST_GROUP):
        index = _bin(divide(block[row, columns], peaks[row]), bins).ravel()
        counts[row] += np.bincount(
            index, None if importance is None else importance[row, columns][0], 2 * bins + 1
        )
    centres = np.linspace(-1, 1, 2 * bins + 1, dtype=np.float32)
    return np.broadcast_to(centres, counts.shape), counts.astype(np.float32)


def search_scales(
    block: np.ndarray, levels: np.ndarray, importance: np.ndarray | None = None, clip: float | None = None
) -> np.ndarray:
    """The signed scale of least squared error for each row of `block`. `importance` has the block's shape."""
    peaks = signed_peaks(block)
    if clip is not None:
        return peaks * np.float32(clip / levels[0])
    ladder = _Ladder.for_block(block, peaks, len(levels).bit_length() - 1, importance is not None)
    candidates, table = _error_table(levels.astype(np.int16).tobytes(), ladder)
    values = levels.astype(np.float32)
    step = max(1, TILE // block.shape[1])
    scales = np.empty_like(peaks)
    for start in range(0, len(block), step):
        rows = slice(start, start + step)
        normalised, weights = _normalise(
            block[rows], peaks[rows], None if importance is None else importance[rows]
        )
        best = candidates[_BinnedGroups(normalised, weights, ladder.bins).errors(table).argmin(axis=1)]
        # One least-squares refit finds the optimum between two rungs.
        rounded = values.take(nearest(levels, normalised / best[:, None]), mode="wrap")
        weighted = rounded if weights is None else rounded * weights
        energy = np.einsum("gk,gk->g", weighted, rounded)
        np.divide(np.einsum("gk,gk->g", weighted, normalised), energy, out=best, where=energy > 0)
        scales[rows] = best * peaks[rows]
    return scales


class CurveErrors:
    """The squared error of any curve on a sample of the groups, each at its best scale."""

    def __init__(
        self, block: np.ndarray, bits: int, importance: np.ndarray | None = None, clip: float | None = None
    ) -> None:
        peaks = signed_peaks(block)
        share = np.square(peaks, dtype=np.float64)
        count = max(int(np.clip(block.size // 16, *_SAMPLE_SIZES)) // block.shape[1], 32)
        if count < len(block) and share.any():
            # Groups are drawn in proportion to their peak squared, which their error grows with.
            marks = (np.arange(count) + 0.5) / count * share.sum()
            chosen, draws = np.unique(np.searchsorted(np.cumsum(share), marks), return_counts=True)
            block, peaks, share = block[chosen], peaks[chosen], draws.astype(np.float64)
            importance = None if importance is None else importance[chosen]
        self._share = share
        self._ladder = _Ladder.for_block(block, peaks, bits, importance is not None)
        if clip is not None:
            self._ladder = _Ladder(clip, clip, 1, self._ladder.bins)
        self._groups = _BinnedGroups(*_normalise(block, peaks, importance), self._ladder.bins)
        self.known: dict[Curve, float] = {}

    def __call__(self, curve: Curve) -> float:
        if curve not in self.known:
            _, table = _error_table(curve.levels.tobytes(), self._ladder)
            self.known[curve] = float(self._groups.errors(table).min(axis=1) @ self._share)
        return self.known[curve]


def search_curve(
    block: np.ndarray,
    bits: int,
    importance: np.ndarray | None = None,
    *,
    alpha: float | None = None,
    clip: float | None = None,
    limit: int | None = None,
    linear: bool = False,
) -> Curve:
    """The levels of least squared error for a block with one group a row.

    With a `limit` on their magnitude, the smallest levels that are nearly as good as the best. A given
    `alpha` outranks `linear`, and any limit too low to draw its curve.
    """
    plain, odd = Curve.linear(bits), Curve.linear(bits, odd=True)
    has_room = limit is None or limit >= odd.top
    lines = [plain, odd] if has_room else [plain]
    top = min(limit, FULL_TOP) if limit is not None and has_room else FULL_TOP
    only_lines = alpha == 1 or (alpha is None and (linear or not has_room))
    if only_lines and len(lines) == 1:
        return plain
    error = CurveErrors(block, bits, importance, clip)

    def curve(alpha: float, delta: float) -> Curve:
        if alpha == 1 and delta in (0, 0.5):
            return odd if delta else plain
        return Curve(bits, alpha, delta, top)

    if only_lines:
        best = min(lines, key=error)
    elif alpha is not None:
        best = min((curve(alpha, delta) for delta in DELTAS), key=error)
    else:
        best = min([*lines, *(curve(each, 0.25) for each in ALPHAS)], key=error)
        around = [round(best.alpha + change, 2) for change in (0, -0.05, 0.05)]
        best = min(
            [best, *(curve(each, delta) for each in around if each <= 1 for delta in DELTAS)], key=error
        )
    if limit is None or best.top > limit:
        return best
    for smaller in [] if best in lines else _smaller_tops(bits, best.top):
        for delta in DELTAS:
            error(Curve(bits, best.alpha, delta, smaller))
    tolerated = min(error.known.values()) * SMALL_LEVELS_TOLERANCE
    return min(
        (each for each in error.known if error(each) <= tolerated), key=lambda each: (each.top, error(each))
    )


def _smaller_tops(bits: int, top: int) -> list[int]:
    """2^n - 1 and the values halfway between, from the least that gives a curve room to bend."""
    tops = [(factor << power) - 1 for power in range(bits - 1, bits + 3) for factor in (2, 3)]
    return [each for each in tops if each < top]
