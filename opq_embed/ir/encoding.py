"""How the real values of an activation tensor are stored."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Encoding:
    """real = (stored - zero_point) * scale. The scale is exact in float32."""

    type: str  # "int8", "int16" or "float32"
    scale: float = 1.0
    zero_point: int = 0

    @classmethod
    def spanning(cls, low: float, high: float, type: str = "int8") -> Encoding:
        """The finest encoding of [low, high], widened to hold zero exactly."""
        info = np.iinfo(type)
        low, high = min(low, 0.0), max(high, 0.0)
        scale = float(np.float32(max((high - low) / (info.max - info.min), 1e-30) if high > low else 1.0))
        return cls(type, scale, info.min + round(-low / scale))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    @property
    def is_float(self) -> bool:
        return self.type == "float32"

    @property
    def storable(self) -> tuple[float, float]:
        """The least and greatest real values that can be stored."""
        if self.is_float:
            return -np.inf, np.inf
        info = np.iinfo(self.type)
        return (info.min - self.zero_point) * self.scale, (info.max - self.zero_point) * self.scale

    def encode(self, real: np.ndarray | float) -> np.ndarray:
        if self.is_float:
            return np.asarray(real, np.float32)
        info = np.iinfo(self.type)
        with np.errstate(over="ignore"):
            steps = np.asarray(real, np.float32) / np.float32(self.scale)  # in float32, as the C helper does
        stored = np.rint(steps) + self.zero_point
        return np.asarray(np.clip(stored, info.min, info.max), self.type)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        if self.is_float:
            return stored
        return (stored.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)


FLOAT = Encoding("float32")
