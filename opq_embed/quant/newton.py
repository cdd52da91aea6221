"""x^0.4 as (x²)^(1/5) by three Newton steps: the numpy twins of the runtime's functions."""

import numpy as np

STEPS = 3
# 0.4 times a float's bits, plus this, is within 4% of its 0.4th power.
FLOAT_GUESS_OFFSET = round(0.6 * (127 - 0.045) * 2**23)
_QUIET_NAN = 0x7FC00000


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
    y = (reduced // 5 * 2 + np.uint32(FLOAT_GUESS_OFFSET)).view(np.float32)
    fifth_of_square = square * np.float32(0.2)
    for _ in range(STEPS - 1):
        y = y * np.float32(0.8) + fifth_of_square / np.square(np.square(y))
    y = y + (square / np.square(np.square(y)) - y) * np.float32(0.2)
    result = y.view(np.uint32) + (fifths << 24) - subnormal * np.uint32(60 << 23)
    result[word > 0x7F800000] = _QUIET_NAN
    result[word == 0x7F800000] = 0x7F800000
    result[word << 1 == 0] = 0
    return result.view(np.float32).reshape(shape)
