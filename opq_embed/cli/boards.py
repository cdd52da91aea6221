"""opq-embed boards"""

import argparse

from opq_embed.cli.common import add_json, print_json
from opq_embed.report.terminal import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "board", nargs="?", metavar="BOARD", help="show only this name, or your own board file"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    import dataclasses

    from opq_embed.sizes import format_size
    from opq_embed.target.board import board_names, find_board

    boards = [find_board(name) for name in (board_names() if arguments.board is None else [arguments.board])]
    if arguments.json:
        print_json([dataclasses.asdict(board) | {"kernels": board.kernels} for board in boards])
        return
    print_table(
        ("board", "core", "flash", "RAM", "QEMU machine", "description"),
        (
            (
                each.name,
                each.core,
                format_size(each.flash),
                format_size(each.ram),
                each.machine,
                each.description,
            )
            for each in boards
        ),
    )
    if arguments.board is not None:
        print("flags:", *boards[0].flags)
