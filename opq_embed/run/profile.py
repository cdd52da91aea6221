"""What generated C costs on a core, step by step."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opq_embed.emit.library import Library, rendered
from opq_embed.folder.contract import ModelContract
from opq_embed.folder.index import Folder, ModelFolder
from opq_embed.ir.program import Program
from opq_embed.run.harness import model_harness, noise_inputs
from opq_embed.target import footprint
from opq_embed.target.board import Board, find_board
from opq_embed.target.counting import Span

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
    waits: int | None = None  # cycles on top, for a board that says how its flash waits


@dataclass(frozen=True)
class Profile:
    calls: list[CallCost]
    instructions: int
    cycles: int | None
    stack: int  # bytes, the deepest seen


def profile_folder(
    folder: Folder,
    board: Board,
    samples: Samples | None = None,
    flags: Sequence[str] = (),
    measured: Sequence[int] | None = None,
) -> dict[str, Any]:
    """What `profile --json` prints. `measured` has each step's cycles on a chip."""
    with ThreadPoolExecutor(1) as pool:
        linking = pool.submit(footprint.measure, folder, folder.contract.entry_points, board, flags)
        if isinstance(folder, ModelFolder):
            costs, stack = _model_costs(folder, board, samples, flags)
            if measured is not None:
                costs["measured"] = sum(measured)
                for layer, cycles in zip(costs["layers"], measured, strict=True):
                    layer["measured"] = cycles
        else:
            from opq_embed.run.tensors import tensor_costs  # slow to import, and no model needs it

            costs, stack = tensor_costs(folder, board, flags)
    contract = folder.contract
    memory = linking.result().on_board(board, contract.arena_bytes, stack)
    if isinstance(contract, ModelContract) and contract.family != board.kernels:
        advice = f"It has {contract.family} kernels. Compile with --board {board.name} for faster ones."
        memory["notes"] += [advice] if contract.arithmetic == "fixed" else []
    return {"name": folder.name, "board": board.name, **costs, **memory}


def _model_costs(
    folder: ModelFolder, board: Board, samples: Samples | None, flags: Sequence[str]
) -> tuple[dict[str, Any], int]:
    model, inputs = folder.contract, None
    if samples is not None:
        spread = np.arange(len(samples))[len(samples) // 8 :: max(len(samples) // DATA_SAMPLES, 1)]
        real = samples.take(spread[:DATA_SAMPLES])
        inputs = model.stored_inputs(real)
    profile = _profile(folder, model, board, inputs, flags)
    return {
        "layers": [dataclasses.asdict(call) for call in profile.calls],
        "macs": sum(call.macs for call in profile.calls),
        "instructions": profile.instructions,
        "cycles": profile.cycles,
        "waits": sum(call.waits or 0 for call in profile.calls) if board.flash_wait else None,
    }, profile.stack


def profile_program(
    program: Program,
    board: Board | str,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    keep: Path | None = None,
) -> Profile:
    """Of freshly rendered C. `inputs` has stored values [samples, ...] for each input. `flags` follow -O2."""
    with rendered(program) as library:
        return _profile(library, ModelContract.of(program), find_board(board), inputs, flags, keep)


def _profile(
    library: Library,
    model: ModelContract,
    board: Board,
    inputs: Sequence[np.ndarray] | None,
    flags: Sequence[str],
    keep: Path | None = None,
) -> Profile:
    inputs = noise_inputs(model, 1) if inputs is None else inputs
    # Each sample has a span before its run, one for each call, and one for the run's return.
    samples, period = len(inputs[0]), len(model.calls) + 2
    # Firmware runs a model again and again, so a cache is judged from the second run on.
    runs = [np.concatenate([x, x[:1]]) for x in inputs] if board.flash_wait else inputs
    spans, stack = model_harness(library, "model_profile", model, runs).count(board, flags, keep)
    for span, following in zip(spans, spans[period:], strict=False):
        span.misses = following.misses
    del spans[samples * period :]

    by_step: list[list[Span]] = [[] for _ in model.steps]
    for index, call in enumerate([*model.calls, *model.calls[-1:]], 1):
        by_step[call.step] += spans[index::period]
    costs = []
    for step, mean in zip(model.steps, (_mean(each, samples) for each in by_step), strict=True):
        functions = dict(mean.functions.most_common())
        waits = mean.misses * board.flash_wait if board.flash_wait else None
        costs.append(
            CallCost(step.layer, step.kernel, step.macs, mean.instructions, mean.cycles, functions, waits)
        )
    whole = _mean([span for index, span in enumerate(spans) if index % period], samples)
    return Profile(costs, whole.instructions, whole.cycles, stack)


def _mean(spans: list[Span], samples: int) -> Span:
    total = sum((span.functions for span in spans), Counter[str]())
    functions = Counter({function: cycles // samples for function, cycles in total.items()})
    instructions, misses = sum(span.instructions for span in spans), sum(span.misses for span in spans)
    return Span(instructions // samples, functions, spans[0].modelled, misses // samples)
