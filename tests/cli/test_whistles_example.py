"""The example of sound, as its README has it: from a WAV file to decisions, in QEMU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_firmware_hears_each_whistle_in_its_second(need_board, tmp_path):
    need_board("cortex-m4f")
    shutil.copytree(ROOT / "boards", tmp_path / "boards")
    example = shutil.copytree(ROOT / "examples/whistles", tmp_path / "examples/whistles")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, ROOT / ".ci/follow.py", "README.md"]
    subprocess.run(command, cwd=example, env=os.environ | {"PATH": path}, check=True)
    heard = [line.split(" ms: ") for line in (example / "out/output").read_text().splitlines()]
    expected = [(1, "rising"), (3, "double"), (4, "falling"), (6, "rising")]
    assert [(int(time) // 1000, name) for time, name in heard] == expected
