"""`verify`: the C in an output folder, as it stands, against the answers that the folder stores."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from opq_embed.folder.contract import Answers
from opq_embed.folder.index import Folder, ModelFolder
from opq_embed.run.compare import SAMPLES, answered, checked_trace, model_pieces, model_trial
from opq_embed.run.harness import noise_inputs
from opq_embed.run.model import Model
from opq_embed.target.board import Board

_CAUTIOUS_FLAGS = ("-O1", "-ffp-contract=off")  # nothing is vectorized or fused


def check_folder(
    folder: Folder, board: Board | None = None, flags: Sequence[str] = (), compiler: str | None = None
) -> int:
    """Check every layer or tensor and run the self-test; return how many values were compared."""
    if isinstance(folder, ModelFolder):
        answers = _answers(folder)
        trial = model_trial(folder, folder.contract, answers.inputs, answers)
    else:
        from opq_embed.run.tensors import tensor_trial  # slow to import, and no model needs it

        trial = tensor_trial(folder, board)
    return sum(values.size for values in checked_trace(*trial, board, flags, compiler))


def verify_folder(folder: Folder, board: Board | None = None, flags: Sequence[str] = ()) -> int:
    """`check_folder`, and on the host also the library without hooks, as `load` and `evaluate` run it."""
    if board is not None or not isinstance(folder, ModelFolder):
        return check_folder(folder, board, flags)
    model = Model(folder)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: model.library)
        answers = _answers(folder)
        compared = check_folder(replace(folder, answers=answers), board, flags)  # first, as it may crash
    outputs = model.run_stored([values[:1] for values in answers.inputs])
    pieces = list(answered(model_pieces(folder.contract, len(answers.inputs[0])), answers))
    first_output = sum(len(call.results) for call in folder.contract.calls)
    for piece, found in zip(pieces[first_output:], outputs, strict=False):
        piece.check(found.ravel(), "when cffi runs it")
    return compared + sum(found.size for found in outputs)


def _answers(folder: ModelFolder) -> Answers:
    """Format 1 stored none, but its self-test holds the reference's CRCs: a trace that passes it serves."""
    if folder.answers is not None:
        return folder.answers
    inputs = noise_inputs(folder.contract, SAMPLES)
    trace = checked_trace(*model_trial(folder, folder.contract, inputs, None), None, _CAUTIOUS_FLAGS, None)
    computed = zip(model_pieces(folder.contract, SAMPLES), trace, strict=False)
    return Answers.record(inputs, ([values] for _, values in computed))
