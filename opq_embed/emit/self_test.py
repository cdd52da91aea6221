"""A model's self-test, for firmware to call: a checksum of the constants, then a known answer."""

import zlib
from collections.abc import Iterator

import numpy as np

from opq_embed.backend.reference import Reference
from opq_embed.emit.c_text import render
from opq_embed.emit.model import ModelPrinter
from opq_embed.ir.program import Port, Program

# The inputs are made on the chip by a linear congruential generator, so that they take no flash.
_MULTIPLIER, _INCREMENT = 1664525, 1013904223
_DIVISORS = (1, 8)  # of the noise, for each run


def render_self_test(printer: ModelPrinter) -> dict[str, str]:
    name, answers = printer.name, _answers(printer.program)
    context = {
        "program": printer.program,
        "constants": printer.arrays,
        "constants_crc": zlib.crc32(b"".join(each.values.tobytes() for each in printer.arrays)),
        "answer_crc": zlib.crc32(b"".join(values[~np.isnan(values)].tobytes() for values in answers)),
        "multiplier": _MULTIPLIER,
        "increment": _INCREMENT,
        "divisors": _DIVISORS,
    }
    files = {f"{name}_self_test.h": "self_test/self_test.h", f"{name}_self_test.c": "self_test/model.c"}
    return render(name, files, context)


def _seeds(count: int) -> np.ndarray:
    """The generator's states from a seed of 0: the increment times the sums of the multiplier's powers."""
    powers = np.full(count, _MULTIPLIER, np.uint32)
    powers[:1] = 1
    return np.cumsum(np.cumprod(powers, dtype=np.uint32), dtype=np.uint32) * np.uint32(_INCREMENT)


def _noise(port: Port, seeds: np.ndarray, divisor: int) -> np.ndarray:
    encoding = port.encoding
    bits = 16 if encoding.is_float else 8 * encoding.dtype.itemsize
    noise = (seeds >> (32 - bits)).astype(np.int32) - (1 << (bits - 1))
    steps = np.trunc((noise - encoding.zero_point) / divisor).astype(np.int32)
    return (steps / 32768 if encoding.is_float else steps + encoding.zero_point).astype(encoding.type)


def _answers(program: Program) -> Iterator[np.ndarray]:
    first = int(program.takes_rows)  # an image's rows are drawn last, during the run
    ports = *program.inputs[first:], *program.inputs[:first]
    sizes = [port.size for port in ports]
    reference = Reference(program)
    for divisor, seeds in zip(
        _DIVISORS, np.split(_seeds(len(_DIVISORS) * sum(sizes)), len(_DIVISORS)), strict=True
    ):
        shares = zip(ports, np.split(seeds, np.cumsum(sizes)[:-1]), strict=True)
        inputs = [_noise(port, share, divisor)[None] for port, share in shares]
        yield from reference.run([inputs.pop(), *inputs] if first else inputs)
