"""Compiled tensors: run on this machine through their generated C, verified and profiled."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cffi
import numpy as np
from numpy.typing import ArrayLike

from opq_embed.emit.c_text import c_type
from opq_embed.errors import CheckError, InputError
from opq_embed.folder.index import TensorFolder
from opq_embed.folder.tensors import FIXED, FLOAT, SAMPLES, Arithmetic
from opq_embed.ir.tensors import PackedTensor
from opq_embed.kinds import checks_kinds
from opq_embed.quant.checks import is_whole, real_array
from opq_embed.run.compare import Piece, answered
from opq_embed.run.harness import Harness
from opq_embed.run.model import Snapshot
from opq_embed.target.board import Board, machines

_CODE_ALLOWANCE = 64 << 10  # bytes of a QEMU machine's memories that are left for the test program


class Tensors:
    """Each method is the C function of that name, and takes a tensor's name. The C is built on first use."""

    def __init__(self, folder: TensorFolder) -> None:
        self.folder = folder
        self.name, self.summary = folder.name, folder.summary
        self.names: list[str] = [row["name"] for row in self.summary["tensors"]]
        self._contract, self._snapshot = folder.contract, Snapshot(folder)
        self._indices = {name: index for index, name in enumerate(self.names)}

    def __repr__(self) -> str:
        return f"<opq_embed.Tensors {self.name} in {self.folder.path}>"

    @checks_kinds
    def __getitem__(self, name: str) -> PackedTensor:
        """The tensor as it is stored. Its integer results count units of 2 ** `.exponent`."""
        if name not in self._indices:
            raise InputError(f"{self.name} has no tensor {name!r}; `.names` lists them")
        return self._contract.tensors[self._indices[name]]

    def run(self, inputs: object) -> None:
        raise InputError(f"{self.folder.path} holds tensors, not a model: use dequantize, row or matvec")

    def dequantize(self, name: str) -> np.ndarray:
        return self._call(FLOAT, "dequantize", name, self[name].shape)

    def dequantize_int(self, name: str) -> np.ndarray:
        return self._call(FIXED, "dequantize", name, self[name].shape)

    def row(self, name: str, row: int) -> np.ndarray:
        return self._row(FLOAT, name, row)

    def row_int(self, name: str, row: int) -> np.ndarray:
        return self._row(FIXED, name, row)

    def matvec(self, name: str, x: ArrayLike) -> np.ndarray:
        return self._matvec(FLOAT, name, real_array(x, "x"))

    def matvec_int(self, name: str, x: ArrayLike) -> np.ndarray:
        values = real_array(x, "x")
        if not np.array_equal(values, np.clip(np.rint(values), -128, 127)):
            raise InputError("matvec_int takes whole numbers from -128 to 127")
        return self._matvec(FIXED, name, values)

    def _row(self, arithmetic: Arithmetic, name: str, row: int) -> np.ndarray:
        tensor = self[name]
        if not (is_whole(row) and 0 <= row < tensor.rows):
            raise InputError(f"tensor {name!r} has {tensor.rows} rows, and no row {row!r}")
        return self._call(arithmetic, "row", name, (tensor.columns,), int(row))

    def _matvec(self, arithmetic: Arithmetic, name: str, x: np.ndarray) -> np.ndarray:
        tensor = self[name]
        if x.shape not in ((tensor.columns,), tensor.shape[1:]):
            raise InputError(
                f"tensor {name!r} multiplies a vector of {tensor.columns}, not shape {list(x.shape)}"
            )
        vector = self._library[0].from_buffer(np.ascontiguousarray(x, arithmetic.input))
        return self._call(arithmetic, "matvec", name, (tensor.rows,), vector)

    def _call(
        self, arithmetic: Arithmetic, function: str, name: str, shape: tuple[int, ...], *arguments: Any
    ) -> np.ndarray:
        if arithmetic not in self._contract.arithmetics:
            raise InputError(
                f"{self.name} was compiled with --arithmetic {self._contract.arithmetic},"
                f" which leaves out {function}{arithmetic.suffix}; compile it without that option"
            )
        ffi, library = self._library
        out = np.empty(shape, arithmetic.output)
        tensor = getattr(library, f"{self.name}_tensors")[self._indices[name]]
        getattr(library, f"{self.name}_{function}{arithmetic.suffix}")(
            tensor, *arguments, ffi.from_buffer(out)
        )
        return out

    @functools.cached_property
    def _library(self) -> tuple[cffi.FFI, Any]:
        name = self.name
        # Arrays are declared as plain bytes: their types come from the arithmetic, as the header's do.
        functions = "".join(
            f"void {name}_dequantize{suffix}(void *, void *);"
            f"void {name}_row{suffix}(void *, uint32_t, void *);"
            f"void {name}_matvec{suffix}(void *, void *, void *);"
            for suffix in (arithmetic.suffix for arithmetic in self._contract.arithmetics)
        )
        return self._snapshot.open(f"extern void *const {name}_tensors[{len(self.names)}];{functions}")


