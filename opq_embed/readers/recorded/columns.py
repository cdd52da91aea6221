"""Which columns of a CSV file are the model's inputs and labels, and how many rows make a sample."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.readers.recorded.recording import MissingLabelsError, counted, long_axes
from opq_embed.readers.recorded.sheet import LABEL_HEADINGS, Sheet

# Columns that count the rows, and are no input unless --columns names them.
_COUNTERS = re.compile(
    r"(time(stamp)?|date(time)?|index|idx|id|unnamed0|millis|elapsed)(s|ms|us|ns|sec|seconds)?"
)
_MOST_LISTED = 8


@dataclass(frozen=True)
class Columns:
    inputs: list[int]
    labels: list[int]
    length: int  # rows to a sample
    is_planar: bool  # the model takes channels first

    @classmethod
    def choose(cls, sheet: Sheet, shapes: list[Shape], format: SampleFormat) -> Columns:
        inputs = _named(sheet, format.columns, "--columns")
        try:
            labels = _named(sheet, format.labels, "--labels")
        except InputError as error:
            raise MissingLabelsError(str(error)) from None
        keys = [_key(heading) for heading in sheet.headings]
        free = [column for column in sheet.filled if column not in inputs + labels]
        is_unnamed_index = any(keys) and not keys[0]  # as pandas writes it
        free = [at for at in free if not _COUNTERS.fullmatch(keys[at]) and (at or not is_unnamed_index)]
        if not labels:
            texts = [column for column in free if column not in sheet.numeric]
            labels = [column for column in free if keys[column] in LABEL_HEADINGS][:1]
            if not labels and "y" in keys and keys.index("y") in free:
                is_axis = "x" in keys and _window(len(set(free) - set(texts)), shapes, format)
                labels = [] if is_axis else [keys.index("y")]
            labels = labels or (texts if len(texts) == 1 else [])
        if not inputs:
            inputs = [column for column in free if column in sheet.numeric and column not in labels]
            inputs = _in_models_order(
                _as_calibrated(sheet, inputs, format.headings or (), keys), keys, shapes
            )
        if not (window := _window(len(inputs), shapes, format)):
            raise sheet.error(_mismatch(sheet, inputs, labels, shapes))
        return cls(inputs, labels, *window)


def listed(sheet: Sheet, columns: Sequence[int]) -> str:
    names = [sheet.name(column) for column in columns]
    return ", ".join(names if len(names) <= _MOST_LISTED else [*names[:2], "...", names[-1]])


def _key(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def _named(sheet: Sheet, names: Sequence[str] | None, option: str) -> list[int]:
    """Each is a heading, a column's number from 1, or a range of numbers."""
    columns: list[int] = []
    for name in names or ():
        found = [at for row in sheet.header_rows for at, heading in enumerate(row) if heading == name]
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", name)
        if not found and not span and _key(name):
            found = [
                at for row in sheet.header_rows for at, each in enumerate(row) if _key(each) == _key(name)
            ]
        if len(set(found)) > 1:
            raise sheet.error(f"several columns are called {name!r}. Give {option} the number of one")
        if span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= sheet.width and not found:
            columns += range(int(span[1]) - 1, int(span[2] or span[1]))
        elif found:
            columns.append(found[0])
        else:
            raise sheet.error(f"{option} names {name!r}, but its columns are {listed(sheet, sheet.filled)}")
    return columns


def _as_calibrated(sheet: Sheet, inputs: list[int], headings: Sequence[str], keys: list[str]) -> list[int]:
    """Another file may have the same columns in another order, or among others."""
    wanted = list(map(_key, headings))
    if not wanted or len(set(wanted)) < len(wanted) or not any(keys):
        return inputs
    counts = Counter(keys)
    if not (missing := [each for each in headings if counts[_key(each)] != 1]):
        places = {key: column for column, key in enumerate(keys)}
        return [places[key] for key in wanted]
    if len(inputs) == len(wanted):  # they would fit, and might be anything
        raise sheet.error(
            f"its columns are {listed(sheet, inputs)}, and the earlier samples' {missing[0]!r} is not one of "
            "them. Name the inputs, in the model's order, with --columns"
        )
    return inputs


def _in_models_order(inputs: list[int], keys: list[str], shapes: list[Shape]) -> list[int]:
    """Headings such as x0,y0,x1,y1 or x0,x1,y0,y1 show how a whole window was laid out in a row."""
    axes = long_axes(shapes[0]) if len(shapes) == 1 else ()
    if len(axes) != 2 or axes[0] == axes[1] or math.prod(axes) != len(inputs):
        return inputs
    stems = np.reshape([re.sub(r"\d", "", keys[column]) for column in inputs], axes[::-1])
    is_transposed = any(
        (each == each[0]).all() and len(set(each[0])) == len(each[0]) for each in (stems, stems.T)
    )
    return np.reshape(inputs, axes[::-1]).T.ravel().tolist() if is_transposed else inputs


def _window(width: int, shapes: list[Shape], format: SampleFormat) -> tuple[int, bool] | None:
    """The rows to a sample, and whether they are its last axis; None if so many columns cannot fill it."""
    size = sum(map(math.prod, shapes))
    if width == size:
        return 1, False
    match long_axes(shapes[0]) if len(shapes) == 1 and width else ():
        case (steps, channels) if channels == width:
            return steps, False
        case (channels, steps) if channels == width:
            return steps, True
        case (_,) if width == 1 or (format.window_step and size % width == 0):
            return size // width, False
    return None


def _mismatch(sheet: Sheet, inputs: list[int], labels: list[int], shapes: list[Shape]) -> str:
    size, axes = sum(map(math.prod, shapes)), long_axes(shapes[0]) if len(shapes) == 1 else ()
    takes = f"{counted(size, 'value')} a row"
    takes += f", or windows of {max(axes):,} rows of {min(axes)}" if len(axes) == 2 else ""
    found = f"it has {counted(len(inputs), 'column')} of inputs ({listed(sheet, inputs)})"
    if others := [column for column in sheet.filled if column not in inputs + labels]:
        found += f" without the times or text in {listed(sheet, others)}"
    remedy = "Choose them with --columns, and any labels with --labels"
    if len(axes) == 1 and inputs and size % len(inputs) == 0:
        remedy += f"; or, if a sample is {size // len(inputs)} rows one after another, give --window-step"
    return f"{found}, and the model takes {takes}. {remedy}"
