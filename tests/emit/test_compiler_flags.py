"""Each flag that Zephyr, ESP-IDF or STM32Cube can pass gives the right bits, or an error with the remedy."""

from dataclasses import replace

import numpy as np
import pytest
from builds import BOARDS
from ops_cases import GROUPS
from ops_tester import Bench
from product_cases import EVERY_KERNEL, GENERAL_RECIPES, KINDS, Case, build, window

from opq_embed.backend import kernels
from opq_embed.backend.lower import lower
from opq_embed.errors import ToolError
from opq_embed.quant.methods import Recipe
from opq_embed.run.compare import check_program
from opq_embed.target.board import find_board
from opq_embed.target.runner import ProgramFailedError, run_program

LAYERS = [
    *EVERY_KERNEL,
    *(replace(case, recipe=GENERAL_RECIPES[1]) for case in KINDS),
    Case((1, 2500), 5, recipe=Recipe(8), types=("int16", "int8")),
    Case((1, 8, 1, 6), None, window((8, 1))),
    Case((1, 6, 7, 5), None, window((5, 5), before=(2, 2)), Recipe(2)),
    Case((1, 14, 14, 16), 3, window((4, 4))),  # too few outputs to repay widening the panel
]
OPERATORS = [*{type(case.op): case for cases in GROUPS.values() for case in cases}.values()]  # one of each
# One build tries many flags. These are the ones that add code to a function or take a register from it.
INTRUSIVE = "-Os -fstack-protector-all -finstrument-functions -fno-omit-frame-pointer -fshort-enums"
RESERVED = {"arm": "-ffixed-r9 -mno-unaligned-access -mlong-calls", "riscv": "-msave-restore -mstrict-align"}


def programs(core):
    yield lower(*build(LAYERS)[:2], core)
    yield Bench(OPERATORS, "fixed", core).program


@pytest.mark.parametrize("name", BOARDS)
def test_kernels_survive_intrusive_flags(need_board, name):
    board = need_board(name)
    for program in programs(board.core):
        assert check_program(program, board, flags=f"{INTRUSIVE} {RESERVED[board.architecture]}".split())


def test_those_are_all_the_fixed_point_kernels(monkeypatch):
    missed = {entry for entry in kernels.KERNELS if entry.arithmetic == "fixed"}

    def watched(entry):
        def offer(layer):
            made = entry.offer(layer)
            return made and replace(made, lower=lambda *rest: (missed.discard(entry), made.lower(*rest))[1])

        return replace(entry, offer=offer)

    monkeypatch.setattr(kernels, "KERNELS", [*map(watched, kernels.KERNELS)])
    for name in BOARDS:
        assert [*programs(find_board(name).core)]
    assert not missed, "LAYERS needs a case for each of these"


@pytest.mark.parametrize("level", ["-O2 -fPIC", "-O3"])
def test_calls_that_widen_their_input_are_not_dropped(need_board, level):
    """GCC 12 addressed the output as twice the input from zero, and took that for a null pointer."""
    cases = [case for case in GROUPS["scores"] if case.types == "bh" and case.inputs == [(5, 2)]]
    for case in cases:
        assert check_program(Bench([case], "fixed").program, need_board("cortex-m4f"), flags=level.split())
    assert cases


@pytest.mark.parametrize(
    ("flag", "arithmetic", "remedy"),
    [
        ("-fpack-struct", "fixed", "-fno-pack-struct"),
        ("-Ofast", "float", "-fno-fast-math"),
        ("-ffinite-math-only", "float", "-fno-fast-math"),
        ("-funsafe-math-optimizations", "float", "-fno-fast-math"),
    ],
)
def test_flags_that_would_change_the_bits_are_refused(need_board, flag, arithmetic, remedy):
    board = need_board("cortex-m0plus")
    program = lower(*build(KINDS[2:], arithmetic)[:2], board.core)
    with pytest.raises(ToolError, match=remedy):
        check_program(program, board, flags=[flag])


@pytest.mark.parametrize(
    ("name", "register", "line"), [("pico", "r9", "mov r9, sp"), ("rv32imc", "s11", "li s11, 0")]
)
def test_a_lost_register_is_noticed(tmp_path, need_board, name, register, line):
    (tmp_path / "main.c").write_text(f'int main(void) {{ __asm volatile("{line}" ::: "{register}"); }}')
    run_program(need_board(name), [tmp_path / "main.c"], [])
    with pytest.raises(ProgramFailedError, match="register that the compiler reserves"):
        run_program(name, [tmp_path / "main.c"], [], [f"-ffixed-{register}"])


def test_helium_keeps_subnormal_floats_at_o3(need_board):
    """GCC would vectorize these loops, and Helium would flush their values to zero."""
    bench = Bench(GROUPS["binary"][::4], "float", "cortex-m55")
    inputs = [values * np.float32(1e-41) for values in bench.inputs]
    assert check_program(bench.program, need_board("cortex-m55"), inputs, flags=["-O3"])
