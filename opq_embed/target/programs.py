"""Find and run other people's programs, and say how to install those that are missing."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from opq_embed.errors import ToolError

Command = Sequence[str | os.PathLike[str]]

# By tool, then by package manager. A tool that a manager lacks falls back to "other".
_INSTALL = {
    "cc": {
        "apt-get": "sudo apt-get install gcc",
        "dnf": "sudo dnf install gcc",
        "pacman": "sudo pacman -S gcc",
        "brew": "xcode-select --install",
        "winget": "winget install MartinStorsjo.LLVM-MinGW.UCRT",
        "other": "see https://gcc.gnu.org/install/binaries.html",
    },
    "arm-gcc": {
        "apt-get": "sudo apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi",
        "dnf": "sudo dnf install arm-none-eabi-gcc-cs arm-none-eabi-newlib",
        "pacman": "sudo pacman -S arm-none-eabi-gcc arm-none-eabi-newlib",
        "brew": "brew install --cask gcc-arm-embedded",
        "winget": "winget install Arm.GnuArmEmbeddedToolchain",
        "other": "see https://developer.arm.com/downloads/-/arm-gnu-toolchain-downloads",
    },
    "riscv-gcc": {
        "apt-get": "sudo apt-get install gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
        "pacman": "sudo pacman -S riscv64-elf-gcc riscv64-elf-newlib",
        "other": "see https://github.com/xpack-dev-tools/riscv-none-elf-gcc-xpack",
    },
    "xtensa-gcc": {
        "apt-get": "sudo apt-get install gcc-xtensa-lx106 picolibc-xtensa-lx106-elf",
        "other": "use Debian's or Ubuntu's gcc-xtensa-lx106, or another xtensa-lx106-elf-gcc",
    },
    "xtensa-qemu": {
        "apt-get": "sudo apt-get install qemu-system-misc",
        "dnf": "sudo dnf install qemu-system-xtensa",
        "pacman": "sudo pacman -S qemu-system-xtensa",
        "brew": "brew install qemu",
        "other": "see https://www.qemu.org/download/",
    },
    "arm-qemu": {
        "apt-get": "sudo apt-get install qemu-system-arm",
        "dnf": "sudo dnf install qemu-system-arm",
        "pacman": "sudo pacman -S qemu-system-arm",
        "brew": "brew install qemu",
        "winget": "winget install SoftwareFreedomConservancy.QEMU",
        "other": "see https://www.qemu.org/download/",
    },
    "riscv-qemu": {
        "apt-get": "sudo apt-get install qemu-system-misc",
        "dnf": "sudo dnf install qemu-system-riscv",
        "pacman": "sudo pacman -S qemu-system-riscv",
        "brew": "brew install qemu",
        "winget": "winget install SoftwareFreedomConservancy.QEMU",
        "other": "see https://www.qemu.org/download/",
    },
}


class MissingToolError(ToolError):
    """A program is not installed, so a step that is optional can be left out."""


def missing(program: str, tool: str, zig_serves: bool = True) -> MissingToolError:
    """The error for a program that is not on PATH, with the install command for this system."""
    linux_manager = next((name for name in ("apt-get", "dnf", "pacman") if shutil.which(name)), "other")
    manager = {"darwin": "brew", "win32": "winget"}.get(sys.platform, linux_manager)
    remedy = _INSTALL[tool].get(manager, _INSTALL[tool]["other"])
    if zig_serves and not tool.endswith("qemu"):
        remedy += " (or use Zig's compiler: pip install ziglang)"
    return MissingToolError(f"{program} is not on PATH. To install it: {remedy}")


def execute(
    command: Command, cwd: Path | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run to the end, whatever the exit status. Both output streams are in `stdout`."""
    try:
        return subprocess.run(
            command,
            cwd=cwd,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None


def run_tool(command: Command, cwd: Path | None = None) -> str:
    """What the program printed; it must succeed."""
    done = execute(command, cwd)
    if done.returncode:
        raise ToolError(
            f"{Path(command[0]).name} failed with status {done.returncode}:\n{done.stdout[:4000]}"
        )
    return done.stdout
