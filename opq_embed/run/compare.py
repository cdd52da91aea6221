"""Compare generated C with the numpy reference, call by call and bit by bit."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from opq_embed.backend.reference import Reference
from opq_embed.emit.library import Library, rendered
from opq_embed.emit.model import constants
from opq_embed.errors import CheckError
from opq_embed.ir.program import Constant, Program
from opq_embed.run.harness import hooked_sources, input_bytes, noise_inputs
from opq_embed.target.board import Board, find_board
from opq_embed.target.runner import ProgramFailedError, run_program

SAMPLES = 3
SANITIZERS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_GUARD_BYTES = 256
# Exit statuses of the tracing programs. A self-test's result is added to the first.
FIRST_STATUS = 80
_CAUSES = {
    FIRST_STATUS: "the C wrote outside its arena",
    FIRST_STATUS + 1: "the self-test found constants that are not as they were generated",
    FIRST_STATUS + 2: "the self-test computed a wrong answer",
}


@dataclass(frozen=True)
class Expected:
    """The next values that a tracing program should write."""

    where: str
    values: np.ndarray
    first: int = 0  # the index of the first, if they are part of an array


def check_program(
    program: Program,
    board: Board | str | None = None,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    compiler: str | None = None,
) -> int:
    """`check_library` on the program's freshly rendered C."""
    with rendered(program) as library:
        return check_library(library, program, board, inputs, flags, compiler)


def check_library(
    library: Library,
    program: Program,
    board: Board | str | None = None,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    compiler: str | None = None,
    self_test: bool = False,
) -> int:
    """Return how many values were compared, or raise CheckError at the first that differs.

    The C runs in QEMU, or without a board on the host. `inputs` has stored values [samples, ...] for
    each input; a model with state takes them as a stream. `flags` follow -O2.
    """
    inputs = noise_inputs(program, SAMPLES) if inputs is None else inputs
    board = None if board is None else find_board(board)
    arrays = constants(program, library.name)
    return compare_trace(
        lambda: _trace(library, program, arrays, board, inputs, flags, compiler, self_test),
        chain(_expected_trace(program, inputs), _expected_data(program, arrays)),
        board,
    )


def compare_trace(run: Callable[[], bytes], expectations: Iterable[Expected], board: Board | None) -> int:
    """How many values the program wrote, or a CheckError at the first that is wrong."""
    place, failure = where(board), None
    try:
        trace = run()
    except ProgramFailedError as error:
        trace, failure = error.output, error

    position = compared = 0
    for expected in expectations:
        values = expected.values.ravel()
        if position + values.nbytes > len(trace):
            raise CheckError(f"{expected.where}: the C stopped here {place}: {failure or 'its trace ends'}")
        found = np.frombuffer(trace, values.dtype, values.size, position)
        if len(wrong := differing(found, values)):
            raise CheckError(
                f"{expected.where}, element {expected.first + wrong[0]}: the C gives {found[wrong[0]]!s} "
                f"{place} and the reference {values[wrong[0]]!s} "
                f"({len(wrong)} of {len(found)} elements differ)"
            )
        position += found.nbytes
        compared += found.size
    if failure:
        raise CheckError(f"{place}, {_CAUSES.get(failure.status or 0, failure)}")
    return compared


def where(board: Board | None) -> str:
    return "on the host" if board is None else f"on {board.name} in QEMU"


def differing(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The flat indices where the bits differ. Cores disagree on a NaN's bits, so all NaNs count as one."""
    bits = f"u{expected.itemsize}"
    return np.flatnonzero((found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected)))


def _trace(
    library: Library,
    program: Program,
    arrays: dict[str, np.ndarray],
    board: Board | None,
    inputs: Sequence[np.ndarray],
    flags: Sequence[str],
    compiler: str | None,
    self_test: bool,
) -> bytes:
    regions = [
        (index, program.address(region.place), region.count * np.dtype(region.type).itemsize)
        for index, call in enumerate(program.calls)
        for region in call.results
    ]
    # AddressSanitizer's own guards also catch reads, but only if they touch the arena.
    sanitized = any(flag.startswith("-fsanitize=") and "address" in flag for flag in flags)
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as build:
        sources, hook = hooked_sources(
            library,
            Path(build),
            "trace.c.j2",
            call="opq_harness_after_call(index, arena)",
            prototype="void opq_harness_after_call(uint32_t call, void *arena)",
            program=program,
            constants=arrays,
            regions=regions,
            samples=len(inputs[0]),
            guard_bytes=0 if sanitized else _GUARD_BYTES,
            self_test=self_test,
            first_status=FIRST_STATUS,
        )
        sources += [library.self_test] if self_test else []
        data = input_bytes(program, inputs)
        return run_program(board, sources, [library.path], [*hook, *flags], compiler, data)


def _expected_trace(program: Program, inputs: Sequence[np.ndarray]) -> Iterator[Expected]:
    reference = Reference(program)
    for sample in range(len(inputs[0])):
        traced = reference.trace([values[sample : sample + 1] for values in inputs])
        for index, (call, results) in enumerate(zip(program.calls, traced, strict=True)):
            for values in results:
                step = f"call {index}, {call.kernel.name}, sample {sample}"
                yield Expected(f"layer {call.layer!r} ({step})", values[0])
        for port in program.outputs:
            values = reference.memory.view(port.place, port.encoding.type, port.size)
            yield Expected(f"output {port.name!r} (sample {sample})", values[0])


def _expected_data(program: Program, arrays: dict[str, np.ndarray]) -> Iterator[Expected]:
    """What no run need show: a weight may meet only zeros, and no kernel reads a port's scale."""
    calls = reversed((*program.calls, *program.reset_calls))
    users = {each.values.tobytes(): call.layer for call in calls for each in call.find(Constant)}
    for symbol, values in arrays.items():
        yield Expected(f"layer {users[values.tobytes()]!r} (the constant {symbol})", values)
    for port in (*program.inputs, *program.outputs):
        macros = np.array([port.encoding.scale, port.encoding.zero_point], np.float32)
        yield Expected(f"the scale and zero point of {port.name!r}", macros)
