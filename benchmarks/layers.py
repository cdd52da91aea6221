"""Modelled cycles for each multiplication of single layers of many shapes, as a Markdown table.

    python benchmarks/layers.py [--bits N] [--arithmetic float] [--board NAME ...] [--flag=-Os]

Weights and samples are Gaussian, and each layer goes through the whole compiler on its own.
In fixed point, its input and output are int8.
"""

import argparse
from dataclasses import replace

import numpy as np

from opq_embed.backend.schedule import schedule
from opq_embed.fit import fit
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.options import Options
from opq_embed.readers.samples import read_samples
from opq_embed.run.profile import profile_program
from opq_embed.target.board import find_board

BOARDS = ["cortex-m4f", "cortex-m0plus", "rv32imc", "cortex-m55"]
# Image, window, stride, and output channels: None for a depthwise layer.
LAYERS = [
    ((32, 32, 16), (3, 3), 1, 16),
    ((16, 16, 32), (3, 3), 2, 64),
    ((28, 28, 1), (3, 3), 1, 8),
    ((28, 28, 1), (5, 5), 1, 6),
    ((64, 64, 3), (3, 3), 2, 10),
    ((14, 14, 10), (5, 5), 1, 37),
    ((13, 13, 37), (3, 3), 1, 10),
    ((3, 3, 64), (3, 3), 1, 64),
    ((1, 128, 3), (1, 9), 1, 16),
    ((1, 64, 32), (1, 5), 1, 32),
    ((24, 24, 8), (1, 1), 1, 16),
    ((12, 12, 37), (1, 1), 1, 3),
    ((10, 10, 96), (1, 1), 1, 96),
    ((1, 1, 256), (1, 1), 1, 128),
    ((1, 1, 37), (1, 1), 1, 10),
    ((24, 24, 32), (3, 3), 1, None),
    ((24, 24, 10), (3, 3), 2, None),
    ((4, 4, 128), (3, 3), 1, None),
    ((14, 14, 37), (5, 5), 1, None),
    ((1, 50, 64), (1, 9), 1, None),
]


def fitted_layer(image, size, stride, rows, options):
    random = np.random.default_rng(0)
    padding = size[0] // 2, size[1] // 2
    window = Window(size, (stride, stride), (1, 1), padding, padding)
    shape = (image[2], window.taps) if rows is None else (rows, window.taps * image[2])
    weights, bias = random.normal(size=shape).astype(np.float32), np.zeros(shape[0], np.float32)
    builder = Builder()
    op = (Depthwise if rows is None else Conv)(weights, bias, window)
    graph = builder.finish(builder.add(op, builder.input("x", (1, *image)), limits=(0, np.inf)))
    fitted = fit(graph, read_samples(random.normal(size=(16, *image)), graph), options, None)
    # Alone, a layer is a regressor, which the defaults may give int16.
    encodings = {name: Encoding.spanning(*each.storable) for name, each in fitted.plan.encodings.items()}
    return replace(fitted, plan=replace(fitted.plan, encodings=encodings))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--bits", type=int, default=4)
    parser.add_argument("--arithmetic", default="fixed")
    parser.add_argument("--board", nargs="+", default=BOARDS)
    parser.add_argument("--flag", action="append", default=[])
    arguments = parser.parse_args()
    options = Options(bits=arguments.bits, arithmetic=arguments.arithmetic)
    print("| Input | Window | Outputs |", " | ".join(arguments.board), "|")
    print("| --- " * (3 + len(arguments.board)) + "|")
    for image, size, stride, rows in LAYERS:
        fitted, figures = fitted_layer(image, size, stride, rows, options), []
        for board in arguments.board:
            program = schedule(fitted.graph, fitted.plan, find_board(board).core).program
            cycles = profile_program(program, board, flags=arguments.flag).cycles
            figures.append(f"{cycles / sum(call.macs for call in program.calls):.2f}")
        window = "x".join(map(str, size)) + (f", stride {stride}" if stride > 1 else "")
        print("|", " | ".join(["x".join(map(str, image)), window, str(rows or "depthwise"), *figures]), "|")


if __name__ == "__main__":
    main()
