"""What the numpy twin of a kernel works with."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
from numpy.typing import DTypeLike

from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Fields, Place

ELEMENT_TYPES = {1: "int8", 2: "int16", 4: "float32"}  # kernels name activation types by their size


class Memory:
    """The buffers of many samples at once. None overlap, so a fault in the arena's plan shows up in C."""

    def __init__(self, sizes: dict[str, int], samples: int) -> None:
        self.sizes, self.samples = sizes, samples
        self.buffers: dict[str, np.ndarray] = {}

    def view(self, place: Place, dtype: DTypeLike, count: int | None = None) -> np.ndarray:
        """A writable [samples, count] view; without `count`, up to the buffer's end."""
        if place.buffer not in self.buffers:
            padded = round_up(self.sizes[place.buffer], 4)
            self.buffers[place.buffer] = np.zeros((self.samples, padded), np.uint8)
        return self.buffers[place.buffer][:, place.offset :].view(dtype)[:, :count]

    def operand(self, operand: Fields, dtype: DTypeLike, count: int | None = None) -> np.ndarray:
        """The same for an `opq_operand_t`, which may be a constant."""
        if operand["constant"] is None:
            return self.view(operand["offset"], dtype, count)
        values = operand["constant"].values[:count]
        return np.broadcast_to(values, (self.samples, len(values)))

    def write(self, place: Place, values: np.ndarray) -> None:
        flat = values.reshape(self.samples, -1)
        self.view(place, values.dtype, flat.shape[1])[:] = flat


Twin = Callable[..., None]
TWINS: dict[str, Twin] = {}


def twin(kernel: str) -> Callable[[Twin], Twin]:
    """Register `function(step, memory, *variant)` as the meaning of the C function `kernel`."""

    def register(function: Twin) -> Twin:
        TWINS[kernel] = function
        return function

    return register


Step = SimpleNamespace  # a call's fields, as attributes
