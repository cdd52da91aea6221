"""Folders that earlier releases wrote still give the answers that they gave then."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from stored_folders import DATA, MODELS, said

import opq_embed
from opq_embed.cli import main

FORMATS = sorted(path.name for path in DATA.glob("format-*"))
each_format = pytest.mark.parametrize("version", FORMATS)
each_model = pytest.mark.parametrize("label", MODELS)
each_folder = pytest.mark.parametrize("label", [*MODELS, "tensors"])


def answers(version, label):
    return json.loads((DATA / version / f"{label}.json").read_text())


@each_format
@each_model
def test_a_model_gives_the_same_outputs(version, label):
    x = np.load(DATA / version / f"{label}.npz")["x"]
    outputs = opq_embed.load(DATA / version / label).run_batch([x], stream=label == "state")
    assert [y.tolist() for y in outputs] == answers(version, label)["outputs"]


@each_format
def test_tensors_give_the_same_values(version):
    tensors = opq_embed.load(DATA / version / "tensors")
    found = {name: tensors.dequantize(name).tolist() for name in tensors.names}
    assert found == answers(version, "tensors")["outputs"]


@each_format
@each_folder
def test_a_folder_verifies_on_the_host_and_on_its_board(version, label, need_board):
    board = need_board(answers(version, label)["profile"]["board"])
    for place in ([], ["--board", board.name]):
        assert said("verify", DATA / version / label, *place)["passed"]


@each_format
@each_folder
def test_a_folder_profiles_as_it_did(version, label, need_board):
    """Counts depend on the compiler's version, so they need only be near."""
    then = answers(version, label)["profile"]
    need_board(then["board"])
    now = said("profile", DATA / version / label)
    rows, keys = (
        ("calls", ("tensor", "function")) if label == "tensors" else ("layers", ("layer", "kernel", "macs"))
    )
    for old, new in zip(then[rows], now[rows], strict=True):
        assert [new[key] for key in keys] == [old[key] for key in keys]
        assert new["instructions"] == pytest.approx(old["instructions"], rel=0.25, abs=50)
    assert (now["arena"], now["constants"]) == (then["arena"], pytest.approx(then["constants"], rel=0.1))


@each_format
@each_model
def test_a_model_evaluates_as_it_did(version, label):
    then = answers(version, label)["evaluate"]
    stream = ["--stream"] * then["stream"]
    now = said("evaluate", DATA / version / label, "--data", DATA / version / f"{label}.npz", *stream)
    for old, new in zip(then["outputs"], now["outputs"], strict=True):
        for key, value in old.items():
            assert new[key] == (pytest.approx(value, rel=1e-3) if isinstance(value, float) else value)
    assert now["culprits"][0]["name"] in [each["name"] for each in then["culprits"][:2]]


@each_format
@pytest.mark.parametrize(
    ("label", "file", "old", "new", "message"),
    [
        ("dsp", "net_weights.h", r"(_codes\[[^{]*{\s*)0x", r"\g<1>0x11 ^ 0x", "layer '"),
        ("dsp", "net.c", r"\w+\(&net_step2_\w+, arena\);", "", "layer '|wrong answer"),
        ("float", "net_kernels.h", r"x \+= axis\[1\] \* bytes;", "", "layer '|wrong answer"),
        ("tensors", "net_weights.h", r"(_codes\[[^{]*{\s*)0x", r"\g<1>0x11 ^ 0x", "tensor 'fc.weight'"),
    ],
)
def test_an_edit_fails_verify(version, label, file, old, new, message, tmp_path, capsys):
    shutil.copytree(DATA / version / label, tmp_path, dirs_exist_ok=True)
    text, edits = re.subn(old, new, (tmp_path / file).read_text())
    assert edits
    (tmp_path / file).write_text(text)
    assert main(["verify", str(tmp_path)]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_any_edit_fails_verify_where_no_answers_are_stored(tmp_path, capsys):
    shutil.copytree(DATA / "format-1/general", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "net_kernels.h").open("a") as file:
        file.write("/* the self-test cannot see this */\n")
    assert main(["verify", str(tmp_path)]) == 1
    assert "net_kernels.h was edited" in capsys.readouterr().err


def test_a_model_file_of_another_format_is_named(tiny, tmp_path):
    shutil.copytree(DATA / "format-1/general", tmp_path, dirs_exist_ok=True)
    shutil.copy(tiny / "out put/model.opq", tmp_path)
    with pytest.raises(opq_embed.InputError, match=r"model\.opq: cannot read"):
        opq_embed.load(tmp_path)


WITHOUT_THE_BACK_END = """
import sys
from opq_embed.backend import lower, reference
from opq_embed.cli import main
from opq_embed.ir import lowering, program, twins

def refuse(*arguments, **keywords):
    raise AssertionError("a stored folder needed the back end")

twins.TWINS.clear()
lower.lower = reference.Reference.__init__ = lowering.Lowering.__init__ = program.Program.__init__ = refuse
sys.addaudithook(lambda event, details: event == "open" and "c_runtime" in str(details[0]) and refuse())
folder, data = sys.argv[1:]
sys.exit(main(["verify", folder]) or main(["profile", folder]) or main(["evaluate", folder, "--data", data]))
"""


def test_stored_folders_need_no_twin_lowering_or_runtime(tiny, need_board):
    need_board("cortex-m4f")
    for paths in ((tiny / "out put", tiny / "x.npy"), (DATA / "format-1/state", DATA / "format-1/state.npz")):
        subprocess.run([sys.executable, "-c", WITHOUT_THE_BACK_END, *paths], check=True)
