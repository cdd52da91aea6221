"""The twins of c_runtime/core/long_math.h. Values stay below 2^63, so int64 holds them."""

import numpy as np

from opq_embed.ir.arith import multiply_high


def bit_lengths(x: np.ndarray) -> np.ndarray:
    high = x >> 32
    return np.where(high, 32 + np.frexp(high)[1], np.frexp(x)[1]).astype(np.int64)


def upper_product(a: np.ndarray | int, b: np.ndarray | int) -> np.ndarray:
    return (np.asarray(a, np.uint64) * np.asarray(b, np.uint64) >> np.uint64(32)).astype(np.int64)


def floating(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 32-bit mantissa and the exponent."""
    x = np.maximum(x, 1)
    exponent = bit_lengths(x) - 32
    return x >> np.maximum(exponent, 0) << np.maximum(-exponent, 0), exponent


def in_fours(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mantissa, exponent = floating(x)
    return mantissa >> (exponent & 1), (exponent + 1) >> 1


def inverse_root(x: np.ndarray) -> np.ndarray:
    top = x >> 16
    root = (43758 - (top * (26909 - (top * 13422 >> 16)) >> 15)) << 16
    for _step in range(2):
        root = upper_product(root, (0x30000000 - upper_product(upper_product(root, root), x)) << 2) << 1
    return root


def log2_fraction(mantissa: np.ndarray) -> np.ndarray:
    fraction, total = mantissa >> 16 & 0x7FFF, np.zeros_like(mantissa)
    for coefficient in (1518858, -3246566, 3483294, -2973191, 3023841):
        total = multiply_high(total + coefficient, fraction)
    return total
