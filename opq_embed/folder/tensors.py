"""What a tensor folder keeps for the other commands, and the test programs that they build on it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opq_embed.emit.c_text import c_type, environment
from opq_embed.emit.library import write_files
from opq_embed.errors import CheckError, InputError
from opq_embed.folder import store
from opq_embed.ir.tensors import PackedTensor, content_key
from opq_embed.target.board import Board, machines

STORE = "tensors.opq"
_LEAST_CAPACITY = 1 << 14
_CODE_ALLOWANCE = 64 << 10  # bytes of a QEMU machine's memories that are left for the test program


@dataclass(frozen=True)
class Family:
    """The functions of one arithmetic."""

    suffix: str
    input: np.dtype
    output: np.dtype


FAMILIES = {
    "float": Family("", np.dtype(np.float32), np.dtype(np.float32)),
    "fixed": Family("_int", np.dtype(np.int8), np.dtype(np.int32)),
}


@dataclass(frozen=True)
class Stored:
    arithmetic: str | None
    tensors: list[PackedTensor]

    @property
    def families(self) -> list[Family]:
        return [family for name, family in FAMILIES.items() if self.arithmetic in (None, name)]

    @property
    def constant_bytes(self) -> int:
        """Of the arrays in C, where equal ones are stored once."""
        sizes = {
            content_key(array): array.nbytes for tensor in self.tensors for array in tensor.arrays.values()
        }
        return sum(sizes.values())

    @property
    def capacity(self) -> int:
        """The elements of a test program's output buffer: any row and any product fits."""
        return max(_LEAST_CAPACITY, *(max(tensor.rows, tensor.columns) for tensor in self.tensors))

    def save(self, folder: Path) -> None:
        store.save(folder / STORE, vars(self) | {"tensors": [vars(tensor) for tensor in self.tensors]})

    @classmethod
    def load(cls, folder: Path) -> "Stored":
        fields = store.load(folder / STORE)
        try:
            return cls(**fields | {"tensors": [PackedTensor(**tensor) for tensor in fields["tensors"]]})
        except (TypeError, KeyError) as error:
            raise InputError(
                f"{folder / STORE}: the file is damaged ({error}); compile the tensors again"
            ) from None

    @contextmanager
    def test_program(self, template: str, name: str, board: Board | None, **values: int) -> Iterator[Path]:
        """The source of a `main` that calls every function."""
        longest_row = max(1, *(tensor.columns for tensor in self.tensors))
        if board is not None:
            self._check_fits_emulator(board, ram=8 * self.capacity + 5 * longest_row)
        families = [(each.suffix, c_type(each.input), c_type(each.output)) for each in self.families]
        context = {"name": name, "families": families, "capacity": self.capacity, "longest_row": longest_row}
        text = environment().get_template(f"harness/tensor_{template}").render(context | values)
        with tempfile.TemporaryDirectory(prefix="opq-embed-") as build:
            write_files(Path(build), {"opq-main.c": text})
            yield Path(build, "opq-main.c")

    def _check_fits_emulator(self, board: Board, ram: int) -> None:
        machine = machines()[board.machine]
        for memory, needed in (("flash", self.constant_bytes), ("ram", ram)):
            if needed + _CODE_ALLOWANCE > machine[memory][1]:
                raise CheckError(
                    f"running these tensors takes {needed:,} bytes of {memory}, and {board.machine} in QEMU"
                    f" has {machine[memory][1]:,}; use fewer tensors or fewer bits, or verify on the host"
                )
