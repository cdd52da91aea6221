"""The functions of one value: each one's meaning, float twin and facts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opq_embed.ir.graph import Interval, Meaning
from opq_embed.ops import float_math

Elementwise = Callable[[np.ndarray], np.ndarray]


def sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@dataclass(frozen=True)
class Entry:
    """A function and its facts, named as in `Op`. With `run` alone it is safe, and runs in fixed point."""

    run: Callable[[np.ndarray, float], np.ndarray]  # of the values and the slope
    float_twin: Callable[[np.ndarray, float], np.ndarray] | None = None  # of its case in ops/unary_float.h
    turning_points: tuple[float, ...] | None = None  # between which it is monotonic; None if unknown
    saturation: float = math.inf
    output_range: Interval | None = None
    commutes_with_scale: bool = False
    meaning: Meaning = Meaning.VALUES
    needs_positive: bool = False  # below zero it is NaN, and fixed point gives its value at zero
    gives_whole: bool = False  # so that a curve may not stray from it


def _leaky_relu(x: np.ndarray, slope: float) -> np.ndarray:
    return np.where(x < 0, x * slope, x)


def _erf(x: np.ndarray, exp: Elementwise) -> np.ndarray:
    tail = float_math.erfc(x, exp)
    return np.where(x < 0, tail - 1, 1 - tail)


def _gelu(x: np.ndarray, exp: Elementwise) -> np.ndarray:
    tail = float_math.erfc(x * 0.707106769, exp) * 0.5
    return x * np.where(x < 0, tail, 1 - tail)


def _gated(gate: Elementwise, lowest_at: float) -> Entry:
    """x * sigmoid(gate(x))"""
    return Entry(
        lambda x, _: x * sigmoid(gate(x)), lambda x, _: x * float_math.sigmoidf(gate(x)), (lowest_at,)
    )


def _exact(function: Elementwise, **facts: bool) -> Entry:
    """A monotonic function that numpy and the C both round correctly."""
    return Entry(lambda x, _: function(x), lambda x, _: function(x), turning_points=(), **facts)  # type: ignore[arg-type]


FUNCTIONS = {  # in the C enumeration's order
    "identity": Entry(lambda x, _: x, lambda x, _: x, turning_points=(), commutes_with_scale=True),
    "sigmoid": Entry(
        lambda x, _: sigmoid(x),
        lambda x, _: float_math.sigmoidf(x),
        turning_points=(),
        saturation=8.0,
        output_range=(0.0, 1.0),
        meaning=Meaning.DETECTIONS,
    ),
    "tanh": Entry(
        lambda x, _: np.tanh(x),
        lambda x, _: float_math.tanhf(x),
        turning_points=(),
        saturation=4.0,
        output_range=(-1.0, 1.0),
    ),
    "hard_swish": Entry(
        lambda x, _: x * np.clip(x / 6 + 0.5, 0, 1),
        lambda x, _: x * float_math.clampf(x * 0.166666672 + 0.5, 0, 1),
        turning_points=(-1.5,),
    ),
    "leaky_relu": Entry(_leaky_relu, _leaky_relu, turning_points=(0.0,), commutes_with_scale=True),
    "exp": Entry(lambda x, _: np.exp(x), lambda x, _: float_math.expf(x), turning_points=()),
    "gelu": Entry(lambda x, _: _gelu(x, np.exp), lambda x, _: _gelu(x, float_math.expf), (-0.7517915,)),
    "tanh_gelu": _gated(lambda x: x * (x * x * 0.0713548139 + 1.59576917), lowest_at=-0.7524614),
    "quick_gelu": _gated(lambda x: x * 1.702, lowest_at=-0.7511543),
    "erf": Entry(
        lambda x, _: _erf(x, np.exp),
        lambda x, _: _erf(x, float_math.expf),
        turning_points=(),
        saturation=3.0,
        output_range=(-1.0, 1.0),
    ),
    "softplus": Entry(
        lambda x, _: np.logaddexp(x, 0),
        lambda x, _: float_math.logf(1 + float_math.expf(-np.abs(x))) + np.where(x < 0, 0, x),
        turning_points=(),
    ),
    "log": Entry(lambda x, _: np.log(x), lambda x, _: float_math.logf(x), (), needs_positive=True),
    "sqrt": _exact(np.sqrt, needs_positive=True),
    "rsqrt": _exact(lambda x: 1 / np.sqrt(x), needs_positive=True),
    "power": Entry(np.power, float_math.powf),
    "sin": Entry(lambda x, _: np.sin(x), lambda x, _: float_math.sinf(x), output_range=(-1.0, 1.0)),
    "round": _exact(np.rint, gives_whole=True),
    "floor": _exact(np.floor, gives_whole=True),
    "truncate": _exact(np.trunc, gives_whole=True),
    "atan": Entry(lambda x, _: np.arctan(x), lambda x, _: float_math.atanf(x), turning_points=()),
    "silu": _gated(lambda x: x, lowest_at=-1.2784645),
}
