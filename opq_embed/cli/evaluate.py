"""opq-embed evaluate"""

import argparse

from opq_embed.cli.common import add_folder, add_json, print_json
from opq_embed.cli.samples import FILES, add_sample_format
from opq_embed.report.terminal import progress_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument("--data", metavar="FILE", required=True, help=f"samples and any labels: {FILES}")
    parser.add_argument("--stream", action="store_true", help="the samples are consecutive: keep the state")
    add_json(parser)
    add_sample_format(parser)


def run(arguments: argparse.Namespace) -> None:
    from opq_embed.ir.sample_format import SampleFormat
    from opq_embed.report.tables import print_evaluation
    from opq_embed.run.evaluate import evaluate

    format = SampleFormat.of(vars(arguments))
    with progress_bars() as progress:
        evaluation = evaluate(arguments.folder, arguments.data, arguments.stream, progress, format)
    (print_json if arguments.json else print_evaluation)(evaluation)
