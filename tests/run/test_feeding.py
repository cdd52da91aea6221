"""--ram, --rows and --hop, from a file to each command that takes the folder."""

import hashlib
import re
import subprocess

import numpy as np
import pytest
import tiny_model

import opq_embed
from opq_embed import compiler
from opq_embed.errors import CheckError, InputError
from opq_embed.run.evaluate import evaluate
from opq_embed.run.profile import profile_folder
from opq_embed.run.verify import verify_folder

X = tiny_model.samples()


def compiled(tiny, output, **options):
    opq_embed.compile(tiny / "tiny.onnx", output, calibration=tiny / "x.npy", bits=4, check=False, **options)
    return opq_embed.load(output)


@pytest.fixture(scope="module", params=[{"rows": True}, {"hop": 2}], ids=["rows", "hop"])
def fed(request, tiny, tmp_path_factory):
    return compiled(tiny, tmp_path_factory.mktemp("fed") / "out", **request.param)


def test_python_and_evaluate_take_whole_samples(tiny, fed):
    plain = opq_embed.load(tiny / "out put")
    assert np.array_equal(fed.run_batch([X])[0], plain.run_batch([X])[0])
    assert np.array_equal(fed.run([X[0]])[0], plain.run([X[0]])[0])
    assert evaluate(fed.folder, X)["outputs"] == evaluate(plain.folder, X)["outputs"]


def test_verify_and_profile(fed, need_board):
    assert verify_folder(fed.folder)
    profile = profile_folder(fed.folder, need_board("cortex-m0plus"))
    assert sum(layer["cycles"] for layer in profile["layers"]) == profile["cycles"] > 0


def test_the_example_runs(fed, tmp_path, need_tool):
    folder, program = fed.folder.path, tmp_path / "example"
    sources = [folder / "example/main.c", folder / "tiny.c", folder / "tiny_self_test.c"]
    subprocess.run([need_tool("cc"), "-Wall", "-Werror", f"-I{folder}", *sources, "-o", program], check=True)
    printed = subprocess.run([program], check=True, capture_output=True, text=True).stdout
    expected = fed.run_batch([np.zeros((1, *fed.inputs[0].shape))])[0].ravel()
    assert np.allclose(np.array(printed.split(), float), expected, rtol=1e-4)


def test_a_stream_of_hops_gives_each_latest_window(tiny, tmp_path):
    model, plain = compiled(tiny, tmp_path, hop=1), opq_embed.load(tiny / "out put")
    assert model.inputs[0].shape == (1, 2, 1, 4)
    assert plain.summary["schedule"]["hop_share"] is None and model.summary["schedule"]["hop_share"] > 0
    stream = np.concatenate(X[:2], axis=1)
    found = [model.run([stream[:, [step]]])[0] for step in range(10)]
    for end in range(5, 11):
        assert np.array_equal(found[end - 1], plain.run([stream[:, end - 5 : end]])[0])


def test_the_header_says_where_it_came_from(tiny):
    header = (tiny / "out put/tiny.h").read_text()
    assert f"Version: {opq_embed.__version__}" in header
    assert hashlib.sha256((tiny / "tiny.onnx").read_bytes()).hexdigest() in header
    assert "Options: bits=4\n" in header
    assert re.search(r"conv 3x3, 5x4x2 to 3x2x4, 4 bits", (tiny / "out put/tiny.c").read_text())


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"ram": 30}, CheckError, r"tiny.onnx: the model needs about [\d,]+ bytes .* --ram allows 30"),
        ({"hop": 6}, InputError, "more than the 5 steps"),
        ({"hop": 1, "time_axis": 1}, InputError, "can slide only along axis 2 or 3"),
        ({"hop": 1, "rows": True}, InputError, "give only one"),
    ],
)
def test_refusals_come_before_fitting(tiny, tmp_path, monkeypatch, options, error, message):
    monkeypatch.setattr(compiler, "fit", None)
    with pytest.raises(error, match=message):
        compiled(tiny, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
