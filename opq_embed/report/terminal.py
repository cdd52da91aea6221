"""Tables, lines and progress bars. It imports nothing slow, so that --help answers at once."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from opq_embed.progress import Progress, T

_LEAST_NAME_WIDTH = 16


def printable(text: str) -> str:
    """Names come from the model, so they may hold anything."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_lines(*lines: str) -> None:
    for line in lines:
        print(_cell(line))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], formatted: bool = False) -> None:
    """Text on the left and numbers on the right, and nothing cut short. None prints as a dash.

    A `formatted` table has a name and then numbers that are already text, under a rule.
    """
    rows = list(rows)
    is_text = [all(isinstance(row[column], str) for row in rows) for column in range(len(header))]
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if formatted:
        is_text[1:] = [False] * len(header[1:])
        if sys.stdout and sys.stdout.isatty():  # a pipe or a log gets whole names, ready for --pin
            room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[1:])
            widths[0] = min(widths[0], max(room, _LEAST_NAME_WIDTH))
    for number, (name, *others) in enumerate(lines):
        first, *folded = [name[at : at + widths[0]] for at in range(0, len(name), widths[0] or 1)] or [""]
        cells = zip((first, *others), widths, is_text, strict=True)
        line = "  ".join(cell.ljust(width) if left else cell.rjust(width) for cell, width, left in cells)
        print(line.rstrip(), *folded, sep="\n")
        if formatted and number == 0:
            print(_cell("─") * len(line))


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
    text = "-" if value is None else printable(str(value))
    if not (getattr(sys.stdout, "encoding", None) or "utf").lower().startswith("utf"):
        text = text.replace("α", "alpha").replace("─", "-").replace("²", "^2")
    return text


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """The bars vanish when done, and never show unless standard error is a terminal."""
    import rich.progress
    from rich.console import Console

    console = Console(stderr=True)
    with rich.progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def track(steps: Sequence[T], label: str) -> Iterable[T]:
            task = bars.add_task(label, total=len(steps))
            for step in steps:
                yield step
                bars.advance(task)
            bars.remove_task(task)

        yield track
