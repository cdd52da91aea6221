"""One tester for every operator without a convolution: many independent cases make one program."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.backend import arena
from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.execute import run_graph
from opq_embed.ir.graph import UNLIMITED, Op, WeightedOp
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.ops.embedding import Embedding
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.run.harness import noise_inputs

SAMPLES = 6


@dataclass(frozen=True, eq=False)
class Case:
    op: Op
    inputs: list  # a shape, or an array for a constant
    types: str = "bb"  # of the inputs and then the outputs: b is int8, h int16, and = the first's encoding
    steps: tuple = (0.6, 4.0)  # how far an int8 and an int16 output may be from the float meaning
    spread: float = 4.0  # inputs span a random part of [-spread, spread]
    is_positive: bool = False  # inputs start at zero
    limits: tuple = UNLIMITED
    coverage: float = 0.9  # how much of an output's range its encoding holds
    recipe: Recipe | None = None
    level_limit: int | None = None

    def __str__(self):
        shapes = [getattr(each, "shape", each) for each in self.inputs]
        return f"{' '.join(str(self.op).split())[:150]} on {shapes} as {self.types} within {self.limits}"


def mixes(count):
    return ["".join(types) for types in itertools.product("bh", repeat=count)]


def each_mix(case):
    return [replace(case, types=types) for types in mixes(len(case.types))]


class Bench:
    """The cases side by side, each with inputs of its own."""

    def __init__(self, cases, arithmetic, core="cortex-m4f", seed=0):
        self.random, self.is_float = np.random.default_rng(seed), arithmetic == "float"
        self.builder, self.encodings, self.weights, self.cases = Builder(), {}, {}, {}
        for case in cases:
            self._add(case)
        self.graph = self.builder.finish(list(self.cases))
        plan = Plan(arithmetic, self.weights, {} if self.is_float else self.encodings)
        self.program = lower(self.graph, plan, core)
        self.inputs = noise_inputs(self.program, SAMPLES)
        for index, port in enumerate(self.program.inputs):
            case = self.cases[self.graph.readers[port.name][0].outputs[0]]
            if case.is_positive and self.is_float:
                self.inputs[index] = np.maximum(self.inputs[index], 0)
            elif isinstance(case.op, Embedding) and not self.is_float:
                self.inputs[index][::2] //= 2000  # mostly within the table

    def _add(self, case):
        op, names, types, samples = case.op, [], iter(case.types), []
        if isinstance(op, WeightedOp) and (case.recipe or not self.is_float):
            matrix = quantize_matrix(op.weights, case.recipe or Recipe(8), limit=case.level_limit)
            op = replace(op, weights=matrix.dequantize())
            self.weights[f"case{len(self.builder.nodes)}"] = LayerWeights(matrix, op.bias)
        required = op.required_encodings(*(getattr(each, "shape", each) for each in case.inputs))
        for given in case.inputs:
            letter = next(types)
            if isinstance(given, np.ndarray):
                names.append(self.builder.constant(given))
                samples.append(np.broadcast_to(given, (32, *given.shape)))
                continue
            names.append(self.builder.input("x", given))
            low, high = self.random.uniform(0.3, 1, 2) * case.spread * [-(self.random.random() < 0.8), 1]
            low *= not case.is_positive
            wanted = required.get(len(names) - 1)
            chosen = self._encoding(letter, low, high, names[0])
            self.encodings[names[-1]] = wanted if isinstance(wanted, Encoding) else chosen
            samples.append(self.random.uniform(*chosen.storable, (32, *given)))
        self.builder.add(op, *names, name=f"case{len(self.builder.nodes)}", limits=case.limits)
        for position, (name, y) in enumerate(
            zip(self.builder.nodes[-1].outputs, op.run(*samples), strict=True)
        ):
            low, high = np.percentile(y[np.isfinite(y)], [0, 100]) * case.coverage
            wanted = required.get(len(names) + position)
            chosen = self._encoding(next(types), low, high, names[0])
            self.encodings[name], self.cases[name] = wanted if isinstance(wanted, Encoding) else chosen, case

    def _encoding(self, letter, low, high, first):
        if letter == "=":
            return self.encodings[first]
        return Encoding.spanning(float(low), float(high), {"b": "int8", "h": "int16"}[letter])

    def errors(self):
        """For each output: its case, its encoding, and the reference's greatest error in steps, or in float
        relative to the output's size."""
        real = [
            x
            if port.encoding == FLOAT
            else (x.astype(np.float64) - port.encoding.zero_point) * port.encoding.scale
            for port, x in zip(self.program.inputs, self.inputs, strict=True)
        ]
        expected, _ = run_graph(self.graph, real)
        found = Reference(self.program, SAMPLES).run(self.inputs)
        for port, wanted, stored in zip(self.program.outputs, expected, found, strict=True):
            encoding = port.encoding
            wanted, got = np.clip(wanted, *encoding.storable), encoding.decode(stored)
            if not encoding.is_float:  # which may give anything for 0 / 0
                wanted = np.where(np.isnan(wanted), got, wanted)
            unit = (
                max(np.abs(wanted[np.isfinite(wanted)]).max(), 1e-6) if encoding.is_float else encoding.scale
            )
            error = np.abs(np.subtract(got, wanted, where=got != wanted, out=np.zeros_like(got))).max()
            yield self.cases[port.name], encoding, error / unit

    def check_meaning(self):
        wrong = [
            f"{case}: off by {error:.3g}"
            for case, encoding, error in self.errors()
            if not error <= (3e-6 if encoding.is_float else case.steps[encoding.type == "int16"])
        ]
        assert not wrong, "\n".join(wrong)

    def tightest_program(self):
        """With each output overlapping an input as far as its kernel claims to allow."""
        program, buffers, top = self.program, {}, 0
        pairs = {call.overlaps[0][0]: call.overlaps[0][1:] for call in program.calls if call.overlaps}

        def put(name, offset):
            buffers[name] = replace(program.buffers[name], offset=offset)
            return offset + buffers[name].size

        for output, (source, lead) in pairs.items():
            top = max(put(output, top), put(source, top + arena.whole_words(lead)))
        for name in program.buffers:
            top = top if name in buffers else put(name, top)
        return replace(program, buffers=buffers, arena_bytes=top + arena.OVERREAD_BYTES)
