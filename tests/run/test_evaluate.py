"""`evaluate`, the summary and the HTML report, and the accuracy of the generated C on real data."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
import tiny_model

import opq_embed
from opq_embed.backend.lower import lower
from opq_embed.cli import main
from opq_embed.emit.model import ModelPrinter
from opq_embed.fit import fit
from opq_embed.ir.builder import Builder
from opq_embed.ops.conv import Conv
from opq_embed.options import Options
from opq_embed.readers.samples import read_samples
from opq_embed.report.html import render_report
from opq_embed.report.tables import print_summary
from opq_embed.run.evaluate import evaluate


def test_the_figures_are_those_of_the_c(tiny, tmp_path, capsys):
    x = tiny_model.samples(300)
    exact = tiny_model.expected(x).reshape(300, -1)
    labels = np.where(np.arange(300) < 240, exact.argmax(1), exact.argmin(1))
    np.savez(tmp_path / "data.npz", x=x, y=labels)
    rough = opq_embed.load(tiny / "out put").run_batch([x])[0].reshape(300, -1)

    command = ["evaluate", str(tiny / "out put"), "--data", str(tmp_path / "data.npz")]
    assert main([*command, "--json"]) == 0
    (figures,) = json.loads(capsys.readouterr().out)["outputs"]
    assert figures["source_top1"] == pytest.approx(80)
    assert figures["top1"] == pytest.approx(100 * np.mean(rough.argmax(1) == labels))
    assert figures["agreement"] == pytest.approx(100 * np.mean(rough.argmax(1) == exact.argmax(1)))
    assert figures["max_error"] == pytest.approx(np.abs(rough - exact).max(), rel=1e-3)
    assert main(command) == 0
    assert "80.00%" in capsys.readouterr().out


def test_samples_outside_the_calibrated_range_are_pointed_out(tiny):
    evaluation = evaluate(tiny / "out put", tiny_model.samples() * 255)
    assert evaluation["outputs"][0]["top1"] is None
    assert "outside its range" in evaluation["notes"][0]
    first = opq_embed.load(tiny / "out put").folder.graph.nodes[0].outputs[0]
    assert f"tensor {first!r} lie outside" in evaluation["notes"][1]
    assert not evaluate(tiny / "out put", tiny_model.samples())["notes"]


@pytest.mark.parametrize("position", [0, 1])
def test_the_layer_at_fault_is_named(tiny, tmp_path, position):
    name = opq_embed.load(tiny / "out put").summary["layers"][position]["name"]
    options = ["--bits", "8", "--pin", f"{name}:bits=2", "--no-check"]
    assert main(["compile", str(tiny / "tiny.onnx"), "-o", str(tmp_path / "out"), *options]) == 0
    worst = evaluate(tmp_path / "out", tiny / "x.npy")["culprits"][0]
    assert (worst["name"], worst["bits"]) == (name, 2)
    assert worst["loss_share"] > 0.9


def test_a_stream_carries_state_in_both_models(shared, tmp_path):
    opq_embed.compile(
        shared / "corpus/tflm_mnist_lstm_float.tflite", tmp_path, bits=32, stream=True, check=False
    )
    x = np.random.default_rng(0).uniform(0, 0.3, (300, 28, 28))
    model = opq_embed.load(tmp_path)
    assert np.abs(model.run_batch([x], stream=True)[0] - model.run_batch([x])[0]).max() > 0.01
    for stream in (False, True):
        assert evaluate(tmp_path, x, stream)["outputs"][0]["max_error"] < 1e-3


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("count", "options", "plots"), [(50, {}, 4), (0, {"method": "affine"}, 3), (0, {"bits": 32}, 2)]
)
def test_names_stay_text_in_a_self_contained_report(count, options, plots, capsys):
    name, b, random = '<script>"[/b]\x1b', Builder(), np.random.default_rng(0)
    layer = Conv(random.normal(size=(3, 8)).astype(np.float32), np.zeros(3, np.float32))
    graph = b.finish(b.add(layer, b.input("x", (1, 8)), name=name))
    samples = read_samples(random.normal(size=(count, 8)), graph) if count else None
    fitted = fit(graph, samples, Options(**options), None)

    page = Page(
        render_report(
            ModelPrinter(lower(fitted.graph, fitted.plan), "net"), fitted.summary, fitted.graph, fitted.plan
        )
    )
    assert page.tags.count("svg") == plots
    assert "script" not in page.tags and not page.attributes & {"src", "href"}
    print_summary(fitted.summary)
    for text in (page.text, capsys.readouterr().out):
        assert '<script>"[/b]\\x1b' in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("model", "bits", "least"),
    [
        ("kws", None, 90),
        ("kws", 4, 90),
        ("kws", 3, 89),
        ("kws", 2, 82),
        ("resnet", None, 86.1),
        ("resnet", 2, 80),
    ],
)
def test_top1_on_mlperf_tiny(shared, tmp_path, model, bits, least):
    data = shared / "mlperf-tiny"
    samples, test = data / f"{model}_calibration.npz", np.load(data / f"{model}_test.npz")
    compiled = opq_embed.compile(
        data / f"{model}.tflite", tmp_path, calibration=samples, bits=bits, check=False
    )
    (scores,) = compiled.run_batch([test["x"]])
    assert 100 * np.mean(scores.reshape(len(scores), -1).argmax(1) == test["y"]) >= least
    assert compiled.summary["mean_bits"] < 4.6
