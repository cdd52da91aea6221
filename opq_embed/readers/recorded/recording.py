"""What each kind of file is decoded to."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.readers.recorded.spool import SpooledArray


class MissingLabelsError(InputError):
    """A file lacks a column that --labels names."""


@dataclass(frozen=True, eq=False)
class Answers:
    """What may be the samples' labels or targets."""

    origin: str  # a column, or the folders
    y: np.ndarray  # numbers or text
    lines: np.ndarray | None = None  # where each stands in its file
    headings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Recording:
    arrays: tuple[SpooledArray, ...]  # one for each input
    files: list[Path]
    counts: list[int]  # of samples, from each file
    note: str  # how the files were understood
    answers: tuple[Answers, ...] = ()  # the likeliest first
    headings: tuple[str, ...] | None = None

    def place(self, answers: Answers, sample: int) -> str:
        file = self.files[int(np.searchsorted(np.cumsum(self.counts), sample, "right"))]
        return str(file) if answers.lines is None else f"line {answers.lines[sample]:,} of {file}"


def long_axes(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def only_shape(shapes: list[Shape], kind: str) -> Shape:
    if len(shapes) != 1:
        raise InputError(
            f"{kind} fill one input, and the model has {len(shapes)}. Use --state or --constant for the "
            "others, or save a .npz file with an array for each."
        )
    return shapes[0]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
