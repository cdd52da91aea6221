"""opq-embed verify"""

import argparse

from opq_embed.cli.common import add_folder, add_json, print_json
from opq_embed.errors import CheckError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument("--board", help="cross-compile for this board and run in QEMU (default: the host)")
    parser.add_argument(
        "--cflags", default="", metavar="FLAGS", help="your firmware's, as in --cflags='-Os -flto'"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.folder.index import check_unedited, open_folder
    from opq_embed.run.verify import verify_folder
    from opq_embed.target.board import find_board
    from opq_embed.target.runner import runner_for
    from opq_embed.target.toolchain import split_words

    folder = open_folder(arguments.folder)
    board = None if arguments.board is None else find_board(arguments.board)
    result = {"name": folder.name, "board": board and board.name}
    try:
        compared = verify_folder(folder, board, split_words(arguments.cflags))
        check_unedited(folder)
    except CheckError as error:
        if arguments.json:
            print_json(result | {"passed": False, "error": str(error)})
        raise CheckError(f"{arguments.folder}: {error}") from None
    if arguments.json:
        print_json(result | {"passed": True, "compared": compared})
    else:
        where = runner_for(board).where
        print(f"{folder.name} passed {where}: all {compared:,} values have the reference's bits.")
