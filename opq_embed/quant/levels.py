"""Tables of integer levels, and rounding to them."""

from functools import lru_cache

import numpy as np

FULL_TOP = 32767  # the largest magnitude in a table of int16 levels
_SEARCHSORTED_BELOW = 2048  # values; above it, building a look-up table pays


def power_levels(bits: int, alpha: float, delta: float, top: int = FULL_TOP) -> np.ndarray:
    """sign(t) |t|^(1/α) for t = code - 2^(bits-1) + δ, scaled so that the first level is -top."""
    half = 1 << (bits - 1)
    t = (np.arange(-half, half) + delta) / (half - delta)
    return np.rint(np.sign(t) * np.abs(t) ** (1 / alpha) * top).astype(np.int16)


def linear_levels(bits: int, odd: bool = False) -> np.ndarray:
    """code - 2^(bits-1), or the odd numbers 2 code - (2^bits - 1), which are symmetric and have no zero."""
    codes = np.arange(1 << bits, dtype=np.int16)
    return 2 * codes - codes[-1] if odd else codes - (1 << (bits - 1))


def paper_levels(bits: int, alpha: float, top: int = FULL_TOP) -> np.ndarray:
    """sign(q) (|q| / M)^(1/α) top for q = code - 2^(bits-1). Code 0 is unused and repeats code 1."""
    most = (1 << (bits - 1)) - 1
    q = np.maximum(np.arange(-most - 1, most + 1), -most)
    return np.rint(np.sign(q) * (np.abs(q) / most) ** (1 / alpha) * top).astype(np.int16)


def nearest(levels: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The code of the level nearest to each finite x. Ties go to the higher level."""
    x = np.asarray(x)
    if x.size < _SEARCHSORTED_BELOW or levels.dtype.kind == "f":
        midpoints = (levels[:-1].astype(np.float64) + levels[1:]) / 2
        return np.searchsorted(midpoints, x, side="right").astype(np.uint8)
    # Midpoints between integers are multiples of 1/2, so floor(2x) decides.
    halves = np.clip(x, float(levels[0]) - 0.5, float(levels[-1]))
    halves += halves
    index = np.floor(halves, out=halves).astype(np.intp)
    index -= 2 * int(levels[0]) - 1
    return _codes_by_half_step(levels.astype(np.int32).tobytes()).take(index, mode="wrap")


@lru_cache(maxsize=16)
def _codes_by_half_step(level_bytes: bytes) -> np.ndarray:
    levels = np.frombuffer(level_bytes, np.int32)
    edges = np.concatenate([[2 * levels[0] - 1], levels[:-1] + levels[1:], [2 * levels[-1] + 1]])
    return np.repeat(np.arange(len(levels), dtype=np.uint8), np.diff(edges))
