"""The one form that every quantization method produces and every decoder reads."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class QuantizedMatrix:
    """weight[r, k] = (levels[codes[r, k]] - zeros[r, g]) * scales[r, g], where g = k // group_size."""

    bits: int
    codes: np.ndarray  # uint8 [rows, columns]
    levels: np.ndarray  # int16 [2 ** bits], ascending
    scales: np.ndarray  # float32 [rows, groups], of either sign
    group_size: int  # the number of columns, where a row has one scale
    zeros: np.ndarray | None = None  # int16 [rows, groups], for the affine method
    method: str = "power"
    alpha: float = 1.0

    def spread(self, by_group: np.ndarray) -> np.ndarray:
        """One value for each group, repeated for each column."""
        return np.repeat(by_group, self.group_size, axis=1)[:, : self.codes.shape[1]]

    def integers(self) -> np.ndarray:
        """The weights before scaling."""
        values = self.levels.astype(np.int32)[self.codes]
        return values if self.zeros is None else values - self.spread(self.zeros)

    def dequantize(self) -> np.ndarray:
        return self.integers().astype(np.float32) * self.spread(self.scales)
