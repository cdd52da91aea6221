"""Compare what generated C computes with the reference's answers, piece by piece and bit by bit."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.backend.reference import Reference
from opq_embed.emit.library import Library, rendered
from opq_embed.errors import CheckError
from opq_embed.folder.contract import HEAD_BYTES, Answers, ModelContract, crc
from opq_embed.ir.program import Program
from opq_embed.run.harness import FIRST_STATUS, Harness, model_harness, noise_inputs
from opq_embed.target.board import Board, find_board
from opq_embed.target.runner import ProgramFailedError, runner_for

SAMPLES = 3
SANITIZERS = ("-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_CAUSES = {
    FIRST_STATUS - 1: "the C did not ask for each row once, from the top",
    FIRST_STATUS: "the C wrote outside its arena",
    FIRST_STATUS + 1: "the self-test found constants that are not as they were generated",
    FIRST_STATUS + 2: "the self-test computed a wrong answer",
}


@dataclass(frozen=True)
class Piece:
    """The next values that a tracing program writes, and what is known of them."""

    where: str
    type: str
    count: int
    crc: int | None = None
    start: bytes = b""  # the first values, or all of them

    @property
    def nbytes(self) -> int:
        return self.count * np.dtype(self.type).itemsize

    def check(self, found: np.ndarray, place: str) -> None:
        known = np.frombuffer(self.start, self.type, len(self.start) // found.itemsize)
        if len(wrong := _differing(found[: len(known)], known)):
            raise CheckError(
                f"{self.where}, element {wrong[0]}: the C gives {found[wrong[0]]!s} {place} "
                f"and the reference {known[wrong[0]]!s} ({len(wrong)} of {len(known)} elements differ)"
            )
        if self.crc not in (None, found_crc := crc(found)):
            raise CheckError(
                f"{self.where}: the C gives values with the CRC {found_crc:08x} {place}, "
                f"and the reference's have {self.crc:08x}"
            )


def answered(pieces: Iterable[Piece], answers: Answers | None) -> Iterable[Piece]:
    if answers is None:
        return pieces
    position, result = 0, []
    for piece, expected in zip(pieces, answers.crcs.tolist(), strict=True):
        result.append(replace(piece, crc=expected, start=answers.head[position:][: piece.nbytes].tobytes()))
        position += piece.nbytes
    return result


def checked_trace(
    harness: Harness, pieces: Iterable[Piece], board: Board | None, flags: Sequence[str], compiler: str | None
) -> list[np.ndarray]:
    """What the program wrote for each piece, or a CheckError at the first that is wrong."""
    place, failure = runner_for(board).where, None
    try:
        trace = harness.trace(board, flags, compiler)
    except ProgramFailedError as error:
        trace, failure = error.output, error

    position, found = 0, []
    for piece in pieces:
        if position + piece.nbytes > len(trace):
            raise CheckError(f"{piece.where}: the C stopped here {place}: {failure or 'its trace ends'}")
        found.append(np.frombuffer(trace, piece.type, piece.count, position))
        piece.check(found[-1], place)
        position += piece.nbytes
    if failure:
        raise CheckError(f"{place}, {_CAUSES.get(failure.status or 0, failure)}")
    return found


def model_trial(
    library: Library,
    model: ModelContract,
    inputs: Sequence[np.ndarray],
    answers: Answers | None,
    self_test: bool = True,
) -> tuple[Harness, list[Piece]]:
    """The program that traces a model, and all that it must write."""
    pieces = list(answered(model_pieces(model, len(inputs[0])), answers))
    # What no run need show: a weight may meet only zeros, and no kernel reads a port's scale.
    for each in model.constants:
        where = f"layer {each.layer!r} (the constant {each.symbol})"
        pieces.append(Piece(where, each.type, each.count, each.crc))
    for port in (*model.inputs, *model.outputs):
        macros = np.array([port.encoding.scale, port.encoding.zero_point], np.float32).tobytes()
        pieces.append(Piece(f"the scale and zero point of {port.name!r}", "float32", count=2, start=macros))
    return model_harness(library, "model_trace", model, inputs, self_test=self_test), pieces


def model_pieces(model: ModelContract, samples: int) -> Iterator[Piece]:
    for sample in range(samples):
        for index, call in enumerate(model.calls):
            step = model.steps[call.step]
            where = f"layer {step.layer!r} (call {index}, {step.kernel}, sample {sample})"
            yield from (Piece(where, result.type, result.count) for result in call.results)
        for port in model.outputs:
            yield Piece(f"output {port.name!r} (sample {sample})", port.encoding.type, port.size)


def reference_answers(
    program: Program, inputs: Sequence[np.ndarray] | None = None, kept: int = HEAD_BYTES
) -> Answers:
    """The values of `model_pieces`. Only a program that was just lowered can give them."""
    inputs = noise_inputs(program, SAMPLES) if inputs is None else inputs
    reference = Reference(program)

    def pieces() -> Iterator[np.ndarray]:
        for sample in range(len(inputs[0])):
            for results in reference.trace([values[sample : sample + 1] for values in inputs]):
                yield from results
            for port in program.outputs:
                yield reference.memory.view(port.place, port.encoding.type, port.size)

    return Answers.record(inputs, ([values] for values in pieces()), kept)


def check_program(
    program: Program,
    board: Board | str | None = None,
    inputs: Sequence[np.ndarray] | None = None,
    flags: Sequence[str] = (),
    compiler: str | None = None,
) -> int:
    """Render the program's C, and return how many values were compared or raise CheckError.

    The C runs in QEMU, or without a board on the host. `inputs` has stored values [samples, ...] for
    each input; a model with state takes them as a stream. `flags` follow -O2.
    """
    answers = reference_answers(program, inputs, kept=sys.maxsize)
    board = None if board is None else find_board(board)
    with rendered(program) as library:
        model = ModelContract.of(program, library.arrays)
        trial = model_trial(library, model, answers.inputs, answers, self_test=False)
        return sum(values.size for values in checked_trace(*trial, board, flags, compiler))


def _differing(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The flat indices where the bits differ. Cores disagree on a NaN's bits, so all NaNs count as one."""
    bits = f"u{expected.itemsize}"
    return np.flatnonzero((found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected)))
