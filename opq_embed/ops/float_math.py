"""The twins of c_runtime/core/float_math.h. Arrays are float32, so every step rounds as it does in C."""

from collections.abc import Callable

import numpy as np


def polynomial(x: np.ndarray, highest: float, *rest: float) -> np.ndarray:
    total = np.full_like(x, highest)
    for coefficient in rest:
        total = total * x + coefficient
    return total


def clampf(x: np.ndarray, low: float, high: float) -> np.ndarray:
    least, most = np.float32(low), np.float32(high)
    return np.where(x < least, least, np.where(x > most, most, x))


def maxf(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a >= b) | np.isnan(a), a, b)


def minf(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a <= b) | np.isnan(a), a, b)


def first_maximum(x: np.ndarray, axis: int) -> np.ndarray:
    """`maxf` along an axis, which is kept. Unlike numpy's own, it defines the sign of a zero."""
    return np.take_along_axis(x, x.argmax(axis, keepdims=True), axis)


def expf(x: np.ndarray) -> np.ndarray:
    within = np.where((x >= -86.9) & (x <= 88.72), x, 0)
    octaves = (within * 1.44269502 + 128.5).astype(np.int32) - 128
    count = octaves.astype(np.float32)
    rest = within - count * 0.693359375 + count * 2.12194442e-4
    total = polynomial(rest, 0.00831252, 0.0418901, 0.166671142, 0.499992311, 1.0, 1.0)
    power = (total.view(np.int32) + (octaves << 23)).view(np.float32)
    return np.where(x >= -86.9, np.where(x > 88.72, np.inf, power), np.where(np.isnan(x), x, 0))


def sigmoidf(x: np.ndarray) -> np.ndarray:
    power = expf(-np.abs(x))
    return np.where(x < 0, power, 1) / (1 + power)


def tanhf(x: np.ndarray) -> np.ndarray:
    negative, square = -np.abs(x), x * x
    series = polynomial(square, -0.0539682545, 0.13333334, -0.333333343) * square * x + x
    power = expf(negative + negative)
    return np.where(negative > -0.2, series, np.where(x < 0, power - 1, 1 - power) / (1 + power))


def logf(x: np.ndarray) -> np.ndarray:
    is_tiny = x < np.float32(1e-30)
    bits = (x * np.where(is_tiny, 2**24, 1).astype(np.float32)).view(np.int32)
    octaves = (bits - 0x3F3504F3) >> 23
    mantissa = (bits - (octaves << 23)).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = polynomial(ratio * ratio, 0.3, 0.4, 0.666666687, 2.0) * ratio
    y = series + (octaves - 24 * is_tiny).astype(np.float32) * 0.693147182
    return np.where((x > 0) & (x < np.inf), y, np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x)))


def powf(x: np.ndarray, exponent: float) -> np.ndarray:
    size = expf(logf(np.abs(x)) * exponent)
    return np.where(x < 0, {0: size, 1: -size}.get(exponent % 2, np.nan), size)  # type: ignore[call-overload]


def erfc(x: np.ndarray, exp: Callable[[np.ndarray], np.ndarray] = expf) -> np.ndarray:
    """1 - erf(|x|), within 3e-8 before rounding. With `np.exp` it is the meaning too: numpy has no erf."""
    t = 1 / (1 + np.abs(x) * 0.4)
    outer = 0.0779374366, -0.412436603, 0.721463354, -0.415978448
    return polynomial(t, *outer, 0.436835637, 0.128658716, 0.238775853, 0.224744025) * t * exp(-x * x)


def sinf(x: np.ndarray) -> np.ndarray:
    turns = np.rint(x * 0.318309873)
    rest = clampf(x - turns * 3.140625 - turns * 9.67502594e-4 - turns * 1.50995799e-7, -1.6, 1.6)
    total = polynomial(rest * rest, 2.60838147e-6, -1.98107464e-4, 0.00833307979, -0.166666597, 1.0) * rest
    return np.where(np.rint(turns * 0.5) == turns * 0.5, total, -total)


def atanf(x: np.ndarray) -> np.ndarray:
    is_steep = np.abs(x) > 1
    ratio = np.where(is_steep, -1 / np.where(is_steep, x, 1), x)
    outer = -0.0046684104, 0.024164904, -0.059365287, 0.09905967
    angle = polynomial(ratio * ratio, *outer, -0.14016536, 0.19969226, -0.33331957, 0.9999999) * ratio
    return np.where(is_steep, angle + np.copysign(np.float32(1.57079637), x), angle)
