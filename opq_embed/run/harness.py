"""What `verify` and `profile` share: generated C on disk, hooked into a test program, and inputs for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.emit.c_text import environment
from opq_embed.emit.library import Library, write_files
from opq_embed.ir.program import Program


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
        low, high = (-4.0, 4.0) if encoding.is_float else encoding.storable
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
