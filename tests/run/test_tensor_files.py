"""Files of tensors, from the source to C that gives the reference's bits."""

import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from builds import BOARDS, STRICT
from hypothesis import given, settings
from hypothesis import strategies as st

import opq_embed
from opq_embed.cli import main
from opq_embed.compiler import compile_tensors
from opq_embed.emit import tensors as emitter
from opq_embed.emit.library import write_files
from opq_embed.emit.runtime import render_runtime
from opq_embed.errors import CheckError, InputError
from opq_embed.folder.index import TensorFolder
from opq_embed.folder.tensors import TensorContract
from opq_embed.ir.tensors import PackedTensor
from opq_embed.options import Options, Pin
from opq_embed.quant.methods import METHODS, Recipe
from opq_embed.quant.tensor import quantize_tensor
from opq_embed.run.compare import SANITIZERS
from opq_embed.run.tensors import Tensors
from opq_embed.run.verify import check_folder
from opq_embed.target import footprint
from opq_embed.target.board import find_board
from opq_embed.target.runner import run_program
from opq_embed.target.toolchain import clang_flags, cross_compiler

SCALINGS = ({"granularity": "tensor"}, {}, {"group_size": 32}, {"group_size": 13}, {"group_size": 300})


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_t(5, shape).astype(np.float32)


def compiled(path, source, name="net", **options):
    path.mkdir(exist_ok=True)
    return compile_tensors(source, path, name, Options(**options))


def written(path, tensors):
    emitter.write_tensors(path, "net", tensors, None)
    contract = TensorContract(None, tensors)
    return TensorFolder(path, "net", None, {}, contract, contract.answers())


def packed(weights, bits, method="power", **scaling):
    return PackedTensor.quantized(
        f"{method}{bits}", quantize_tensor(weights, Recipe(bits, method, **scaling))
    )


def every_layout(widths):
    tensors = [
        PackedTensor.unquantized("plain", noise(*shape)) for shape in ((3, 5), (7,), (), (0, 3), (3, 0))
    ]
    for bits, method, scaling in itertools.product(widths, METHODS, SCALINGS):
        weights = noise(4, 531 if bits % 2 else 77, seed=bits) * np.float32([[1], [1e-3], [0], [30]])
        tensors.append(packed(weights, bits, method, **scaling))
    return tensors


@pytest.fixture(scope="module")
def all_widths(tmp_path_factory):
    return written(tmp_path_factory.mktemp("all"), every_layout(range(2, 9)))


@pytest.fixture(scope="module")
def two_widths(tmp_path_factory):
    return written(tmp_path_factory.mktemp("two"), every_layout((4, 5)))


def test_every_layout_gives_the_reference_bits_under_sanitizers(all_widths):
    assert check_folder(all_widths, flags=[*SANITIZERS, "-O0"]) > 500_000


@pytest.mark.parametrize("board", BOARDS)
def test_every_core_gives_the_reference_bits(all_widths, two_widths, board, need_board):
    need_board(board)
    check_folder(all_widths if board == "cortex-m4f" else two_widths, find_board(board))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("flags", ["-O1", "-Os", "-O3 -march=native"])
def test_compilers_and_their_flags_change_nothing(two_widths, compiler, flags, need_tool):
    need_tool(compiler)
    check_folder(two_widths, flags=[*flags.split(), *STRICT[1:]], compiler=compiler)


@pytest.mark.parametrize("board", BOARDS)
def test_the_c_is_silent_and_needs_no_c_library(two_widths, tmp_path, board, need_board, need_tool):
    need_board(board), need_tool("clang")
    cross = cross_compiler(find_board(board))
    sources = [*two_widths.sources, two_widths.self_test]
    subprocess.run(["clang", *clang_flags(find_board(board)), *STRICT, "-fsyntax-only", *sources], check=True)
    subprocess.run([*cross.command, *STRICT, "-Os", "-c", *sources], cwd=tmp_path, check=True)
    needed = subprocess.check_output([f"{cross.prefix}nm", "-uj", *tmp_path.glob("*.o")], text=True).split()
    assert [name for name in needed if "mem" in name or not name.startswith(("__", "net_", "/"))] == []


