"""CSV files: a sample in each row, or a recording that is cut into the model's windows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.progress import Progress, quietly
from opq_embed.readers.recorded.columns import Columns, listed
from opq_embed.readers.recorded.recording import Answers, Recording, counted
from opq_embed.readers.recorded.sheet import Block, Sheet
from opq_embed.readers.recorded.spool import Spool, SpooledArray


def read(files: list[Path], shapes: list[Shape], format: SampleFormat, progress: Progress) -> Recording:
    first = Sheet(files[0])
    layout = Columns.choose(first, shapes, format)
    headings = tuple(first.headings[column] for column in layout.inputs)
    format = replace(format, headings=headings if all(headings) else format.headings)
    spool, counts, labels = Spool(np.float32, len(layout.inputs), layout.length), [], []
    lines: list[np.ndarray] = []  # of the labels
    by_file, by_block = (progress, quietly) if len(files) > 1 else (quietly, progress)
    for path in by_file(files, "Reading the tables"):
        sheet = first if path is files[0] else Sheet(path)
        columns = Columns.choose(sheet, shapes, format)
        if _pattern(sheet, columns) != _pattern(first, layout):
            raise sheet.error(f"its columns differ from those of {first.path}. Save all the files alike")
        first_row, y, its_lines = spool.rows, [], []
        for block in _blocks(sheet, by_block):
            spool.write(sheet.numbers(block, columns.inputs))
            sheet.check_no_summary(block)
            if columns.labels:
                y.append(_labels(sheet, block, columns.labels))
                its_lines.append(np.array(block.lines))
        starts = spool.cut(first_row, format.window_step)
        counts.append(len(starts))
        if y:
            last_rows = starts - first_row + layout.length - 1
            labels.append(np.concatenate(y)[last_rows])
            lines.append(np.concatenate(its_lines)[last_rows])
    if not len(spool):
        raise InputError(
            f"{'it has' if len(files) == 1 else 'each file has'} fewer than the {layout.length:,} rows that "
            "make one sample. Record for longer."
        )
    note = f"Read {counted(spool.rows, 'row')} of {listed(first, layout.inputs)}"
    note += f" as {counted(len(spool), 'window')} of {layout.length:,}" if layout.length > 1 else ""
    note += f"; left out {counted(spool.left_out, 'row')} that filled no window" if spool.left_out else ""
    note += f"; {counts.count(0):,} of the files were too short for one" if 0 in counts else ""
    edges = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    arrays = [
        SpooledArray(spool, shape, _part(layout, *ends)) for shape, ends in zip(shapes, edges, strict=True)
    ]
    origin, names = listed(first, layout.labels), tuple(first.headings[column] for column in layout.labels)
    answers = (Answers(origin, np.concatenate(labels), np.concatenate(lines), names),) if labels else ()
    return Recording(tuple(arrays), files, counts, f"{note}.", answers, format.headings)


def _pattern(sheet: Sheet, columns: Columns) -> tuple[int, list[bool]]:
    return len(columns.inputs), [column in sheet.numeric for column in columns.labels]


def _blocks(sheet: Sheet, progress: Progress) -> Iterator[Block]:
    blocks = sheet.blocks()
    for percent in progress(range(1, 101), "Reading the table"):
        while 100 * sheet.progress < percent and (block := next(blocks, None)):
            yield block
    yield from blocks


def _labels(sheet: Sheet, block: Block, columns: list[int]) -> np.ndarray:
    if len(columns) == 1 and columns[0] not in sheet.numeric:
        return np.array([cell.strip() for cell in block.columns[columns[0]]], object)
    return sheet.numbers(block, columns, gaps=True)


def _part(layout: Columns, start: int, end: int) -> Callable[[np.ndarray], np.ndarray]:
    """Several inputs stand side by side in a row."""
    if layout.length == 1:
        return lambda windows: windows[:, 0, start:end]
    return lambda windows: windows.swapaxes(1, 2) if layout.is_planar else windows
