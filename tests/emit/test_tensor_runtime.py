"""The runtime: x^0.4, the encoder and the decoder. benchmarks/power_sweep.py tries every input."""

import re
import subprocess

import cffi
import numpy as np
import pytest
from builds import BOARDS, STRICT
from hypothesis import given, settings
from hypothesis import strategies as st

from opq_embed import quantize
from opq_embed.cli import main
from opq_embed.emit.library import write_files
from opq_embed.emit.runtime import render_runtime
from opq_embed.errors import InputError
from opq_embed.quant.newton import pow04_fixed, pow04f
from opq_embed.quant.packing import pack
from opq_embed.quant.paper import decision_points, paper_steps
from opq_embed.run.compare import SANITIZERS
from opq_embed.target.board import find_board
from opq_embed.target.runner import run_program
from opq_embed.target.toolchain import build_library, clang_flags, cross_compiler

MAIN = """
#include "opq.h"
#include "opq_board.h"
static float reals[1024];
static int32_t integers[1024];
static uint8_t codes[1024];
int main(void)
{
    uint32_t count, bits, word;
    union { uint32_t word; float real; } both;
    for (opq_board_read(&count, 4); count; count--) {
        opq_board_read(&both, 4);
        word = opq_pow04_q16(both.word);
        both.real = opq_pow04f(both.real);
        opq_board_write(&both, 4);
        opq_board_write(&word, 4);
    }
    while (opq_board_read(&bits, 4) && opq_board_read(&count, 4)) {
        float range;
        opq_board_read(integers, 4 * count);
        for (uint32_t i = 0; i < count; i++) reals[i] = (float)integers[i] / 1024.0f;
        range = opq_range(reals, count);
        opq_board_write(codes, opq_encode(reals, count, range, bits, codes));
        opq_decode(codes, count, range, bits, reals);
        opq_board_write(reals, 4 * count);
        word = (uint32_t)opq_range_int(integers, count);
        opq_board_write(codes, opq_encode_int(integers, count, (int32_t)word, bits, codes));
        opq_decode_int(codes, count, (int32_t)word, bits, integers);
        opq_board_write(integers, 4 * count);
    }
    return 0;
}
"""


def words(count):
    """Of every length, and the edges of every power of two and of every kind of float."""
    random = np.random.default_rng(0)
    noise = random.integers(0, 2**32, count) >> random.integers(0, 32, count) * random.integers(0, 2, count)
    edges = np.concatenate([1 << np.arange(33), np.arange(0, 512, 3) << 23, [0x7F800000, 0x80000000]])
    return np.concatenate([noise, edges - 1, edges, edges + 1]).astype(np.uint32)


def paper(values, bits):
    return quantize(values, bits, method="paper", alpha=0.4)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    write_files(folder, render_runtime())
    return folder


def opened(folder, name="opq"):
    """The library, with the prototypes of its own header."""
    ffi = cffi.FFI()
    ffi.cdef(re.sub(r'^(#.*|extern "C" \{|\})$', "", (folder / f"{name}.h").read_text(), flags=re.MULTILINE))
    return ffi, ffi.dlopen(str(build_library(sorted(folder.glob("*.c")), folder, STRICT)))


@pytest.fixture(scope="module")
def encode(runtime):
    ffi, library = opened(runtime)

    def call(values, limit, bits):
        function, kind = (
            (library.opq_encode, "float[]")
            if values.dtype.kind == "f"
            else (library.opq_encode_int, "int32_t[]")
        )
        codes = np.full(len(values) + 1, 0xEE, np.uint8)
        size = function(
            ffi.from_buffer(kind, values), len(values), limit, bits, ffi.from_buffer("uint8_t[]", codes)
        )
        assert (codes[size:] == 0xEE).all()
        return codes[:size].tobytes()

    return call


def expected_bytes(values, limit, bits):
    steps = paper_steps(values.astype(np.float32), np.float32(limit), bits, 0.4)
    return pack(steps.astype(np.int16) + (1 << (bits - 1)), bits).tobytes()


def test_the_float_power_is_accurate():
    x = words(500_000).view(np.float32)
    x = x[np.isfinite(x) & (x > 0)]
    assert np.abs(pow04f(x) / x.astype(np.float64) ** 0.4 - 1).max() < 3e-7


def test_the_float_power_has_defined_edges():
    results = pow04f(np.float32([0, -0.0, 1, 32, np.inf, -1, -1e-45, -np.inf, np.nan]))
    assert results.tobytes() == np.float32([0, 0, 1, 4, np.inf, *[np.nan] * 4]).tobytes()


@pytest.mark.parametrize("fraction_bits", range(32))
def test_the_fixed_power_is_within_one_unit(fraction_bits):
    x, one = words(20_000), 2.0**fraction_bits
    assert np.abs(pow04_fixed(x, fraction_bits) - (x / one) ** 0.4 * one).max() < 1


@pytest.mark.parametrize("fraction_bits", [0, 20, 31])
def test_other_q_formats_match_their_twin(tmp_path, fraction_bits):
    write_files(tmp_path, render_runtime("dsp", "fixed", fraction_bits, bits=4))
    function = getattr(opened(tmp_path, "dsp")[1], f"dsp_pow04_q{fraction_bits}")
    x = words(5000)
    assert [function(each) for each in x.tolist()] == pow04_fixed(x, fraction_bits).tolist()


