"""The summary as text, for the terminal and the HTML report alike."""

from __future__ import annotations

from typing import Any

from opq_embed.fit.blame import ACTIVATIONS
from opq_embed.report.terminal import print_lines, print_table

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
_CLASS_COLUMNS = (
    ("class", "name", "{}"),
    ("samples", "samples", "{:,}"),
    ("float recall", "source_recall", "{:.2f}%"),
    ("recall", "recall", "{:.2f}%"),
)
_TARGET_COLUMNS = (
    ("against targets", "name", "{}"),
    ("float RMSE", "source_rmse", "{:.4g}"),
    ("RMSE", "rmse", "{:.4g}"),
    ("float R²", "source_r2", "{:.4f}"),
    ("R²", "r2", "{:.4f}"),
)

_MOST_CLASSES = 40
_CULPRITS = 5
_CULPRIT_COLUMNS = tuple(column for column in _LAYER_COLUMNS if column[1] in ("name", "bits", "loss_share"))


def _rows(records: list[dict[str, Any]], columns: tuple[_Column, ...]) -> Rows:
    used = [column for column in columns if any(record.get(column[1]) is not None for record in records)]
    cells = [
        ["" if record.get(key) is None else form.format(record[key]) for _, key, form in used]
        for record in records
    ]
    return [[heading for heading, _, _ in used], *cells]


def layer_rows(summary: dict[str, Any]) -> Rows:
    share = summary.get("activation_loss_share")
    activations = [] if share is None else [{"name": ACTIVATIONS, "loss_share": share}]
    return _rows([*summary["layers"], *activations], _LAYER_COLUMNS)


def output_rows(outputs: list[dict[str, Any]]) -> Rows:
    return _rows(outputs, _OUTPUT_COLUMNS)


def headline(summary: dict[str, Any]) -> str:
    activations = "float32" if summary["arithmetic"] == "float" else "int8"
    if wide := len(summary["int16_tensors"]):
        activations += f", and int16 for {wide} tensor{'s' * (wide > 1)}"
    if not summary["weights"]:
        return f"The model has no weights to quantize. Activations are {activations}."
    return (
        f"{summary['weights']:,} weights at {summary['mean_bits']:.2f} bits on average: "
        f"{summary['weight_bytes']:,} bytes of codes. Activations are {activations}."
    )


def sample_line(summary: dict[str, Any]) -> str:
    samples = summary["samples"]
    line = f"Fidelity {summary['fidelity']:.4f} on {samples['kept_back']:,} samples"
    if summary["weights"]:
        line += f" kept back from the {samples['fitted']:,} that the weights were fitted to"
    return line + ":"


def print_summary(summary: dict[str, Any]) -> None:
    """What `compile` says of a model or of a file of tensors."""
    if layers := summary.get("tensors") or summary.get("layers"):
        _print_rows(layer_rows(summary | {"layers": layers}))
    if "tensors" not in summary:
        print_lines(headline(summary))
    elif quantized := [row for row in summary["tensors"] if row["method"]]:
        weights, size = (sum(row[key] for row in quantized) for key in ("weights", "bytes"))
        print(f"{weights:,} weights in {size:,} bytes: {8 * size / weights:.2f} bits each, with scales.")
    if summary.get("outputs"):
        print_lines(sample_line(summary))
        _print_rows(output_rows(summary["outputs"]))
    print_lines(*summary["notes"])


def print_evaluation(evaluation: dict[str, Any]) -> None:
    samples = f"{evaluation['samples']:,} {'consecutive ' * evaluation['stream']}samples"
    print(f"The generated C beside the float model, on {samples}:")
    _print_rows(output_rows(evaluation["outputs"]))
    shown: list[list[dict[str, Any]]] = []  # a label and its scores are two outputs with the same figures
    for output in evaluation["outputs"]:
        if output["classes"] and output["classes"] not in shown:
            shown.append(output["classes"])
            _print_classes(output)
    if targets := [row for output in evaluation["outputs"] for row in output["targets"]]:
        _print_rows(_rows(targets, _TARGET_COLUMNS))
    if evaluation["culprits"]:
        print(f"Fidelity {evaluation['fidelity']:.4f}, simulated. Most of the loss comes from:")
        _print_rows(_rows(evaluation["culprits"][:_CULPRITS], _CULPRIT_COLUMNS))
    print_lines(*evaluation["notes"])


def _print_classes(output: dict[str, Any]) -> None:
    classes, which = output["classes"], "each class"
    if len(classes) > _MOST_CLASSES:
        classes = sorted(classes, key=lambda row: row["recall"] - row["source_recall"])[:_MOST_CLASSES]
        which = f"the {_MOST_CLASSES} classes that lose most (--json has all)"
    print_lines(f"Output {output['name']}, for {which}:")
    _print_rows(_rows(classes, _CLASS_COLUMNS))


def _print_rows(rows: Rows) -> None:
    print_table(rows[0], rows[1:], formatted=True)
