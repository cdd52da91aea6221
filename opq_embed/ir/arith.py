"""The rounding rules that kernels share, such as those of c_runtime/core/scaling.h, and their constants."""

import math
from collections.abc import Sequence

import numpy as np

from opq_embed.ir.encoding import Encoding

Integers = dict[str, int]  # the members of a C struct

# One step of an input then spans an eighth of an int16 output. Steeper ratios are reduced to this.
STEEPEST_RATIO = 2.0**13 - 1


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def integer_type(size: int) -> np.dtype:
    return np.dtype(f"i{size}")


def saturate(x: np.ndarray, size: int) -> np.ndarray:
    """As the signed integers of `size` bytes."""
    half = 1 << (8 * size - 1)
    return np.clip(x, -half, half - 1).astype(integer_type(size))


def sum_in_order(terms: np.ndarray, axis: int = -1) -> np.ndarray:
    """A float32 sum that starts from +0 and adds term by term, as C does. np.sum would add in pairs."""
    if not terms.shape[axis]:
        return terms.sum(axis, np.float32)
    return np.add.accumulate(terms, axis).take(-1, axis) + np.float32(0)


def multiply_high(wide: np.ndarray | int, narrow: np.ndarray | int) -> np.ndarray:
    """A 32-bit times a 16-bit number, without its low 16 bits."""
    return np.multiply(wide, narrow, dtype=np.int64) >> 16


def widen(stored: np.ndarray) -> np.ndarray:
    """int8 values times 256, so that one rule serves both types."""
    return stored.astype(np.int64) << (16 - 8 * stored.itemsize)


def widened(encoding: Encoding) -> Encoding:
    """The encoding of `widen`'s results."""
    factor = 256 if encoding.type == "int8" else 1
    return Encoding("int16", encoding.scale / factor, encoding.zero_point * factor)


def fit_terms(sources: Sequence[Encoding], target: Encoding) -> tuple[list[Integers], int, int]:
    """An `opq_term_t` for each source, an offset and a shift.

    (a term or the sum of two + offset) >> shift is a stored value of the target, rounded to nearest.
    A source with a negative scale is subtracted.
    """
    wide = [widened(source) for source in sources]
    ratios = [max(-STEEPEST_RATIO, min(each.scale / target.scale, STEEPEST_RATIO)) for each in wide]
    shift = min(14, 15 - math.frexp(2 * sum(map(abs, ratios)))[1])
    terms = []
    for source, ratio in zip(wide, ratios, strict=True):
        multiplier = round(ratio * 2 ** (16 + shift))
        terms.append({"multiplier": multiplier, "bias": -int(multiply_high(multiplier, source.zero_point))})
    return terms, (target.zero_point << shift) + (1 << shift >> 1), shift


def with_offset(term: Integers, offset: int) -> Integers:
    return term | {"bias": term["bias"] + offset}


def apply_term(term: Integers, wide: np.ndarray) -> np.ndarray:
    return multiply_high(term["multiplier"], wide) + term["bias"]


def fit_factor(ratio: float, zero_point: int) -> Integers:
    """The `opq_factor_t` nearest to a positive ratio below one half."""
    shift = max(0, min(-1 - math.frexp(ratio)[1], 30))
    multiplier = min(round(ratio * 2 ** (16 + shift)), 32767)
    return {"multiplier": multiplier, "shift": shift, "zero": zero_point}


def apply_factor(factor: Integers | dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    shift = factor["shift"]
    return ((multiply_high(x, factor["multiplier"]) + (1 << shift >> 1)) >> shift) + factor["zero"]
