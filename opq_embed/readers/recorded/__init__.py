"""Samples as people have them: CSV, image and WAV files, alone or in folders that may name classes."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from opq_embed.errors import InputError, ToolError
from opq_embed.ir.graph import Shape
from opq_embed.progress import Progress
from opq_embed.readers.recorded.recording import Recording
from opq_embed.sample_format import IMAGES, SOUNDS, TABLES, SampleFormat

_IMAGE_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .pgm .ppm .tif .tiff .webp"
KINDS = {
    **dict.fromkeys(_IMAGE_SUFFIXES.split(), IMAGES),
    **dict.fromkeys((".wav", ".flac"), SOUNDS),
    **dict.fromkeys((".csv", ".tsv"), TABLES),
}
_MODULES = {
    IMAGES: "images",
    SOUNDS: "sounds",
    TABLES: "tables",
}  # each loads libraries that the others do not


def is_recorded(path: Path) -> bool:
    return path.suffix.lower() in (*KINDS, ".txt") or os.path.isdir(path)  # noqa: PTH112  (never raises)


def read_recorded(
    path: Path, shapes: list[Shape], given: SampleFormat, stored: SampleFormat, progress: Progress
) -> Recording:
    """`stored` fills in the options that were not given."""
    try:
        kind, files = _files_in(path) if path.is_dir() else (KINDS.get(path.suffix.lower(), TABLES), [path])
        given.check_applies_to(kind)
        try:
            reader = importlib.import_module(f"{__name__}.{_MODULES[kind]}")
        except OSError as error:  # where soundfile's wheel does not bring libsndfile
            raise ToolError(f"{path}: a library that reads {kind} is missing: {error}") from None
        recording: Recording = reader.read(files, shapes, given.over(stored), progress)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise (error if str(error).startswith(str(path)) else InputError(f"{path}: {error}")) from None
    if recording.y is not None or len({file.parent for file in files}) < 2:
        return recording
    below = len(Path(os.path.commonpath([file.absolute() for file in files])).parts)
    classes = ["".join(file.absolute().parent.parts[below : below + 1]) for file in files]
    return replace(recording, y=np.repeat(np.array(classes, object), recording.counts))


def _files_in(folder: Path) -> tuple[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in _walk(folder, set()):
        if kind := KINDS.get(file.suffix.lower()):
            found.setdefault(kind, []).append(file)
    if len(found) > 1:
        found.pop(TABLES, None)  # an index of the others
    if len(found) != 1:
        held = f"both {IMAGES} and {SOUNDS}" if found else f"no {', '.join(sorted(KINDS))} files"
        raise InputError(f"it holds {held}. Name a folder of one kind of sample, or a file of arrays itself.")
    return found.popitem()


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """In a fixed order, through links, and without what systems and archivers hide in folders."""
    if (real := folder.resolve()) not in above:
        for entry in sorted(folder.iterdir(), key=lambda each: _natural_order(each.name)):
            if not entry.name.startswith((".", "__MACOSX")):
                yield from _walk(entry, above | {real}) if entry.is_dir() else [entry]


def _natural_order(name: str) -> tuple[str, str]:
    """Frame 10 follows frame 9, as a stream needs."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
