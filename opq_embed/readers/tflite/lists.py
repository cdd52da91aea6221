"""TensorFlow's lists of tensors, which Keras's recurrent layers fill when their batch is dynamic.

A list is held as its elements stacked. Until the first is set, their shape is unknown and the array is empty.
"""

from __future__ import annotations

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import moves
from opq_embed.readers.constants import Constant, integers
from opq_embed.readers.tflite.layers import reads
from opq_embed.readers.values import Value


def _names(action: str) -> list[str]:
    return [f"custom '{prefix}TensorList{action}'" for prefix in ("Flex", "")]


def _zeros(*shape: int) -> Value:
    return moves.expand(np.zeros((), np.float32), shape)


@reads(*_names("Reserve"), label="list", moves=True)
def reserve(element_shape: Constant, length: Constant, /) -> Value:
    return _zeros(length.item(), 0, 0)


@reads(*_names("FromTensor"), *_names("Stack"), label="list", moves=True)
def whole(items: Value, element_shape: Constant, /) -> Value:
    return items if items.size else _zeros(items.shape[0], *integers(element_shape))


@reads(*_names("GetItem"), label="list", moves=True)
def get_item(items: Value, index: Constant, element_shape: Constant, /) -> Value:
    return moves.take(whole(items, element_shape), 0, index.reshape(()))


@reads(*_names("SetItem"), label="list", moves=True)
def set_item(items: Value, index: Constant, item: Value, /) -> Value:
    if not 0 <= index.item() < items.shape[0]:
        raise InputError(f"index {index.item()} is outside a list of {items.shape[0]}")
    items = items if items.size else _zeros(items.shape[0], *item.shape)
    return moves.overwrite(items, moves.unsqueeze(item, 0), [index.item(), *[0] * item.ndim])


@reads(*_names("Length"))
def length(items: Value, /) -> Value:
    """Folded at compile time."""
    return np.array(items.shape[0], np.int32)