@settings(max_examples=150)
@given(
    st.integers(2, 8),
    st.sampled_from(METHODS),
    st.sampled_from(SCALINGS),
    st.integers(1, 600),
    st.integers(-42, 33),
    st.sampled_from([0, 50]),
)
def test_stored_tensors_mean_what_was_quantized(bits, method, scaling, columns, magnitude, offset):
    weights = (noise(3, columns, seed=columns) + offset) * np.float32(10.0**magnitude)
    quantized = quantize_tensor(weights, Recipe(bits, method, **scaling))
    tensor, exact = PackedTensor.quantized("w", quantized), quantized.dequantize().astype(np.float64)
    assert tensor.dequantize().tobytes() == quantized.dequantize().tobytes()
    assert tensor.nbytes == quantized.nbytes

    x, unit = np.where(exact[0] < 0, 127, -128), 2.0**tensor.exponent  # the largest product that there is
    bound = np.abs(exact).sum(axis=1).max() * 128
    assert np.abs(tensor.matvec_int(x) * unit - exact @ x).max() <= 1e-4 * bound
    assert np.abs(tensor.dequantize_int() * unit - exact).max() <= unit + 1e-4 * np.abs(exact).max()
    assert np.abs(tensor.matvec(x.astype(np.float32) / 128) - exact @ x / 128).max() <= 1e-6 * bound + 1e-42


def test_extreme_magnitudes_give_the_reference_bits(tmp_path):
    sizes = (1e-44, 1e-39, 1e-33, 1e34)
    cases = itertools.product(sizes, ("power", "affine"), SCALINGS[1:3])
    tensors = [
        packed(noise(2, 70) * np.float32(size), 8, method, **scaling) for size, method, scaling in cases
    ]
    tensors += [
        PackedTensor.unquantized("plain", np.full((2, 40), size, np.float32)) for size in (*sizes, 3e38)
    ]
    tensors += [
        packed(np.full((1, 70_000), -1, np.float32), 8, "paper"),
        packed(noise(2, 9) + 1e6, 8, "affine"),
    ]
    check_folder(written(tmp_path, tensors), flags=[*SANITIZERS, "-O0"])


def test_python_calls_the_c(tmp_path):
    source = {"fc1.weight": noise(6, 5, 8), "fc1.bias": noise(6)}
    opq_embed.compile(source, tmp_path / "out", name="net", bits=3, group_size=16)
    tensors, x = opq_embed.load(tmp_path / "out"), np.arange(-20, 20)
    expected = opq_embed.quantize(source["fc1.weight"], 3, group_size=16).dequantize()
    assert np.array_equal(tensors.dequantize("fc1.weight"), expected)
    assert np.array_equal(tensors.dequantize("fc1.bias"), source["fc1.bias"])
    assert np.array_equal(tensors.row("fc1.weight", 5), expected[5].ravel())
    product = expected.reshape(6, -1) @ x
    assert tensors.matvec("fc1.weight", x) == pytest.approx(product, abs=1e-3)
    assert tensors.matvec_int("fc1.weight", x) * 2.0 ** tensors["fc1.weight"].exponent == pytest.approx(
        product, abs=1e-3
    )
    for call in (
        lambda: tensors.row("fc1.weight", 6),
        lambda: tensors.matvec("fc1.weight", x[1:]),
        lambda: tensors.matvec_int("fc1.weight", x * 10),
        lambda: tensors.dequantize("fc2"),
    ):
        with pytest.raises(InputError):
            call()


def test_tensors_keep_their_own_code_when_their_folder_is_compiled_again(tmp_path):
    weights = [noise(2, 8, seed=seed) for seed in (0, 1)]
    libraries = [opq_embed.compile({"w": each}, tmp_path / "out", check=False) for each in weights]
    shutil.rmtree(tmp_path / "out")
    for library, each in zip(libraries, weights, strict=True):
        assert np.array_equal(library.dequantize("w"), opq_embed.quantize(each).dequantize())


def test_a_corrupt_code_fails_verify_and_the_self_test(tmp_path):
    folder = compiled(tmp_path, {"a": noise(4, 8), "b": noise(4, 8, seed=1)}, bits=8)
    header = tmp_path / "net_weights.h"
    pattern = r"(net_b_codes[^{]*\{(?:\s*0x..,){11}\s*0x)(..)"
    header.write_text(
        re.sub(pattern, lambda code: f"{code[1]}{int(code[2], 16) ^ 1:02x}", header.read_text())
    )
    with pytest.raises(CheckError, match=r"tensor 'b' \(net_row\), element 11:"):
        check_folder(folder)
    assert self_test(folder) == 1


def self_test(folder, board=None, flags=()):
    main_c = folder.path / "main.c"
    main_c.write_text(
        '#include "net_self_test.h"\n#include "opq_board.h"\n'
        "int main(void) { char result = (char)net_self_test(); opq_board_write(&result, 1); return 0; }\n"
    )
    return run_program(board, [main_c, *folder.sources, folder.self_test], [folder.path], flags)[0]


