"""opq-embed profile"""

import argparse
from typing import Any

from opq_embed.cli.common import add_folder, add_json, print_json
from opq_embed.cli.samples import add_sample_format
from opq_embed.errors import InputError
from opq_embed.report.terminal import print_lines, print_table, progress_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument("--board", help="default: the one that it was compiled for, or else cortex-m4f")
    parser.add_argument("--data", metavar="FILE", help="average over four of these samples (default: noise)")
    parser.add_argument("--timing", metavar="LOG", help="what NAME_time_steps printed on your chip")
    parser.add_argument("--cflags", default="", metavar="FLAGS", help="to follow -O2, as in --cflags=-Os")
    add_json(parser)
    add_sample_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.folder.index import ModelFolder, open_folder
    from opq_embed.ir.sample_format import SampleFormat
    from opq_embed.readers.samples import read_samples
    from opq_embed.run.profile import profile_folder
    from opq_embed.run.timing import read_timing
    from opq_embed.target.board import DEFAULT_BOARD, find_board
    from opq_embed.target.toolchain import split_words

    folder = open_folder(arguments.folder)
    board = find_board((folder.board or DEFAULT_BOARD) if arguments.board is None else arguments.board)
    samples, measured, format = None, None, SampleFormat.of(vars(arguments))
    if arguments.data is None:
        format.check_without_samples("--data")
    if isinstance(folder, ModelFolder):
        measured = None if arguments.timing is None else read_timing(arguments.timing, folder)
        if arguments.data is not None:
            with progress_bars() as progress:
                samples = read_samples(
                    arguments.data, folder.source_graph, format, folder.sample_format, progress
                )
    elif (arguments.data, arguments.timing) != (None, None):
        option = "--timing" if arguments.data is None else "--data"
        raise InputError(f"{arguments.folder}: it holds tensors, and {option} applies only to a model")
    result = profile_folder(folder, board, samples, split_words(arguments.cflags), measured)
    if arguments.json:
        print_json(result)
        return
    if isinstance(folder, ModelFolder):
        total = result | {"layer": "total", "kernel": ""}
        _print_costs([*result["layers"], total], ("layer", "kernel", "MACs"))
    else:
        _print_costs([call for call in result["calls"] if call["weights"]], ("tensor", "function", "weights"))
    print(
        "Flash: {flash:,} bytes ({code:,} of code, {constants:,} of constants).\n"
        "RAM: {ram:,} bytes ({arena:,} of arena, {stack:,} of stack, {static_ram:,} static).\n"
        "Instructions are exact, from QEMU for {board}.".format(**result),
        f"Cycles are a model{'' if result.get('waits') is not None else ', with no wait states'}."
        if board.timing
        else "Its core has no cycle model.",
    )
    if result.get("waits") is not None:
        print("Waits are cycles on top, from a model of the board's flash and cache.")
    print_lines(*result["notes"])


def _print_costs(rows: list[dict[str, Any]], headings: tuple[str, str, str]) -> None:
    """The last heading is the unit of work."""
    columns = [*headings, "instructions", "cycles"]
    columns += [key for key in ("waits", "measured") if rows and rows[-1].get(key) is not None]
    unit, cells = headings[-1], [[row[column.lower()] for column in columns] for row in rows]
    for row, line in zip(rows, cells, strict=True):
        cycles = row["cycles"] and row["cycles"] + (row.get("waits") or 0)
        if "measured" in columns:
            expected = cycles or row["instructions"]
            line.append(row["measured"] / expected if expected else None)
            cycles = row["measured"]
        line.append(cycles / row[unit.lower()] if cycles and row[unit.lower()] else None)
    if "measured" in columns:
        columns.append("measured/model" if rows[-1]["cycles"] else "measured/instruction")
    print_table((*columns, f"cycles/{unit.removesuffix('s')}"), cells)
