"""The twins of c_runtime/core/float_math.h. Arrays are float32, so every step rounds as it does in C."""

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
    octaves = (x.view(np.uint32) - 0x3F3504F3) >> 23
    mantissa = (x.view(np.uint32) - (octaves << 23)).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = polynomial(ratio * ratio, 0.3, 0.4, 0.666666687, 2.0) * ratio
    return np.where(np.isnan(x), x, series + octaves.astype(np.float32) * 0.693147182)
