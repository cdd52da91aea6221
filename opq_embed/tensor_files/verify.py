"""Compare a tensor folder's C with the numpy twins, function by function and bit by bit."""

from collections.abc import Iterator, Sequence

import numpy as np

from opq_embed.board import Board, find_board
from opq_embed.errors import CheckError
from opq_embed.harness import Library
from opq_embed.target import ProgramFailedError, run_program
from opq_embed.tensor_files.stored import Family, Stored
from opq_embed.tensor_format import PackedTensor
from opq_embed.verify import differing, where

_SAMPLES = 2
_LEAST_CAPACITY = 1 << 14
_SELF_TEST_FAILED = 72


def verify_tensors(
    library: Library, board: Board | str | None = None, flags: Sequence[str] = (), compiler: str | None = None
) -> int:
    """Return how many values were compared, or raise CheckError at the first that differs."""
    stored = Stored.load(library.path)
    board = None if board is None else find_board(board)
    place = where(board)
    cases = [
        (family, tensor, _inputs(family, tensor)) for family in stored.families for tensor in stored.tensors
    ]
    failure = None
    with stored.test_program(
        "trace.c.j2", library.name, board, samples=_SAMPLES, self_test_failed=_SELF_TEST_FAILED
    ) as main:
        sources = [main, *library.sources, library.self_test]
        try:
            data = b"".join(inputs.tobytes() for _, _, inputs in cases)
            trace = run_program(board, sources, [library.path], flags, compiler, data)
        except ProgramFailedError as error:
            trace, failure = error.output, error

    position, capacity = 0, stored.capacity
    for family, tensor, inputs in cases:
        for function, first, expected in _expected(family, tensor, inputs, capacity):
            call = f"tensor {tensor.name!r} ({library.name}_{function}{family.suffix})"
            if position + expected.nbytes > len(trace):
                raise CheckError(f"{call}: the C stopped here {place}: {failure or 'its trace ends'}")
            found = np.frombuffer(trace, expected.dtype, expected.size, position)
            if len(wrong := differing(found, expected.ravel())):
                raise CheckError(
                    f"{call}, element {first + wrong[0]}: the C gives {found[wrong[0]]!s} {place}"
                    f" and the reference {expected.flat[wrong[0]]!s}"
                )
            position += expected.nbytes
    if failure:
        self_test = f"{library.name}_self_test failed: the constants are not as they were generated"
        raise CheckError(f"{place}, {self_test if failure.status == _SELF_TEST_FAILED else failure}")
    return position // 4


def _inputs(family: Family, tensor: PackedTensor) -> np.ndarray:
    """Seeded noise, then extremes with the signs of the first row, which strain the sums most."""
    x = np.random.default_rng(tensor.columns).uniform(-128, 127, (_SAMPLES, tensor.columns))
    if tensor.rows:
        x[-1] = np.where(tensor.dequantize(slice(1))[0] < 0, 127, -128)
    return (x / 37 if family.input.kind == "f" else x).astype(family.input)


def _expected(
    family: Family, tensor: PackedTensor, inputs: np.ndarray, capacity: int
) -> Iterator[tuple[str, int, np.ndarray]]:
    """What trace.c writes: the function, the index of the first element, and the values."""
    dequantize, matvec = (getattr(tensor, function + family.suffix) for function in ("dequantize", "matvec"))
    for rows in tensor.bands():
        yield "row", rows.start * tensor.columns, dequantize(rows)
    yield "dequantize", 0, dequantize(slice(capacity // max(tensor.columns, 1)))
    for x in inputs:
        for rows in tensor.bands():
            yield "matvec", rows.start, matvec(x, rows)
