"""The test programs that `verify` and `profile` build around generated C, and inputs for them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.emit.c_text import environment
from opq_embed.emit.library import Library, scratch_folder, write_files
from opq_embed.folder.contract import ModelContract
from opq_embed.ir.program import Program
from opq_embed.target.board import Board
from opq_embed.target.counting import Span, count_spans
from opq_embed.target.runner import run_program

# Exit statuses of the tracing programs. A self-test's result is added to the first.
FIRST_STATUS = 80


@dataclass(frozen=True)
class Harness:
    """A `main` from templates/harness, with the template's values and the bytes that it reads."""

    library: Library
    template: str
    values: dict[str, Any]
    input: bytes = b""

    def trace(self, board: Board | None, flags: Sequence[str], compiler: str | None = None) -> bytes:
        self_test = [self.library.self_test] if self.values["self_test"] else []
        with self._written(flags) as (sources, options):
            return run_program(board, sources + self_test, [self.library.path], options, compiler, self.input)

    def count(self, board: Board, flags: Sequence[str], keep: Path | None = None) -> tuple[list[Span], int]:
        """What ran up to each mark, and the bytes of stack that it took."""
        with self._written(flags) as (sources, options):
            spans, stack = count_spans(board, sources, [self.library.path], options, self.input, keep)
        return spans, int.from_bytes(stack, "little")

    @contextlib.contextmanager
    def _written(self, flags: Sequence[str]) -> Iterator[tuple[list[Path], list[str]]]:
        """The sources and the flags. A template's `hook` is a header that every source gets first."""
        values = self.values | {"name": self.library.name, "first_status": FIRST_STATUS}
        main = environment().get_template(f"harness/{self.template}.c.j2").make_module(values)
        with scratch_folder() as build:
            write_files(build, {"opq-main.c": str(main), "opq-hook.h": getattr(main, "hook", "")})
            yield [build / "opq-main.c", *self.library.sources], ["-include", f"{build}/opq-hook.h", *flags]


def model_harness(
    library: Library, template: str, model: ModelContract, inputs: Sequence[np.ndarray], **values: Any
) -> Harness:
    """It reads the stored inputs sample by sample, and within that input by input. Rows come last."""
    rows = [
        np.ascontiguousarray(stored, port.encoding.type).reshape(len(stored), port.size).view(np.uint8)
        for port, stored in zip(model.inputs, inputs, strict=True)
    ]
    rows = [*rows[model.takes_rows :], *rows[: model.takes_rows]]
    values |= {"model": model, "samples": len(inputs[0])}
    return Harness(library, template, values, np.concatenate(rows, axis=1).tobytes())


def noise_inputs(program: Program | ModelContract, samples: int) -> list[np.ndarray]:
    """Seeded stored values, [samples, elements] for each input: noise of several strengths, and extremes."""
    random = np.random.default_rng(0)
    inputs = []
    for port in program.inputs:
        encoding, shape = port.encoding, (samples, port.size)
        low, high = (-4.0, 4.0) if encoding.is_float else encoding.storable
        real = random.uniform(low, high, shape)
        real[1::3] /= 8
        real[2::3] = random.choice([low, high], real[2::3].shape)
        inputs.append(encoding.encode(real))
    return inputs
