"""A file or dict of tensors, read one tensor at a time."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from opq_embed.errors import InputError
from opq_embed.quant.checks import LARGEST_WEIGHT, finite_floats, real_array
from opq_embed.readers.arrays import MAX_ARRAYS, StoredArray, open_arrays

MAX_WEIGHTS = (
    500_000_000  # in one source; also the longest axis, which an empty tensor could otherwise inflate
)

TensorSource = str | os.PathLike[str] | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class SourceTensor:
    name: str
    origin: str  # the file, as messages name it
    stored: StoredArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    @property
    def is_indices(self) -> bool:
        """Booleans and wide integers are masks and indices, which must stay exact."""
        dtype = self.stored.dtype
        return dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 2)

    @property
    def is_weights(self) -> bool:
        """Whether it gets quantized. Biases and other vectors do not."""
        return len(self.shape) > 1 and self.stored.size > 0 and not self.is_indices

    def read(self) -> np.ndarray:
        """Finite float32 values."""
        stored, what = self.stored.load(), f"{self.origin}: tensor {self.name!r}"
        values = finite_floats(
            stored, what, LARGEST_WEIGHT if self.is_weights else float(np.finfo(np.float32).max)
        )
        if self.is_indices:
            with np.errstate(invalid="ignore"):
                if (values.astype(stored.dtype) != stored).any():
                    raise InputError(
                        f"{what} holds integers that float32 would round."
                        " Convert it to floats, or leave it out."
                    )
        return values


def read_tensors(source: TensorSource) -> list[SourceTensor]:
    """The tensors in the source's order. Only headers are read until a tensor's `read` is called."""
    if isinstance(source, Mapping):
        origin, arrays = "the dict of arrays", _from_mapping(source)
    else:
        origin, arrays = str(source), open_arrays(Path(source))
    total = sum(array.size for array in arrays.values())
    longest = max(max(array.shape, default=0) for array in arrays.values())
    if max(total, longest) > MAX_WEIGHTS:
        raise InputError(
            f"{origin}: {max(total, longest):,} weights are past the limit of {MAX_WEIGHTS:,}."
            " Split the tensors up."
        )
    return [SourceTensor(name, origin, array) for name, array in arrays.items()]


def _from_mapping(source: Mapping[str, ArrayLike]) -> dict[str, StoredArray]:
    if not 0 < len(source) <= MAX_ARRAYS:
        raise InputError(f"the dict holds {len(source):,} arrays. Pass from 1 to {MAX_ARRAYS:,}.")
    arrays = {}
    for name, values in source.items():
        if not isinstance(name, str):
            raise InputError(f"the dict has the key {name!r}. Name each array with a string.")
        array = real_array(values, f"the dict's entry {name!r}")
        arrays[name] = StoredArray(array.shape, array.dtype, partial(np.asarray, array))
    return arrays
