"""Take someone else's model all the way to C, and compare that with its own runtime."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from source_models import distance, random_runs, read, run_ours, run_source

import opq_embed
from opq_embed.run.verify import verify_folder

# What a model's user would have to say.
CHOICES = {
    "sample_rate_input_int64.onnx": {"constants": {"sr": 16000}},
    "silero_vad_16k_op15.onnx": {"constants": {"sr": 16000}, "dimensions": {"sequence": 576}},
}
SAMPLES = 64  # with fewer, a regressor's int16 tensors give up bits to headroom


@dataclass
class SourceCheck:
    path: Path
    count: int = 8  # of runs, as one stream

    @cached_property
    def choices(self):
        return CHOICES.get(self.path.name, {})

    @cached_property
    def graph(self):
        return read(self.path, stream=True, **self.choices)

    @cached_property
    def runs(self):
        return self.drawn(self.count)

    def drawn(self, count, seed=0):
        are_whole = [self.graph.tensors[name].is_whole for name in self.graph.inputs]
        return [
            [np.rint(x) if is_whole else x for x, is_whole in zip(inputs, are_whole, strict=True)]
            for inputs in random_runs(self.graph, count, seed)
        ]

    @cached_property
    def expected(self):
        return run_source(self.path, self.runs, self.choices.get("constants"))

    @property
    def is_quantized(self):
        """If so, errors are in steps of the output. Otherwise they are a share of its range."""
        return any(self.graph.tensors[name].source_encoding for name in self.graph.outputs)

    def reading_error(self):
        return distance(self.graph, run_ours(self.graph, self.runs), self.expected)

    def compiled_error(self, arithmetic, folder, boards):
        """Also verifies the C on each board. Fixed point takes the ranges of a quantized source."""
        options = {"bits": 32} if arithmetic == "float" else {}
        if arithmetic == "fixed" and not self.is_quantized:
            samples = zip(*self.drawn(SAMPLES, seed=1), strict=True)
            options = {"bits": 8, "calibration": [np.stack(arrays) for arrays in samples]}
        options |= self.choices | {"arithmetic": arithmetic, "stream": bool(self.graph.states)}
        model = opq_embed.compile(self.path, folder, check=False, **options)
        for board in boards:
            verify_folder(model.folder, board)
        return distance(self.graph, [model.run(inputs) for inputs in self.runs], self.expected)
