"""Exact instructions and modelled cycles of any C program, counted in QEMU by a plugin."""

from __future__ import annotations

import bisect
import functools
import re
import shutil
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opq_embed.emit.library import scratch_folder
from opq_embed.errors import ToolError
from opq_embed.target.board import SUPPORT, Board, machines
from opq_embed.target.cycles import CYCLE_MODELS, CycleModel, Instruction
from opq_embed.target.programs import missing, run_tool
from opq_embed.target.runner import ProgramFailedError, Qemu, emulator
from opq_embed.target.toolchain import build_library, cross_compiler

MARK = "opq_board_mark"
_PLUGIN_VERSIONS = (((0, 0), 1), ((9, 0), 2), ((11, 1), 7))  # the oldest that QEMU accepts, from each release
_ONE_CYCLE_EACH = CycleModel(cost=lambda this, before: 1, taken_branch=0)


@dataclass
class Span:
    """What ran between two marks, apart from `main` itself."""

    instructions: int = 0
    functions: Counter[str] = field(default_factory=Counter)  # cycles; one an instruction if not `modelled`
    modelled: bool = True
    misses: int = 0  # lines read from flash, on a board that says how its flash waits

    @property
    def cycles(self) -> int | None:
        return self.functions.total() if self.modelled else None


def count_spans(
    board: Board,
    sources: Sequence[Path],
    include_dirs: Sequence[Path],
    flags: Sequence[str] = (),
    input: bytes = b"",
    keep: Path | None = None,
) -> tuple[list[Span], bytes]:
    """Run as `run_program` does: a span up to each `opq_board_mark()`, and what the program wrote.

    `keep` names a file for the ELF image.
    """
    objdump, plugin = _objdump(board), _plugin(emulator(board))
    with scratch_folder() as build:
        image = Qemu(board).build(sources, include_dirs, build, flags, None)
        if keep:
            shutil.copy(image, keep)
        code = _disassemble(objdump, image)
        mark = next(each.address for each in code if each.function == MARK)
        shutil.copy(plugin, build)
        try:
            output = Qemu(board, ["-plugin", f"./{plugin.name},mark={mark}{_flash_settings(board)}"]).run(
                image, input
            )
        except ProgramFailedError as error:
            if (build / "blocks").exists():
                raise
            raise ToolError(f"profile needs a QEMU built with --enable-plugins: {error}") from None
        blocks = np.loadtxt(build / "blocks", np.int64, ndmin=2).tolist()
    return _spans(code, blocks, CYCLE_MODELS.get(board.timing)), output


def _flash_settings(board: Board) -> str:
    start, size = machines()[board.machine]["flash"]
    settings = {"flash_start": start, "flash_bytes": size, "line": board.flash_line, "ways": board.cache_ways}
    settings |= {"cache": board.cache, "data_cache": board.data_cache}
    return "".join(f",{name}={value}" for name, value in settings.items()) if board.flash_wait else ""


def _spans(code: list[Instruction], blocks: list[list[int]], timing: CycleModel | None) -> list[Span]:
    addresses, model = [each.address for each in code], timing or _ONE_CYCLE_EACH
    spans = [Span(modelled=timing is not None) for _ in range(blocks[-1][0] + 1)]
    for index, start, end, length, runs, jumps, misses in blocks:
        first = bisect.bisect_left(addresses, start)
        span, block = spans[index], code[first : first + length]
        if start < addresses[0] or block[0].function in ("main", MARK):  # QEMU's boot ROM is not in the image
            continue
        # QEMU overstates the end of a block that it cut at a page boundary; that is no jump.
        cut = bisect.bisect_left(addresses, end) > first + length
        hardware_loop = block[-1].op in ("le", "letp")
        if f"<{MARK}>" in block[-1].operands:
            block.pop()
        elif not cut and not hardware_loop:
            span.functions[block[-1].function] += jumps * model.taken_branch
        span.misses += misses
        span.instructions += runs * len(block)
        carried = block[-2] if hardware_loop and length > 1 else None
        for before, this in zip([carried, *block], block, strict=False):
            span.functions[this.function] += runs * model.cost(this, before)
    return spans


def _objdump(board: Board) -> list[str]:
    prefix = cross_compiler(board).prefix
    if prefix is None:
        raise missing("GCC's objdump, which profile needs,", f"{board.architecture}-gcc", zig_serves=False)
    return [f"{prefix}objdump", *(["-marmv8.1-m.main"] if board.architecture == "arm" else [])]


def _disassemble(objdump: list[str], image: Path) -> list[Instruction]:
    code, function = [], ""
    for line in run_tool([*objdump, "-d", "--no-show-raw-insn", image]).splitlines():
        if label := re.match(r"[0-9a-f]+ <(.+)>:", line):
            function = label[1]
        elif text := re.match(r"\s*([0-9a-f]+):\t(\S+)\s*([^@;]*)", line):
            code.append(Instruction(int(text[1], 16), text[2], text[3], function))
    return sorted(code)


@functools.cache
def _plugin(qemu: str) -> Path:
    if sys.platform == "win32":
        raise ToolError(
            "profile counts with a QEMU plugin, which it cannot build on Windows; run it under WSL"
        )
    release = tuple(map(int, re.findall(r"version (\d+)\.(\d+)", run_tool([qemu, "--version"]))[0]))
    flags = [f"-DPLUGIN_VERSION={max(number for since, number in _PLUGIN_VERSIONS if release >= since)}"]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    return build_library([SUPPORT / "block_counts.c"], SUPPORT, flags)
