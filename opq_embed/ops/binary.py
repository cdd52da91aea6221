"""Functions of two tensors, which broadcast as in numpy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opq_embed.graph import Op, Shape

FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "maximum": np.maximum,
    "minimum": np.minimum,
}


@dataclass(frozen=True)
class Binary(Op):
    """Either input may be a constant."""

    function: str  # a key of FUNCTIONS

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (np.broadcast_shapes(*inputs),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        rank = max(x.ndim for x in inputs)
        a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in inputs)
        return (FUNCTIONS[self.function](a, b),)
