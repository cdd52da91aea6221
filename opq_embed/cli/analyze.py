"""opq-embed analyze"""

import argparse
import math
from pathlib import Path
from typing import Any

from opq_embed.cli.common import add_json, print_json
from opq_embed.errors import InputError
from opq_embed.report.terminal import print_table, progress_bars

_DEFAULT_GROUP_SIZE = 32
_DETAILED_WIDTH = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        nargs="?",
        help="tensors or a model (default: rerun the paper's experiments)",
    )
    add(
        "--bits",
        type=int,
        metavar="N",
        action="append",
        help="only this width; may be repeated (default: 2 to 8)",
    )
    add(
        "--group-size",
        type=int,
        metavar="N",
        help=f"of the finest granularity (default: {_DEFAULT_GROUP_SIZE})",
    )
    add("--clip", type=float, metavar="RATIO", help="the share of the weights' range that the levels span")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.quant.checks import check_bits
    from opq_embed.report.analysis.paper import rerun_paper

    widths = sorted(set(arguments.bits or range(2, 9)))
    for bits in widths:
        check_bits(bits)
    if arguments.source is None:
        if (arguments.group_size, arguments.clip) != (None, None):
            raise InputError(
                "--group-size and --clip apply to a SOURCE; the paper's set-up has one fixed range"
            )
        (print_json if arguments.json else _print_paper)(rerun_paper(widths))
        return

    from opq_embed.report.analysis.weights import analyze_weights

    group_size = _DEFAULT_GROUP_SIZE if arguments.group_size is None else arguments.group_size
    with progress_bars() as progress:
        result = analyze_weights(Path(arguments.source), widths, group_size, arguments.clip, progress)
    (print_json if arguments.json else _print_weights)(result)


def _region(curve: dict[str, Any]) -> str:
    return "{:g} to {:g}".format(*curve["flat_region"])


def _digits(value: float | None) -> str:
    return "-" if value is None else f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}".rstrip("0")


def _percent(part: float | None, whole: float = 1) -> float | None:
    return None if part is None or not whole else 100 * part / whole


def _print_paper(result: dict[str, Any]) -> None:
    print("Weights of standard deviation 0.1 in a range of 1, as in the paper.")
    print("\nThe best alpha, and the flat region within 1.5% of its MSE")
    print_table(
        ("bits", "published", "published fit", "Gaussian", "flat region", "Laplace", "flat region"),
        (
            [row["bits"], row["published_alpha"], row["fitted_alpha"]]
            + [
                cell
                for name in ("gaussian", "laplace")
                for cell in (row[name]["best_alpha"], _region(row[name]))
            ]
            for row in result["search"]
        ),
    )
    print("\nMSE on Gaussian weights")
    print_table(
        ("method", "bits", "alpha", "measured", "published"),
        (
            [row["method"], row["bits"], row["alpha"], _digits(row["measured"]), _digits(row["published"])]
            for row in result["mse"]
        ),
    )
    print("\nIts other claims (small weights are those below 0.01)")
    print_table(
        ("claim", "measured %", "published %"),
        ([row["claim"], _percent(row["measured"]), _percent(row["published"])] for row in result["claims"]),
    )


def _print_weights(result: dict[str, Any]) -> None:
    tensors, overall = result["tensors"], result["overall"]
    widths = [curve["bits"] for curve in overall["alpha_curves"]]
    width = min(widths, key=lambda bits: abs(bits - _DETAILED_WIDTH))
    methods = list(dict.fromkeys(row["method"] for row in overall["results"]))
    scalings = {"tensor": "tensor", "channel": "channel", "group": f"group of {result['group_size']}"}

    def rows(of: dict[str, Any], bits: int, granularity: str = "channel") -> list[dict[str, Any]]:
        return [row for row in of["results"] if (row["bits"], row["granularity"]) == (bits, granularity)]

    total, sampled = (sum(tensor[key] for tensor in tensors) for key in ("weights", "sampled"))
    print(
        f"{total:,} weights in {len(tensors):,} tensor{'s' * (len(tensors) > 1)}"
        + (f", judged on {sampled:,} in evenly spaced rows" if sampled < total else "")
        + ". In the means, every tensor counts alike."
    )
    print("\nSignal to quantization noise in dB; a dash is no error at all")
    print_table(
        ("bits", "a scale for each", "stored bits", *methods),
        (
            [bits, label, found[-1]["bits_per_weight"], *(row["sqnr_db"] for row in found)]
            for bits in widths
            for granularity, label in scalings.items()
            for found in [rows(overall, bits, granularity)]
        ),
    )
    print("\nThe rest has a scale for each channel.")
    print("\nThe alpha curve of the paper's recipe: % more error than at its best; flat is within 1.5%")
    print_table(
        (
            "bits",
            "best",
            "flat region",
            *(f"{alpha:g}" for alpha in overall["alpha_curves"][0]["alphas"][::4]),
        ),
        (
            [curve["bits"], curve["best_alpha"], _region(curve)]
            + [_percent(error - curve["best_error"], curve["best_error"]) for error in curve["errors"][::4]]
            for curve in overall["alpha_curves"]
        ),
    )
    print(f"\nThe squared error at {width} bits by its cause, in %")
    print_table(
        ("method", "rounding", "clipping", "zero point"),
        (
            [
                row["method"],
                *(_percent(row[part], row["error"]) for part in ("rounding", "clipping", "zero_point")),
            ]
            for row in rows(overall, width)
        ),
    )
    print("\nMean relative error in % on small weights, from 0.001 to 0.1 of the root mean square")
    print_table(
        ("bits", *methods),
        ([bits, *(_percent(row["small_weight_error"]) for row in rows(overall, bits))] for bits in widths),
    )
    print(f"\nEach tensor at {width} bits, in dB")
    print_table(
        ("tensor", "weights", *methods, "its alpha"),
        (
            [tensor["name"], tensor["weights"], *(row["sqnr_db"] for row in found), found[-1]["alpha"]]
            for tensor in tensors
            for found in [rows(tensor, width)]
        ),
    )
