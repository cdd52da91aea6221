"""Generated C on disk."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from opq_embed.emit.model import ModelPrinter, NamedArray
from opq_embed.ir.program import Program


@dataclass(frozen=True)
class Library:
    """A folder of generated C."""

    path: Path
    name: str

    @property
    def sources(self) -> list[Path]:
        """Named outright, so that a user's own files in the folder stay out of our builds."""
        return [self.path / f"{self.name}.c"]

    @property
    def self_test(self) -> Path:
        return self.path / f"{self.name}_self_test.c"


@dataclass(frozen=True)
class Rendered(Library):
    arrays: list[NamedArray]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as scratch:
        yield Path(scratch)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Fill a staging or temporary folder with texts, by their paths inside it."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8", newline="\n")


@contextlib.contextmanager
def rendered(program: Program) -> Iterator[Rendered]:
    """A program's C, in a temporary folder."""
    printer = ModelPrinter(program, "net")
    with scratch_folder() as scratch:
        write_files(scratch, printer.files())
        yield Rendered(scratch, printer.name, printer.arrays)
