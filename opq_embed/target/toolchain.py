"""C compilers for the host and for boards."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opq_embed.errors import CheckError, ToolError
from opq_embed.target.board import SUPPORT, Board, cores, machines
from opq_embed.target.programs import Command, execute, missing, run_tool

_PREFIXES = {
    "arm": ("arm-none-eabi-",),
    "riscv": (
        "riscv64-unknown-elf-",
        "riscv32-unknown-elf-",
        "riscv-none-elf-",
        "riscv64-elf-",
        "riscv32-esp-elf-",
    ),
    "xtensa": (
        "xtensa-lx106-elf-",
    ),  # Espressif's own use register windows, which our start-up code does not
}
_CLANG_TARGETS = {"arm": "arm-none-eabi", "riscv": "riscv32-unknown-elf"}
_SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")
_ZIG_CC = (sys.executable, "-m", "ziglang", "cc")


@dataclass(frozen=True)
class CrossCompiler:
    command: tuple[str, ...]  # with the board's flags
    link_flags: tuple[str, ...]
    prefix: str | None  # of its binutils; Zig has none


def host_compiler(compiler: str | None = None) -> tuple[str, ...]:
    """The command: `compiler` or $CC, which may carry flags, else the first usual one, else Zig.

    A firmware build often exports its cross compiler as CC, and that one cannot build for the host.
    """
    if named := compiler or os.environ.get("CC", "").strip():
        words = [named] if shutil.which(named) else split_words(named)
        if not (found := shutil.which(words[0])):
            raise ToolError(
                f"the C compiler {named!r} was not found{'' if compiler else '; correct or unset CC'}"
            )
        command = (str(Path(found).absolute()), *words[1:])
        if compiler or not _is_bare_metal(command):
            return command
    for name in ("cc", "gcc", "clang"):
        if found := shutil.which(name):
            return (found,)
    if importlib.util.find_spec("ziglang"):
        return _ZIG_CC
    raise missing("A C compiler (cc, gcc or clang)", "cc")


def cross_compiler(board: Board) -> CrossCompiler:
    """GCC with the prefix in $CROSS_COMPILE or the board's file, else with a usual prefix, else Zig."""
    named = os.environ.get("CROSS_COMPILE") or board.toolchain
    for prefix in (named,) if named else _PREFIXES[board.architecture]:
        if found := shutil.which(f"{prefix}gcc"):
            gcc = str(Path(found).absolute())
            return CrossCompiler((gcc, *_library_flags(gcc), *board.flags), ("-nostartfiles",), prefix)
    if named:
        origin = "CROSS_COMPILE" if os.environ.get("CROSS_COMPILE") else f"the board {board.name}'s toolchain"
        raise ToolError(f"{named}gcc was not found; correct {origin}, a prefix such as arm-none-eabi-")
    zig_flags = cores()[board.core].get("zig_flags")
    if zig_flags and importlib.util.find_spec("ziglang"):
        return CrossCompiler((*_ZIG_CC, *zig_flags, "-fno-unwind-tables"), (), None)
    raise missing(f"{_PREFIXES[board.architecture][0]}gcc", f"{board.architecture}-gcc", bool(zig_flags))


def clang_flags(board: Board) -> tuple[str, ...]:
    """What clang needs to compile for a board, in a way that links with GCC's libraries."""
    enums = ("-fshort-enums",) if board.architecture == "arm" else ("-mno-relax",)
    return (f"--target={_CLANG_TARGETS[board.architecture]}", "-ffreestanding", *enums, *board.flags)


def build_library(
    sources: Sequence[Path], include_dir: Path, flags: Sequence[str] = (), compiler: str | None = None
) -> Path:
    """A shared library for this process. It is named by its content, or a loader would reuse old code."""
    # Loading a sanitizer that CC asks for would end this process.
    command = [*host_compiler(compiler), "-O2", "-shared", "-fno-sanitize=all", *flags]
    command += [] if os.name == "nt" else ["-fPIC"]
    digest = hashlib.sha256(repr(command).encode())
    for path in (*sources, *sorted(Path(include_dir).glob("*.[ch]"))):
        digest.update(hashlib.sha256(Path(path).read_bytes()).digest())
    suffix = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
    library = _library_folder() / f"{digest.hexdigest()[:32]}{suffix}"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch, library.name)
            run_tool([*command, *operands(sources, [include_dir]), "-o", built])
            built.replace(library)
    return library


