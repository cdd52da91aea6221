"""Functions of one value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape


def sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@dataclass(frozen=True)
class Unary(Op):
    """With the output's limits, "identity" is every ReLU, clip and requantization."""

    function: str  # "identity", "sigmoid", "tanh", "hard_swish", "leaky_relu" or "exp"
    slope: float = 0.0  # of "leaky_relu" below zero

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        match self.function:
            case "identity":
                return (x,)
            case "sigmoid":
                return (sigmoid(x),)
            case "tanh":
                return (np.tanh(x),)
            case "hard_swish":
                return (x * np.clip(x / 6 + 0.5, 0, 1),)
            case "leaky_relu":
                return (np.where(x < 0, x * float(self.slope), x),)
            case "exp":
                with np.errstate(over="ignore"):
                    return (np.exp(x),)
        raise ValueError(f"unknown function {self.function!r}")
