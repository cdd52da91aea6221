"""opq-embed compile"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from opq_embed.cli.common import add_json, print_json
from opq_embed.cli.samples import FILES, add_sample_format
from opq_embed.errors import InputError
from opq_embed.report.terminal import print_lines, progress_bars

if TYPE_CHECKING:
    from opq_embed.folder.index import Folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a model (.onnx, .tflite) or tensors (.npy, .npz, .safetensors)")
    add("-o", "--output", metavar="DIR", required=True, help="the folder to write")
    add("--name", help="starts every file name and symbol (default: the source's name)")
    add("--board", help="a name from `opq-embed boards`, or a board file; the result must fit it")
    add(
        "--calibration",
        metavar="FILE",
        help=f"sample inputs, which allow few bits and fixed point: {FILES}",
    )
    add("--stream", action="store_true", help="the samples are consecutive, so state carries over")
    add(
        "--state",
        metavar="INPUT:OUTPUT",
        action="append",
        default=[],
        help="keep this pair of ports in the arena, as state",
    )
    add(
        "--dimension",
        metavar="AXIS=SIZE",
        action="append",
        default=[],
        help="fix a dynamic axis, by name or as INPUT:INDEX",
    )
    add(
        "--constant",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="fix a scalar input, such as a sample rate",
    )
    add("--signature", metavar="NAME", help="of a TFLite file (default: serving_default, or the only one)")
    add(
        "--cut-at",
        metavar="TENSOR",
        action="append",
        default=[],
        help="make this tensor an output, and drop what follows the cut",
    )
    add(
        "--layout",
        default="plain",
        metavar="LAYOUT",
        help="also be a library for zephyr, esp-idf, arduino or platformio",
    )
    add("--no-check", action="store_true", help="skip the closing check of the C on the host")
    add_json(parser)
    add_sample_format(parser, "samples that are not arrays")

    add = parser.add_argument_group(
        "widths (choose one; by default, the fewest bits that stay faithful)"
    ).add_argument
    add("--bits", type=int, metavar="N", help="2 to 8 for every layer, or 32 to leave weights unquantized")
    add("--flash", metavar="SIZE", help="the most faithful model whose code and constants fit, as in 48K")
    add("--fidelity", type=float, metavar="F", help="how much of the output to keep, between 0 and 1")

    add = parser.add_argument_group("memory (by default, little RAM at nearly the best speed)").add_argument
    add("--ram", metavar="SIZE", help="the fastest schedule whose arena and stack fit, as in 32K")
    add("--rows", action="store_true", help="the firmware hands over the image a row at a time")
    add("--hop", type=int, metavar="N", help="the input is a sliding window; each run takes N new steps")
    add("--time-axis", type=int, metavar="AXIS", help="the input's axis that --hop slides along, from 0")

    add = parser.add_argument_group("quantization").add_argument
    add(
        "--arithmetic",
        choices=("fixed", "float"),
        help="of activations (default: fixed where ranges are known)",
    )
    add("--method", choices=("power", "paper", "symmetric", "affine"), help="the levels (default: power)")
    add("--alpha", type=float, metavar="A", help="the levels' exponent (default: searched)")
    add("--clip", type=float, metavar="RATIO", help="the share of the weights' range that the levels span")
    add("--granularity", choices=("tensor", "channel"), help="what shares a scale (default: channel)")
    add("--group-size", type=int, metavar="N", help="one scale for every N weights of a row")
    add(
        "--pin",
        dest="pins",
        metavar="PATTERN:SETTINGS",
        action="append",
        default=[],
        help="as in 'conv*:bits=4,alpha=0.6'",
    )


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.compiler import Job, compile_folder, options_from, request_from
    from opq_embed.folder.index import describe, output_path
    from opq_embed.ir.sample_format import SampleFormat
    from opq_embed.report.tables import print_summary

    options = options_from(vars(arguments))
    job = Job(
        Path(arguments.source),
        output_path(arguments.output),
        options,
        name=arguments.name,
        board=arguments.board,
        calibration=arguments.calibration,
        dimensions=_dimensions(arguments.dimension),
        constants=_constants(arguments.constant),
        signature=arguments.signature,
        cut_at=tuple(arguments.cut_at),
        sample_format=SampleFormat.of(vars(arguments)),
        layout=arguments.layout,
        check=not arguments.no_check,
        request=request_from(vars(arguments)),
    )
    with progress_bars() as progress:
        folder, verdict = compile_folder(job, progress)
    if arguments.json:
        print_json(describe(folder) | {"check": verdict})
        return
    print_summary(folder.summary)
    print(
        _memory_line(folder),
        *_schedule_lines(folder),
        verdict,
        f"Wrote {job.output}; its README.md says how to use it.",
        sep="\n",
    )
    if shortfall := folder.summary.get("shortfall"):
        print_lines(shortfall)


def _dimensions(settings: list[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for setting in settings:
        axis, _, size = setting.rpartition("=")
        if not axis or not size.isdecimal() or len(size) > 10 or int(size) < 1:
            raise InputError(f"--dimension {setting!r}: write an axis and a positive size, as in time=100")
        if sizes.setdefault(axis, int(size)) != int(size):
            raise InputError(f"--dimension gives {axis!r} two sizes; keep one")
    return sizes


def _constants(settings: list[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for setting in settings:
        name, _, text = (part.strip() for part in setting.rpartition("="))
        try:
            value = float({"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--constant {setting!r}: write an input and a number, as in sr=16000")
        if name in values and values[name] != value:
            raise InputError(f"--constant gives {name!r} two values; keep one")
        values[name] = value
    return values


def _schedule_lines(folder: Folder) -> list[str]:
    """Only where there is a choice worth knowing of. Cycles are the compiler's estimates."""
    if not (figures := folder.summary.get("schedule")):
        return []
    ram, lines = folder.summary["memory"]["arena"] + figures["stack"], []
    if figures["slowdown"] > 1.05 or figures["least_ram"] < 0.8 * ram:
        lines.append(
            f"With its stack it takes {ram:,} bytes of RAM, at about {figures['slowdown'] - 1:.0%} more "
            f"cycles than the fastest schedule. --ram goes down to about {figures['least_ram']:,}."
        )
    if (share := figures["hop_share"]) is not None:
        lines.append(f"A hop takes about {share:.0%} of a whole window's cycles.")
        if share > 0.8:
            lines.append(
                "Few of its layers slide, so --hop saves little. None does behind a recurrent layer, "
                "attention or reflect padding, which torch.stft adds unless center=False."
            )
    return lines


def _memory_line(folder: Folder) -> str:
    memory, board = folder.summary["memory"], folder.board
    constants, flash, arena = memory["constants"], memory["flash"], memory["arena"]
    if board is None:
        ram = f" and a {arena:,}-byte arena" if arena else ""
        return f"Memory: {constants:,} bytes of constants{ram}. --board adds the code and checks the fit."
    used = f"{flash:,}" if flash else f"{constants:,} plus the code (no cross compiler to measure it)"
    line = (
        f"On {board.name}: flash {used} of {board.flash:,} bytes ({(flash or constants) / board.flash:.1%})"
    )
    return line + (
        f", arena {arena:,} of {board.ram:,} bytes of RAM ({arena / board.ram:.1%})." if arena else "."
    )
