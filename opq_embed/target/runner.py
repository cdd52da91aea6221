"""Build and run a C program: in QEMU for a board, or as a process of its own on the host."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opq_embed.emit.library import scratch_folder
from opq_embed.errors import CheckError
from opq_embed.target.board import SUPPORT, Board, find_board, machines
from opq_embed.target.programs import Command, execute, missing, run_tool
from opq_embed.target.toolchain import build_image, host_compiler, operands

Paths = Sequence[Path]
TIMEOUT_SECONDS = 600
_EMULATORS = {"arm": "qemu-system-arm", "riscv": "qemu-system-riscv32", "xtensa": "qemu-system-xtensa"}


class ProgramFailedError(CheckError):
    """The program crashed, hung or returned a status other than 0."""

    def __init__(self, message: str, status: int | None, output: bytes) -> None:
        super().__init__(message)
        self.status = status
        self.output = output  # as far as it got


def emulator(board: Board) -> str:
    program = _EMULATORS[board.architecture]
    if found := shutil.which(program):
        return str(Path(found).absolute())
    raise missing(program, f"{board.architecture}-qemu")


class Runner:
    """Where a program is built and run. This one is the host."""

    @property
    def where(self) -> str:
        return "on the host"

    def build(
        self, sources: Paths, include_dirs: Paths, folder: Path, flags: Sequence[str], compiler: str | None
    ) -> Path:
        program, files = (
            folder / "program.exe",
            operands([*sources, SUPPORT / "host.c"], [*include_dirs, SUPPORT]),
        )
        run_tool([*host_compiler(compiler), "-O2", *flags, *files, "-o", program])
        return program

    def run(self, program: Path, input: bytes = b"") -> bytes:
        """What the program wrote. Its folder is its working directory."""
        return _run([program], program.parent, input)


@dataclass(frozen=True)
class Qemu(Runner):
    board: Board
    options: Sequence[str] = ()

    @property
    def where(self) -> str:
        return f"on {self.board.name} in QEMU"

    def build(
        self, sources: Paths, include_dirs: Paths, folder: Path, flags: Sequence[str], compiler: str | None
    ) -> Path:
        emulator(self.board)  # better missed before a long build than after
        sources = [*sources, SUPPORT / "qemu.c"]
        return build_image(self.board, sources, [*include_dirs, SUPPORT], folder, flags, compiler)

    def run(self, program: Path, input: bytes = b"") -> bytes:
        machine = ["-M", self.board.machine, *machines()[self.board.machine]["options"], "-semihosting"]
        quiet = ["-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"]
        command = [emulator(self.board), *machine, *quiet, "-kernel", program.name, *self.options]
        return _run(command, program.parent, input)


def runner_for(board: Board | str | None) -> Runner:
    return Runner() if board is None else Qemu(find_board(board))


def run_program(
    board: Board | str | None,
    sources: Sequence[Path],
    include_dirs: Sequence[Path],
    flags: Sequence[str] = (),
    compiler: str | None = None,
    input: bytes = b"",
) -> bytes:
    """Run `int main(void)`, on the host if there is no board, and return what it wrote.

    The program includes "opq_board.h", for `opq_board_read` (of `input`) and `opq_board_write`.
    """
    runner = runner_for(board)
    with scratch_folder() as build:
        return runner.run(runner.build(sources, include_dirs, build, flags, compiler), input)


def _run(command: Command, folder: Path, input: bytes) -> bytes:
    (folder / "input").write_bytes(input)
    (folder / "output").write_bytes(b"")
    try:
        done = execute(command, folder, TIMEOUT_SECONDS)
        printed = re.sub(r".*warning: nic .* has no peer\n", "", done.stdout[:4000])  # QEMU's, at every start
        status, outcome = done.returncode, f"ended with status {done.returncode}\n{printed}"
    except subprocess.TimeoutExpired:
        status, outcome = None, f"was still running after {TIMEOUT_SECONDS} s"
    output = (folder / "output").read_bytes()
    if status != 0:
        raise ProgramFailedError(f"the program {outcome.strip()}", status, output)
    return output
