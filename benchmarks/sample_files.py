"""Time and peak memory of `opq-embed compile` on large sets of samples. Needs a Unix."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import soundfile
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

RANDOM = np.random.default_rng(0)
CLASSES = 4


def write_model(path: Path, shape: tuple[int, ...], convolutions: int) -> None:
    """A classifier with random weights, whose convolutions each halve every axis."""
    nodes, weights, channels, axes = [], [], shape[0], len(shape) - 1

    def add(op: str, filters: tuple[int, ...] = (), **attributes: object) -> None:
        inputs = [f"t{len(nodes)}"]
        if filters:
            values = RANDOM.normal(0, (2 / np.prod(filters[1:])) ** 0.5, filters).astype(np.float32)
            weights.append(numpy_helper.from_array(values, f"w{len(nodes)}"))
            inputs.append(weights[-1].name)
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes) + 1}"], **attributes))

    for width in range(8, 8 * convolutions + 1, 8):
        add("Conv", (width, channels, *[3] * axes), strides=[2] * axes)
        add("Relu")
        channels = width
    add("GlobalAveragePool" if axes else "Identity")
    add("Flatten")
    add("Gemm", (CLASSES, channels), transB=1)
    add("Softmax")
    ports = (("t0", [1, *shape]), (f"t{len(nodes)}", [1, CLASSES]))
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, each)] for name, each in ports)
    graph = helper.make_graph(nodes, "net", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def images(folder: Path, share: float) -> list[str]:
    """10,000 JPEG files of 320 by 240, for an input of 160 by 160: 3.1 GB as float32."""
    write_model(folder / "net.onnx", (3, 160, 160), 4)
    for index in range(int(10_000 * share)):
        (path := folder / "samples" / f"class{index % CLASSES}").mkdir(parents=True, exist_ok=True)
        patches = Image.fromarray(RANDOM.integers(0, 256, (6, 8, 3), np.uint8))
        patches.resize((320, 240), Image.Resampling.NEAREST).save(path / f"{index}.jpg")
    return ["samples", "--pixels", "-1:1"]


def table(folder: Path, share: float) -> list[str]:
    """A million rows of 12 numbers and a label, each a sample."""
    write_model(folder / "net.onnx", (12,), 0)
    with (folder / "samples.csv").open("w") as file:
        file.write(",".join([*(f"sensor{index}" for index in range(12)), "label"]) + "\n")
        for index in range(int(1000 * share)):
            np.savetxt(file, RANDOM.normal(size=(1000, 12)), "%.5f," * 12 + f"class{index % CLASSES}")
    return ["samples.csv"]


def sounds(folder: Path, share: float) -> list[str]:
    """10,000 WAV files of a second at 16 kHz."""
    write_model(folder / "net.onnx", (1, 16_000), 4)
    (folder / "samples").mkdir()
    for index in range(int(10_000 * share)):
        clip = RANDOM.normal(0, RANDOM.uniform(0.01, 0.2), 16_000).clip(-1, 1)
        soundfile.write(folder / "samples" / f"{index}.wav", clip, 16_000)
    return ["samples", "--sample-rate", "16000", "--full-scale", "1"]


def main() -> None:
    kinds = {each.__name__: each for each in (images, table, sounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=kinds, action="append")
    parser.add_argument("--share", type=float, default=1, help="of the usual number of samples")
    arguments = parser.parse_args()
    for kind in arguments.kind or kinds:
        with tempfile.TemporaryDirectory() as scratch:
            samples = kinds[kind](Path(scratch), arguments.share)
            command = [sys.executable, "-m", "opq_embed", "compile", "net.onnx", "-o", "out", "--calibration"]
            start = time.perf_counter()
            child = subprocess.Popen([*command, *samples], cwd=scratch, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            wall = time.perf_counter() - start
        if status:
            sys.exit(f"compile failed on the {kind}")
        cpu = usage.ru_utime + usage.ru_stime
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{kind}: {wall:.0f} s, {cpu:.0f} s of CPU, {peak / 1e9:.2f} GB at most")


if __name__ == "__main__":
    main()
