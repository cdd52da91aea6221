"""The tables that `compile` and `evaluate` print."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opq_embed.report.tables import (
    Rows,
    culprit_rows,
    headline,
    layer_rows,
    output_rows,
    printable,
    sample_line,
)

_CULPRITS = 5


def print_summary(summary: dict[str, Any]) -> None:
    if summary["layers"]:
        print_rows(layer_rows(summary))
    _print_lines([headline(summary)])
    if summary["outputs"]:
        _print_lines([sample_line(summary)])
        print_rows(output_rows(summary["outputs"]))
    _print_lines(summary["notes"])


def print_evaluation(evaluation: dict[str, Any]) -> None:
    samples = f"{evaluation['samples']:,} {'consecutive ' * evaluation['stream']}samples"
    _print_lines([f"The generated C beside the float model, on {samples}:"])
    print_rows(output_rows(evaluation["outputs"]))
    if evaluation["culprits"]:
        _print_lines([f"Fidelity {evaluation['fidelity']:.4f}, simulated. Most of the loss comes from:"])
        print_rows(culprit_rows(evaluation["culprits"][:_CULPRITS]))
    _print_lines(evaluation["notes"])


def print_rows(rows: Rows) -> None:
    console = _console()
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(_text(console, rows[0][0]), overflow="fold")
    for heading in rows[0][1:]:
        table.add_column(_text(console, heading), justify="right", no_wrap=True)
    for row in rows[1:]:
        table.add_row(*(_text(console, cell) for cell in row))
    console.print(table)


def _print_lines(lines: Iterable[str]) -> None:
    console = _console()
    for line in lines:
        console.print(_text(console, line), soft_wrap=True)


def _console() -> Console:
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a pipe or a log gets whole names, ready for --pin
    return console


def _text(console: Console, text: str) -> Text:
    shown = printable(text) if console.encoding.startswith("utf") else printable(text).replace("α", "alpha")
    return Text(shown.encode(console.encoding, "backslashreplace").decode(console.encoding))
