"""A CSV file as spreadsheets and loggers save it: where its data starts, and the numbers in its cells."""

from __future__ import annotations

import contextlib
import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers.files import check_file

Row = list[str]
_SEPARATORS = "\t;|, "  # the first that parts most lines is taken: a comma may also stand inside a number
_HEAD_LINES = 200  # tell the layout
_HEAD_CHARACTERS = 8 << 20
_CELLS_AT_ONCE = 1 << 18
_SUMMARIES = frozenset(("total", "totals", "grand total", "sum", "average", "mean"))
_MOST_SUMMARY_ROWS = 8
LABEL_HEADINGS = frozenset(("label", "labels", "class", "target", "category"))
# By mark: a number in which it cannot be a thousands separator, as it can in 1,234.
_CERTAIN_DECIMAL = {
    mark: re.compile(
        rf"[{mark}](?!\d{{3}}\s*$)|(?<![1-9])(?<![1-9]\d)(?<![1-9]\d\d)[{mark}]|\d{{4}}[{mark}]", re.M
    )
    for mark in ".,"
}
_DOUBTFUL_MARK = {";": ".", "\t": ",", "|": ",", ",": ",", " ": ","}


def is_number(cell: str) -> bool:
    try:
        float(_plain(cell))
    except ValueError:
        return False
    return "_" not in cell


def _is_meant_as_number(cell: str) -> bool:
    """Also 1,234.5, (3) and 12%, so that their column is refused for them and not passed over as text."""
    return is_number(cell) or re.fullmatch(r"\s*[-−(]?[$€£]?\d[\d.,'\s]*[-)%€]?\s*", cell) is not None


def _plain(text: str) -> str:
    return text.replace(",", ".").replace("−", "-")


@dataclass(frozen=True)
class Block:
    """Some rows of data, by column."""

    lines: list[int]
    columns: list[tuple[str, ...]]


