import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny_model

from opq_embed import compiler
from opq_embed.cli import COMMANDS, build_parser, main
from opq_embed.errors import CheckError
from opq_embed.folder.contract import Answers
from opq_embed.folder.index import open_model
from opq_embed.folder.staging import MANIFEST
from opq_embed.run.profile import profile_folder
from opq_embed.run.verify import check_folder, verify_folder
from opq_embed.target import footprint, toolchain
from opq_embed.target.board import SUPPORT, board_names
from opq_embed.target.runner import Qemu, emulator

ROOT = Path(__file__).parents[2]
AS_COMPILED = ("tiny.onnx", "--calibration", "x.npy", "--bits", 4)  # the fixture `tiny`


@pytest.fixture
def here(tiny, tmp_path, monkeypatch):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(capsys):
    def run(*words, status=0):
        """What it printed: the error if it failed, parsed if it is JSON."""
        found = main([str(word) for word in words])
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else json.loads(printed.out) if "--json" in words else printed.out

    return run


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def flip_first_code(folder, step):
    path = Path(folder, "tiny_weights.h")
    pattern = rf"(_{step}_codes\[[^{{]*{{\s*0x)([0-9a-f]+)"
    flipped = re.subn(pattern, lambda m: f"{m[1]}{int(m[2], 16) ^ 0x88:x}", path.read_text(), count=1)
    assert flipped[1] == 1
    path.write_text(flipped[0])


def test_help_imports_nothing_heavy():
    script = "import sys; from opq_embed.cli import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "jinja2", "rich", "onnx", "cffi"} & set(loaded.split())


def test_the_manual_has_every_command_and_option():
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    parsers = build_parser()._subparsers._group_actions[0].choices
    assert list(parsers) == list(COMMANDS)
    for name, parser in parsers.items():
        section = re.search(rf"^## {name}\n(.*?)(?=^## |\Z)", manual, re.M | re.S)[1]
        options = {action.option_strings[0] for action in parser._actions if action.option_strings}
        if "](samples.md)" in section:
            section += (Path(__file__).parents[2] / "docs/samples.md").read_text("utf-8")
        assert {option for option in options - {"-h"} if not re.search(rf"{option}\b", section)} == set()


def test_boards(command):
    assert [board["name"] for board in command("boards", "--json")] == board_names()
    assert re.search(r"nucleo-f446re +cortex-m4f +512K +128K +mps2-an386", command("boards"))


def test_a_command_runs_with_no_standard_output(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["boards"]) == 0


def test_compile_gives_the_same_bytes_from_anywhere_and_names_no_path(here, command):
    printed = command("compile", *AS_COMPILED, "-o", "again")
    assert "Checked on the host" in printed
    assert contents("again") == contents("out put")
    assert not any(b"tiny.onnx" in data or b"x.npy" in data for data in contents("again").values())


def test_compile_says_how_much_of_the_board_it_takes(here, command, need_board):
    need_board("pico")
    summary = command("compile", "tiny.onnx", "--board", "pico", "-o", "pico", "--no-check", "--json")
    assert summary["memory"]["constants"] < summary["memory"]["flash"]
    assert open_model("pico").contract.family == "scalar"
    assert summary["memory"]["flash"] == command("profile", "pico", "--json")["flash"]


@pytest.mark.parametrize(
    ("flash", "ram", "message"),
    [
        ("64", "64K", "over .* bytes of flash"),
        ("CONSTANTS", "64K", r"needs [\d,]+ bytes of flash"),
        ("64K", "1100", "RAM"),
    ],
)
def test_a_model_that_cannot_fit_leaves_the_folder_alone(here, command, need_board, flash, ram, message):
    flash = flash.replace("CONSTANTS", str(open_model("out put").summary["memory"]["constants"]))
    Path("small.toml").write_text(f'core = "cortex-m4f"\nflash = "{flash}"\nram = "{ram}"')
    need_board("small.toml")
    before = contents(here)
    error = command("compile", *AS_COMPILED, "--board", "small.toml", "-o", "out put", "--no-check", status=1)
    assert re.search(f"tiny.onnx: .*{message}", error)
    assert contents(here) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("none.onnx", "none.onnx: no such file"),
        ("x.npy --calibration x.npy", "x.npy: these are tensors"),
        ("tiny.onnx --calibration none.npy", "none.npy"),
        ("tiny.onnx --arithmetic fixed", "tiny.onnx"),
        ("tiny.onnx --bits 9", "--bits"),
        ("tiny.onnx --bits 4 --flash 48K", "only one"),
        ("tiny.onnx --flash lots", "not a size"),
        ("tiny.onnx --board pcio", "did you mean 'pico'"),
        ("tiny.onnx --name 9lives", "try 'n_9lives'"),
        ("tiny.onnx --name stdint", "try 'stdint_net'"),
        ("tiny.onnx --name opq_lookup", "try 'opq_lookup_net'"),
        ("x.npy --name opq_copy", "try 'opq_copy_net'"),
        ("tiny.onnx --layout mbed", "--layout"),
        ("tiny.onnx --dimension time", "--dimension"),
    ],
)
def test_bad_input_gets_status_2_and_changes_nothing(here, command, words, message):
    before = contents(here)
    assert message in command("compile", *words.split(), "-o", "out put", status=2)
    assert contents(here) == before


