"""Changes to a layer's weights that keep a quantized source's own codes in step."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise

Layer = TypeVar("Layer", bound=Conv | Depthwise)
_ALL = slice(None)


def select(op: Layer, rows: np.ndarray | slice = _ALL, columns: np.ndarray | slice = _ALL) -> Layer:
    """Sources have one scale for a row, so any columns may be chosen."""
    source = op.source_weights
    if source is not None:
        codes = np.ascontiguousarray(source.codes[rows][:, columns])
        zeros = None if source.zeros is None else source.zeros[rows]
        source = replace(
            source, codes=codes, scales=source.scales[rows], zeros=zeros, group_size=codes.shape[1]
        )
    weights = np.ascontiguousarray(op.weights[rows][:, columns])
    return replace(op, weights=weights, bias=op.bias[rows], source_weights=source)  # type: ignore[return-value]


def scale_rows(op: Layer, factors: np.ndarray, bias: np.ndarray) -> Layer:
    """One factor for each row, or one for all."""
    column = np.asarray(factors, np.float32).reshape(-1, 1)
    source = op.source_weights
    if source is not None:
        source = replace(source, scales=source.scales * column)
    return replace(op, weights=op.weights * column, bias=bias.astype(np.float32), source_weights=source)  # type: ignore[return-value]