def tensor_trial(folder: TensorFolder, board: Board | None) -> tuple[Harness, list[Piece]]:
    """The program that traces every function on every tensor, and all that it must write."""
    contract, capacity, pieces = folder.contract, folder.contract.capacity, []
    answers = folder.answers or contract.answers()  # format 1 has none, and the tensors' layout is public
    for arithmetic, tensor in contract.cases:
        rows, columns = tensor.rows, tensor.columns
        at_once = min(rows, capacity // max(columns, 1))
        counts = [("row", rows * columns), ("dequantize", at_once * columns), *[("matvec", rows)] * SAMPLES]
        for function, count in counts:
            where = f"tensor {tensor.name!r} ({folder.name}_{function}{arithmetic.suffix})"
            pieces.append(Piece(where, arithmetic.output, count))
    data = b"".join(inputs.tobytes() for inputs in answers.inputs)
    return _harness(folder, "tensor_trace", board, data), list(answered(pieces, answers))


def tensor_costs(folder: TensorFolder, board: Board, flags: Sequence[str]) -> tuple[dict[str, Any], int]:
    """Of the first row and one product of each tensor, and then the bytes of stack."""
    spans, stack = _harness(folder, "tensor_profile", board).count(board, flags)
    calls, remaining = [], iter(spans)
    for arithmetic, tensor in folder.contract.cases:
        next(remaining)  # the loop in main
        sizes = {"row": tensor.columns * min(tensor.rows, 1), "matvec": tensor.rows * tensor.columns}
        for (function, weights), span in zip(sizes.items(), remaining, strict=False):
            call = {"tensor": tensor.name, "function": function + arithmetic.suffix, "weights": weights}
            calls.append(call | {"instructions": span.instructions, "cycles": span.cycles})
    return {"calls": calls}, stack


def _harness(folder: TensorFolder, template: str, board: Board | None, input: bytes = b"") -> Harness:
    contract = folder.contract
    longest_row = max(1, *(tensor.columns for tensor in contract.tensors))
    if board is not None:
        needs = {"flash": contract.constant_bytes, "ram": 8 * contract.capacity + 5 * longest_row}
        for memory, needed in needs.items():
            if needed + _CODE_ALLOWANCE > (size := machines()[board.machine][memory][1]):
                raise CheckError(
                    f"running these tensors takes {needed:,} bytes of {memory}, and {board.machine} in QEMU"
                    f" has {size:,}; use fewer tensors or fewer bits, or verify on the host"
                )
    arithmetics = [(each.suffix, c_type(each.input), c_type(each.output)) for each in contract.arithmetics]
    values = {"arithmetics": arithmetics, "capacity": contract.capacity, "longest_row": longest_row}
    return Harness(folder, template, values | {"samples": SAMPLES, "self_test": True}, input)
