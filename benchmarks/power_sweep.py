"""Run opq_pow04f on every positive finite float and opq_pow04_q16 on every uint32. It takes some minutes.

Each result of the C is compared with float64, and bit for bit with the numpy twin.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import cffi
import numpy as np

from opq_embed.emit.library import write_files
from opq_embed.emit.runtime import render_runtime
from opq_embed.quant.newton import pow04_fixed, pow04f
from opq_embed.target.toolchain import build_library

CHUNK = 1 << 13
LOOPS = """
#include "opq.h"
void floats(const float *x, float *y, int count) { while (count--) *y++ = opq_pow04f(*x++); }
void fixed(const uint32_t *x, uint32_t *y, int count) { while (count--) *y++ = opq_pow04_q16(*x++); }
"""


def sweep(loop: Callable, twin: Callable, error: Callable, dtype: type, words: range) -> tuple[float, int]:
    """The worst error, and how many results differ from the twin's."""
    ffi, worst, differing = cffi.FFI(), 0.0, 0
    for start in words[::CHUNK]:
        x = np.arange(start, min(start + CHUNK, words.stop), dtype=np.uint32).view(dtype)
        y = np.empty_like(x)
        loop(ffi.from_buffer(x), ffi.from_buffer(y), len(x))
        worst = np.maximum(worst, np.abs(error(x.astype(np.float64), y)).max())
        differing += np.count_nonzero(y.view(np.uint32) != twin(x).view(np.uint32))
    return float(worst), differing


def main() -> int:
    ffi = cffi.FFI()
    ffi.cdef("void floats(void *, void *, int); void fixed(void *, void *, int);")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_files(folder, render_runtime(bits=4) | {"loops.c": LOOPS})
        library = ffi.dlopen(str(build_library(sorted(folder.glob("*.c")), folder)))
    relative, float_misses = sweep(
        library.floats, pow04f, lambda x, y: y / x**0.4 - 1, np.float32, range(1, 0x7F800000)
    )
    print(
        f"opq_pow04f: worst relative error {relative:.3g}; {float_misses} results differ from numpy's",
        flush=True,
    )
    units, misses = sweep(
        library.fixed, pow04_fixed, lambda x, y: y - (x / 65536) ** 0.4 * 65536, np.uint32, range(1 << 32)
    )
    print(f"opq_pow04_q16: worst error {units:.4f} units; {misses} results differ from numpy's")
    return int(not (relative <= 3e-7 and units <= 1) or float_misses + misses > 0)


if __name__ == "__main__":
    sys.exit(main())
