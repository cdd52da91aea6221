"""The summary as text, for the terminal and the HTML report alike."""

from __future__ import annotations

from typing import Any

from opq_embed.fit.blame import ACTIVATIONS

Rows = list[list[str]]  # the first holds the headings
_Column = tuple[str, str, str]  # heading, key, format

_LAYER_COLUMNS = (
    ("layer", "name", "{}"),
    ("weights", "weights", "{:,}"),
    ("bits", "bits", "{}"),
    ("α", "alpha", "{:.2f}"),
    ("bytes", "bytes", "{:,}"),
    ("weight error", "weight_error", "{:.1%}"),
    ("share of loss", "loss_share", "{:.0%}"),
)
_OUTPUT_COLUMNS = (
    ("output", "name", "{}"),
    ("float top-1", "source_top1", "{:.2f}%"),
    ("top-1", "top1", "{:.2f}%"),
    ("agreement", "agreement", "{:.2f}%"),
    ("relative error", "relative_error", "{:.2%}"),
    ("RMS error", "rms_error", "{:.3g}"),
    ("max error", "max_error", "{:.3g}"),
)


_CULPRIT_COLUMNS = tuple(column for column in _LAYER_COLUMNS if column[1] in ("name", "bits", "loss_share"))


def printable(text: str) -> str:
    """Names come from the model, so they may hold anything."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _rows(records: list[dict[str, Any]], columns: tuple[_Column, ...]) -> Rows:
    used = [column for column in columns if any(record.get(column[1]) is not None for record in records)]
    cells = [
        ["" if record.get(key) is None else form.format(record[key]) for _, key, form in used]
        for record in records
    ]
    return [[heading for heading, _, _ in used], *cells]


def layer_rows(summary: dict[str, Any]) -> Rows:
    records = summary["layers"]
    if summary["activation_loss_share"] is not None:
        records = [
            *records,
            {"name": ACTIVATIONS, "loss_share": summary["activation_loss_share"]},
        ]
    return _rows(records, _LAYER_COLUMNS)


def output_rows(outputs: list[dict[str, Any]]) -> Rows:
    return _rows(outputs, _OUTPUT_COLUMNS)


def culprit_rows(culprits: list[dict[str, Any]]) -> Rows:
    return _rows(culprits, _CULPRIT_COLUMNS)


def headline(summary: dict[str, Any]) -> str:
    activations = "float32" if summary["arithmetic"] == "float" else "int8"
    if wide := len(summary["int16_tensors"]):
        activations += f", and int16 for {wide} tensor{'s' * (wide > 1)}"
    return (
        f"{summary['weights']:,} weights at {summary['mean_bits']:.2f} bits on average: "
        f"{summary['weight_bytes']:,} bytes of codes. Activations are {activations}."
    )


def sample_line(summary: dict[str, Any]) -> str:
    samples = summary["samples"]
    return (
        f"Fidelity {summary['fidelity']:.4f}, simulated on {samples['kept_back']:,} samples kept back "
        f"from the {samples['fitted']:,} that the weights were fitted to:"
    )
