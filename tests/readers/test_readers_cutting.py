"""A detector is compiled up to its non-maximum suppression, by the options that its refusal gives."""

import shlex

import numpy as np
import pytest
from source_models import OnnxModel, TfliteModel, assert_close

import opq_embed
from opq_embed.cli import main

random = np.random.default_rng(0)
X, WEIGHTS, ANCHORS = (np.float32(random.normal(size=shape)) for shape in ((1, 5, 3), (3, 4), (5, 4)))


def onnx_detector(folder):
    m = OnnxModel()
    x = m.input(X.shape)
    boxes, scores = m.MatMul(x, WEIGHTS), m.Tanh(m.Transpose(x, perm=[0, 2, 1]))
    kept = [m.NonMaxSuppression(boxes, m.Gather(scores, [each], axis=1), [3]) for each in range(3)]
    outputs = m.Gather(boxes, m.Concat(*kept, axis=0), axis=1), m.Neg(x)
    return m.save(folder, *outputs), [X @ WEIGHTS, np.tanh(X.mT), -X]


def tflite_detector(folder):
    m = TfliteModel()
    x = m.input(X.shape)
    boxes, scores = m.add("BATCH_MATMUL", [x, WEIGHTS], ("BatchMatMul", {})), m.add("TANH", [x])
    m.graph.tensors[scores].name = "head/Tanh;head/it's fused"
    m.add("CUSTOM", [boxes, scores, ANCHORS], outputs=[m.tensor() for _ in range(4)])
    m.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    return m.save(folder), [X @ WEIGHTS, np.tanh(X), ANCHORS]


@pytest.mark.parametrize("detector", [onnx_detector, tflite_detector])
def test_the_refusal_gives_a_cut_that_compiles(detector, tmp_path, capsys):
    source, expected = detector(tmp_path)
    with pytest.raises(opq_embed.InputError) as caught:
        opq_embed.compile(source, tmp_path / "out")
    options = shlex.split(str(caught.value).splitlines()[-2].partition("before: ")[2])
    assert main(["compile", str(source), "-o", str(tmp_path / "out"), "--bits", "32", *options]) == 0
    assert_close(opq_embed.load(tmp_path / "out").run([X]), expected)
    fixed = {"arithmetic": "fixed", "calibration": np.stack([X, -X] * 8), "bits": 8}
    assert_close(
        opq_embed.compile(source, tmp_path / "out", cut_at=options[1::2], **fixed).run([X]), expected, 0.01
    )
    with pytest.raises(opq_embed.InputError, match=f"no tensor of it. The nearest are '{options[1]}'"):
        opq_embed.compile(source, tmp_path / "out", cut_at=options[1] + "x")
