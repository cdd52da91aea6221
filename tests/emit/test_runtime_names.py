"""A model's kernels are joined into one file, so no two headers that one model can use may share a name."""

import subprocess
from importlib import resources
from pathlib import Path

import pytest
from builds import BOARDS

from opq_embed.emit.c_text import runtime_header, runtime_source
from opq_embed.target.toolchain import cross_compiler

# Each of these gives fourier.h its types, and a model has one arithmetic.
RIVALS = ["ops/fourier_fixed.h", "ops/fourier_float.h"]


@pytest.mark.parametrize(("own", "rival"), [RIVALS, RIVALS[::-1]])
@pytest.mark.parametrize("name", BOARDS)
def test_all_headers_compile_together(tmp_path, need_board, name, own, rival):
    root = Path(str(resources.files("opq_embed.c_runtime")))
    paths = [path.relative_to(root).as_posix() for path in sorted(root.rglob("*.h"))]
    headers = [path for path in paths if rival not in path + runtime_header(path)]
    source = tmp_path / "all.c"
    source.write_text(runtime_source([own, *headers]) + "\n")
    compiler = cross_compiler(need_board(name)).command
    subprocess.run([*compiler, "-O2", "-Werror", "-fsyntax-only", source], check=True)
