"""What `verify` and `profile` share: generated C on disk, hooked into a test program, and inputs for it."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.emit.c_text import environment
from opq_embed.emit.model import render_model
from opq_embed.program import Program
from opq_embed.staging import write_files


@dataclass(frozen=True)
class Library:
    """A folder of generated C."""

    path: Path
    name: str

    @property
    def sources(self) -> list[Path]:
        """Named outright, so that a user's own files in the folder stay out of our builds."""
        return [self.path / f"{self.name}.c"]

    @property
    def self_test(self) -> Path:
        return self.path / f"{self.name}_self_test.c"


@contextlib.contextmanager
def rendered(program: Program) -> Iterator[Library]:
    """A program's C, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="opq-embed-") as scratch:
        write_files(Path(scratch), render_model(program, "net"))
        yield Library(Path(scratch), "net")


def hooked_sources(
    library: Library, build: Path, template: str, call: str, prototype: str, **values: Any
) -> tuple[list[Path], list[str]]:
    """The sources and flags of a test program whose function `call` runs after each of the model's calls."""
    hook = (
        f"#include <stdint.h>\n{prototype};\n#define {library.name.upper()}_AFTER_CALL(index, arena) {call}\n"
    )
    main = environment().get_template(f"harness/{template}").render(name=library.name, **values)
    write_files(build, {"opq-hook.h": hook, "opq-main.c": main})
    return [build / "opq-main.c", *library.sources], ["-include", str(build / "opq-hook.h")]


def noise_inputs(program: Program, samples: int) -> list[np.ndarray]:
    """Seeded stored values, [samples, elements] for each input: noise of several strengths, and extremes."""
    random = np.random.default_rng(0)
    inputs = []
    for port in program.inputs:
        encoding, shape = port.encoding, (samples, port.size)
        low, high = (-4.0, 4.0) if encoding.is_float else encoding.limits
        real = random.uniform(low, high, shape)
        real[1::3] /= 8
        real[2::3] = random.choice([low, high], real[2::3].shape)
        inputs.append(encoding.encode(real))
    return inputs


def input_bytes(program: Program, inputs: Sequence[np.ndarray]) -> bytes:
    """Stored inputs as a test program reads them: sample by sample, and within that input by input."""
    rows = [
        np.ascontiguousarray(values, port.encoding.type).reshape(len(values), port.size).view(np.uint8)
        for port, values in zip(program.inputs, inputs, strict=True)
    ]
    return np.concatenate(rows, axis=1).tobytes()
