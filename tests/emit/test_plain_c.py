"""OPQ_PLAIN_C, and what compilers are told that cannot build the kernels well or at all."""

import re
import subprocess
from pathlib import Path

import pytest

import opq_embed
from opq_embed.emit.c_text import runtime_source
from opq_embed.emit.library import write_files
from opq_embed.emit.runtime import render_runtime
from opq_embed.run.verify import verify_folder
from opq_embed.target.toolchain import clang_flags, cross_compiler

RUNTIME = Path(__file__).parents[2] / "c_runtime"
CORES = ["cortex-m0plus", "cortex-m4f", "cortex-m55", "rv32imc"]


@pytest.mark.parametrize("name", CORES)
def test_plain_c_has_no_assembly_and_no_intrinsics(tmp_path, need_board, name):
    board = need_board(name)
    headers = [path.relative_to(RUNTIME).as_posix() for path in RUNTIME.rglob("*.h")]
    write_files(tmp_path, render_runtime("opq", None) | {"kernels.c": runtime_source(headers)})
    command = [*cross_compiler(board).command, "-E", "-DOPQ_PLAIN_C", *tmp_path.glob("*.c")]
    text = subprocess.check_output(command, text=True)
    assert "opq_saturate" in text
    assert re.findall(r".*(?:__asm|naked|arm_mve\.h|arm_acle\.h).*", text) == []


@pytest.mark.parametrize("name", CORES)
def test_plain_c_gives_the_same_bits(tiny, tmp_path, need_board, name):
    board = need_board(name)
    options = {"calibration": tiny / "x.npy", "bits": 4, "board": board, "check": False}
    assert verify_folder(
        opq_embed.compile(tiny / "tiny.onnx", tmp_path, **options).folder, board, ["-DOPQ_PLAIN_C"]
    )


def said(tiny, clang, *flags):
    command = [clang, "-fsyntax-only", *flags, tiny / "out put/tiny.c"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_compiler_without_gnu_extensions_is_told_what_it_loses(tiny, need_board, need_tool):
    flags = [need_tool("clang"), *clang_flags(need_board("cortex-m4f")), "-fgnuc-version=0"]
    status, messages = said(tiny, *flags)
    assert status == 0 and "several times slower" in messages
    assert said(tiny, *flags, "-DOPQ_PLAIN_C") == (0, "")


def test_a_16_bit_int_is_refused(tiny, need_tool):
    status, messages = said(tiny, need_tool("clang"), "--target=msp430", "-ffreestanding")
    assert status and "need a 32-bit int" in messages
