"""Other people's small models, on the core of the ESP32."""

import numpy as np
import pytest

import opq_embed
from opq_embed.run.profile import profile_folder
from opq_embed.run.verify import verify_folder
from opq_embed.target.runner import run_program

SMALL = 50_000  # bytes
ARITHMETIC = """#include "opq_board.h"
static union { uint32_t word; int32_t whole; float real; } x[2];
int main(void)
{
    while (opq_board_read(x, sizeof x)) {
        const uint32_t a = x[0].word, b = x[1].word | 1;
        const float reals[5] = {x[0].real + x[1].real, x[0].real - x[1].real, x[0].real * x[1].real,
                                (float)x[0].whole, (float)a};
        const int64_t product = (int64_t)x[0].whole * x[1].whole;
        const int64_t wholes[5] = {a / b, a % b, x[0].whole / (int32_t)b, product, product / (int32_t)b};
        opq_board_write(reals, sizeof reals);
        opq_board_write(wholes, sizeof wholes);
    }
    return 0;
}
"""


def test_the_arithmetic_that_stands_in_for_the_rom_is_exact(need_board, tmp_path):
    random = np.random.default_rng(0)
    edges = np.float32(
        [0, -0.0, 1, -1, 1 + 2**-23, 2**-24, 2**-25, 1e-45, 1e-38, 0.5, 3.4e38, np.inf, -np.inf, np.nan]
    )
    words = random.integers(0, 1 << 32, (3, 1500, 2), np.uint32)
    words[1, :, 1] = words[1, :, 0] ^ (
        words[1, :, 1] >> random.integers(4, 32, 1500).astype(np.uint32)
    )  # near
    words[2] &= np.uint32(0xBF800F00)  # small, with ties
    pairs = np.concatenate([*words, np.stack(np.meshgrid(edges, edges), -1).reshape(-1, 2).view(np.uint32)])
    pairs = pairs[pairs[:, 0] != 1 << 31]  # whose quotient may overflow
    (tmp_path / "main.c").write_text(ARITHMETIC)
    host, chip = (
        np.frombuffer(
            run_program(each, [tmp_path / "main.c"], [], input=pairs.tobytes()),
            [("f0", "f4", 5), ("f1", "i8", 5)],
        )
        for each in (None, need_board("esp32"))
    )
    np.testing.assert_array_equal(chip["f1"], host["f1"])
    assert np.array_equal(*(np.where(np.isnan(x["f0"]), 1, x["f0"].view(np.int32)) for x in (chip, host)))


def test_the_corpuss_small_models_verify(shared, need_board, tmp_path):
    board = need_board("esp32-s3")
    paths = [path for path in sorted(shared.glob("corpus/*")) if path.suffix in (".onnx", ".tflite")]
    paths = [path for path in paths if path.stat().st_size < SMALL]
    assert len(paths) >= 9
    kinds = set()
    for path in paths:
        model = opq_embed.compile(path, tmp_path / path.name, board=board, bits=4, check=False)
        assert verify_folder(model.folder, board), path.name
        kinds.add(model.summary["arithmetic"])
    assert kinds == {"fixed", "float"}


def test_profile_counts_instructions_and_stack(tiny, need_board):
    folder = opq_embed.load(tiny / "out put").folder
    xtensa, riscv = (profile_folder(folder, need_board(name)) for name in ("esp32", "rv32imc"))
    assert xtensa["cycles"] is None and 0 < xtensa["stack"] < 1024
    assert xtensa["instructions"] == pytest.approx(riscv["instructions"], rel=1)
