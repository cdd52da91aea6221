"""What a tensor folder's functions cost on a core."""

from collections.abc import Sequence
from typing import Any

from opq_embed.emit.library import Library
from opq_embed.folder.tensors import Stored
from opq_embed.target import footprint
from opq_embed.target.board import Board
from opq_embed.target.counting import count_spans


def profile_tensors(library: Library, board: Board, flags: Sequence[str] = ()) -> dict[str, Any]:
    """What `profile --json` prints: the first row and one product of each tensor, and the linked sizes."""
    stored = Stored.load(library.path)
    with stored.test_program("profile.c.j2", library.name, board) as main:
        spans, stack = count_spans(board, [main, *library.sources], [library.path], flags)
    calls = []
    remaining = iter(spans)
    for family in stored.families:
        for tensor in stored.tensors:
            next(remaining)  # the loop in main
            sizes = {"row": tensor.columns * min(tensor.rows, 1), "matvec": tensor.rows * tensor.columns}
            for function, weights in sizes.items():
                span = next(remaining)
                call = {"tensor": tensor.name, "function": function + family.suffix, "weights": weights}
                calls.append(call | {"instructions": span.instructions, "cycles": span.cycles})
    memory = footprint.measure(library, None, board, flags).on_board(
        board, 0, int.from_bytes(stack, "little")
    )
    return {"name": library.name, "board": board.name, "calls": calls, **memory}
