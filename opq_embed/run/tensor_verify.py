"""Compare a tensor folder's C with the numpy twins, function by function and bit by bit."""

from collections.abc import Iterator, Sequence

import numpy as np

from opq_embed.emit.library import Library
from opq_embed.folder.tensors import Family, Stored
from opq_embed.ir.tensors import PackedTensor
from opq_embed.run.compare import FIRST_STATUS, Expected, compare_trace
from opq_embed.target.board import Board, find_board
from opq_embed.target.runner import run_program

_SAMPLES = 2


def verify_tensors(
    library: Library, board: Board | str | None = None, flags: Sequence[str] = (), compiler: str | None = None
) -> int:
    """Return how many values were compared, or raise CheckError at the first that differs."""
    stored = Stored.load(library.path)
    board = None if board is None else find_board(board)
    cases = [
        (family, tensor, _inputs(family, tensor)) for family in stored.families for tensor in stored.tensors
    ]
    data, capacity = b"".join(inputs.tobytes() for _, _, inputs in cases), stored.capacity
    expectations = (
        Expected(f"tensor {tensor.name!r} ({library.name}_{function}{family.suffix})", values, first)
        for family, tensor, inputs in cases
        for function, first, values in _expected(family, tensor, inputs, capacity)
    )
    with stored.test_program(
        "trace.c.j2", library.name, board, samples=_SAMPLES, first_status=FIRST_STATUS
    ) as main:
        sources = [main, *library.sources, library.self_test]
        return compare_trace(
            lambda: run_program(board, sources, [library.path], flags, compiler, data), expectations, board
        )


def _inputs(family: Family, tensor: PackedTensor) -> np.ndarray:
    """Seeded noise, then extremes with the signs of the first row, which strain the sums most."""
    x = np.random.default_rng(tensor.columns).uniform(-128, 127, (_SAMPLES, tensor.columns))
    if tensor.rows:
        x[-1] = np.where(tensor.dequantize(slice(1))[0] < 0, 127, -128)
    return (x / 37 if family.input.kind == "f" else x).astype(family.input)


def _expected(
    family: Family, tensor: PackedTensor, inputs: np.ndarray, capacity: int
) -> Iterator[tuple[str, int, np.ndarray]]:
    """What tensor_trace.c writes: the function, the index of the first element, and the values."""
    dequantize, matvec = (getattr(tensor, function + family.suffix) for function in ("dequantize", "matvec"))
    for rows in tensor.bands():
        yield "row", rows.start * tensor.columns, dequantize(rows)
    yield "dequantize", 0, dequantize(slice(capacity // max(tensor.columns, 1)))
    for x in inputs:
        for rows in tensor.bands():
            yield "matvec", rows.start, matvec(x, rows)
