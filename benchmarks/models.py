"""Cycles, flash and RAM of many models in one table, to find the slow paths.

Each PATH is a model or an output folder. A quantized model is compiled at default settings, and a float model
with 4 bits and seeded random samples. Compile first any model that needs other options.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from mlperf import command

import opq_embed
from opq_embed.errors import InputError
from opq_embed.readers import MODEL_SUFFIXES, read_model

SAMPLES = 64  # with fewer, a model that gives values takes int16 for headroom


def options_for(source: Path, scratch: Path) -> list[object]:
    graph, made_up = read_model(source), scratch / "samples.npz"
    if any(tensor.source_encoding and tensor.constant is None for tensor in graph.tensors.values()):
        return []
    random = np.random.default_rng(0)
    np.savez(
        made_up,
        **{name: random.uniform(0, 1, (SAMPLES, *graph.tensors[name].shape)) for name in graph.inputs},
    )
    return ["--calibration", made_up, "--bits", 4]


def compiled(source: Path, core: str, scratch: Path) -> Path:
    board, folder = scratch / "board.toml", scratch / "out"
    board.write_text(f'core = {json.dumps(core)}\nflash = "64M"\nram = "64M"\n', "utf-8")
    command("compile", source, "--board", board, "--no-check", "-o", folder, *options_for(source, scratch))
    return folder


def row(path: Path, core: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = path if path.is_dir() else compiled(path, core, Path(scratch))
        summary, profile = opq_embed.load(folder).summary, command("profile", folder)
    cycles, macs = profile["cycles"], profile["macs"]
    general = sum(layer["cycles"] for layer in profile["layers"] if "general" in layer["kernel"])
    return (
        f"| {path.stem} | {summary['arithmetic']}, {summary['mean_bits']:.1f} | {macs:,} | {cycles:,} | "
        f"{cycles / max(macs, 1):.2f} | {general / cycles:.0%} | {profile['flash']:,} | {profile['ram']:,} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+")
    parser.add_argument("--core", default="cortex-m4f")
    arguments = parser.parse_args()
    print("| Model | Arithmetic, bits | MACs | Cycles | A MAC | In general kernels | Flash | RAM |")
    print("| --- | --- |" + " ---: |" * 6)
    for path in arguments.paths:
        if path.is_dir() or path.suffix in MODEL_SUFFIXES:
            try:
                print(row(path, arguments.core), flush=True)
            except (SystemExit, InputError) as error:
                print(f"| {path.stem} | {error} |", flush=True)


if __name__ == "__main__":
    main()
