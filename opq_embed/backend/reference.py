"""Run a program in numpy, with the bits that the generated C must give."""

from collections.abc import Iterator, Sequence

import numpy as np

import opq_embed.backend.kernels
import opq_embed.backend.recurrent.twins
import opq_embed.ops  # noqa: F401  (registers the twins)
from opq_embed.ir.program import Call, Program
from opq_embed.ir.twins import TWINS, Memory, Step


class Reference:
    """Independent copies of a model, one for each sample. Arrays hold stored values: [samples, ...]."""

    def __init__(self, program: Program, samples: int = 1) -> None:
        self.program = program
        sizes = {port.place.buffer: port.size * port.encoding.dtype.itemsize for port in program.inputs}
        self.memory = Memory(sizes | {name: buffer.size for name, buffer in program.buffers.items()}, samples)
        self.reset()

    def reset(self) -> None:
        for call in self.program.reset_calls:
            self._execute(call)

    def trace(self, inputs: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """Run once, and yield each call's results."""
        for port, stored in zip(self.program.inputs, inputs, strict=True):
            self.memory.write(port.place, np.asarray(stored, port.encoding.type))
        for call in self.program.calls:
            self._execute(call)
            yield [self.memory.view(each.place, each.type, each.count).copy() for each in call.results]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for _ in self.trace(inputs):
            pass
        return [
            self.memory.view(port.place, port.encoding.type, port.size).reshape(-1, *port.shape).copy()
            for port in self.program.outputs
        ]

    def _execute(self, call: Call) -> None:
        with np.errstate(all="ignore"):
            TWINS[call.kernel.name](Step(**call.fields), self.memory, *call.kernel.variant)
