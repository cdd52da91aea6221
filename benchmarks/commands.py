"""Time every command on a tiny model, and on one about ten times the size of MLPerf Tiny's largest."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# Image size, then (channels, stride) for each 3x3 convolution, then the width of a dense layer.
SIZES = {
    "tiny": (8, [(4, 2)], 8),
    "large": (64, [(32, 1), (48, 2), (64, 1), (96, 2), (96, 1), (128, 2), (192, 1), (192, 2)], 640),
}
SAMPLES = 200
COMMANDS = (
    "--help",
    "boards",
    "runtime -o runtime",
    "compile net.onnx -o plain",
    "compile net.onnx --calibration x.npy --bits 4 -o four",
    "compile net.onnx --calibration x.npy --board cortex-m4f -o out",
    "verify out",
    "verify out --board cortex-m4f",
    "evaluate out --data x.npy",
    "profile out",
    "analyze net.npz",
    "compile net.npz --bits 4 -o tensors",
    "verify tensors",
)


def write_inputs(folder: Path, side: int, convolutions: list[tuple[int, int]], hidden: int) -> str:
    """A classifier with random weights, its tensors and samples; returns its size in words."""
    random = np.random.default_rng(0)
    np.save(folder / "x.npy", random.random((SAMPLES, 3, side, side), np.float32))
    image = helper.make_tensor_value_info("t0", TensorProto.FLOAT, [1, 3, side, side])
    nodes, weights, channels, macs = [], {}, 3, 0

    def add(op: str, shape: tuple[int, ...] = (), **attributes: object) -> None:
        inputs = [f"t{len(nodes)}"]
        if shape:
            inputs.append(f"w{len(nodes)}")
            weights[inputs[1]] = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes) + 1}"], **attributes))

    for width, stride in convolutions:
        add("Conv", (width, channels, 3, 3), strides=[stride] * 2, pads=[1] * 4)
        add("Relu")
        side //= stride
        macs, channels = macs + side * side * width * channels * 9, width
    add("Flatten")
    add("Gemm", (hidden, channels * side * side), transB=1)
    add("Relu")
    add("Gemm", (10, hidden), transB=1)
    add("Softmax")
    scores = helper.make_tensor_value_info(f"t{len(nodes)}", TensorProto.FLOAT, [1, 10])
    constants = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "net", [image], [scores], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "net.onnx")
    np.savez(folder / "net.npz", **weights)
    macs += hidden * (channels * side * side + 10)
    return f"{sum(values.size for values in weights.values()):,} weights, {macs:,} MACs"


def timed(command: str, folder: Path) -> str:
    """Wall seconds, and in brackets the CPU seconds of all its processes where the system reports them."""
    before, started = os.times(), time.monotonic()
    words = [sys.executable, "-m", "opq_embed", *command.split()]
    subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.monotonic() - started, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{wall:.2f} ({cpu:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    sizes = parser.parse_args().size
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, size) for size in sizes]
        for folder in folders:
            folder.mkdir()
        titles = [write_inputs(folder, *SIZES[folder.name]) for folder in folders]
        print(f"| Seconds: wall (CPU) | {' | '.join(titles)} |\n| --- |{' ---: |' * len(sizes)}")
        for command in COMMANDS:
            print(f"| `{command}` | {' | '.join(timed(command, folder) for folder in folders)} |", flush=True)


if __name__ == "__main__":
    main()
