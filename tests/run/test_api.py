import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny_model
from hypothesis import given
from hypothesis import strategies as st

import opq_embed
from opq_embed import InputError
from opq_embed.backend.lower import lower
from opq_embed.emit.library import write_files
from opq_embed.emit.model import ModelPrinter
from opq_embed.emit.names import check_name, default_name
from opq_embed.emit.self_test import render_self_test
from opq_embed.folder.contract import ModelContract
from opq_embed.folder.index import ModelFolder
from opq_embed.ir.builder import Builder
from opq_embed.ir.plan import Plan
from opq_embed.ops.binary import Binary
from opq_embed.run.compare import reference_answers
from opq_embed.run.verify import verify_folder


@pytest.fixture(scope="module")
def model(tiny):
    return opq_embed.load(tiny / "out put")


@pytest.fixture(scope="module")
def running_sum(tmp_path_factory):
    """Two inputs, two outputs and state: total += a * b, from 1."""
    builder = Builder()
    product = builder.add(Binary("multiply"), builder.input("a", (2,)), builder.input("b", (2,)))
    state = builder.state("total", np.ones(2))
    total = builder.add(Binary("add"), state, product)
    builder.assign(state, total)
    graph, plan, path = (
        builder.finish([total, product]),
        Plan("float", {}, {}),
        tmp_path_factory.mktemp("sum"),
    )
    program = lower(graph, plan)
    printer = ModelPrinter(program, "sum")
    write_files(path, printer.files() | render_self_test(printer))
    contract = ModelContract.of(program, printer.arrays)
    return ModelFolder(path, "sum", None, {}, contract, reference_answers(program), graph, graph, plan)


def test_every_public_name_is_there():
    assert all(getattr(opq_embed, name).__name__ == name for name in opq_embed.__all__)
    assert not hasattr(opq_embed, "other")


def test_unquantized_weights_give_the_models_meaning(tiny, tmp_path):
    x = tiny_model.samples()
    (y,) = opq_embed.compile(str(tiny / "tiny.onnx"), str(tmp_path), bits=32, check=False).run_batch([x])
    np.testing.assert_allclose(y[:, 0], tiny_model.expected(x), atol=1e-5)


def test_the_summary_is_the_content_of_its_file(tiny, tmp_path):
    for source in (tiny / "tiny.onnx", tiny_model.weights()):
        compiled = opq_embed.compile(source, tmp_path, board="pico", check=False)
        stored = json.loads((tmp_path / "summary.json").read_bytes())
        assert compiled.summary == opq_embed.load(tmp_path).summary == stored


def test_text_labels_do_not_stop_compile(tiny, tmp_path):
    x = tiny_model.samples()
    np.savez(tmp_path / "x.npz", x=x, y=np.resize(["on", "off"], len(x)))
    model = opq_embed.compile(
        tiny / "tiny.onnx", tmp_path / "out", calibration=tmp_path / "x.npz", bits=4, check=False
    )
    assert model.summary["arithmetic"] == "fixed"


def test_run_and_run_batch_agree(model):
    x = tiny_model.samples(70)  # enough for threads
    (batch,) = model.run_batch([x])
    assert batch.shape == (70, 1, 3) and batch.dtype == np.float32
    assert np.array_equal(batch, [model.run([sample])[0] for sample in x])
    assert np.linalg.norm(batch[:, 0] - tiny_model.expected(x)) < 0.25 * np.linalg.norm(batch)
    assert model.run_batch([x[:0]])[0].shape == (0, 1, 3)


def test_a_sample_may_come_in_any_unambiguous_form(model):
    x = np.arange(40).reshape(tiny_model.SHAPE) % 3
    forms = [x[0], x.ravel(), x.tolist(), x.astype(">f8"), x.astype(np.uint8), np.asfortranarray(x)]
    assert all(np.array_equal(model.run([form]), model.run([x])) for form in forms)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((1, 2, 5, 4)), "takes a list"),
        ([np.zeros((1, 5, 4, 2))], r"takes shape \[1, 2, 5, 4\], not \[1, 5, 4, 2\]"),
        ([np.full((2, 5, 4), np.nan)], "NaN"),
        ([np.zeros((2, 5, 4), complex)], "real numbers"),
        (["text"], "real numbers"),
        ([[[1], [1, 2]]], "not an array"),
    ],
)
def test_a_wrong_sample_is_refused(model, inputs, message):
    with pytest.raises(InputError, match=message):
        model.run(inputs)


def test_state_carries_over_until_reset(running_sum):
    model, a, b = opq_embed.Model(running_sum), np.array([1, 2]), np.array([3, 4])
    assert np.array_equal(model.run([a, b]), [[4, 9], [3, 8]])
    batch = [np.array([a, a]), np.array([b, b])]
    assert model.run_batch(batch)[0].tolist() == [[4, 9], [4, 9]]
    assert model.run_batch(batch, stream=True)[0].tolist() == [[7, 17], [10, 25]]
    model.reset()
    assert model.run([a, b])[0].tolist() == [4, 9]


def test_the_self_test_knows_a_model_with_state_and_several_ports(running_sum):
    assert verify_folder(running_sum)


def test_a_model_keeps_its_own_code_when_its_folder_is_compiled_again(tiny, tmp_path):
    x = tiny_model.samples(2)
    models = [
        opq_embed.compile(
            tiny_model.write(tmp_path / "tiny.onnx", seed), tmp_path / "out", bits=32, check=False
        )
        for seed in (0, 1)
    ]
    shutil.rmtree(tmp_path / "out")
    for seed, model in enumerate(models):
        np.testing.assert_allclose(model.run_batch([x])[0][:, 0], tiny_model.expected(x, seed), atol=1e-5)


def test_a_dict_of_arrays_compiles(tmp_path):
    opq_embed.compile(tiny_model.weights(), tmp_path, pins="matrix:bits=2", check=False)
    rows = opq_embed.load(tmp_path).summary["tensors"]
    assert {row["name"]: row["bits"] for row in rows} == {"filters": 8, "bias": 32, "matrix": 2}


def test_options_may_be_numpy_scalars(tmp_path):
    options = {"bits": np.uint8(8), "group_size": np.uint8(8), "clip": np.float32(0.5)}
    plain = {key: value.item() for key, value in options.items()}
    weights = np.linspace(-1, 1, 600).reshape(2, 300)
    expected = opq_embed.quantize(weights, **plain).dequantize()
    assert np.array_equal(opq_embed.quantize(weights, **options).dequantize(), expected)
    tensors = opq_embed.compile({"w": weights}, tmp_path, check=False, **options)
    assert np.array_equal(tensors.dequantize("w"), expected)


@pytest.mark.parametrize("wrong", [{"output": None}, {"output": ""}, {"board": 4}, {"dimensions": 100}])
def test_an_argument_of_the_wrong_kind_is_bad_input(tiny, tmp_path, wrong):
    with pytest.raises(InputError, match=r"not (int|NoneType)|needs the name"):
        opq_embed.compile(tiny / "tiny.onnx", **{"output": tmp_path} | wrong)


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    root = Path(__file__).parents[2]
    shutil.copytree(root / "examples/digits", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search("```python\n(.*?)```", (root / "docs/api.md").read_text("utf-8"), re.S)[1], names)
    assert np.mean(names["all_scores"][:, 0].argmax(1) == names["test"]["y"]) > 0.98


@given(st.text() | st.sampled_from(["int", "float", "Math", "opq", "9" * 300, "a" * 63 + "_b", "_"]))
def test_a_default_name_is_always_a_valid_one(stem):
    name = default_name(stem)
    assert check_name(name) == name and name.isidentifier() and name.isascii()
