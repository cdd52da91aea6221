"""What a model costs on a core, call by call."""

from __future__ import annotations

import dataclasses
import tempfile
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opq_embed.emit.library import Library, rendered
from opq_embed.folder.index import ModelFolder
from opq_embed.ir.program import Program
from opq_embed.run.harness import hooked_sources, input_bytes, noise_inputs
from opq_embed.target import footprint
from opq_embed.target.board import Board, find_board
from opq_embed.target.counting import MARK, Span, count_spans

if TYPE_CHECKING:
    from opq_embed.readers.samples import Samples

DATA_SAMPLES = 4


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


def profile_folder(
    folder: ModelFolder, board: Board, samples: Samples | None = None, flags: Sequence[str] = ()
) -> dict[str, Any]:
    """What `profile --json` prints."""
    program, inputs = folder.program, None
    if samples is not None:
        spread = np.arange(len(samples))[len(samples) // 8 :: max(len(samples) // DATA_SAMPLES, 1)]
        real = samples.take(spread[:DATA_SAMPLES])
        inputs = [port.encoding.encode(values) for port, values in zip(program.inputs, real, strict=True)]
    with ThreadPoolExecutor(1) as pool:
        linking = pool.submit(footprint.measure, folder, program, board, flags)
        profile, linked = profile_library(folder, program, board, inputs, flags), linking.result()
    memory = linked.on_board(board, program.arena_bytes, profile.stack)
    if program.kernels != board.kernels and program.arithmetic == "fixed":
        advice = f"It has {program.kernels} kernels. Compile with --board {board.name} for faster ones."
        memory["notes"].append(advice)
    return {
        "name": folder.name,
        "board": board.name,
        "layers": [dataclasses.asdict(call) for call in profile.calls],
        "macs": sum(call.macs for call in profile.calls),
        "instructions": profile.instructions,
        "cycles": profile.cycles,
        **memory,
    }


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
    """`inputs` has stored values [samples, ...] for each input. `flags` follow -O2."""
    inputs = noise_inputs(program, 1) if inputs is None else inputs
    samples, data = len(inputs[0]), input_bytes(program, inputs)
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as build:
        sources, hook = hooked_sources(
            library,
            Path(build),
            "profile.c.j2",
            f"{MARK}()",
            f"void {MARK}(void)",
            program=program,
            samples=samples,
        )
        spans, stack = count_spans(find_board(board), sources, [library.path], [*hook, *flags], data, keep)

    # Each sample has a span before its run, one for each call, and one for the run's return.
    period = len(program.calls) + 2
    calls = []
    for index, call in enumerate(program.calls, 1):
        returns = spans[index + 1 :: period] if index == len(program.calls) else []
        mean = _mean(spans[index::period] + returns, samples)
        functions = dict(mean.functions.most_common())
        calls.append(
            CallCost(call.layer, call.kernel.name, call.macs, mean.instructions, mean.cycles, functions)
        )
    whole = _mean([span for index, span in enumerate(spans) if index % period], samples)
    return Profile(calls, whole.instructions, whole.cycles, int.from_bytes(stack, "little"))


def _mean(spans: list[Span], samples: int) -> Span:
    total = sum((span.functions for span in spans), Counter[str]())
    functions = Counter({function: cycles // samples for function, cycles in total.items()})
    return Span(sum(span.instructions for span in spans) // samples, functions, spans[0].modelled)
