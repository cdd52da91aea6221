"""ONNX operators that have no cases in the onnx package, against onnxruntime."""

import re
from functools import partial

import numpy as np
import pytest
from source_models import OnnxModel, run_onnxruntime
from test_readers_formulas import assert_matches

import opq_embed
from opq_embed.run.evaluate import evaluate

random = np.random.default_rng(0)
MS, ML = {"domain": "com.microsoft"}, {"domain": "ai.onnx.ml"}
TOKENS, MASK = np.int32([[4, 0, 2, 1, 1]]), np.int32([[1, 1, 1, 0, 0]])


def values(*shape):
    return np.float32(random.normal(size=shape))


def encoder(m, tokens, mask, uses_lengths):
    tables = values(5, 8), values(7, 8), values(2, 8), values(8), values(8)
    x, lengths = m.EmbedLayerNormalization(tokens, mask, *tables, mask, outputs=2, **MS)
    y = m.Attention(x, values(8, 24) / 3, values(24), lengths if uses_lengths else mask, num_heads=2, **MS)
    y, _, _, total = m.SkipLayerNormalization(y, x, values(8), values(8), values(8), outputs=4, **MS)
    return m.FastGelu(y, values(8), **MS), m.BiasGelu(total, values(8), **MS)


def decoder(m, x):
    keys = m.SkipSimplifiedLayerNormalization(x, m.QuickGelu(x, **MS), values(8), values(8), **MS)
    options = {"num_heads": 4, "unidirectional": 1, "scale": 0.3}
    return m.MultiHeadAttention(x, keys, m.Gelu(x, **MS), values(24), "", values(1, 4, 5, 5), **options, **MS)


def machine(m, x, kernel, sizes):
    count, classes = sum(sizes), len(sizes)
    return m.SVMClassifier(
        x,
        outputs=2,
        coefficients=values(count * (classes - 1)),
        rho=values(classes * (classes - 1) // 2),
        support_vectors=values(count * 3),
        vectors_per_class=sizes,
        classlabels_ints=[7, 3, 5, 9][:classes],
        kernel_type=kernel,
        kernel_params=[0.4, 0.5, 3.0],
        **ML,
    )


def forest(m, x, outputs, mode="BRANCH_LEQ", least=-1.0, **options):
    """Two trees of five nodes, and one that is only a leaf. `outputs` is 0 for a regression."""
    leaves, count = [(0, 1), (0, 3), (0, 4), (1, 1), (1, 3), (1, 4), (2, 0)], 1 if outputs <= 2 else outputs
    trees, nodes = np.repeat(leaves, count, 0).T
    votes = {"treeids": trees, "nodeids": nodes, "ids": [*range(count)] * 7}
    votes["weights"] = np.float32(random.uniform(least, 0.33, 7 * count))
    options |= {f"{'class' if outputs else 'target'}_{key}": each for key, each in votes.items()}
    options |= {"classlabels_int64s": [4, 2, 9][:outputs], "outputs": 2} if outputs else {"n_targets": 1}
    return (m.TreeEnsembleClassifier if outputs else m.TreeEnsembleRegressor)(
        x,
        nodes_treeids=[0] * 5 + [1] * 5 + [2],
        nodes_nodeids=[*range(5), *range(5), 0],
        nodes_modes=[mode, "LEAF", mode, "LEAF", "LEAF"] * 2 + ["LEAF"],
        nodes_featureids=[2, 0, 1, 0, 0, 0, 0, 2, 0, 0, 0],
        nodes_values=[0.0, 0, 0.5, 0, 0, -0.5, 0, 1, 0, 0, 0],
        nodes_truenodeids=[1, 0, 3, 0, 0, 2, 0, 4, 0, 0, 0],
        nodes_falsenodeids=[2, 0, 4, 0, 0, 1, 0, 3, 0, 0, 0],
        **options,
        **ML,
    )


FEATURES = np.float32(random.choice([-1, -0.5, 0, 0.5, 1, 2, np.nan], (60, 3)))
FORESTS = {
    "regression": {
        "outputs": 0,
        "base_values": [3.0],
        "nodes_missing_value_tracks_true": [1, 0, 0] * 3 + [0, 0],
    },
    "shares": {"outputs": 2, "least": 0.0},
    "logits": {"outputs": 2, "mode": "BRANCH_LT", "base_values": [0.9], "post_transform": "LOGISTIC"},
    "classes": {"outputs": 3, "mode": "BRANCH_GT", "base_values": [0.1, 0, 0.4], "post_transform": "SOFTMAX"},
}
CLIPPED = {"activation": "Clip", "activation_params": [-1.0, 2.0], "pads": [1, 0, 1, 0], **MS}
LEAKY = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1, **MS}
CASES = {
    "encoder": ([TOKENS, MASK], lambda m, *x: encoder(m, *x, False)),
    "encoder by lengths": ([TOKENS, MASK], lambda m, *x: encoder(m, *x, True)),
    "decoder": ([values(1, 5, 8)], decoder),
    "conv": ([values(1, 2, 4, 4)], lambda m, x: m.FusedConv(x, values(2, 2, 3, 1), values(2), x, **CLIPPED)),
    "gemm": ([values(2, 3)], lambda m, x: m.FusedGemm(x, values(4, 3), values(4), **LEAKY)),
    "matmul": (
        [values(2, 3, 4), values(3, 2, 5)],
        lambda m, a, b: m.FusedMatMul(a, b, alpha=0.5, transA=1, transBatchA=1, **MS),
    ),
    **{
        f"{kernel} {sizes}": ([values(40, 3)], lambda m, x, k=kernel, s=sizes: machine(m, x, k, s))
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
        for sizes in ([2, 3], [2, 1, 3, 2])
    },
    **{f"trees of {name}": ([FEATURES], partial(forest, **each)) for name, each in FORESTS.items()},
    "imputer": (
        [np.float32([[np.nan, 2], [-1, np.nan]])],
        lambda m, x: m.Imputer(x, imputed_value_floats=[5.0, 6.0], replaced_value_float=np.nan, **ML),
    ),
    "categories": ([np.int64(TOKENS)], lambda m, x: m.OneHotEncoder(x, cats_int64s=[1, 4, 0], **ML)),
    "run-time statistics": (
        [values(1, 3, 4)],
        lambda m, x: m.BatchNormalization(
            x, values(3), values(3), mean := m.ReduceMean(x, axes=[0, 2], keepdims=0), m.Exp(mean)
        ),
    ),
    "overlap-add": (
        [values(6, 2)],
        lambda m, x: m.ScatterND(values(5, 2), [[0], [1], [1], [-2], [1], [3]], x, reduction="add"),
    ),
    "picks beside infinities": (
        [np.float32([[0, 2, 3], [5, 0, 1]]), np.array([[-1, 2], [1, -3], [0, 1]])],
        lambda m, x, places: m.GatherND(m.Log(x), places),
    ),
}


