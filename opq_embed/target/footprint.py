"""The flash and RAM of generated C, from a real link."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from opq_embed.emit.library import Library, scratch_folder
from opq_embed.target.board import Board
from opq_embed.target.toolchain import build_image

# An image that is only measured may be larger than any QEMU machine.
_ANY_SIZE = {"boot": 0, "flash": (0, 1 << 30), "ram": (1 << 30, 1 << 30)}


@dataclass(frozen=True)
class Footprint:
    """Bytes, with whatever the C needs from the compiler's libraries."""

    code: int
    constants: int
    static_ram: int

    @property
    def flash(self) -> int:
        return self.code + self.constants

    def on_board(self, board: Board, arena: int, stack: int) -> dict[str, Any]:
        """The memory figures of `profile --json`, with a note if they exceed the board's."""
        ram = arena + stack + self.static_ram
        note = f"It does not fit {board.name}: {board.flash:,} bytes of flash, {board.ram:,} of RAM."
        notes = [note] if self.flash > board.flash or ram > board.ram else []
        return {
            "flash": self.flash,
            **asdict(self),
            "ram": ram,
            "arena": arena,
            "stack": stack,
            "notes": notes,
        }


def link_alone(
    library: Library, entry_points: Sequence[str], board: Board, build: Path, flags: Sequence[str] = ()
) -> Path:
    """An ELF file of all that the entry points reach. Without any, it is a whole tensor library."""
    name = library.name
    kept = [f"-Wl,-u,{name}_{each}" for each in entry_points] or ["-Wl,--no-gc-sections"]
    linking = [f"-Wl,-e,{name}_{entry_points[0] if entry_points else 'tensors'}", *kept]
    return build_image(
        board, library.sources, [library.path], build, flags, link_flags=linking, memory=_ANY_SIZE
    )


def measure(
    library: Library, entry_points: Sequence[str], board: Board, flags: Sequence[str] = ()
) -> Footprint:
    with scratch_folder() as build:
        return read_footprint(link_alone(library, entry_points, board, build, flags))


def read_footprint(image: Path) -> Footprint:
    code = constants = static_ram = 0
    with image.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            flags, size = section["sh_flags"], section["sh_size"]
            if not flags & SH_FLAGS.SHF_ALLOC:
                continue
            if flags & SH_FLAGS.SHF_EXECINSTR:
                code += size
            elif section["sh_type"] != "SHT_NOBITS":
                constants += size
            if flags & SH_FLAGS.SHF_WRITE:
                static_ram += size
    return Footprint(code=code, constants=constants, static_ram=static_ram)
