"""Modelled cycles an element, and bytes of code, for the layers without a convolution.

Prints the tables of docs/arithmetic.md. It needs the cross compilers and QEMU.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from opq_embed.backend.lower import lower
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Limits, Op, Shape, WeightedOp
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.ir.window import Window
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.divide import Divide
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.normalize import Normalize
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.spectrogram import Logarithm, Spectrogram
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.run.profile import profile_program
from opq_embed.target.board import find_board

BOARDS = "cortex-m4f", "cortex-m0plus", "rv32imc", "cortex-m55"
IMAGE = 1, 12, 12, 32


def log_mel(length: int, bands: int) -> Spectrogram:
    """Frames do not overlap, so the cost of a frame is `length` times that of an element."""
    edges, bins = np.geomspace(1, length // 2, bands + 2), np.arange(length // 2 + 1)
    bank = np.array([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(bands)], np.float32)
    window, taper = Window((1, length), (1, length)), np.hanning(length).astype(np.float32)
    return Spectrogram(window, taper, length, power=2, bank=bank, logarithm=Logarithm(offset=1e-6))


def layers() -> tuple[Graph, dict[str, str]]:
    """Independent layers, and the integer type of each tensor."""
    builder, types, random = Builder(), {}, np.random.default_rng(0)

    def add(name: str, op: Op, *shapes: Shape, type: str = "int8", limits: Limits = UNLIMITED) -> None:
        # Twice, or the compiler would fold one layer's constants into the kernel.
        for _ in range(2):
            builder.add(op, *(builder.input("x", shape) for shape in shapes), name=name, limits=limits)
            types.update(dict.fromkeys(builder.nodes[-1].inputs + builder.nodes[-1].outputs, type))

    def recurrent(rows: int, units: int) -> tuple[np.ndarray, np.ndarray]:
        return random.normal(0, 0.2, (rows, units)).astype(np.float32), np.zeros(rows, np.float32)

    add("add", Binary("add"), IMAGE, IMAGE)
    add("add, int16", Binary("add"), (512,), (512,), type="int16")
    add("multiply by channel", Binary("multiply"), IMAGE, IMAGE[-1:])
    add("ReLU", Unary("identity"), IMAGE, limits=(0, math.inf))
    add("sigmoid", Unary("sigmoid"), IMAGE)
    add("tanh, int16", Unary("tanh"), (1024,), type="int16")
    add("max pool 2x2", Pool("max", Window((2, 2), (2, 2))), IMAGE)
    add("max pool 2x2, 10 channels", Pool("max", Window((2, 2), (2, 2))), (1, 12, 12, 10))
    add("max pool 3x3, stride 2, padded", Pool("max", Window((3, 3), (2, 2), after=(1, 1))), IMAGE)
    add("average pool 2x2", Pool("average", Window((2, 2), (2, 2))), IMAGE)
    add("global average 8x8", Pool("average", Window((8, 8))), (1, 8, 8, 64))
    add("channels first to last", View((1024, 3), (1, 1024)), (3, 1024))
    add("concatenate channels", Concat(-1), (64, 32), (64, 32))
    add("pad", Pad((0, 1, 1, 0), (0, 1, 1, 0)), (1, 16, 16, 8))
    add("softmax of 12", Softmax(), (12,))
    add("softmax of 49 rows of 49", Softmax(), (49, 49))
    add("the same, int16", Softmax(), (49, 49), type="int16")
    add("product, 49x16 by 16x49", MatMul(16, transposes_b=True), (49, 16), (49, 16))
    add("product, 49x49 by 49x16", MatMul(49), (49, 49), (49, 16))
    norm = Normalize(np.ones(64, np.float32), np.zeros(64, np.float32), centres=True, epsilon=1e-5)
    add("layer normalization of 64", norm, (49, 64))
    add("divide", Divide(), (512,), (512,))
    add("log, int16", Unary("log"), (512,), type="int16")
    add("32 log-mel bands of 256 samples", log_mel(256, 32), (1, 1, 1024, 1), type="int16")
    add("40 log-mel bands of 400 samples", log_mel(400, 40), (1, 1, 1600, 1), type="int16")
    add("argmax of 100", ArgMax(), (100,))
    add("LSTM, 16 units, 20 steps", Lstm(*recurrent(64, 16)), (20, 1, 64), (1, 16), (1, 16), type="int16")
    add("GRU, 64 units, 1 step", Gru(*recurrent(192, 64)), (1, 1, 192), (1, 64), type="int16")
    return builder.finish([node.outputs[0] for node in builder.nodes]), types


def plan(graph: Graph, types: dict[str, str], arithmetic: str) -> Plan:
    weights = {
        node.name: LayerWeights(quantize_matrix(node.op.weights, Recipe(4), limit=127), node.op.bias)
        for node in graph.nodes
        if isinstance(node.op, WeightedOp)
    }
    random, encodings = np.random.default_rng(0), {}
    for node in graph.nodes:
        for name in node.inputs + node.outputs:
            reach = 8 if name in node.outputs and isinstance(node.op, Binary) else 4
            encodings[name] = Encoding.spanning(*random.uniform(0.8, 1, 2) * [-reach, reach], types[name])
        if node.op.moves_values or node.op == Unary("identity"):
            encodings.update(dict.fromkeys(node.inputs + node.outputs, encodings[node.inputs[0]]))
    return Plan(arithmetic, weights, encodings if arithmetic == "fixed" else {})


def measure(board: str, arithmetic: str, flags: list[str]) -> dict[str, tuple[float, int]]:
    """By layer: cycles for each input element or each use of a weight, and the bytes of its functions."""
    graph, types = layers()
    program = lower(graph, plan(graph, types, arithmetic), find_board(board).core)
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "layers.elf")
        calls = profile_program(program, board, flags=flags, keep=image).calls
        with image.open("rb") as file:
            symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
            sizes = {symbol.name: symbol["st_size"] for symbol in symbols if symbol.name.startswith("opq_")}
    costs = {}
    for node in graph.nodes[::2]:
        own = [call for call in calls if call.layer == node.name]
        read = node.inputs if isinstance(node.op, Concat) else node.inputs[:1]
        work = own[0].macs or sum(graph.tensors[name].size for name in read)
        code = sum(sizes.get(function, 0) for function in {name for call in own for name in call.functions})
        costs[node.name] = sum(call.cycles or 0 for call in own) / work, code
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arithmetic", choices=("fixed", "float"), default="fixed")
    parser.add_argument("--boards", nargs="+", default=BOARDS)
    parser.add_argument("--optimize", default="2", help="what follows -O")
    options = parser.parse_args()
    columns = [measure(board, options.arithmetic, [f"-O{options.optimize}"]) for board in options.boards]
    print("| Layer |", " | ".join(options.boards), "|")
    print("| --- " * (len(columns) + 1) + "|")
    for layer in columns[0]:
        print(f"| {layer} |", " | ".join("{:.1f} ({} B)".format(*costs[layer]) for costs in columns), "|")


if __name__ == "__main__":
    main()
