"""Formulas as exporters spell them out: each becomes one operator, and gives onnxruntime's values."""

import numpy as np
import pytest
from source_models import OnnxModel, assert_close, kinds, read, run_onnxruntime, run_ours
from spellings import (
    BANK,
    CAUSAL,
    GAINS,
    IS_TOKEN,
    OFFSETS,
    by_frames,
    by_matrix,
    by_parts,
    cubic,
    embedding,
    guarded,
    layer_norm,
    layer_norm_by_moments,
    mean,
    power,
)

from opq_embed.ops.unary import Unary


def working_nodes(build, shape, folder, sizes=(1e-3, 3.0), others=()):
    m = OnnxModel()
    y = build(m, m.input(shape), *(m.input(x.shape, type=x.dtype) for x in others))
    path = m.save(folder, y)
    graph = read(path)
    random = np.random.default_rng(0)
    runs = [[(random.normal(0.5, 1, shape) * size).astype(np.float32), *others] for size in sizes]
    for ours, theirs in zip(run_ours(graph, runs), run_onnxruntime(path, runs), strict=True):
        assert_close(ours, theirs)
    return [
        node.op
        for node, kind in zip(graph.nodes, kinds(graph), strict=True)
        if kind not in ("Reshape", "View")
    ]


def names(ops):
    return [type(op).__name__ for op in ops]


@pytest.mark.parametrize(
    "function, build",
    [
        ("gelu", lambda m, x: m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 2**0.5)), 1.0)), 0.5)),
        ("gelu", lambda m, x: m.Mul(m.Mul(x, 0.5), m.Sub(1.0, m.Erf(m.Mul(m.Neg(x), 0.5**0.5))))),
        ("tanh_gelu", lambda m, x: m.Mul(m.Mul(0.5, x), m.Add(1.0, cubic(m, x)))),
        ("quick_gelu", lambda m, x: m.Mul(x, m.Sigmoid(m.Mul(x, 1.702)))),
        ("silu", lambda m, x: m.Mul(m.Sigmoid(x), x)),
    ],
)
def test_gated_functions(function, build, tmp_path):
    assert working_nodes(build, [2, 9], tmp_path, sizes=[3.0]) == [Unary(function)]


@pytest.mark.parametrize("step", [0.05, 0.5, 4.0])
@pytest.mark.parametrize("slope, function", [(1.0, "silu"), (1.702, "quick_gelu"), (1.2, "sigmoid")])
def test_a_quantized_gate_is_told_from_others_however_coarse_its_steps(step, slope, function, tmp_path):
    def stored(x, scale, zero):
        return m.DequantizeLinear(m.QuantizeLinear(x, scale, np.int8(zero)), scale, np.int8(zero))

    m = OnnxModel()
    x = stored(m.input([2, 9]), step, 0)
    y = stored(m.Mul(x, stored(m.Sigmoid(m.Mul(x, slope)), 1 / 256, -128)), 0.52 * step, -117)
    assert Unary(function) in [node.op for node in read(m.save(tmp_path, y)).nodes]


def test_what_is_only_like_gelu_is_kept(tmp_path):
    def build(m, x):
        return m.Mul(m.Mul(0.5, x), m.Add(1.0, cubic(m, x, 0.05)))

    assert Unary("tanh") in working_nodes(build, [2, 9], tmp_path)


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.Relu(m.Add(m.Mul(layer_norm(m, x), GAINS), OFFSETS)),
        layer_norm_by_moments,
        lambda m, x: m.Mul(GAINS, m.Mul(x, m.Pow(m.Add(mean(m, m.Mul(x, x)), 1e-6), -0.5))),
        lambda m, x: m.Div(x, m.Expand(m.Clip(m.ReduceL2(x, axes=[-1]), 1e-2), [2, 5, 6])),
    ],
)
def test_normalization(build, tmp_path):
    assert names(working_nodes(build, [2, 5, 6], tmp_path)) == ["Normalize"]


def test_a_normalization_with_readers_of_two_shapes_leaves_no_parts(tmp_path):
    def build(m, x):
        y = layer_norm(m, x)
        return m.Add(y, m.Reshape(m.Tanh(m.MatMul(m.Reshape(y, [10, 6]), np.eye(6))), [2, 5, 6]))

    assert names(working_nodes(build, [2, 5, 6], tmp_path)) == ["Normalize", "Conv", "Unary", "Binary"]