def test_the_self_test_notices_fused_arithmetic(tmp_path, need_board):
    need_board("cortex-m4f")
    folder = compiled(tmp_path, {"w": noise(4, 40)}, bits=4)
    assert self_test(folder, "cortex-m4f") == 0
    kernels = tmp_path / "net_kernels.h"
    kernels.write_text(kernels.read_text().replace('__asm("" : "+t"(product));', ""))
    assert self_test(folder, "cortex-m4f") == 2


def test_awkward_names_give_valid_c(tmp_path):
    names = [
        "a.b",
        "a_b",
        "A/B",
        "a_b_codes",
        "a_b_rows",
        "int",
        "row",
        "tensor_t",
        "tensors",
        "0.weight",
        "权重",
        "偏置",
    ]
    names += [
        "",
        "*/ #error",
        "??/",
        "line\nbreak\\",
        "é",
        "x" * 999,
        "self_test",
        "H_INCLUDED",
        "\udcff",
        "{{ 1 }}",
    ]
    folder = compiled(tmp_path, {name: noise(2, 3, seed=seed) for seed, name in enumerate(names)})
    symbols = {row["name"]: row["symbol"] for row in folder.summary["tensors"]}
    assert (symbols["a_b"], symbols["int"], symbols["0.weight"]) == ("net_a_b", "net_int", "net_0_weight")
    check_folder(folder, flags=STRICT)
    assert np.array_equal(
        Tensors(folder).dequantize("权重"), opq_embed.quantize(noise(2, 3, seed=10)).dequantize()
    )


@pytest.mark.parametrize("name", ["int8", "INT32", "opq_group", "x"])
def test_names_cannot_combine_into_one_that_is_taken(tmp_path, name):
    check_folder(
        compiled(tmp_path, {each: noise(2, 3) for each in ("t", "MAX", "scale")}, name), flags=STRICT
    )


def test_awkward_arrays(tmp_path):
    weights = noise(5, 7)
    exact = {
        "empty": np.zeros((0, 4)),
        "no columns": np.zeros((4, 0)),
        "scalar": np.float64(2.5),
        "zeros": np.zeros((3, 9)),
        "positions": np.arange(600).reshape(1, -1),
        "mask": np.eye(3, dtype=bool),
    }
    same = {"plain": weights, "fortran": np.asfortranarray(weights), "big-endian": weights.astype(">f8")}
    np.savez(tmp_path / "awkward.npz", **exact, **same)
    folder = compiled(tmp_path, tmp_path / "awkward.npz", bits=3, group_size=4)
    check_folder(folder, flags=[*SANITIZERS, *STRICT])
    tensors = Tensors(folder)
    assert all(np.array_equal(tensors.dequantize(name), values) for name, values in exact.items())
    expected = opq_embed.quantize(weights, 3, group_size=4).dequantize()
    assert all(np.array_equal(tensors.dequantize(name), expected) for name in same)


def test_large_files_are_spelt_as_strings(tmp_path, monkeypatch, need_tool):
    need_tool("clang")
    monkeypatch.setattr(emitter, "LISTED_ELEMENTS", 1000)
    folder = compiled(tmp_path, {"w": noise(1100, 41), "bias": noise(1100)}, method="affine")
    assert (tmp_path / "net_weights.h").read_text().count("union") == 4
    for compiler in ("cc", "clang"):
        check_folder(folder, flags=STRICT, compiler=compiler)


