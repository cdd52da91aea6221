"""opq-embed cmake"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "include() it to get the function opq_embed_add_library."


def run(arguments: argparse.Namespace) -> None:
    from importlib import resources

    print(Path(str(resources.files("opq_embed.templates")), "project", "opq-embed.cmake").as_posix())
