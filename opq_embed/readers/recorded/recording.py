"""What each kind of file is decoded to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.readers.recorded.spool import SpooledArray


@dataclass(frozen=True, eq=False)
class Recording:
    arrays: tuple[SpooledArray, ...]  # one for each input
    counts: list[int]  # of samples, from each file
    note: str  # how the files were understood
    y: np.ndarray | None = None  # numbers or text, if the files themselves hold labels
    headings: tuple[str, ...] | None = None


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