def test_compile_keeps_out_of_a_projects_own_files(here, command):
    Path("README.md").write_text("mine")
    before = contents(here)
    assert "README.md" in command("compile", "tiny.onnx", "-o", ".", status=2)
    assert contents(here) == before


def test_the_runtime_and_a_model_do_not_replace_each_other(here, command):
    command("runtime", "-o", "runtime")
    before = contents(here)
    assert "a folder of its own" in command("runtime", "-o", "out put", status=2)
    assert "holds the runtime" in command("compile", "tiny.onnx", "-o", "runtime", status=2)
    assert contents(here) == before


@pytest.mark.parametrize(
    "cc", ["arm-none-eabi-gcc -mthumb", "clang --target=riscv32-unknown-elf", "gcc -fsanitize=address"]
)
def test_verify_on_the_host_copes_with_the_cc_of_a_firmware_build(here, command, monkeypatch, need_tool, cc):
    need_tool(cc.split()[0])
    monkeypatch.setenv("CC", cc)
    assert "passed on the host" in command("verify", "out put", "--cflags", "-Os")


@pytest.mark.parametrize("board", ["cortex-m4f", "rv32imc"])
def test_verify_starts_position_independent_code(here, command, monkeypatch, need_board, board):
    need_board(board)
    monkeypatch.setattr("opq_embed.target.runner.TIMEOUT_SECONDS", 20)
    assert "passed" in command("verify", "out put", "--board", board, "--cflags=-fPIC")


def test_flags_that_the_compiler_refuses_are_traced_to_their_board(here, command, need_board):
    need_board("pico")
    Path("mine.toml").write_text('core = "cortex-m4"\nflash = "1M"\nram = "1M"\nflags = "-mcpu=m4"')
    error = command("compile", "tiny.onnx", "--board", "mine.toml", "-o", "new", "--no-check", status=2)
    assert "the board mine with -mcpu=m4" in error


@pytest.mark.parametrize(
    "number", [each for each in signal.Signals if each.name[3:] in ("INT", "TERM", "HUP")]
)
def test_a_signal_leaves_the_folder_alone(here, monkeypatch, request, number):
    # A background job, or one under nohup, starts with some of these ignored.
    inherited = signal.signal(
        number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    )
    request.addfinalizer(lambda: signal.signal(number, inherited))
    before = contents(here)
    monkeypatch.setattr(compiler, "save_folder", lambda folder: signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(["compile", "tiny.onnx", "-o", "out put", "--no-check"]))
    assert stop.value.code == 128 + number
    assert contents(here) == before


def test_without_a_compiler_the_c_is_written_unchecked(here, command, monkeypatch):
    monkeypatch.setenv("PATH", str(here))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for variable in ("CC", "CROSS_COMPILE"):
        monkeypatch.delenv(variable, raising=False)
    printed = command("compile", "tiny.onnx", "--board", "pico", "-o", "new")
    assert "not checked" in printed and "no cross compiler" in printed
    assert "To install it" in command("verify", "new", status=2)
    assert "qemu-system-arm is not on PATH" in command("verify", "new", "--board", "pico", status=2)


@pytest.mark.parametrize("board", [None, "nucleo-h743zi"])
def test_verify_passes_and_then_names_a_corrupted_layer(here, command, need_board, board):
    need_board(board)
    words = ["verify", "out put", *(["--board", board] if board else [])]
    assert command(*words, "--json")["compared"] > 0
    flip_first_code("out put", "last")
    assert re.search(r"layer 'last'.*element \d+: the C gives", command(*words, status=1))


def test_verify_names_a_corrupted_layer_even_if_no_result_changes(here):
    flip_first_code("out put", "last")
    folder = open_model("out put")
    no_samples = Answers.record([np.zeros((0, 40), np.int8)], [])
    with pytest.raises(CheckError, match=r"layer 'last' \(the constant tiny_step\d+_last_codes\).*CRC"):
        check_folder(replace(folder, answers=no_samples))


def test_verify_names_the_layer_from_crcs_alone(here):
    folder = open_model("out put")
    folder = replace(folder, answers=replace(folder.answers, head=folder.answers.head[:3]))
    assert verify_folder(folder) > 0
    flip_first_code("out put", "last")
    with pytest.raises(CheckError, match=r"layer 'last' \(call \d.*CRC"):
        check_folder(folder)


def test_verify_sees_a_changed_scale(here, command):
    path = Path("out put/tiny.h")
    path.write_text(path.read_text().replace("#define TINY_OUTPUT0_SCALE", "#define TINY_OUTPUT0_SCALE 2 *"))
    assert "scale and zero point of 'scores'" in command("verify", "out put", status=1)


