"""opq-embed evaluate"""

import argparse

from opq_embed.cli.common import add_folder, add_json, print_json
from opq_embed.report.terminal import progress_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument(
        "--data", metavar="FILE", required=True, help="samples (.npy, .npz), with any labels as y"
    )
    parser.add_argument("--stream", action="store_true", help="the samples are consecutive: keep the state")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.report.tables import print_evaluation
    from opq_embed.run.evaluate import evaluate

    with progress_bars() as progress:
        evaluation = evaluate(arguments.folder, arguments.data, arguments.stream, progress)
    (print_json if arguments.json else print_evaluation)(evaluation)