def built(inputs, build):
    m = OnnxModel()
    outputs = build(m, *(m.input(x.shape, type=x.dtype) for x in inputs))
    return m, [outputs] if isinstance(outputs, str) else outputs


def models_to_fuzz():
    for m, outputs in (built(*case) for case in CASES.values()):
        yield ".onnx", m.proto(*outputs).SerializeToString()


@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name, tmp_path):
    m, outputs = built(*CASES[name])
    assert_matches(m.save(tmp_path, *outputs), CASES[name][0], run_onnxruntime)


def test_quantized_attention_is_the_float_one_of_its_weights(tmp_path):
    m, x, codes, bias = OnnxModel(), values(1, 5, 8), random.integers(-99, 99, (8, 24), np.int8), values(24)
    given, options = m.input(x.shape), {"num_heads": 2, **MS}
    plain = m.proto(m.Attention(given, codes * 0.004, bias, MASK, **options)).SerializeToString()
    stored, scale, zero = m.DynamicQuantizeLinear(given, outputs=3)
    y = m.QAttention(stored, codes, bias, scale, 0.004, MASK, zero, np.int8(0), **options)
    assert_matches(m.save(tmp_path, y), [x], lambda _, runs: run_onnxruntime(plain, runs))


def test_trees_keep_their_thresholds_at_the_defaults(tmp_path):
    m = OnnxModel()
    path = m.save(tmp_path, forest(m, m.input([1, 3]), outputs=0))
    samples = np.float32(random.choice([-9, -0.75, -0.25, 0.25, 0.75, 7], (64, 1, 3)))
    near = [[x] for x in np.float32(random.choice([-0.5, 0, 0.5, 1], (40, 1, 3)) + values(40, 1, 3) / 1e5)]
    model = opq_embed.compile(path, tmp_path / "out", calibration=samples, check=False)
    np.testing.assert_allclose([model.run(x) for x in near], run_onnxruntime(path, near), atol=1e-6)


def named_classifier(folder, names):
    m = OnnxModel()
    options = {"coefficients": np.eye(3, dtype=np.float32).ravel(), "classlabels_strings": names, **ML}
    label, scores = m.LinearClassifier(m.input([1, 3]), outputs=2, intercepts=[0.0] * 3, **options)
    return m.save(folder, label, m.Neg(scores))


@pytest.mark.parametrize("names", [["run", "idle", "fault"], ["1", "10", "2"]])
def test_a_models_own_names_label_the_samples_and_reach_the_header(names, tmp_path):
    x = values(40, 3) + np.float32([0, 0, -9])  # no sample of the last class
    y = np.array(names, int if names[0].isdecimal() else str)[x.argmax(1)]
    model = opq_embed.compile(
        named_classifier(tmp_path, names), tmp_path / "out", name="net", calibration=x, check=False
    )
    header = (tmp_path / "out" / "net.h").read_text()
    assert re.findall(r'^ +"(.*)",$', header, re.MULTILINE) == names
    figures = evaluate(model.folder.path, {"x": x, "y": y})["outputs"]
    assert [each["source_top1"] for each in figures] == [100, None]


@pytest.mark.parametrize("names", ["a,b", "a,b,c,d"])
def test_names_for_too_few_or_too_many_classes_are_refused(names, tmp_path):
    with pytest.raises(opq_embed.InputError, match="and the model has 3"):
        opq_embed.compile(named_classifier(tmp_path, [*"xyz"]), tmp_path / "out", classes=names.split(","))


@pytest.mark.parametrize("spread", [1, 1000])
def test_a_radial_kernel_holds_no_gaps_unless_it_is_too_narrow_to_be_exact_without(spread, tmp_path):
    m, supports = OnnxModel(), 500 + spread * values(30, 8)
    options = {"kernel_type": "RBF", "kernel_params": [0.2, 0, 0], "n_supports": 30, "rho": [0.1], **ML}
    y = m.SVMRegressor(m.input([1, 8]), coefficients=values(30), support_vectors=supports.ravel(), **options)
    graph = assert_matches(m.save(tmp_path, y), [supports[:1] + values(1, 8) / 2], run_onnxruntime)
    largest = max(each.size for each in graph.tensors.values() if each.constant is None)
    assert largest == (30 if spread == 1 else supports.size)
