"""Bad models get one clear message, quickly."""

import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from source_models import OnnxModel, TfliteModel, read
from test_readers_onnx import branch
from test_readers_tflite import gru_loop

from opq_embed.errors import InputError
from opq_embed.readers import capacity
from opq_embed.readers.manual import with_tables


def refusal(path):
    with pytest.raises(InputError) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


def dense_onnx(weights=None):
    m = OnnxModel()
    return m.proto(m.MatMul(m.input([1, 8]), np.ones((8, 8)) if weights is None else weights, name="fc"))


def dense_tflite(weights=None):
    m = TfliteModel()
    m.add("FULLY_CONNECTED", [m.input((1, 8)), np.ones((8, 8)) if weights is None else weights, -1])
    return m.bytes()


ONNX, TFLITE = dense_onnx().SerializeToString(), dense_tflite()
NAN = np.where(np.eye(8), np.nan, 1)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("m.onnx", b"", "empty"),
        ("m.onnx", ONNX[:100], "truncated"),
        ("m.onnx", b"hello", "not an ONNX model"),
        ("m.onnx", TFLITE, "those of a .tflite file"),
        ("m.tflite", ONNX, "those of a .onnx file"),
        ("m.tflite", TFLITE[:200], "truncated"),
        ("m.tflite", b"hello", "not a TFLite model"),
        ("m.tflite", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        ("m.onnx", b"\n<!DOCTYPE html>\n<html>", "web page"),
        ("m.bin", ONNX, "must end in .onnx or .tflite"),
        ("m.pt", pickle.dumps({}), "torch.onnx.export"),
        ("m.H5", b"\x89HDF\r\n", "TFLiteConverter"),
        ("m.tflite", b"\x89HDF\r\n", "TFLiteConverter"),
        ("m.pkl", pickle.dumps({}), "skl2onnx"),
        (
            "m.onnx",
            dense_onnx(NAN).SerializeToString(),
            "'fc' (MatMul): a constant of shape [8, 8] holds NaN",
        ),
        ("m.tflite", dense_tflite(NAN), "(FULLY_CONNECTED): a constant of shape [8, 8] holds NaN"),
        ("m.onnx", dense_onnx(np.ones((7, 8))).SerializeToString(), "do not fit an input of [1, 8]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(name, contents, message, tmp_path):
    (tmp_path / name).write_bytes(contents)
    assert message in refusal(tmp_path / name)


def test_paths_that_are_not_model_files(tmp_path):
    assert "no such file" in refusal(tmp_path / "m.onnx")
    assert "is a folder" in refusal(tmp_path)
    with zipfile.ZipFile(tmp_path / "m.onnx", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    assert "torch.onnx.export" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone.data", "which is missing"),
        ("short.data", "which is truncated"),
        ("pointer.data", "git lfs pull"),
        ("../m.data", "outside the model's folder"),
        ("{folder}/m.data", "outside the model's folder"),
        ("link.data", "outside the model's folder"),
    ],
)
def test_bad_external_data(location, message, tmp_path):
    model, inner = dense_onnx(), tmp_path / "inner"
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    inner.mkdir()
    (inner / "short.data").write_bytes(bytes(100))
    (inner / "pointer.data").write_text("version https://git-lfs.github.com/spec/v1\n")
    (inner / "link.data").symlink_to(tmp_path / "m.data")
    model.graph.initializer[0].external_data[0].value = location.format(folder=tmp_path)
    (inner / "m.onnx").write_bytes(model.SerializeToString())
    assert message in refusal(inner / "m.onnx")


def test_one_message_lists_every_unsupported_onnx_node(tmp_path):
    m = OnnxModel()
    x = m.Asinh(m.input([1, 2, 4, 4]), name="arc")
    x = m.Resize(m.Relu(x), "", [1.0, 1, 2, 2], mode="lanczos", name="up")
    x = m.Relu(m.Pow(x, x, name="tower"), slope=2, name="act")
    x = m.EyeLike(m.Mystery(x, domain="vendor", name="odd"), name="rest")
    assert refusal(m.save(tmp_path, x)).splitlines()[1:-1] == [
        "  'arc' (Asinh): the operator is not supported",
        "  'up' (Resize): mode=lanczos is not supported",
        "  'tower' (Pow): its exponent is computed at run time, so its base must be a positive constant",
        "  'act' (Relu): slope=2 is not supported",
        "  'odd' (vendor.Mystery): the operator is not supported",
        "  'rest' (EyeLike): the operator is supported only on constants and shapes",
    ]


def test_one_message_lists_every_unsupported_tflite_node(tmp_path):
    m = TfliteModel()
    x = m.add("UNIQUE", [m.input((1, 4))], outputs=[m.tensor((1, 4))])
    x = m.add("ADD", [x, x], ("Add", {"fusedActivationFunction": 4}), [m.tensor((1, 4))])
    x = m.add("TILE", [x, x], outputs=[m.tensor((1, 1))])
    m.add("CAST", [x], outputs=[m.tensor((1, 1), "uint32")])
    assert refusal(m.save(tmp_path)).splitlines()[1:-1] == [
        "  't1' (UNIQUE): the operator is not supported",
        "  't2' (ADD): fused_activation_function=TANH is not supported",
        "  't3' (TILE): its input 'multiples' is computed at run time, but must be constant",
        "  't4' (CAST): a cast to uint32 is not supported",
    ]


@pytest.mark.parametrize(
    "grow",
    [
        lambda m, x: m.Expand(x, [1 << 20, 1 << 20, 1, 1, 8, 8]),
        lambda m, x: m.Tile(x, [1, 1, 1 << 30, 1]),
        lambda m, x: m.Add(x, m.ConstantOfShape([1 << 40, 1, 1, 1])),
        lambda m, x: m.Add(x, m.Range(0.0, 1e12, 1.0)),
        lambda m, x: m.Resize(x, "", [1.0, 1.0, 1e6, 1e6]),
        lambda m, x: m.Conv(x, np.ones((1, 1, 1, 1)), pads=[1 << 30] * 4),
        lambda m, x: m.ConvTranspose(x, np.ones((1, 1, 1, 1)), strides=[1 << 20] * 2),
        lambda m, x: m.Reshape(x, [1] * 8 + [64]),
    ],
)
def test_sizes_past_the_limits(grow, tmp_path):
    m = OnnxModel()
    assert "limit" in refusal(m.save(tmp_path, grow(m, m.input([1, 1, 8, 8]))))


def test_too_many_nodes_and_too_long_a_file(tmp_path):
    m = OnnxModel()
    x = m.input([1])
    for _ in range(capacity.NODES + 1):
        x = m.Relu(x)
    assert f"{capacity.NODES:,} nodes" in refusal(m.save(tmp_path, x))
    with (tmp_path / "big.tflite").open("wb") as file:
        file.truncate(capacity.MODEL_FILE_BYTES + 1)
    assert "past the limit" in refusal(tmp_path / "big.tflite")


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on time and memory use Linux's limits")
def test_mutated_models_are_read_or_refused(tmp_path):
    script = Path(__file__).with_name("fuzz_readers.py")
    command, support = [sys.executable, script, tmp_path, "--count", "3000"], script.parents[1] / "support"
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(support)}
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manual_lists_what_the_code_supports():
    page = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    assert "| ConvTranspose |" in page
    assert with_tables(page) == page, "run: python -m opq_embed.readers.manual docs/models.md"


