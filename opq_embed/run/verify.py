"""`verify`: the C in an output folder, as it stands, against the reference."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from opq_embed.backend.reference import Reference
from opq_embed.errors import CheckError
from opq_embed.folder.index import Folder, ModelFolder
from opq_embed.run.compare import check_library, differing
from opq_embed.run.harness import noise_inputs
from opq_embed.run.model import Model
from opq_embed.target.board import Board


def check_folder(folder: Folder, board: Board | None = None, flags: Sequence[str] = ()) -> int:
    """Check every layer or tensor and run the self-test; return how many values were compared."""
    if isinstance(folder, ModelFolder):
        return check_library(folder, folder.program, board, flags=flags, self_test=True)
    from opq_embed.run.tensor_verify import verify_tensors  # slow to import, and no model needs it

    return verify_tensors(folder, board, flags)


def verify_folder(folder: Folder, board: Board | None = None, flags: Sequence[str] = ()) -> int:
    """`check_folder`, and on the host also the library without hooks, as `load` and `evaluate` run it."""
    if board is not None or not isinstance(folder, ModelFolder):
        return check_folder(folder, board, flags)
    model = Model(folder)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: model.library)
        compared = check_folder(folder, board, flags)  # first, in a process that may crash
    inputs = noise_inputs(folder.program, 1)
    results = zip(model.run_stored(inputs), Reference(folder.program).run(inputs), strict=True)
    for port, (found, expected) in zip(folder.program.outputs, results, strict=True):
        if len(wrong := differing(found.ravel(), expected.ravel())):
            raise CheckError(f"output {port.name!r}, element {wrong[0]}: the C differs when cffi runs it")
        compared += found.size
    return compared
