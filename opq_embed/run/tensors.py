"""Compiled tensors, read and multiplied on this machine through their generated C."""

from __future__ import annotations

import functools
import operator
from typing import Any

import cffi
import numpy as np
from numpy.typing import ArrayLike

from opq_embed.errors import InputError
from opq_embed.folder.index import Folder
from opq_embed.folder.tensors import FAMILIES, Family, Stored
from opq_embed.ir.tensors import PackedTensor
from opq_embed.quant.checks import real_array
from opq_embed.run.model import Snapshot


class Tensors:
    """Each method is the C function of that name, and takes a tensor's name. The C is built on first use."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.name, self.summary = folder.name, folder.summary
        self.names: list[str] = [row["name"] for row in self.summary["tensors"]]
        self._stored, self._snapshot = Stored.load(folder.path), Snapshot(folder)
        self._indices = {name: index for index, name in enumerate(self.names)}

    def __repr__(self) -> str:
        return f"<opq_embed.Tensors {self.name} in {self.folder.path}>"

    def __getitem__(self, name: str) -> PackedTensor:
        """The tensor as it is stored. Its integer results count units of 2 ** `.exponent`."""
        if name not in self._indices:
            raise InputError(f"{self.name} has no tensor {name!r}; `.names` lists them")
        return self._stored.tensors[self._indices[name]]

    def run(self, inputs: object) -> None:
        raise InputError(f"{self.folder.path} holds tensors, not a model: use dequantize, row or matvec")

    def dequantize(self, name: str) -> np.ndarray:
        return self._call(FAMILIES["float"], "dequantize", name, self[name].shape)

    def dequantize_int(self, name: str) -> np.ndarray:
        return self._call(FAMILIES["fixed"], "dequantize", name, self[name].shape)

    def row(self, name: str, row: int) -> np.ndarray:
        return self._row(FAMILIES["float"], name, row)

    def row_int(self, name: str, row: int) -> np.ndarray:
        return self._row(FAMILIES["fixed"], name, row)

    def matvec(self, name: str, x: ArrayLike) -> np.ndarray:
        return self._matvec(FAMILIES["float"], name, real_array(x, "x"))

    def matvec_int(self, name: str, x: ArrayLike) -> np.ndarray:
        values = real_array(x, "x")
        if not np.array_equal(values, np.clip(np.rint(values), -128, 127)):
            raise InputError("matvec_int takes whole numbers from -128 to 127")
        return self._matvec(FAMILIES["fixed"], name, values)

    def _row(self, family: Family, name: str, row: int) -> np.ndarray:
        tensor = self[name]
        if not 0 <= operator.index(row) < tensor.rows:
            raise InputError(f"tensor {name!r} has {tensor.rows} rows, and no row {row}")
        return self._call(family, "row", name, (tensor.columns,), int(row))

    def _matvec(self, family: Family, name: str, x: np.ndarray) -> np.ndarray:
        tensor = self[name]
        if x.shape not in ((tensor.columns,), tensor.shape[1:]):
            raise InputError(
                f"tensor {name!r} multiplies a vector of {tensor.columns}, not shape {list(x.shape)}"
            )
        vector = self._library[0].from_buffer(np.ascontiguousarray(x, family.input))
        return self._call(family, "matvec", name, (tensor.rows,), vector)

    def _call(
        self, family: Family, function: str, name: str, shape: tuple[int, ...], *arguments: Any
    ) -> np.ndarray:
        if family not in self._stored.families:
            raise InputError(
                f"{self.name} was compiled with --arithmetic {self._stored.arithmetic},"
                f" which leaves out {function}{family.suffix}; compile it without that option"
            )
        ffi, library = self._library
        out = np.empty(shape, family.output)
        tensor = getattr(library, f"{self.name}_tensors")[self._indices[name]]
        getattr(library, f"{self.name}_{function}{family.suffix}")(tensor, *arguments, ffi.from_buffer(out))
        return out

    @functools.cached_property
    def _library(self) -> tuple[cffi.FFI, Any]:
        name = self.name
        # Arrays are declared as plain bytes: their types come from the family, as the header's do.
        functions = "".join(
            f"void {name}_dequantize{suffix}(void *, void *);"
            f"void {name}_row{suffix}(void *, uint32_t, void *);"
            f"void {name}_matvec{suffix}(void *, void *, void *);"
            for suffix in (family.suffix for family in self._stored.families)
        )
        return self._snapshot.open(f"extern void *const {name}_tensors[{len(self.names)}];{functions}")
