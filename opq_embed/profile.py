"""What a model costs on a core: exact instructions and modelled cycles for each call, counted in QEMU."""

from __future__ import annotations

import bisect
import functools
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opq_embed.board import SUPPORT, Board, cores, find_board
from opq_embed.cycles import CYCLE_MODELS, CycleModel, Instruction
from opq_embed.errors import ToolError
from opq_embed.harness import Library, hooked_sources, input_bytes, noise_inputs, rendered
from opq_embed.program import Program
from opq_embed.target import ProgramFailedError, emulator, run_image
from opq_embed.toolchain import build_image, build_library, cross_compiler
from opq_embed.tools import missing, run_tool

_MARK = "opq_harness_mark"
_ONE_CYCLE_EACH = CycleModel(lambda this, before: 1, 0)


@dataclass(frozen=True)
class CallCost:
    """Means over the samples."""

    layer: str
    kernel: str
    macs: int
    instructions: int
    cycles: int | None  # None for a core with no cycle model
    functions: dict[str, int]  # cycles, or else instructions, by function, largest first


@dataclass(frozen=True)
class Profile:
    calls: list[CallCost]
    instructions: int
    cycles: int | None
    stack: int  # bytes, the deepest seen


def profile_program(
    program: Program,
    board: Board | str,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    keep: Path | None = None,
) -> Profile:
    """`profile_library` on the program's freshly rendered C."""
    with rendered(program) as library:
        return profile_library(library, program, board, inputs, flags, keep)


def profile_library(
    library: Library,
    program: Program,
    board: Board | str,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    keep: Path | None = None,
) -> Profile:
    """`inputs` has stored values [samples, ...] for each input. `flags` follow -O2; `keep` names an ELF file."""
    board = find_board(board)
    inputs = noise_inputs(program, 1) if inputs is None else inputs
    samples, objdump, plugin = len(inputs[0]), _objdump(board), _plugin(emulator(board))
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as scratch:
        build = Path(scratch)
        sources, hook = hooked_sources(
            library,
            build,
            "profile.c.j2",
            f"{_MARK}()",
            f"void {_MARK}(void)",
            program=program,
            samples=samples,
        )
        image = build_image(
            board, [*sources, SUPPORT / "qemu.c"], [library.path, SUPPORT], build, [*hook, *flags]
        )
        if keep:
            shutil.copy(image, keep)
        code = _disassemble(objdump, image)
        mark = next(each.address for each in code if each.function == _MARK)
        shutil.copy(plugin, build)
        try:
            stack = run_image(
                board, image, input_bytes(program, inputs), ["-plugin", f"./{plugin.name},mark={mark}"]
            )
        except ProgramFailedError as error:
            if (build / "blocks").exists():
                raise
            raise ToolError(f"profile needs a QEMU built with --enable-plugins: {error}") from None
        blocks = np.loadtxt(build / "blocks", np.int64, ndmin=2).tolist()

    model = CYCLE_MODELS.get(cores()[board.core].get("timing", ""))
    instructions, cycles = _attribute(code, blocks, len(program.calls), model or _ONE_CYCLE_EACH)
    calls = [
        CallCost(
            call.layer,
            call.kernel.name,
            call.macs,
            instructions[index] // samples,
            cycles[index].total() // samples if model else None,
            {function: count // samples for function, count in cycles[index].most_common()},
        )
        for index, call in enumerate(program.calls)
    ]
    total_cycles = sum(each.total() for each in cycles) // samples if model else None
    return Profile(calls, sum(instructions) // samples, total_cycles, int.from_bytes(stack, "little"))


def _attribute(
    code: list[Instruction], blocks: list[list[int]], calls: int, model: CycleModel
) -> tuple[list[int], list[Counter[str]]]:
    """Instructions, and cycles by function, for each call. The test program's own are left out."""
    addresses = [each.address for each in code]
    instructions = [0] * max(calls, 1)
    cycles: list[Counter[str]] = [Counter() for _ in instructions]
    for span, start, end, length, runs, jumps in blocks:
        # Each sample has a span before the run, one for each call, and one for the run's return.
        position = span % (calls + 2)
        first = bisect.bisect_left(addresses, start)
        block = code[first : first + length]
        if position == 0 or block[0].function in ("main", _MARK):
            continue
        call = min(position, len(instructions)) - 1
        # QEMU overstates the end of a block that it cut at a page boundary; that is no jump.
        cut = bisect.bisect_left(addresses, end) > first + length
        hardware_loop = block[-1].op in ("le", "letp")
        if f"<{_MARK}>" in block[-1].operands:
            block.pop()
        elif not cut and not hardware_loop:
            cycles[call][block[-1].function] += jumps * model.taken_branch
        instructions[call] += runs * len(block)
        carried = block[-2] if hardware_loop and length > 1 else None
        for before, this in zip([carried, *block], block, strict=False):
            cycles[call][this.function] += runs * model.cost(this, before)
    return instructions, cycles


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
    major = int(re.findall(r"version (\d+)", run_tool([qemu, "--version"]))[0])
    flags = [f"-DPLUGIN_VERSION={1 if major < 9 else 2}"]  # the oldest that each accepts
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    return build_library([SUPPORT / "block_counts.c"], SUPPORT, flags)
