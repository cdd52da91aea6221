"""TFLite operators that pick, place or combine values along axes."""

from __future__ import annotations

import numpy as np

from opq_embed.readers import capacity, indexing, moves, sums
from opq_embed.readers.constants import Constant, integers, real
from opq_embed.readers.tflite.layers import reads
from opq_embed.readers.values import Value


@reads("GATHER_ND", label="gather", moves=True)
def gather_nd(x: Value, indices: Value, /) -> Value:
    return indexing.gather_nd(x, indices)


@reads("DYNAMIC_UPDATE_SLICE", label="update", moves=True)
def update_slice(x: Value, block: Value, starts: Constant, /) -> Value:
    return moves.overwrite(x, block, np.clip(starts, 0, np.subtract(x.shape, block.shape)).tolist())


@reads("REVERSE_SEQUENCE", label="reverse", moves=True)
def reverse_sequence(x: Value, lengths: Constant, /, *, seq_dim: int, batch_dim: int) -> Value:
    return indexing.reverse_sequence(x, lengths, seq_dim, batch_dim)


@reads("TOPK_V2", label="top", moves=True)
def top(x: Value, k: Constant, /) -> list[Value]:
    return indexing.top(x, k.item(), -1)


@reads("CUMSUM", label="sum")
def cumulative_sum(x: Value, axis: Constant, /, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return sums.cumulative_sum(x, axis.item(), exclusive, reverse)


@reads("REDUCE_PROD", label="product")
def product(x: Value, axes: Constant, /, *, keep_dims: bool = False) -> Value:
    if isinstance(x, np.ndarray):
        return np.asarray(np.prod(real(x), tuple(integers(axes)), keepdims=keep_dims))
    return sums.product(x, integers(axes), keep_dims)


@reads("RANK")
def rank(x: Value, /) -> Value:
    """Folded at compile time."""
    return np.array(x.ndim, np.int32)


@reads("RANGE")
def range_(start: Constant, limit: Constant, step: Constant, /) -> Value:
    """Folded at compile time."""
    capacity.check_shape([int((limit.item() - start.item()) / step.item())])
    return np.arange(start.item(), limit.item(), step.item()).astype(start.dtype)


@reads("BROADCAST_ARGS")
def broadcast_shapes(first: Constant, second: Constant, /) -> Value:
    """Folded at compile time."""
    return np.array(np.broadcast_shapes(integers(first), integers(second)), first.dtype)


@reads("DENSIFY", moves=True)
def densify(x: Constant, /) -> Value:
    """Folded at compile time."""
    return x
