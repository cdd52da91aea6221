"""Halve and double each number of opq_embed/fit/policy.py, and see what becomes of some models.

Each FOLDER holds a model.onnx or model.tflite, test.npz and perhaps calibration.npz. A number that changes no
plan should go. Noise is that of the simulated plan on the test inputs, against the float model.
"""

import argparse
import hashlib
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opq_embed.fit import fit, policy
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.options import Options
from opq_embed.passes import optimize
from opq_embed.readers import read_model
from opq_embed.readers.samples import read_samples

NUMBERS = {name: value for name, value in vars(policy).items() if name.isupper()}
asked: set[str] = set()


class Watched(ModuleType):
    """So that a model is fitted again only for the numbers that its fit reads."""

    def __getattribute__(self, name: str) -> Any:
        asked.add(name)
        return super().__getattribute__(name)


class Outcome(NamedTuple):
    digest: bytes
    bits: float
    noise: float


def outcome(folder: Path) -> Outcome:
    graph, samples = optimize(read_model(next(folder.glob("model.*")))), folder / "calibration.npz"
    fitted = fit(graph, read_samples(samples, graph) if samples.exists() else None, Options(), lambda *_: 0)
    plan, test = fitted.plan, np.load(folder / "test.npz")["x"][:512].astype(np.float32)
    others = [np.zeros((len(test), *shape), np.float32) for shape in graph.shapes(graph.inputs[1:])]
    runs, output = (
        Runs([[test.reshape(-1, *graph.tensors[graph.inputs[0]].shape), *others]]),
        graph.outputs[-1],
    )
    exact = Simulation(graph).run(runs, [output])[output]
    rough = Simulation(fitted.graph, plan.weights, plan.encodings).run(runs, [output])[output]
    weights = b"".join(each.matrix.dequantize().tobytes() for each in plan.weights.values())
    digest = hashlib.sha256(weights + repr(plan.encodings).encode()).digest()
    return Outcome(
        digest, fitted.summary["mean_bits"], float(np.std(rough - exact)) + 1e-7 * float(exact.std())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", choices=NUMBERS, default=list(NUMBERS))
    arguments = parser.parse_args()
    policy.__class__, usual, read = Watched, {}, {}
    for folder in arguments.folders:
        asked.clear()
        usual[folder], read[folder] = outcome(folder), set(asked)
    print("| Number | Times | Plans changed | Bits, mean | Noise, worst |\n| --- | --- | --- | --- | --- |")
    for name in arguments.only:
        for factor in (0.5, 2):
            setattr(policy, name, type(NUMBERS[name])(NUMBERS[name] * factor))
            pairs = [(usual[each], outcome(each) if name in read[each] else usual[each]) for each in usual]
            changed = sum(old.digest != new.digest for old, new in pairs)
            bits, noise = (
                np.mean([new.bits / old.bits for old, new in pairs]),
                max(new.noise / old.noise for old, new in pairs),
            )
            print(
                f"| {name} | {factor} | {changed} of {len(pairs)} | {bits:.3f}x | {noise:.2f}x |", flush=True
            )
        setattr(policy, name, NUMBERS[name])


if __name__ == "__main__":
    main()
