"""What several commands share."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a folder that compile wrote")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text on the left and numbers on the right, and nothing cut short. None prints as a dash."""
    rows = list(rows)
    is_text = [all(isinstance(row[column], str) for row in rows) for column in range(len(header))]
    lines = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, is_text, strict=True)
        print(
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width) for cell, width, left in cells
            ).rstrip()
        )


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    text = "-" if value is None else str(value)
    return text if text.isprintable() else repr(text)
