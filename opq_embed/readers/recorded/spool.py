"""Decoded samples wait in a temporary file, so that each is decoded once and memory holds only a batch."""

from __future__ import annotations

import array
import tempfile
import threading
import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape

MAX_BYTES = 64 << 30


class Spool:
    """Rows of `width` values, and windows of `length` rows that may overlap."""

    def __init__(self, dtype: DTypeLike, width: int, length: int) -> None:
        self.dtype, self.width, self.length = np.dtype(dtype), width, length
        self.rows = self.left_out = 0  # the latter follow a file's last window
        self._starts = array.array("q")
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._starts)

    def write(self, rows: np.ndarray) -> None:
        if self._file.tell() + rows.size * self.dtype.itemsize > MAX_BYTES:
            raise InputError(
                f"the samples decode to more than the limit of {MAX_BYTES >> 30} GiB. Give fewer."
            )
        self._file.write(np.ascontiguousarray(rows, self.dtype).tobytes())
        self.rows += rows.size // self.width

    def cut(self, first_row: int, step: int | None = None, to_the_end: bool = False) -> np.ndarray:
        """Make windows of the rows from `first_row` on, and return where each starts.

        With `to_the_end`, a rest of half a step or more gets a window too, which ends with the rows.
        """
        step, last = step or self.length, self.rows - self.length
        overhang = step // 2 if to_the_end else 0
        starts = np.minimum(np.arange(first_row, last + overhang + 1, step, dtype=np.int64), last)
        self._starts.frombytes(starts.tobytes())
        self.left_out += self.rows - (int(starts[-1]) + self.length if len(starts) else first_row)
        return starts

    def read(self, indices: np.ndarray) -> np.ndarray:
        """[windows, length, width]. It is read and not mapped, as mapped pages would stay resident."""
        starts = np.frombuffer(self._starts, np.int64)[indices]
        windows = np.empty((len(starts), self.length, self.width), self.dtype)
        edges = np.flatnonzero(np.diff(starts) != self.length) + 1  # of runs that lie end to end
        with self._lock:
            for first, end in zip([0, *edges], [*edges, len(starts)] if len(starts) else [], strict=False):
                self._file.seek(int(starts[first]) * self.width * self.dtype.itemsize)
                self._file.readinto(windows[first:end].data)
        return windows


class SpooledArray:
    """As much of an array [samples, *shape] as `Samples` needs. `convert` makes real values of windows."""

    def __init__(self, spool: Spool, shape: Shape, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._spool, self._convert = spool, convert
        self.shape = (len(spool), *shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, picked: slice | np.ndarray) -> np.ndarray:
        indices = np.arange(*picked.indices(len(self))) if isinstance(picked, slice) else np.asarray(picked)
        return self._convert(self._spool.read(indices.ravel())).reshape(*indices.shape, *self.shape[1:])
