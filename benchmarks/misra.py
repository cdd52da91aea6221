"""Count the departures of a model's C from MISRA C:2012, as cppcheck finds them, for docs/misra.md."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import opq_embed

ROOT = Path(__file__).parents[1]
CPPCHECK = [
    "cppcheck",
    "--addon=misra",
    "--std=c99",
    "--platform=arm32-wchar_t4",
    "--quiet",
    "--template={id}",
]


def joined(path: Path, seen: set[str]) -> str:
    """With its headers in place, as cppcheck applies some rules only to the file that it is given."""

    def included(match: re.Match[str]) -> str:
        is_new = match[1] not in seen
        seen.add(match[1])
        return joined(path.with_name(match[1]), seen) if is_new else ""

    return re.sub(r'^#include "(.+)"$', included, path.read_text("utf-8"), flags=re.M)


def departures(folder: Path) -> Counter[str]:
    source = folder / f"{opq_embed.load(folder).name}.c"
    command = [*CPPCHECK, "-D__GNUC__=12", "-DOPQ_PLAIN_C", source.name]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, source.name).write_text(joined(source, set()), "utf-8")
        found = subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True).stderr
    if re.search("^(preprocessor|syntax|internal)", found, re.M):
        raise SystemExit(f"cppcheck could not read {source.name}: {found}")
    return Counter(re.findall(r"^misra-c2012-([\d.]+)$", found, re.M))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="an output folder (default: the example's)")
    folder, example = parser.parse_args().folder, ROOT / "examples/digits"
    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:
            folder = Path(scratch)
            opq_embed.compile(
                example / "digits.onnx", folder, calibration=example / "calibration.npz", bits=4
            )
        counts = departures(folder)
    page = (ROOT / "docs/misra.md").read_text("utf-8")
    reasons = dict(re.findall(r"^\| ([\d.]+) \| [\d,]+ \| (.*) \|$", page, re.M))
    print("| Rule | Count | What the C does |\n| --- | ---: | --- |")
    for rule in sorted(counts, key=lambda rule: [*map(int, rule.split("."))]):
        print(f"| {rule} | {counts[rule]:,} | {reasons.get(rule, '(not on the page)')} |")


if __name__ == "__main__":
    main()
