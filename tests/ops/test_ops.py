"""Every operator but convolution: the reference against the float meaning, and C against the reference."""

import functools
import re

import pytest
from builds import BOARDS, STRICT
from ops_cases import GROUPS
from ops_tester import Bench

from opq_embed.emit.library import rendered
from opq_embed.run.compare import SANITIZERS, check_program
from opq_embed.target.programs import run_tool
from opq_embed.target.toolchain import cross_compiler

each_arithmetic = pytest.mark.parametrize("arithmetic", ["fixed", "float"])


@functools.cache
def everything(arithmetic, kernels):
    return Bench([case for cases in GROUPS.values() for case in cases], arithmetic, kernels)


@each_arithmetic
@pytest.mark.parametrize("group", GROUPS)
def test_the_reference_computes_the_float_meaning(group, arithmetic):
    for seed in range(3):
        Bench(GROUPS[group], arithmetic, seed=seed).check_meaning()


@each_arithmetic
def test_the_c_is_clean_under_sanitizers(arithmetic):
    bench = everything(arithmetic, "cortex-m55")
    assert check_program(bench.tightest_program(), None, bench.inputs, [*SANITIZERS, *STRICT])


@each_arithmetic
@pytest.mark.parametrize("name", BOARDS)
def test_the_c_gives_the_reference_bits_on_each_core(need_board, name, arithmetic):
    board = need_board(name)
    bench = everything(arithmetic, board.core)
    assert check_program(bench.tightest_program(), board, [x[:3] for x in bench.inputs], STRICT)


@pytest.mark.parametrize(
    "name, arithmetic, compiler, level",
    [
        ("cortex-m55", "fixed", "clang", "-O2"),
        ("cortex-m55", "fixed", None, "-O0"),
        ("cortex-m4f", "fixed", "clang", "-Os"),
        (None, "float", "clang", "-O3"),
    ],
)
def test_other_compilers_and_levels_give_the_same_bits(
    need_board, need_tool, name, arithmetic, compiler, level
):
    board = need_board(name)
    bench = Bench([case for cases in GROUPS.values() for case in cases[::2]], arithmetic, "cortex-m55")
    inputs = [x[:3] for x in bench.inputs]
    assert check_program(bench.program, board, inputs, [level, *STRICT], compiler and need_tool(compiler))


def test_integer_kernels_call_no_library_on_the_smallest_core(need_board, tmp_path):
    compiler = cross_compiler(need_board("cortex-m0plus"))
    cases = [case for group, cases in GROUPS.items() if group != "recurrent" for case in cases]
    with rendered(Bench(cases, "fixed", "cortex-m0plus").program) as library:
        source = library.path / f"{library.name}.c"
        assembly = run_tool([*compiler.command, "-O2", "-S", source, "-o", "-"])
    called = set(re.findall(r"^\s+bl\s+([a-z_]\w*)", assembly, re.MULTILINE))
    assert called
    assert {name for name in called if not name.startswith("opq_")} == set()
