"""Operators without a convolution: the reference against the float meaning, and the C against the reference."""

import functools

import pytest
from ops_cases import GROUPS
from ops_tester import Bench

from opq_embed.verify import SANITIZERS, check_program

BOARDS = "cortex-m4f", "cortex-m0plus", "cortex-m55", "rv32imc"
STRICT = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wcast-align", "-Werror"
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
    bench = everything(arithmetic, "helium")
    assert check_program(bench.tightest_program(), None, bench.inputs, [*SANITIZERS, *STRICT])


@each_arithmetic
@pytest.mark.parametrize("name", BOARDS)
def test_the_c_gives_the_reference_bits_on_each_core(need_board, name, arithmetic):
    board = need_board(name)
    bench = everything(arithmetic, board.kernels)
    assert check_program(bench.tightest_program(), board, [x[:3] for x in bench.inputs], STRICT)
