"""Looking tokens up in a table, which is quantized as weights are. backend/embedding.py lowers it."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds, extremes
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Interval, Shape, WeightedOp, fact
from opq_embed.quant.matrix import QuantizedMatrix

MOST_FIXED_TOKENS = 2**16


def token_rows(tokens: np.ndarray, rows: int) -> np.ndarray:
    """A negative token counts from the end, and one that is still outside the table takes its nearest row."""
    whole = np.nan_to_num(tokens).clip(-1e9, 1e9).astype(np.int64)
    return np.where(whole < 0, whole + rows, whole).clip(0, rows - 1)


def token_encoding(rows: int) -> Encoding:
    return Encoding("int16", zero_point=min(max(2**15 - rows, -(2**15)), 0))


@dataclass(frozen=True, eq=False)
class Embedding(WeightedOp):
    """Adds a last axis, with each token's row. A token's fraction is dropped."""

    weights: np.ndarray  # [tokens, width]
    bias: np.ndarray  # has no effect
    source_weights: QuantizedMatrix | None = None

    @fact
    def output_range(self) -> Interval:
        return float(self.weights.min()), float(self.weights.max())

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return ((*inputs[0], self.weights.shape[1]),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (self.weights[token_rows(inputs[0], len(self.weights))],)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return extremes(self.weights)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {0: token_encoding(len(self.weights))}

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        """Each weight is read alone, so no other can make up for its error, and nor can a bias."""
        units = np.eye(self.weights.shape[1], dtype=np.float32)
        return np.vstack([units, -units])[None]

    def uses(self, *inputs: Shape) -> int:
        return 1
