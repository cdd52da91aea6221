"""Follow a page of the manual as a reader would, in the current folder.

Each `sh` block is run, and each block that comes after a line ending in "as `FILE`:" is saved as that file.
"""

import argparse
import re
import subprocess
from pathlib import Path

BLOCK = re.compile(r"(?:as `(?P<file>[^`]+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S)


def follow(page: str, skipped_headings: list[str]) -> None:
    for section in re.split(r"^(?=## )", page, flags=re.M):
        if any(section.startswith(f"## {heading}") for heading in skipped_headings):
            continue
        for block in BLOCK.finditer(section):
            if block["file"]:
                Path(block["file"]).parent.mkdir(parents=True, exist_ok=True)
                Path(block["file"]).write_text(block["text"], "utf-8")
            elif block["language"] == "sh":
                # `set -e` alone would overlook a failure in the middle of an && chain.
                for command in re.split(r"(?<![\\&|])\n", block["text"].strip()):
                    print(f"$ {command}", flush=True)
                    subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument(
        "--skip", action="append", default=[], metavar="HEADING", help="a section to leave out"
    )
    arguments = parser.parse_args()
    follow(arguments.page.read_text("utf-8"), arguments.skip)