@pytest.mark.parametrize(
    ("board", "compiler", "flags"),
    [
        (None, "gcc", (*SANITIZERS, "-O0")),
        (None, "gcc", ("-O3", "-march=native")),
        (None, "clang", ("-O3", "-march=native")),
        ("cortex-m4f", "clang", ()),
        *((board, None, ()) for board in BOARDS),
    ],
)
def test_c_gives_the_bits_of_python(runtime, tmp_path, board, compiler, flags, need_board, need_tool):
    need_board(board), need_tool(compiler or "cc")
    x = words(2000)
    data = [np.uint32(len(x)), x]
    expected = [np.stack([pow04f(x.view(np.float32)).view(np.uint32), pow04_fixed(x)], axis=1)]
    for bits in range(2, 9):
        for count in (1, 5, 333):
            integers = (np.random.default_rng(count).laplace(size=count) * 10 ** (bits - 2)).astype(np.int32)
            tensor = paper(integers / 1024, bits)
            levels = tensor.levels[tensor.codes].astype(np.int64)
            decoded = np.rint(levels * np.abs(integers).max() / 32767).astype(np.int32)
            data += [np.uint32([bits, count]), integers]
            expected += [tensor.packed(), tensor.dequantize(), tensor.packed(), decoded]
    (tmp_path / "main.c").write_text(MAIN)
    sources = [tmp_path / "main.c", *sorted(runtime.glob("*.c"))]
    output = run_program(
        board, sources, [runtime], flags, compiler, b"".join(each.tobytes() for each in data)
    )
    assert output == b"".join(each.tobytes() for each in expected)


@settings(max_examples=300)
@given(st.integers(2, 8), st.floats(0, float(np.finfo(np.float32).max), width=32, exclude_min=True))
def test_floats_next_to_every_decision_point_encode_as_in_python(encode, bits, limit):
    centres = (decision_points(bits).view(np.float32) * np.float32(limit)).view(np.int32)
    values = np.maximum(centres[:, None] + np.arange(-3, 4, dtype=np.int32), 0).view(np.float32).ravel()
    values = np.concatenate([values, -values, np.float32([limit, np.inf, -np.inf, 0, -0.0])])
    assert encode(values, limit, bits) == expected_bytes(values, limit, bits)


@settings(max_examples=300)
@given(st.integers(2, 8), st.integers(1, 2**24))
def test_integers_next_to_every_decision_point_encode_as_in_python(encode, bits, limit):
    centres = (decision_points(bits).view(np.float32).astype(np.float64) * limit).astype(np.int32)
    values = (centres[:, None] + np.arange(-2, 3)).ravel()
    values = np.concatenate([values, -values, [limit, 2**31 - 1, -(2**31)]]).astype(np.int32)
    assert encode(values, limit, bits) == expected_bytes(values, limit, bits)


@pytest.mark.parametrize("count", [2, 64])
def test_the_encoder_has_defined_edges(encode, count):
    ones, zero_codes = np.ones(count, np.float32), b"\x80" * count
    assert encode(ones * np.float32(np.nan), 1, 8) == zero_codes
    assert all(encode(ones, limit, 8) == zero_codes for limit in (0, -1, np.inf, np.nan))
    assert all(encode(ones.astype(np.int32), limit, 8) == zero_codes for limit in (0, -1))
    assert all(
        encode(ones, 1, bits) == encode(ones.astype(np.int32), 1, bits) == b"" for bits in (0, 1, 9, 32)
    )


@pytest.mark.parametrize("board", BOARDS)
def test_the_runtime_is_silent_and_needs_no_c_library(tmp_path, board, need_board, need_tool):
    need_board(board), need_tool("clang")
    write_files(tmp_path, render_runtime(bits=5))
    cross, sources = cross_compiler(find_board(board)), sorted(tmp_path.glob("*.c"))
    subprocess.run(["clang", *clang_flags(find_board(board)), *STRICT, "-fsyntax-only", *sources], check=True)
    subprocess.run([*cross.command, *STRICT, "-O2", "-c", *sources], cwd=tmp_path, check=True)
    for built in tmp_path.glob("*.o"):
        needed = subprocess.check_output([f"{cross.prefix}nm", "-uj", built], text=True).split()
        assert [name for name in needed if "mem" in name or not name.startswith(("__", "opq_"))] == []
        if built.stem == "opq_fixed":
            assert not re.search(r"__aeabi_[fd]|2[fd]\b|[sd]f", " ".join(needed))


@pytest.mark.parametrize(
    "options",
    [{"bits": 9}, {"fraction_bits": 32}, {"arithmetic": "float", "fraction_bits": 8}, {"name": "a b"}],
)
def test_refusals(options):
    with pytest.raises(InputError):
        render_runtime(**options)


def test_the_command(tmp_path):
    assert main(["runtime", "-o", str(tmp_path), "--arithmetic", "float"]) == 0
    assert opened(tmp_path)[1].opq_pow04f(32) == 4
    assert not (tmp_path / "opq_fixed.c").exists()
