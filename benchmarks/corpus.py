"""Other people's models, end to end: the table in docs/models.md.

Each model in FOLDER is compiled in both arithmetics and verified on the host and in QEMU, and its C is
compared with LiteRT or onnxruntime on a stream of seeded random inputs. Needs the `test` extra.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import opq_embed
from opq_embed.readers import MODEL_SUFFIXES
from opq_embed.run.verify import verify_folder
from opq_embed.target.board import find_board

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from source_models import distance, random_runs, read, run_source

RUNS = 8
SAMPLES = 24


def row(path: Path, board: str) -> str:
    graph = read(path, stream=True)
    runs = random_runs(graph, RUNS)
    expected = run_source(path, runs)
    is_quantized = graph.tensors[graph.inputs[0]].source_encoding is not None
    samples = [np.stack(arrays) for arrays in zip(*random_runs(graph, SAMPLES, seed=1), strict=True)]
    fixed = {} if is_quantized else {"bits": 8, "calibration": samples}
    errors = []
    for options in ({"bits": 32}, fixed):
        with tempfile.TemporaryDirectory() as folder:
            model = opq_embed.compile(
                path, Path(folder) / "out", check=False, stream=bool(graph.states), **options
            )
            for place in (None, find_board(board)):
                verify_folder(model.folder, place)
            errors.append(distance(graph, [model.run(inputs) for inputs in runs], expected))
    cells = [f"{error:.1f} steps" if is_quantized else f"{error:.1e}" for error in errors]
    return f"| `{path.name}` | {len(graph.nodes)} | {' | '.join(cells)} |"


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
