"""x^0.4 as (x²)^(1/5) by three Newton steps: the numpy twins of the runtime's functions."""

from decimal import Decimal

import numpy as np

STEPS = 3
# The slope (0.4 in Q16) and offset that turn a float's bits into a guess at its 0.4th power, 4% off at most.
FLOAT_GUESS = (26214, 0x26166200)
_QUIET_NAN = 0x7FC00000
FIXED_GUESS = (20939, round(0.6883 * 2**31))  # the slope (Q16) and intercept (Q31) of a line near m^0.4
MAX_FRACTION_BITS = 31


def pow04f(x: np.ndarray) -> np.ndarray:
    """The bits of `opq_pow04f`. Zero gives 0, infinity itself, and a negative number or NaN gives NaN."""
    shape = np.shape(x)
    x = np.asarray(x, np.float32).ravel()
    word = x.view(np.uint32)
    subnormal = word < 0x00800000
    # A subnormal's bits are its value times 2^149; doubling makes that power a multiple of 5.
    normal = np.where(subnormal, (word << 1).astype(np.float32).view(np.uint32), word & 0x7FFFFFFF)
    # x = m 2^(5 fifths), with m in [1/4, 8), so that m² neither overflows nor underflows.
    fifths = (normal >> 23) // 5 - np.uint32(25)
    reduced = normal - fifths * np.uint32(5 << 23)
    square = np.square(reduced.view(np.float32))
    y = ((reduced >> 16) * FLOAT_GUESS[0] + FLOAT_GUESS[1]).view(np.float32)
    fifth_of_square = square * np.float32(0.2)
    for _ in range(STEPS - 1):
        y = y * np.float32(0.8) + fifth_of_square / np.square(np.square(y))
    y = y + (square / np.square(np.square(y)) - y) * np.float32(0.2)
    result = y.view(np.uint32) + (fifths << 24) - subnormal * np.uint32(60 << 23)
    result[word > 0x7F800000] = _QUIET_NAN
    result[word == 0x7F800000] = 0x7F800000
    result[word << 1 == 0] = 0
    return result.view(np.float32).reshape(shape)


def word_bits(fraction_bits: int) -> int:
    """The width of the arithmetic that keeps a Q format's results within one unit."""
    return 32 if fraction_bits <= 20 else 64


def powers_of_two(width: int) -> list[int]:
    """2^(0.4 i) for i from 0 to 4, with two whole bits."""
    return [round(2 ** (Decimal("0.4") * index + width - 2)) for index in range(5)]


def _high_product(a: np.ndarray, b: np.ndarray, width: int) -> np.ndarray:
    if width == 32:
        return a * b >> 32
    (a_high, a_low), (b_high, b_low) = (a >> 32, a & 0xFFFFFFFF), (b >> 32, b & 0xFFFFFFFF)
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)


def pow04_fixed(x: np.ndarray, fraction_bits: int = 16) -> np.ndarray:
    """The bits of `opq_pow04_q16`, or of its like for another unsigned Q format."""
    width = word_bits(fraction_bits)
    given = np.asarray(x, np.uint32)
    x = np.maximum(given.ravel(), 1).astype(np.uint64)
    length = np.frexp(x)[1].astype(np.uint64)
    x <<= 32 - length
    m = x << (width - 32)
    square = _high_product(m, m, width) >> 1
    y = (x >> 16) * FIXED_GUESS[0] + FIXED_GUESS[1] << (width - 32)
    for _ in range(STEPS):
        y2 = _high_product(y, y, width) << 1
        y4 = _high_product(y2, y2, width)
        y5 = _high_product(y4, y, width)
        inverse = 0xCCCCCCCC // (y4 >> (width - 18)) << (width - 16)
        correction = _high_product(np.maximum(y5, square) - np.minimum(y5, square), inverse, width)
        y = np.where(y5 > square, y - correction, y + correction)
    fifths, rest = np.divmod(length + (34 - fraction_bits), 5)
    y = _high_product(y, np.array(powers_of_two(width), np.uint64)[rest], width)
    result = ((y >> (width + 10 - fraction_bits - 2 * fifths)) + 1) >> 1
    return np.where(given == 0, 0, result.reshape(given.shape)).astype(np.uint32)
