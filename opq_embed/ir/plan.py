"""What quantizing a graph decides: the input to lowering."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.quant.matrix import QuantizedMatrix


@dataclass(frozen=True, eq=False)
class LayerWeights:
    matrix: QuantizedMatrix
    bias: np.ndarray  # float32 [rows]
    means: np.ndarray | None = None  # float32 [rows]: of the outputs on the samples, before any clamp


@dataclass(frozen=True, eq=False)
class Plan:
    arithmetic: str  # "fixed" or "float"
    weights: dict[str, LayerWeights]  # by node; a node left out keeps float32 weights (float arithmetic only)
    encodings: dict[str, Encoding]  # by tensor, for all but constants; empty in float arithmetic
