"""All generated C compiles in silence, and needs nothing but the compiler's own helpers."""

import re
import subprocess
from dataclasses import replace

import pytest
import tiny_model
from builds import STRICT
from ops_cases import GROUPS
from ops_tester import Bench
from product_cases import EVERY_KERNEL, KINDS, build

from opq_embed.backend.lower import lower
from opq_embed.compiler import compile_tensors
from opq_embed.emit.library import write_files
from opq_embed.emit.model import ModelPrinter, render_model
from opq_embed.emit.runtime import render_runtime
from opq_embed.emit.self_test import render_self_test
from opq_embed.options import Options
from opq_embed.target.toolchain import clang_flags, cross_compiler

LIBC = re.compile(r"mem|^(?!__|opq_|fixed_|float_|_GLOBAL_)")
FLOAT_HELPER = re.compile(r"^__aeabi_([fd]|u?[il]2[fd])|^__\w*[sd]f")
# Where each has called libc, warned or crashed.
BUILDS = [
    ("cortex-m0plus", "gcc", "-O0"),
    ("cortex-m0plus", "clang", "-O3"),
    ("cortex-m0plus", "gcc", "-Og -fno-omit-frame-pointer"),
    ("cortex-m4f", "clang", "-Os"),
    ("cortex-m55", "clang", "-O2"),
    ("rv32imc", "gcc", "-Os"),
    (None, "gcc", "-O0"),
]


def write_everything(folder, core):
    """The names of the files start with their arithmetic."""
    operators = [case for cases in GROUPS.values() for case in cases[::3]]
    operators += [case for group in ("binary", "pool") for case in GROUPS[group]]
    for arithmetic in ("fixed", "float"):
        layers = EVERY_KERNEL if arithmetic == "fixed" else [*KINDS, replace(KINDS[1], recipe=None)]
        products = lower(*build(layers, arithmetic)[:2], core)
        write_files(folder, render_model(products, f"{arithmetic}_products"))
        write_files(folder, render_self_test(ModelPrinter(products, f"{arithmetic}_products")))
        write_files(folder, render_model(Bench(operators, arithmetic, core).program, f"{arithmetic}_ops"))
        write_files(folder, render_runtime(f"{arithmetic}_runtime", arithmetic, bits=8))
        options = Options(bits=3, group_size=8, arithmetic=arithmetic)
        compile_tensors(tiny_model.weights(), folder, f"{arithmetic}_tensors", options)


@pytest.mark.parametrize(("name", "compiler", "level"), BUILDS)
def test_no_warning_no_libc_and_no_float_in_fixed_point(
    tmp_path, need_board, need_tool, name, compiler, level
):
    board = need_board(name)
    write_everything(tmp_path, board.core if board else "cortex-m0plus")
    if board is None:
        command = [need_tool(compiler)]
    elif compiler == "gcc":
        command = cross_compiler(board).command
    else:  # hosted, as in most firmware, so that it feels free to call libc
        command = [need_tool(compiler), *(flag for flag in clang_flags(board) if flag != "-ffreestanding")]
        command.append("-Wcomma")
    subprocess.run([*command, *STRICT, *level.split(), "-c", *tmp_path.glob("*.c")], cwd=tmp_path, check=True)

    needs = {
        path.name: subprocess.check_output([need_tool("nm"), "-uj", path], text=True).split()
        for path in tmp_path.glob("*.o")
    }
    assert any(needs.values())
    for file, symbols in needs.items():
        assert not [*filter(LIBC.search, symbols)], file
        assert not (file.startswith("fixed") and [*filter(FLOAT_HELPER.search, symbols)]), file