def build_image(
    board: Board,
    sources: Sequence[Path],
    include_dirs: Sequence[Path],
    build: Path,
    flags: Sequence[str] = (),
    compiler: str | None = None,
    link_flags: Sequence[str] = (),
    memory: Mapping[str, Any] | None = None,
) -> Path:
    """An ELF file for the board's QEMU machine. `compiler` may name a clang, to compile in GCC's place."""
    cross = cross_compiler(board)
    options = ["-O2", *_SECTION_FLAGS, *flags]
    if compiler and "clang" in compiler:
        objects = [build / f"{index}.o" for index in range(len(sources))]
        clang = [*host_compiler(compiler), *clang_flags(board), *options, "-c"]
        for source, output in zip(sources, objects, strict=True):
            run_tool([*clang, *operands([source], include_dirs), "-o", output])
        sources, options = objects, []
    if board.architecture == "xtensa":
        sources = [*sources, SUPPORT / "xtensa_rom.c"]
    image = build / "program.elf"
    script = linker_script(memory or machines()[board.machine], build)
    linking: Command = [*cross.link_flags, "-Wl,--gc-sections", *link_flags, "-T", script]
    try:
        run_tool([*cross.command, *options, *operands(sources, include_dirs), *linking, "-o", image])
    except ToolError as error:
        if overflow := re.search(r"region .(\w+).:? overflowed by (\d+) bytes", str(error)):
            raise CheckError(
                f"with its test program it takes {int(overflow[2]):,} bytes more {overflow[1]} "
                f"than {board.machine} has in QEMU; use fewer bits, another --board, or verify on the host"
            ) from None
        used = shlex.join(board.flags)
        raise ToolError(f"cannot build for the board {board.name} with {used}: {error}") from None
    return image


def linker_script(machine: Mapping[str, Any], folder: Path) -> Path:
    """Write the script for one of machines.toml's entries into `folder`."""
    names = ("boot_origin", "flash_origin", "flash_bytes", "ram_origin", "ram_bytes")
    values = (machine["boot"], *machine["flash"], *machine["ram"])
    symbols = "".join(f"{name} = {value:#x};\n" for name, value in zip(names, values, strict=True))
    script = folder / "link.ld"
    script.write_text(symbols + (SUPPORT / "link.ld").read_text("utf-8"), "utf-8")
    return script


def operands(sources: Sequence[Path], include_dirs: Sequence[Path]) -> Command:
    # Absolute paths cannot be taken for options, and -iquote cannot hide a system header.
    includes = [word for folder in include_dirs for word in ("-iquote", str(Path(folder).absolute()))]
    return [*includes, *(Path(source).absolute() for source in sources)]


def split_words(text: str) -> list[str]:
    """A command or flags, as a shell would part them."""
    try:
        return [word.strip('"') for word in shlex.split(text, posix=os.name != "nt")]
    except ValueError as error:
        raise ToolError(f"cannot read {text!r}: {error}") from None


@functools.cache
def _is_bare_metal(command: tuple[str, ...]) -> bool:
    target = execute([*command, "-dumpmachine"]).stdout
    return re.search(r"-(eabi|eabihf|elf)$", target, re.MULTILINE) is not None


@functools.cache
def _library_flags(gcc: str) -> tuple[str, ...]:
    """Debian's RISC-V compiler comes with no C library, and finds picolibc only when told to."""

    def has(file: str) -> bool:
        return Path(run_tool([gcc, f"-print-file-name={file}"]).strip()).is_absolute()

    return ("--specs=picolibc.specs",) if not has("libc.a") and has("picolibc.specs") else ()


@functools.cache
def _library_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="opq-embed-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