def test_nodes_with_no_name_or_one_name_are_told_apart(tmp_path):
    m = TfliteModel()
    x = m.input((1, 4))
    for name in ("", "", "twin", "twin"):
        x = m.add("UNIQUE", [x], outputs=[m.tensor((1, 4))])
        m.graph.tensors[x].name = name
    lines = refusal(m.save(tmp_path)).splitlines()
    assert lines[0].endswith("4 nodes cannot be compiled:")
    assert [line.split(" (")[0] for line in lines[1:-1]] == [
        "  node 0",
        "  node 1",
        "  node 2, 'twin'",
        "  node 3, 'twin'",
    ]


def test_obstacles_behind_others_and_inside_bodies_are_listed(tmp_path):
    m = OnnxModel()
    x, text = m.input([1, 2, 4], "x"), m.input([1], "text", object)
    unknown = m.Mystery(x, text, domain="vendor", name="first")
    y = m.Reshape(m.Relu(unknown), m.Shape(unknown))  # fine, once the shape is known
    y = m.Conv(y, m.Mystery(np.ones(3), domain="vendor", name="constant"))  # likewise
    y = m.If(
        m.Conv(y, unknown, name="second"), then_branch=branch("Det"), else_branch=branch("Hardmax"), name="if"
    )
    lines = refusal(m.save(tmp_path, y)).splitlines()
    assert [line.split("'")[1] for line in lines[1:-2]] == [
        "text",
        "first",
        "constant",
        "second",
        "Hardmax",
        "Det",
    ]
    assert lines[-2].endswith("--constant text=VALUE")


def test_obstacles_in_a_loop_behind_another_are_listed_once(tmp_path):
    m = gru_loop("UNIQUE")
    assert refusal(m.save(tmp_path)).splitlines()[0].endswith("1 node cannot be compiled:")
    m.graph = m.model.subgraphs[0]
    m.graph.operators[0].inputs[1] = m.add("MATRIX_DIAG", [np.ones(3)])
    m.graph.operators.reverse()
    lines = refusal(m.save(tmp_path)).splitlines()
    assert [line.split("(")[1].split(")")[0] for line in lines[1:-1]] == ["MATRIX_DIAG", "UNIQUE"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("SignalRfft", "tf.signal.stft"),
        ("AudioMicrofrontend", "torch.stft"),
        ("FlexErf", "batch_shape"),
        ("ethos-u", "accelerator"),
    ],
)
def test_a_usual_cause_comes_with_its_remedy(name, advice, tmp_path):
    m = TfliteModel()
    m.add("CUSTOM", [m.input((1, 4))])
    m.model.operatorCodes[0].customCode = name
    assert advice in refusal(m.save(tmp_path))