class Sheet:
    def __init__(self, path: Path) -> None:
        self.path = check_file(path)
        self.progress = 0.0  # the share of the file that `blocks` has passed
        self._marks: dict[str, tuple[int, str]] = {}  # the first line and cell with each decimal mark
        self._certain_marks: set[str] = set()
        with self._opened() as file:
            text = file.read(_HEAD_CHARACTERS)
            lines = re.split(r"\r\n|\r|\n", text)[: -1 if file.read(1) else None]
        if "\0" in text[:1024]:
            raise self.error("this is a workbook or UTF-16 text. Save it as CSV UTF-8")
        lines = list(itertools.islice((line for line in lines if line.strip()), _HEAD_LINES))
        self.separator = next((each for each in _SEPARATORS if self._parts(lines, each)), "\t")
        with self._opened() as file:
            self._find_data(list(itertools.islice(self._rows(file), max(len(lines), 1))))

    def error(self, problem: str, line: int | None = None) -> InputError:
        return InputError(f"{self.path}: {f'line {line:,}: ' if line else ''}{problem}.")

    def name(self, column: int) -> str:
        return repr(self.headings[column]) if self.headings[column] else f"column {column + 1}"

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[str]]:
        try:
            # Digits are the same in every code page, and other bytes only have to stay distinct.
            with self.path.open(encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
                yield file
        except csv.Error as error:
            raise self.error(f"this is not CSV text ({error}). Look for a quote that is not closed") from None

    def _parts(self, lines: list[str], separator: str) -> bool:
        """Whether it parts most lines of data. One that pads the cells of another does not count."""
        later = lines[len(lines) // 2 :]
        if separator == "\t":
            later = [re.sub(r"\t*([,;])\t+", r"\1", line).strip("\t") for line in later]
        return 2 * sum(separator in re.sub(r'"[^"]*"', "", line).strip(" ") for line in later) > len(later)

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[int, Row]]:
        """Those that are not empty, each after its line's number."""
        lines = map(str.strip, lines) if self.separator == " " else lines
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        for row in reader:
            if row and (row[0].strip() or "".join(row).strip()):
                yield reader.line_num, row

    def _find_data(self, head: list[tuple[int, Row]]) -> None:
        """The head's later half shows which columns hold numbers. Titles and headings have none there."""
        uncommented = [(line, row) for line, row in head if not _is_comment(row)]
        typical = [row for _, row in uncommented[len(uncommented) // 2 :]]
        self.width = Counter(map(len, typical)).most_common(1)[0][0] if typical else 0
        cells = [
            [row[column].strip() for row in typical if column < len(row)] for column in range(self.width)
        ]
        self.filled = [column for column, each in enumerate(cells) if any(each)]
        self.numeric = [
            column
            for column in self.filled
            if 2 * sum(map(_is_meant_as_number, cells[column])) >= sum(map(bool, cells[column]))
        ]
        if not self.numeric:
            example = f", but cells such as {typical[-1][-1]!r}" if typical else ""
            raise self.error(
                f"it has no rows of numbers{example}. Save plain numbers, with no units or grouping"
            )

        def numbers_in(row: Row) -> int:
            return sum(column < len(row) and _is_meant_as_number(row[column]) for column in self.numeric)

        fullest = max(numbers_in(row) for row in typical)
        line, first = next(each for each in uncommented if numbers_in(each[1]) >= fullest)
        above = [each for each in head if each[0] < line]
        texts = [each for each in above if not numbers_in(each[1]) and self._spans(each[1])]
        if self._is_numbered_header(first, typical):
            texts.append((line, first))
        # A damaged first row is still data, so that it is reported and not dropped.
        partial = (at for at, row in above if 2 * numbers_in(row) >= fullest and len(row) >= self.width)
        self._last_skipped = texts[-1][0] if texts else next(partial, line) - 1
        # The headings may lie under a row of groups, or over a row of units.
        self.header_rows = [_uncommented(row, self.width) for _, row in texts]
        distinct = [len(set(row) - {""}) for row in self.header_rows]
        self.headings = self.header_rows[distinct.index(max(distinct))] if texts else [""] * self.width

    def _spans(self, row: Row) -> bool:
        """A title fills one cell, and headings fill most."""
        named = sum(column < len(row) and bool(row[column].strip()) for column in self.numeric)
        return 2 * named >= len(self.numeric) and (len(self.filled) == 1 or sum(map(bool, row)) > 1)

    def _is_numbered_header(self, row: Row, typical: list[Row]) -> bool:
        """As a spectrum's wavelengths beside a label, or the 0,1,2 of columns that pandas did not name."""
        if not LABEL_HEADINGS.isdisjoint(cell.strip().lower() for cell in row):
            return not any(
                LABEL_HEADINGS.intersection(cell.strip().lower() for cell in each) for each in typical
            )
        cells = [row[column].strip() for column in self.numeric if column < len(row)]
        fractions = any(re.search(r"\d[.,]\d", each[-2]) for each in typical if len(each) > 1)
        return cells == list(map(str, range(len(cells)))) and len(cells) >= (2 if fractions else 8)

    def blocks(self) -> Iterator[Block]:
        size, at_once = self.path.stat().st_size, max(_CELLS_AT_ONCE // self.width, 1)
        with self._opened() as file:
            rows = (
                (line, row if len(row) == self.width else self._fitted(line, row))
                for line, row in self._rows(file)
                if line > self._last_skipped and not _is_comment(row) and row not in self.header_rows
            )
            while some := list(itertools.islice(rows, at_once)):
                self.progress = file.buffer.tell() / size  # type: ignore[attr-defined]
                yield Block([line for line, _ in some], list(zip(*(row for _, row in some), strict=True)))
        self._check_marks()

    def check_no_summary(self, block: Block) -> None:
        """Totals come last, after a word that no other row has or, in any language, that follows numbers."""
        firsts = block.columns[0]
        for line, cell in zip(block.lines[-_MOST_SUMMARY_ROWS:], firsts[-_MOST_SUMMARY_ROWS:], strict=True):
            word = cell.strip(" :").lower()
            is_stray = 0 in self.numeric and word[:1].isalpha() and not re.search(r"\d", word)
            if (is_stray or word in _SUMMARIES) and firsts.count(cell) == 1:
                raise self.error(f"the row {cell!r} is not a sample. Delete it", line)

    def _fitted(self, line: int, row: Row) -> Row:
        if "".join(row[self.width :]).strip() or len(row) <= self.filled[-1]:
            raise self.error(
                f"it has {len(row)} cells, and other rows have {self.width}. Repair or delete it", line
            )
        return (row + [""] * self.width)[: self.width]

    def numbers(self, block: Block, columns: Sequence[int], gaps: bool = False) -> np.ndarray:
        """[rows, columns]. With `gaps`, a cell that is no number gives NaN and not an error."""
        cells = list(itertools.chain.from_iterable(block.columns[column] for column in columns))
        text = "\n".join(cells)
        plain = cells if "," not in text and "−" not in text else list(map(_plain, cells))
        try:
            values = np.fromiter(map(float, plain if "_" not in text else "?"), np.float64, len(cells))
        except ValueError:
            values = np.array([float(cell) if is_number(cell) else math.nan for cell in plain])

        def place(index: int) -> tuple[int, str]:
            return block.lines[index % len(block.lines)], cells[index]

        if not gaps and not (sound := np.abs(values) <= np.finfo(np.float32).max).all():
            line, cell = place(index := int(sound.argmin()))
            found = f"holds {cell!r}, which is not a plain, finite number" if cell.strip() else "is empty"
            raise self.error(
                f"{self.name(columns[index // len(block.lines)])} {found}. Repair or delete the row", line
            )
        for mark in (mark for mark in ".," if mark in text and mark not in self._certain_marks):
            self._marks.setdefault(mark, place(next(at for at, cell in enumerate(cells) if mark in cell)))
            self._certain_marks.update(mark if _CERTAIN_DECIMAL[mark].search(text) else "")
        return values.reshape(len(columns), len(block.lines)).T

    def _check_marks(self) -> None:
        doubtful = _DOUBTFUL_MARK[self.separator]
        if len(self._marks) == 2:
            (line, cell), (_, other) = sorted(self._marks.values(), reverse=True)
            problem = f"{cell!r} and {other!r} cannot both have a decimal mark"
        elif doubtful in self._marks.keys() - self._certain_marks:
            line, cell = self._marks[doubtful]
            problem = f"{cell!r} may hold thousands or decimals"
        else:
            return
        raise self.error(
            f"{problem}. Save it with commas between cells, decimal points and no grouping", line
        )


def _is_comment(row: Row) -> bool:
    """Excel's errors, such as #N/A, are not."""
    return row[0][:1] == "#" and not re.match(r"#[A-Z/0]+[!?A]$", row[0])


def _uncommented(row: Row, width: int) -> Row:
    """numpy.savetxt writes its header as a comment."""
    cells = [row[0].lstrip("# "), *row[1:]] if row[0] != "#" or len(row) <= width else row[1:]
    return [cell.strip() for cell in cells + [""] * width][:width]
