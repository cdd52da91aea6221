"""Modelled cycles for each multiplication of two stacked recurrent layers, as a Markdown table.

    python benchmarks/recurrent.py [--bits N ...] [--units N ...] [--steps N ...] [--board NAME ...]

Everything counts: input projections, gates and the copying of state. With one step, the model keeps its state
between runs. Weights and samples are Gaussian.
"""

import argparse
import itertools

import numpy as np

from opq_embed.backend.lower import lower
from opq_embed.fit import fit
from opq_embed.ir.builder import Builder
from opq_embed.ops.conv import Conv
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.ops.reshape import Reshape
from opq_embed.options import Options
from opq_embed.readers.samples import read_samples
from opq_embed.run.profile import profile_program
from opq_embed.target.board import find_board

BOARDS = ["cortex-m4f", "cortex-m0plus", "rv32imc", "cortex-m55"]


def stacked(kind, units, steps):
    random, builder = np.random.default_rng(0), Builder()
    rows, zeros = (4 if kind is Lstm else 3) * units, np.zeros((1, units), np.float32)

    def parameters():
        return random.normal(0, units**-0.5, (rows, units)).astype(np.float32), np.zeros(rows, np.float32)

    x = builder.input("x", (steps, 1, units))
    for _ in range(2):
        states = [
            builder.state("state", zeros) if steps == 1 else builder.constant(zeros)
            for _ in range(kind.states)
        ]
        builder.add(kind(*parameters()), builder.add(Conv(*parameters()), x), *states)
        x, *cell = builder.nodes[-1].outputs
        if steps == 1:
            for state, value in zip(states, [builder.add(Reshape((1, units)), x), *cell], strict=True):
                builder.assign(state, value)
    graph = builder.finish(x)
    return graph, read_samples(random.normal(size=(32, steps, 1, units)), graph)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--bits", type=int, nargs="+", default=[None], help="by default, the compiler chooses"
    )
    parser.add_argument("--units", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--arithmetic", default="fixed")
    parser.add_argument("--board", nargs="+", default=BOARDS)
    arguments = parser.parse_args()
    print("| Layers | Units | Steps | Bits |", " | ".join(arguments.board), "|")
    print("| --- " * (4 + len(arguments.board)) + "|")
    for kind, units, steps, bits in itertools.product(
        (Lstm, Gru), arguments.units, arguments.steps, arguments.bits
    ):
        options = Options(bits=bits, arithmetic=arguments.arithmetic, stream=steps == 1)
        fitted, figures = fit(*stacked(kind, units, steps), options, None), []
        for board in arguments.board:
            program = lower(fitted.graph, fitted.plan, find_board(board).core)
            cycles = profile_program(program, board).cycles
            figures.append(f"{cycles / sum(call.macs for call in program.calls):.2f}")
        widths = ", ".join(map(str, sorted({layer.matrix.bits for layer in fitted.plan.weights.values()})))
        print(f"| {kind.__name__.upper()} | {units} | {steps} | {widths} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
