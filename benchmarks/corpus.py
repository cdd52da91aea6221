"""Other people's models, end to end: the table in docs/models.md.

Each model in FOLDER is compiled in both arithmetics and verified on the host and in QEMU, and its C is
compared with LiteRT or onnxruntime on a stream of seeded random inputs. Needs the `test` extra.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import opq_embed
from opq_embed.readers import MODEL_SUFFIXES
from opq_embed.target.board import find_board

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from source_checks import SourceCheck


def row(path: Path, board: str) -> str:
    check, cells = SourceCheck(path), []
    for arithmetic in ("float", "fixed"):
        with tempfile.TemporaryDirectory() as folder:
            error = check.compiled_error(arithmetic, Path(folder) / "out", (None, find_board(board)))
        cells.append(f"{error:.1f} steps" if check.is_quantized else f"{error:.1e}")
    return f"| `{path.name}` | {len(check.graph.nodes)} | {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--board", default="cortex-m4f")
    parser.add_argument("--only", default="*", help="a pattern of file names")
    arguments = parser.parse_args()
    print("| Model | Nodes | Float, `--bits 32` | Fixed, 8 bits |\n| --- | --- | --- | --- |")
    failures = 0
    for path in sorted(arguments.folder.glob(arguments.only)):
        if path.suffix in MODEL_SUFFIXES:
            try:
                print(row(path, arguments.board), flush=True)
            except opq_embed.OpqError as error:
                print(f"| `{path.name}` | failed: {error} |", flush=True)
                failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
