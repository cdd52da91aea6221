"""Leaving out other cores' code changes nothing for the board's own core."""

from importlib import resources
from pathlib import Path

import pytest
from builds import BOARDS

from opq_embed.emit.c_text import runtime_source
from opq_embed.emit.conditions import ABSENT, without
from opq_embed.target.programs import run_tool
from opq_embed.target.toolchain import cross_compiler


@pytest.mark.parametrize("name", BOARDS)
def test_the_preprocessor_gives_the_same_text(need_board, tmp_path, name):
    board, root = need_board(name), Path(str(resources.files("opq_embed.c_runtime")))
    whole = runtime_source(sorted(path.relative_to(root).as_posix() for path in root.rglob("*.h")))
    trimmed, texts = without(whole, ABSENT[board.kernels]), []
    for text in (whole, trimmed):
        (tmp_path / "all.c").write_text(text)
        command = [*cross_compiler(board).command, "-E", "-P", tmp_path / "all.c", "-o", tmp_path / "all.i"]
        run_tool(command)
        texts.append((tmp_path / "all.i").read_text().split())
    assert texts[0] == texts[1]
    assert ("vmladav" in trimmed) == (board.kernels == "helium")
