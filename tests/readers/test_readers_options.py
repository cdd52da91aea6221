"""The options of `compile` that the readers serve, from the command line to the C."""

import subprocess

import numpy as np
import pytest
from test_readers_tflite import lstm_model, signed_model

import opq_embed
from opq_embed.cli import main


def test_signature_and_constant(tmp_path):
    source = signed_model("serving_default", "other").save(tmp_path)
    options = ["--signature", "other", "--constant", "offset = 2.5"]
    assert main(["compile", str(source), "-o", str(tmp_path / "a"), *options]) == 0
    compiled = opq_embed.compile(source, tmp_path / "b", signature="other", constants={"offset": 2.5})
    for model in (compiled, opq_embed.load(tmp_path / "a")):
        assert model.run([np.zeros(2)])[0].tolist() == [3.5, 3.5]


@pytest.mark.parametrize(
    "settings", [["offset"], ["offset=x"], ["=1"], ["offset=inf"], ["offset=1", "offset=2"]]
)
def test_bad_constants(settings, tmp_path, capsys):
    source, options = signed_model("a").save(tmp_path), [f"--constant={each}" for each in settings]
    assert main(["compile", str(source), "-o", str(tmp_path / "out"), *options]) == 2
    assert "--constant" in capsys.readouterr().err


@pytest.mark.parametrize("stream", [False, True])
def test_a_window_lstm_streams_only_if_asked_and_can_always_be_reset(stream, tmp_path, need_tool):
    model = opq_embed.compile(lstm_model().save(tmp_path), tmp_path / "out", name="net", stream=stream)
    first, second = (model.run([np.ones((2, 4, 5))])[0] for _ in range(2))
    assert np.array_equal(first, second) != stream
    (tmp_path / "app.c").write_text('#include "net.h"\nvoid start(void *arena) { net_reset(arena); }\n')
    flags = ["-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-I", tmp_path / "out"]
    subprocess.run([need_tool("gcc"), *flags, tmp_path / "app.c"], check=True)
