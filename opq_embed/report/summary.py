"""The tables that `compile` and `evaluate` print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opq_embed.report.tables import Rows, headline, layer_rows, output_rows, sample_line


def print_summary(summary: dict[str, Any]) -> None:
    console = _console()
    if summary["layers"]:
        _print_table(console, layer_rows(summary))
    _print_lines(console, [headline(summary)])
    if summary["outputs"]:
        _print_lines(console, [sample_line(summary)])
        _print_table(console, output_rows(summary["outputs"]))
    _print_lines(console, summary["notes"])


def print_evaluation(evaluation: dict[str, Any]) -> None:
    console = _console()
    order = "as one stream" if evaluation["stream"] else ""
    _print_lines(
        console,
        [
            f"The generated C beside the float model, on {evaluation['samples']:,} samples {order}".strip()
            + ":"
        ],
    )
    _print_table(console, output_rows(evaluation["outputs"]))
    if evaluation["culprits"]:
        _print_lines(
            console, [f"Fidelity {evaluation['fidelity']:.4f}, simulated. Most of the loss comes from:"]
        )
        rows = [
            [each["name"], str(each["bits"] or ""), f"{each['loss_share']:.0%}"]
            for each in evaluation["culprits"][:5]
        ]
        _print_table(console, [["layer", "bits", "share of loss"], *rows])
    _print_lines(console, evaluation["notes"])


def _console() -> Console:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000  # a pipe or a log gets whole names, ready for --pin
    return console


def _print_lines(console: Console, lines: Sequence[str]) -> None:
    for line in lines:
        console.print(_printable(console, line), soft_wrap=True)


def _print_table(console: Console, rows: Rows) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(rows[0]):
        text = _printable(console, heading)
        table.add_column(text, justify="right" if position else "left", overflow="fold", no_wrap=position > 0)
    for row in rows[1:]:
        table.add_row(*(_printable(console, cell) for cell in row))
    console.print(table)


def _printable(console: Console, text: str) -> Text:
    """Names come from the model, so they may hold anything."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    if not console.encoding.startswith("utf"):
        shown = (
            shown.replace("α", "alpha").encode(console.encoding, "backslashreplace").decode(console.encoding)
        )
    return Text(shown)
