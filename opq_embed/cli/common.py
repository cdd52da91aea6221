"""What several commands share."""

import argparse
import json
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a folder that compile wrote")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))
