"""The manual's tables: cycles, flash, RAM and top-1 of the MLPerf Tiny models, beside CMSIS-NN int8.

FOLDER holds MODEL.tflite and MODEL_calibration.npz, and MODEL_test.npz where there are labels.
Every figure of a row comes from one output folder, through the `opq-embed` commands.
"""

import argparse
import csv
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import opq_embed

MODELS = ("ad", "kws", "resnet", "sww", "vww")
BOARDS = ("cortex-m4f", "cortex-m0plus", "rv32imc", "cortex-m55")
PEER = Path(__file__).with_name("cmsis-nn.csv")


def command(*words: object) -> dict:
    done = subprocess.run(
        [sys.executable, "-m", "opq_embed", *map(str, words), "--json"], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(f"failed: {shlex.join(done.args)}")
    return json.loads(done.stdout)


def measure(data: Path, model: str, board: str, options: list[str], scratch: Path) -> dict:
    folder, samples = scratch / f"{model}-{board}", data / f"{model}_calibration.npz"
    started = time.monotonic()
    command(
        "compile",
        data / f"{model}.tflite",
        "--calibration",
        samples,
        "--board",
        board,
        "-o",
        folder,
        *options,
    )
    row = {"model": model, "board": board, "seconds": round(time.monotonic() - started, 1), "top1": None}
    profile = command("profile", folder, "--data", samples)
    row |= {key: profile[key] for key in ("instructions", "cycles", "flash", "ram")}
    if (test := data / f"{model}_test.npz").exists():
        with np.load(test) as arrays:
            (scores,) = opq_embed.load(folder).run_batch([arrays["x"]])
            row["top1"] = 100 * float(np.mean(scores.reshape(len(scores), -1).argmax(1) == arrays["y"]))
    return row


def beside_peer(row: dict) -> dict:
    lines = [line for line in PEER.read_text("utf-8").splitlines() if not line.startswith("#")]
    peer = next(p for p in csv.DictReader(lines) if (p["board"], p["model"]) == (row["board"], row["model"]))
    return row | {
        "faster": int(peer["cycles"]) / row["cycles"],
        "smaller": int(peer["flash"]) / row["flash"],
        "leaner": int(peer["ram"]) / row["ram"],
    }


def print_table(board: str, rows: list[dict]) -> None:
    print(f"\n{board}\n")
    print("| Model | Cycles | Faster | Flash | Smaller | RAM | Leaner | Top-1 | Compile, s |")
    print("| --- |" + " ---: |" * 8)
    for row in rows:
        top1 = "" if row["top1"] is None else f"{row['top1']:.2f}"
        print(
            "| {model} | {cycles:,} | {faster:.2f}x | {flash:,} | {smaller:.2f}x | "
            "{ram:,} | {leaner:.2f}x | {0} | {seconds} |".format(top1, **row)
        )
    keys = "faster", "smaller", "leaner"
    for label, some in (
        ("Geometric mean", rows),
        ("Without vww", [row for row in rows if row["model"] != "vww"]),
    ):
        if some:
            means = (statistics.geometric_mean(row[key] for row in some) for key in keys)
            print(f"| {label} |" + "".join(f" | {mean:.2f}x |" for mean in means) + " | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--board", nargs="+", choices=BOARDS, default=BOARDS)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--options", default="", help="more for compile, as in --options='--bits 3'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="1 gives true compile times")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    options = shlex.split(arguments.options)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [
            pool.submit(measure, arguments.folder, model, board, options, Path(scratch))
            for board in arguments.board
            for model in arguments.model
        ]
        rows = [beside_peer(job.result()) for job in jobs]
    if arguments.json:
        print(json.dumps(rows, indent=1))
        return
    for board in arguments.board:
        print_table(board, [row for row in rows if row["board"] == board])


if __name__ == "__main__":
    main()
