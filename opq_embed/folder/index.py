"""The output folder: the C, and beside it all that the other commands need."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opq_embed.emit.library import Library, write_files
from opq_embed.errors import CheckError, InputError
from opq_embed.folder import format_1, store
from opq_embed.folder.contract import Answers, ModelContract
from opq_embed.folder.staging import edited_files, is_half_replaced, listed_files
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.target.board import Board, cores, machines

if TYPE_CHECKING:
    from opq_embed.folder.tensors import TensorContract

INDEX = "summary.json"


@dataclass(frozen=True)
class TensorFolder(Library):
    board: Board | None
    summary: dict[str, Any]
    contract: TensorContract
    answers: Answers | None  # format 1 has none


@dataclass(frozen=True)
class ModelFolder(Library):
    board: Board | None
    summary: dict[str, Any]
    contract: ModelContract
    answers: Answers | None
    source_graph: Graph  # the float model, as it was read
    graph: Graph  # as it was fitted
    plan: Plan

    @property
    def sample_format(self) -> SampleFormat:
        """How the calibration samples were read, which is how others are unless the user says otherwise."""
        return SampleFormat.of(self.summary.get("sample_format", {}))


Folder = ModelFolder | TensorFolder
# By kind: the class, and the parts in the file KIND.opq.
_KINDS: dict[str, tuple[type[Folder], tuple[str, ...]]] = {
    "model": (ModelFolder, ("contract", "answers", "source_graph", "graph", "plan")),
    "tensors": (TensorFolder, ("contract", "answers")),
}


def describe(folder: Folder) -> dict[str, Any]:
    """The content of the index, which is also what `compile --json` prints."""
    return {
        "format": store.FORMAT_VERSION,
        "kind": "model" if isinstance(folder, ModelFolder) else "tensors",
        "name": folder.name,
        "board": folder.board and dataclasses.asdict(folder.board),
        **{key: value for key, value in folder.summary.items() if key not in ("format", "board")},
    }


def save_folder(folder: Folder) -> Folder:
    """It comes back as `open_folder` gives it, with the whole index for its summary."""
    text = json.dumps(describe(folder), indent=1) + "\n"
    index = json.loads(text)
    write_files(folder.path, {INDEX: text})
    parts = {part: getattr(folder, part) for part in _KINDS[index["kind"]][1]}
    store.save(folder.path / f"{index['kind']}.opq", parts)
    return dataclasses.replace(folder, summary=index)


def output_path(directory: str | os.PathLike[str], for_runtime: bool = False) -> Path:
    """The folder that -o names. It holds one output, and neither command may remove the other's."""
    if not os.fspath(directory):
        raise InputError("-o needs the name of a folder")
    path = Path(directory)
    if (listed := listed_files(path)) and (INDEX in listed) == for_runtime:
        held = "what `opq-embed compile` wrote" if for_runtime else "the runtime"
        raise InputError(
            f"{path}: it holds {held}, which would be lost; give each output a folder of its own"
        )
    return path


def open_folder(directory: str | os.PathLike[str]) -> Folder:
    path = Path(directory)
    if not os.path.isfile(path / INDEX):  # noqa: PTH113  (Path.is_file raises on an overlong name)
        found = f"it has no {INDEX}" if os.path.exists(path) else "it does not exist"  # noqa: PTH110
        raise InputError(f"{path}: expected a folder that `opq-embed compile` wrote, but {found}")
    reading = path / INDEX
    try:
        if is_half_replaced(path):
            raise InputError(f"{path}: the run that wrote it was killed halfway; compile the model again")
        summary = json.loads((path / INDEX).read_bytes())
        store.check_version(path, version := summary["format"])
        kind, name, board = summary["kind"], summary["name"], _board(summary["board"])
        record, reading = _KINDS[kind][0], path / f"{kind}.opq"
        parts = format_1.read(reading, name) if version == 1 else store.load(reading)
        folder = record(path.absolute(), name, board, summary, **parts)
    except InputError:
        raise
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{reading}: cannot read it ({error!r}); compile the model again") from None
    for file in (f"{name}.h", f"{name}.c"):
        if not (path / file).is_file():
            raise InputError(f"{path}: {file} is missing; compile the model again")
    return folder


def open_model(directory: str | os.PathLike[str]) -> ModelFolder:
    folder = open_folder(directory)
    if not isinstance(folder, ModelFolder):
        raise InputError(f"{directory}: it holds tensors, and this needs a model (.onnx or .tflite) to run")
    return folder


def check_unedited(folder: Folder) -> None:
    """A model of format 1 is verified against its own C, which serves only while it is as written."""
    if isinstance(folder, ModelFolder) and folder.answers is None:
        for name in (name for name in edited_files(folder.path) if re.fullmatch(r"[^/]*\.[ch]", name)):
            raise CheckError(
                f"{name} was edited, and a format-1 folder stores no answers to check an edit against: "
                "compile the model again"
            )


def _board(fields: dict[str, Any] | None) -> Board | None:
    if fields is None:
        return None
    if fields["core"] not in cores() or fields["machine"] not in machines():
        raise ValueError("its board has an unknown core or machine")
    return dataclasses.replace(Board(**fields), flags=tuple(fields["flags"]))
