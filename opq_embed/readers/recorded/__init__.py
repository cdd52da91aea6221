"""Samples as people have them: CSV, image and WAV files, alone or in folders that may name classes."""

from __future__ import annotations

import importlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from opq_embed.errors import InputError, ToolError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import IMAGES, SOUNDS, TABLES, SampleFormat
from opq_embed.progress import Progress
from opq_embed.readers.recorded.recording import Answers, MissingLabelsError, Recording, counted

_IMAGE_SUFFIXES = ".jpg .jpeg .jfif .png .bmp .gif .pgm .ppm .tif .tiff .webp"
KINDS = {
    **dict.fromkeys(_IMAGE_SUFFIXES.split(), IMAGES),
    **dict.fromkeys((".wav", ".flac"), SOUNDS),
    **dict.fromkeys((".csv", ".tsv"), TABLES),
}
# Each loads libraries that the others do not.
_MODULES = {IMAGES: "images", SOUNDS: "sounds", TABLES: "tables"}
_MOST_SKIPPED_KINDS = 5


def is_recorded(path: Path) -> bool:
    return path.suffix.lower() in (*KINDS, ".txt") or os.path.isdir(path)  # noqa: PTH112  (never raises)


def read_recorded(
    path: Path, shapes: list[Shape], given: SampleFormat, stored: SampleFormat, progress: Progress
) -> Recording:
    """`stored` fills in the options that were not given."""
    try:
        kind, files, skipped = _files_in(path)
        given.check_applies_to(kind)
        try:
            reader = importlib.import_module(f"{__name__}.{_MODULES[kind]}")
        except OSError as error:  # where soundfile's wheel does not bring libsndfile
            raise ToolError(f"{path}: a library that reads {kind} is missing: {error}") from None
        recording: Recording = reader.read(files, shapes, given.over(stored), progress)
    except MissingLabelsError:
        if given.labels:
            raise
        return read_recorded(path, shapes, given, replace(stored, labels=None), progress)  # unlabelled data
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise (error if str(error).startswith(str(path)) else InputError(f"{path}: {error}")) from None
    answers = recording.answers
    if not given.labels and (names := _folder_names(files, given.over(stored).classes or ())):
        answers += (Answers("the folders' names", np.repeat(np.array(names, object), recording.counts)),)
    return replace(recording, answers=answers, note=recording.note + _skipped_note(skipped))


def _folder_names(files: list[Path], classes: tuple[str, ...]) -> list[str]:
    """For each file, the first folder in which their paths differ, or their one folder if it is a class."""
    folders = [file.absolute().parent for file in files]
    if len(set(folders)) == 1:
        return [folders[0].name] * len(files) * (folders[0].name.casefold() in map(str.casefold, classes))
    below = len(Path(os.path.commonpath(folders)).parts)
    return ["".join(folder.parts[below : below + 1]) for folder in folders]


def _skipped_note(files: list[Path]) -> str:
    kinds = Counter(file.suffix.lower() or "other" for file in files).most_common()
    listed = [counted(count, f"{suffix} file") for suffix, count in kinds[:_MOST_SKIPPED_KINDS]]
    return f" Skipped {', '.join(listed + ['and more'] * (len(kinds) > len(listed)))}." if files else ""


def _files_in(path: Path) -> tuple[str, list[Path], list[Path]]:
    """The commonest kind, its files and the rest, such as a plot or an index."""
    if not path.is_dir():
        return KINDS.get(path.suffix.lower(), TABLES), [path], []
    kinds = {file: KINDS.get(file.suffix.lower()) for file in _walk(path, set())}
    counts = Counter(kinds.values())
    kind = max(_MODULES, key=counts.__getitem__)  # tables lose a tie, as each may describe another file
    if kind == IMAGES and counts[IMAGES] == counts[SOUNDS]:
        held = f"both {IMAGES} and {SOUNDS}" if counts[kind] else f"no {', '.join(sorted(KINDS))} files"
        raise InputError(f"it holds {held}. Name a folder of one kind of sample, or a file of arrays itself.")
    return kind, [f for f in kinds if kinds[f] == kind], [f for f in kinds if kinds[f] != kind]


def _walk(folder: Path, above: set[Path]) -> Iterator[Path]:
    """In a fixed order, through links, and without what systems and archivers hide in folders."""
    if (real := folder.resolve()) not in above:
        for entry in sorted(folder.iterdir(), key=lambda each: _natural_order(each.name)):
            if not entry.name.startswith((".", "__MACOSX")):
                yield from _walk(entry, above | {real}) if entry.is_dir() else [entry]


def _natural_order(name: str) -> tuple[str, str]:
    """Frame 10 follows frame 9, as a stream needs."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
