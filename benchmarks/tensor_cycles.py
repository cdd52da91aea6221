"""Modelled cycles of the runtime and the tensor functions, beside libm and plain float32 loops."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from opq_embed.compiler import compile_tensors
from opq_embed.emit.library import write_files
from opq_embed.emit.runtime import render_runtime
from opq_embed.options import Options
from opq_embed.target.board import find_board
from opq_embed.target.counting import count_spans

BOARDS = ("cortex-m4f", "cortex-m0plus", "rv32imc", "cortex-m55")
LAYOUTS = {
    "2 bits": Options(bits=2),
    "3 bits": Options(bits=3),
    "4 bits": Options(bits=4),
    "6 bits": Options(bits=6),
    "8 bits": Options(bits=8),
    "4 bits, groups of 32": Options(bits=4, group_size=32),
    "4 bits, affine groups of 32": Options(bits=4, group_size=32, method="affine"),
    "unquantized": Options(bits=32),
}
# In a file of their own, so that the sizes are no more constant than they are for the library.
BASELINES = """
#include <math.h>
#include <stdint.h>
void plain_matvec(const float *w, const float *x, float *y, uint32_t rows, uint32_t columns)
{
    for (uint32_t r = 0; r < rows; r++) {
        float sum = 0;
        for (uint32_t k = 0; k < columns; k++) sum += w[r * columns + k] * x[k];
        y[r] = sum;
    }
}
void plain_copy(const float *w, float *out, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) out[i] = w[i];
}
void plain_encode(const float *w, uint32_t count, float range, int8_t *codes)
{
    for (uint32_t i = 0; i < count; i++) {
        const int steps = (int)(powf(fabsf(w[i]) / range, 0.4f) * 7.0f + 0.5f);
        codes[i] = (int8_t)(w[i] < 0 ? -steps : steps);
    }
}
"""
MAIN = """
#include <math.h>
#include "opq.h"
#include "opq_board.h"
%(includes)s
enum { ROWS = %(rows)d, COLUMNS = %(columns)d, COUNT = ROWS * COLUMNS };
void plain_matvec(const float *, const float *, float *, uint32_t, uint32_t);
void plain_copy(const float *, float *, uint32_t);
void plain_encode(const float *, uint32_t, float, int8_t *);
static float w[COUNT], out[COUNT];
static int32_t whole[COUNT], out_int[COUNT];
static int8_t x_int[COLUMNS];
static uint8_t codes[COUNT];
volatile float real;
volatile uint32_t fixed;
int main(void)
{
    opq_board_read(w, sizeof w);
    opq_board_read(whole, sizeof whole);
    opq_board_read(x_int, sizeof x_int);
    opq_board_mark();
%(calls)s
    return 0;
}
"""


def cases(rows: int, columns: int) -> dict[str, tuple[str, int]]:
    """By label: a statement, and how many values it handles."""
    count = rows * columns

    def each(statement: str) -> tuple[str, int]:
        return f"for (int i = 0; i < COLUMNS; i++) {statement}", columns

    found = {
        "powf(x, 0.4f)": each("real = powf(fabsf(w[i]), 0.4f)"),
        "opq_pow04f": each("real = opq_pow04f(fabsf(w[i]))"),
        "opq_pow04_q16": each("fixed = opq_pow04_q16((uint32_t)whole[i] * 2654435761u >> i % 32 | 1)"),
        "encode: plain loop with powf, unpacked": ("plain_encode(w, COLUMNS, 5, (int8_t *)codes)", columns),
    }
    for bits in (4, 8):
        found[f"opq_encode, {bits} bits"] = f"opq_encode(w, COLUMNS, 5, {bits}, codes)", columns
        found[f"opq_encode_int, {bits} bits"] = (
            f"opq_encode_int(whole, COLUMNS, 5 << 16, {bits}, codes)",
            columns,
        )
    found["opq_decode, 4 bits"] = "opq_decode(codes, COLUMNS, 5, 4, out)", columns
    found["opq_decode_int, 4 bits"] = "opq_decode_int(codes, COLUMNS, 5 << 16, 4, out_int)", columns
    found["plain loop: copy"] = "plain_copy(w, out, COUNT)", count
    found["plain loop: matvec"] = "plain_matvec(w, w, out, ROWS, COLUMNS)", count
    calls = {
        "dequantize": "out",
        "matvec": "w, out",
        "dequantize_int": "out_int",
        "matvec_int": "x_int, out_int",
    }
    for function, arguments in calls.items():
        for index, layout in enumerate(LAYOUTS):
            found[f"{function}, {layout}"] = f"t{index}_{function}(&t{index}_w, {arguments})", count
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--board", nargs="+", default=BOARDS)
    parser.add_argument("--cflags", default="", help="to follow -O2")
    parser.add_argument("--shape", type=int, nargs=2, default=(16, 256), help="rows and columns")
    arguments = parser.parse_args()
    rows, length = arguments.shape
    timed = cases(rows, length)
    weights = np.random.default_rng(0).standard_normal((rows, length)).astype(np.float32)
    data = (
        weights.tobytes()
        + (weights * 65536).astype(np.int32).tobytes()
        + (weights[0] * 30).astype(np.int8).tobytes()
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for index, options in enumerate(LAYOUTS.values()):
            compile_tensors({"w": weights}, folder, f"t{index}", options)
        text = MAIN % {
            "includes": "\n".join(f'#include "t{index}.h"' for index in range(len(LAYOUTS))),
            "calls": "\n".join(f"    {call};\n    opq_board_mark();" for call, _ in timed.values()),
            "rows": rows,
            "columns": length,
        }
        write_files(folder, render_runtime() | {"main.c": text, "baselines.c": BASELINES})
        sources = sorted(path for path in folder.glob("*.c") if "self_test" not in path.name)
        flags = [*arguments.cflags.split(), "-Wl,-u,powf", "-lm"]
        columns = [
            count_spans(find_board(name), sources, [folder], flags, data)[0][1:] for name in arguments.board
        ]
    print(f"| Cycles a value | {' | '.join(arguments.board)} |\n|{' --- |' * (1 + len(columns))}")
    for (label, (_, count)), *spans in zip(timed.items(), *columns, strict=False):
        print(f"| {label} | {' | '.join(f'{span.functions.total() / count:,.1f}' for span in spans)} |")


if __name__ == "__main__":
    main()
