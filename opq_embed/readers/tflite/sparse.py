"""TFLite's sparse constants, made dense."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tflite

from opq_embed.readers import capacity

_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


def positions(sparsity: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The flat position of each stored value. Each level of the format is an axis, or a block within one."""
    order = sparsity.TraversalOrderAsNumpy()[: 2 * capacity.RANK].tolist()
    axes = [*range(len(shape)), *(sparsity.BlockMap(each) for each in range(len(order) - len(shape)))]
    levels = dict(zip(order, map(sparsity.DimMetadata, range(len(order))), strict=True))
    blocks = {axes[each]: levels[each].DenseSize() for each in range(len(shape), len(order))}
    entries, found = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for number, level in levels.items():
        axis = axes[number]
        stride = math.prod(shape[axis + 1 :]) * (blocks.get(axis, 1) if number < len(shape) else 1)
        if level.Format() == tflite.DimensionType.DENSE:
            capacity.check_shape([len(entries), level.DenseSize()])
            counts, places = np.full(len(entries), level.DenseSize()), None
        elif level.Format() == tflite.DimensionType.SPARSE_CSR:
            counts = np.diff(_vector(level.ArraySegmentsType(), level.ArraySegments()))
            places = _vector(level.ArrayIndicesType(), level.ArrayIndices())
        else:
            raise ValueError(f"sparse format {level.Format()}")
        capacity.check_shape([counts.sum()])
        entries = np.arange(counts.sum())
        found = found.repeat(counts) + stride * (entries % level.DenseSize() if places is None else places)
    return found


def _vector(type: int, table: Any) -> np.ndarray:
    vector = _VECTORS[type]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)