def test_verify_names_the_layer_that_crashed(here, command):
    path = Path("out put/tiny.c")
    path.write_text(re.sub(r"\w+\(&tiny_step\d+_last, arena\)", "__builtin_trap()", path.read_text()))
    assert re.search("layer 'last'.*the C stopped here", command("verify", "out put", status=1))


def test_verify_sees_a_write_outside_the_arena(here, command):
    path = Path("out put/tiny.c")
    start = "void tiny_run(void *arena)\n{"
    path.write_text(path.read_text().replace(start, f"{start} ((char *)arena)[TINY_ARENA_BYTES] = 0;"))
    assert "outside its arena" in command("verify", "out put", status=1)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("summary.json", None, "has no summary.json"),
        ("summary.json", "{", "summary.json: cannot read it"),
        ("summary.json", '{"format": 99}', "format version 99"),
        ("model.opq", "junk", "model.opq: the file is damaged"),
        ("tiny.c", None, "tiny.c is missing"),
        (MANIFEST, '{"generated": [{}, {}]}', "killed halfway"),
    ],
)
def test_a_damaged_folder_is_bad_input(here, command, file, text, message):
    path = Path("out put", file)
    path.unlink() if text is None else path.write_text(text)
    assert message in command("verify", "out put", status=2)


def test_profile_agrees_with_size_and_with_qemus_own_log(here, command, need_board):
    board, folder = need_board("cortex-m4f"), open_model("out put")
    np.save("one.npy", tiny_model.samples(1))
    result = command("profile", "out put", "--data", "one.npy", "--json")
    assert {"first", "last"} <= {layer["layer"] for layer in result["layers"]}
    assert (
        sum(layer["instructions"] for layer in result["layers"]) == result["instructions"] < result["cycles"]
    )
    assert result["macs"] == 6 * 4 * 18 + 3 * 24
    assert (
        0 < result["stack"] <= int(re.search(r"_STACK_BYTES (\d+)", Path("out put", "tiny.h").read_text())[1])
    )

    size = f"{toolchain.cross_compiler(board).prefix}size"
    image = footprint.link_alone(folder, folder.contract.entry_points, board, here)
    text, data, bss = map(int, subprocess.check_output([size, image], text=True).split()[6:9])
    assert (result["flash"], result["static_ram"]) == (text + data, data + bss)

    # Stepping through the library without hooks counts the same, but for a last call that becomes a jump.
    Path("main.c").write_text(
        '#include "tiny.h"\n#include "opq_board.h"\n'
        "static char arena[TINY_ARENA_BYTES] __attribute__((aligned(16)));\n"
        "int main(void) { opq_board_read(tiny_input0(arena), TINY_INPUT0_COUNT * sizeof(tiny_input0_t));\n"
        "tiny_run(arena); return 0; }"
    )
    sources = [Path("main.c"), *folder.sources, SUPPORT / "qemu.c"]
    image = toolchain.build_image(board, sources, [folder.path, SUPPORT], here)
    stored = folder.contract.inputs[0].encoding.encode(tiny_model.samples(1))
    is_old = b"-singlestep" in subprocess.check_output([emulator(board), "-help"])
    stepping = ["-singlestep"] if is_old else ["-accel", "tcg,one-insn-per-tb=on"]
    Qemu(board, [*stepping, "-d", "exec,nochain", "-D", "log"]).run(image, stored.tobytes())
    functions = [line.split()[-1] for line in Path("log").read_text().splitlines()]
    start = functions.index("tiny_run")
    assert abs(functions.index("main", start) - start - result["instructions"]) <= 2


def test_a_step_may_be_called_many_times(here, need_board):
    board, folder = need_board("cortex-m4f"), open_model("out put")
    calls = tuple(replace(call, step=0) for call in folder.contract.calls)
    merged = replace(folder, contract=replace(folder.contract, steps=folder.contract.steps[:1], calls=calls))
    result = profile_folder(merged, board)
    assert [layer["instructions"] for layer in result["layers"]] == [result["instructions"]]
    assert check_folder(merged) == check_folder(folder)


def test_tensors_take_the_same_path(here, command):
    np.savez("features.npz", **tiny_model.weights())
    summary = command("compile", "features.npz", "--bits", 3, "-o", "out put", "--json")
    assert (summary["kind"], summary["name"]) == ("tensors", "features_net")  # glibc has a features.h
    assert not list(Path("out put").glob("tiny*"))
    assert "passed on the host" in command("verify", "out put")
    assert "holds tensors" in command("evaluate", "out put", "--data", "x.npy", status=2)


def test_the_tutorial_from_the_exported_model_on(tmp_path, need_board, need_tool):
    need_board("nucleo-f446re"), need_tool("cmake"), need_tool("make")
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)
    follow = [sys.executable, ROOT / ".ci/follow.py", ROOT / "docs/tutorial.md"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    skipped = ["--skip", "Train and export"]
    printed = subprocess.check_output(
        [*follow, *skipped], cwd=tmp_path, env=os.environ | {"PATH": path}, text=True
    )
    assert "It is a 7" in printed
    assert (tmp_path / "firmware.elf").exists()
