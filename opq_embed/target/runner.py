"""Build and run a C program: in QEMU for a board, or as a process of its own on the host."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opq_embed.errors import CheckError
from opq_embed.target.board import SUPPORT, Board, find_board, machines
from opq_embed.target.programs import Command, execute, missing
from opq_embed.target.toolchain import build_executable, build_image

TIMEOUT_SECONDS = 600
_EMULATORS = {"arm": "qemu-system-arm", "riscv": "qemu-system-riscv32"}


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
    include_dirs = [*include_dirs, SUPPORT]
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as scratch:
        build = Path(scratch)
        if board is None:
            program = build_executable([*sources, SUPPORT / "host.c"], include_dirs, build, flags, compiler)
            return _run([program], build, input)
        board = find_board(board)
        emulator(board)  # better missed before a long build than after
        image = build_image(board, [*sources, SUPPORT / "qemu.c"], include_dirs, build, flags, compiler)
        return run_image(board, image, input)


def run_image(board: Board, image: Path, input: bytes = b"", options: Sequence[str] = ()) -> bytes:
    """Run an ELF file that was linked with qemu.c. Its folder is QEMU's working directory."""
    machine = ["-M", board.machine, *machines()[board.machine]["options"]]
    quiet = ["-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"]
    command = [emulator(board), *machine, *quiet, "-semihosting", "-kernel", image.name, *options]
    return _run(command, image.parent, input)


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
