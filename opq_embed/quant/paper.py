"""The recipe of dfytensor's "Optimal Power Quantization" (2026), as published."""

import numpy as np
from numpy.typing import ArrayLike

from opq_embed.errors import InputError
from opq_embed.kinds import checks_kinds
from opq_embed.quant.checks import check_alpha, check_bits, finite_floats, real_array
from opq_embed.quant.newton import pow04f

PAPER_ALPHAS = {2: 0.89, 3: 0.49, 4: 0.45, 5: 0.45, 6: 0.45, 7: 0.45, 8: 0.47}  # it gives none for 7 bits
DEVICE_ALPHA = 0.4


def fitted_alpha(bits: int) -> float:
    """The paper's closed form for α."""
    check_bits(bits)
    return 0.1 / (bits + 3.3) + 0.462


def paper_steps(weights: np.ndarray, ranges: np.ndarray, bits: int, alpha: float) -> np.ndarray:
    """q = sign(w) round((|w| / R)^α M), clipped to ±M. At α = 0.4 the arithmetic is the device encoder's."""
    most = (1 << (bits - 1)) - 1
    dtype = np.float32 if alpha == DEVICE_ALPHA else np.float64
    ranges = np.asarray(ranges, dtype)
    ratio = np.minimum(np.abs(weights), ranges) / np.where(ranges > 0, ranges, dtype(1))
    curved = pow04f(ratio) if alpha == DEVICE_ALPHA else ratio**alpha
    magnitude = (curved * dtype(most) + dtype(0.5)).astype(np.int8)
    return np.where(weights < 0, -magnitude, magnitude)


def decision_points(bits: int) -> np.ndarray:
    """For each step of the device encoder, the word of the last float32 ratio |w| / R that stays below it."""
    most = (1 << (bits - 1)) - 1
    steps = np.arange(1, most + 1)[:, None]
    estimates = (((steps - 0.5) / most) ** (1 / DEVICE_ALPHA)).astype(np.float32)
    words = estimates.view(np.int32) + np.arange(-64, 64, dtype=np.int32)
    reached = paper_steps(words.view(np.float32), np.ones(1), bits, DEVICE_ALPHA) >= steps
    # Rounding could make the Newton steps cross a point more than once; with our first guess they never do.
    assert (np.diff(reached, axis=1).sum(axis=1) == 1).all()
    return np.where(reached, 0, words).max(axis=1).astype(np.uint32)


class OPQuantizer:
    """One range R for all weights, and signed codes from -M to M, where M = 2^(bits-1) - 1.

    `alpha` defaults to the paper's table. R is 1 until `calibrate` is called, unless `range` gives it.
    """

    @checks_kinds
    def __init__(self, bits: int = 4, alpha: float | None = None, range: float | None = None) -> None:
        check_bits(bits)
        self.bits = int(bits)
        self.alpha = PAPER_ALPHAS[bits] if alpha is None else alpha
        check_alpha(self.alpha)
        if range is not None and not 0 < range < np.inf:
            raise InputError(f"range must be positive and finite, not {range!r}.")
        self.range = 1.0 if range is None else float(range)
        self._has_range = range is not None

    fitted_alpha = staticmethod(fitted_alpha)

    def calibrate(self, weights: ArrayLike) -> "OPQuantizer":
        """Set R to max|weights|."""
        self.range = float(np.abs(finite_floats(weights)).max(initial=0))
        self._has_range = True
        return self

    def quantize(self, weights: ArrayLike) -> np.ndarray:
        """int8 codes in the weights' shape. Weights beyond the range are clipped."""
        values = finite_floats(weights)
        if not self._has_range and np.abs(values).max(initial=0) > 1:
            raise InputError("The weights exceed the default range of 1. Call calibrate(weights) first.")
        return paper_steps(values, np.asarray(self.range), self.bits, self.alpha)

    def dequantize(self, codes: ArrayLike) -> np.ndarray:
        most = (1 << (self.bits - 1)) - 1
        steps = real_array(codes, "the array of codes").astype(np.float64)
        if not np.all((np.abs(steps) <= most) & (steps == np.rint(steps))):
            raise InputError(f"Codes of {self.bits} bits are whole numbers from {-most} to {most}.")
        return (np.sign(steps) * (np.abs(steps) / most) ** (1 / self.alpha) * self.range).astype(np.float32)
