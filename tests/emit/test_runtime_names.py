"""A model's kernels are joined into one file, so no two headers may use one name."""

import subprocess
from importlib import resources
from pathlib import Path

import pytest
from builds import BOARDS

from opq_embed.emit.c_text import runtime_source
from opq_embed.target.toolchain import cross_compiler


@pytest.mark.parametrize("name", BOARDS)
def test_all_headers_for_models_compile_together(tmp_path, need_board, name):
    root = Path(str(resources.files("opq_embed.c_runtime")))
    headers = [path.relative_to(root).as_posix() for path in sorted(root.rglob("*.h"))]
    source = tmp_path / "all.c"
    source.write_text(runtime_source(header for header in headers if "tensor" not in header) + "\n")
    subprocess.run(
        [*cross_compiler(need_board(name)).command, "-O2", "-Werror", "-fsyntax-only", source], check=True
    )