def test_what_is_only_like_a_normalization_is_kept(tmp_path):
    def by_deviation(m, x):
        return m.Div(x, m.Add(m.Sqrt(mean(m, m.Mul(x, x))), 1e-3))

    for build in (by_deviation, lambda m, x: layer_norm(m, x, axis=1)):
        assert "Normalize" not in names(working_nodes(build, [2, 6, 6], tmp_path))


@pytest.mark.parametrize(
    "softmax",
    [
        lambda m, x, _: m.Softmax(m.Add(x, np.where(CAUSAL, 0, -np.inf))),
        lambda m, x, _: m.Softmax(m.Add(x, np.where(CAUSAL, GAINS[:4], -100))),
        lambda m, x, _: m.Softmax(m.Transpose(m.Add(x, np.where(CAUSAL.T, 0, -1e9)), perm=[0, 2, 1])),
        lambda m, x, kept: m.Softmax(m.Transpose(m.Where(kept, x, -1e9), perm=[0, 2, 1])),
        lambda m, x, _: m.Softmax(m.Where(~CAUSAL, -np.inf, x)),
        lambda m, x, kept: m.Softmax(m.Where(kept, x, -1e9)),
        lambda m, x, kept: m.Softmax(m.Where(kept, x, -1e4)),
        lambda m, x, kept: m.Softmax(m.Add(x, m.Mul(m.Sub(1.0, m.Cast(kept, to=1)), -3.4e38))),
        lambda m, x, kept: guarded(m, m.Add(x, m.Where(kept, 0.0, -np.inf))),
        lambda m, x, kept: guarded(m, m.Add(x, m.Where(kept, 0.0, -3.4e38))),
        lambda m, x, kept: guarded(m, m.Where(kept, x, -1e9)),
        lambda m, x, kept: m.Softmax(m.Add(x, m.Add(GAINS[:4], m.Where(kept, 0.0, -1e12)))),
    ],
)
def test_attention(softmax, tmp_path):
    def build(m, x, kept):
        scores = m.MatMul(m.Mul(x, 0.5), m.Transpose(m.Tanh(x), perm=[0, 2, 1]))
        return m.MatMul(softmax(m, m.Div(scores, 2.0), kept), x)

    ops = working_nodes(build, [2, 4, 3], tmp_path, others=[IS_TOKEN])
    assert [op.scale for op in ops if hasattr(op, "transposes_b")] == [0.25, 1]
    assert names(ops).count("MaskedSoftmax") == 1 and "Softmax" not in names(ops)


@pytest.mark.parametrize(
    "other", [lambda m, x: m.Mul(m.Sub(m.Neg(x), 1013.0), 0.1), lambda m, x: np.array([-55, -80.3, -400.6])]
)
def test_what_is_only_large_is_no_mask(other, tmp_path):
    ops = working_nodes(lambda m, x: m.Softmax(m.Add(x, other(m, x))), [2, 3], tmp_path)
    assert "MaskedSoftmax" not in names(ops)


def test_a_clamp_that_no_probe_reaches_is_kept(tmp_path):
    m = OnnxModel()
    path = m.save(tmp_path, m.Mul(m.Clip(layer_norm(m, m.input([1, 128])), -5.0, 5.0), 2.0))
    assert run_ours(read(path), [[np.eye(1, 128)]])[0][0].max() == 10


def test_tokens_reach_their_table_untouched(tmp_path):
    assert names(working_nodes(embedding, [2, 9], tmp_path)) == ["Embedding"]


@pytest.mark.parametrize("sizes", [power, by_parts, by_matrix, by_frames])
@pytest.mark.parametrize(
    "finish",
    [
        lambda m, x: x,
        lambda m, x: m.Div(m.Add(m.Log(m.Add(m.MatMul(BANK, x), 1e-6)), 6.0), 4.0),
        lambda m, x: m.Mul(m.Log(m.Clip(m.MatMul(BANK[:, 1:], m.Slice(x, [1], [9], [1])), 1e-3)), 4.3),
        lambda m, x: m.Log(m.Add(m.Mul(x, 100.0), 1.0)),
    ],
)
def test_a_front_end_is_one_operator(sizes, finish, tmp_path):
    ops = working_nodes(lambda m, x: finish(m, sizes(m, x)), [2, 40], tmp_path, sizes=(0.1, 3.0))
    assert names(ops) == ["Spectrogram"]


def test_a_filter_bank_alone_is_not_quantized(tmp_path):
    def build(m, x):
        return m.Log(m.Add(m.MatMul(m.Abs(x), BANK.T), 1e-6))

    assert "Conv" not in names(working_nodes(build, [3, 9], tmp_path))