def test_two_outputs_and_the_runtime_link_into_one_cpp_program(tmp_path, need_tool):
    need_tool("clang++")
    for name, bits in (("a", 3), ("b", 8)):
        compiled(tmp_path, {"w": noise(2, 8)}, name, bits=bits)
    write_files(tmp_path, render_runtime(bits=4))
    (tmp_path / "main.cpp").write_text(
        '#include "a.h"\n#include "b.h"\n#include "opq.h"\n'
        '#include "a_self_test.h"\n#include "b_self_test.h"\n'
        "int main() { float out[A_W_COLUMNS]; a_row(&a_w, 1, out); b_row(&b_w, 1, out);\n"
        "return a_self_test() || b_self_test() || opq_pow04f(32.0f) != 4.0f; }\n"
    )
    section = '-DA_WEIGHTS_ATTRIBUTE=__attribute__((section(".external")))'
    subprocess.run(["cc", section, "-c", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    subprocess.run(
        ["clang++", *STRICT[1:], "main.cpp", *tmp_path.glob("*.o"), "-o", "main"], cwd=tmp_path, check=True
    )
    subprocess.run([tmp_path / "main"], check=True)
    assert b".external" in (tmp_path / "a.o").read_bytes()


def test_fixed_arithmetic_has_no_floating_point(tmp_path, need_board):
    need_board("cortex-m0plus")
    folder = compiled(
        tmp_path, {"w": noise(4, 40), "bias": noise(4)}, bits=4, group_size=16, arithmetic="fixed"
    )
    check_folder(folder, find_board("cortex-m0plus"), ["-ffast-math"])
    cross = cross_compiler(find_board("cortex-m0plus"))
    code = subprocess.check_output([*cross.command, "-O2", "-S", "-o", "-", *folder.sources], text=True)
    assert not re.search(r"__aeabi_([fd]|u?[il]2[fd])", code)
    with pytest.raises(InputError, match="leaves out matvec"):
        Tensors(folder).matvec("w", np.zeros(40))


def test_pins_and_the_summary(tmp_path):
    source = {
        "embed": noise(8, 32),
        "fc1.weight": noise(8, 32),
        "fc2.weight": noise(8, 32),
        "fc2.bias": noise(8),
    }
    pins = (Pin("fc*", bits=3), Pin("fc2*", method="paper", alpha=0.4), Pin("embed", bits=32))
    rows = compiled(tmp_path, source, pins=pins).summary["tensors"]
    assert [(row["bits"], row["method"]) for row in rows] == [
        (32, None),
        (3, "power"),
        (3, "paper"),
        (32, None),
    ]
    expected = opq_embed.quantize(source["fc2.weight"], 3, method="paper", alpha=0.4)
    error = np.linalg.norm(expected.dequantize() - source["fc2.weight"]) / np.linalg.norm(
        source["fc2.weight"]
    )
    assert (rows[2]["alpha"], rows[2]["bytes"], rows[2]["weight_error"]) == (
        0.4,
        expected.nbytes,
        pytest.approx(error),
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"w": noise(2, 2)}, {"pins": (Pin("x*", bits=4),)}, "matches no"),
        ({"w": noise(2, 2)}, {"fidelity": 0.9}, "--fidelity needs a model"),
        ({"w": [[1, np.nan]]}, {}, r"tensor 'w' holds nan at index \[0, 1\]"),
        ({"bias": [np.inf]}, {}, "tensor 'bias' holds inf"),
        ({"ids": [2**24 + 1]}, {}, "float32 would round"),
        ({"w": [["a"]]}, {}, "real numbers"),
        ({"w": [[1], [1, 2]]}, {}, "not an array"),
        ({0: noise(2, 2)}, {}, "string"),
        ({}, {}, "0 arrays"),
        ({"w": np.broadcast_to(0.0, (10**5, 10**5))}, {}, "past the limit"),
        ({"w": np.zeros((10**12, 0))}, {}, "past the limit"),
    ],
)
def test_refusals(tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        compiled(tmp_path, source, **options)


def test_a_flash_budget_is_met_and_used(tmp_path, need_board):
    need_board("cortex-m4f")
    source = {"large": noise(100, 400), "small": noise(30, 100), "bias": noise(30)}
    folder = compiled(tmp_path, source, flash=28_000, arithmetic="fixed")
    assert 24_000 < footprint.measure(folder, (), find_board("cortex-m4f")).flash <= 28_000
    large, small, _ = (row["bits"] for row in folder.summary["tensors"])
    assert large == 4 < small  # bits are cheaper in the small tensor
    with pytest.raises(CheckError, match="at least") as refusal:
        compiled(tmp_path, source, flash=8000, arithmetic="fixed")
    least = int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    folder = compiled(tmp_path, source, flash=least, arithmetic="fixed")
    assert footprint.measure(folder, (), find_board("cortex-m4f")).flash == least


def test_the_commands_and_that_they_repeat_themselves(tmp_path, capsys, need_board):
    need_board("cortex-m4f")
    np.save(tmp_path / "my weights.npy", noise(16, 64))
    for out in ("first", "second"):
        assert (
            main(["compile", str(tmp_path / "my weights.npy"), "-o", str(tmp_path / out), "--bits", "4"]) == 0
        )
    assert re.search(r"my weights +1,024 +4 +0", capsys.readouterr().out)
    first, second = (
        {path.name: path.read_bytes() for path in (tmp_path / out).glob("*.*")} for out in ("first", "second")
    )
    assert first == second

    assert main(["profile", str(tmp_path / "first"), "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert [call["function"] for call in profile["calls"]] == ["row", "matvec", "row_int", "matvec_int"]
    assert all(2 * call["weights"] < call["instructions"] <= call["cycles"] for call in profile["calls"])
    assert 1024 <= profile["stack"] <= 2200  # as docs/tensors.md says
    assert main(["profile", str(tmp_path / "first")]) == 0
    assert "matvec_int" in capsys.readouterr().out
