"""The habits of each ONNX exporter, against onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from source_models import OnnxModel, assert_close, kinds, random_runs, read, run_onnxruntime, run_ours

import opq_embed
from opq_embed.errors import InputError

normal = np.random.default_rng(0).normal


def weights(*shape):
    return normal(size=shape)


def checked(path, dimensions=None):
    graph = read(path, dimensions)
    runs = random_runs(graph, 1)
    assert_close(run_ours(graph, runs)[0], run_onnxruntime(path, runs)[0])
    return graph


def branch(operator, x="x"):
    node = helper.make_node(operator, [x], [operator], operator)
    return helper.make_graph([node], operator, [], [onnx.ValueInfoProto(name=operator)])


def test_a_channels_first_network_moves_only_its_input(tmp_path):
    m = OnnxModel()
    x = m.Conv(m.Pad(m.input(["batch", 3, 9, 9]), [0, 0, 1, 0, 0, 0, 1, 2]), weights(4, 3, 3, 3))
    x = m.Relu(m.MaxPool(m.BatchNormalization(x, *weights(3, 4), np.ones(4)), kernel_shape=[2, 2]))
    y = m.Add(m.Conv(x, weights(4, 1, 3, 3), group=4, pads=[1] * 4), weights(4, 1, 1))
    x = m.Dropout(m.Add(x, m.Mul(y, m.HardSigmoid(y, alpha=1 / 6))))
    flat = m.Concat(m.Unsqueeze(m.Gather(m.Shape(x), 0), [0]), [-1], axis=0)
    graph = checked(m.save(tmp_path, m.Add(m.MatMul(m.Reshape(x, flat), weights(4 * 8 * 8, 2)), weights(2))))
    assert kinds(graph) == ["View", "Conv", "Pool", "Depthwise", "Unary", "Binary", "Reshape", "Conv"]
    assert graph.tensors[graph.nodes[1].outputs[0]].limits == (0, np.inf)


def test_transposes_around_each_convolution_cancel(tmp_path):
    m = OnnxModel()
    x = m.input([None, 6, 6, 2])
    for _ in range(2):
        x = m.Relu(
            m.Transpose(m.Conv(m.Transpose(x, perm=[0, 3, 1, 2]), weights(2, 2, 2, 2)), perm=[0, 2, 3, 1])
        )
    assert kinds(checked(m.save(tmp_path, x))) == ["Conv", "Conv"]


@pytest.mark.parametrize(("divisor", "fused"), [(6.0, True), (5.0, False)])
def test_hard_swish_spelt_out(divisor, fused, tmp_path):
    m = OnnxModel()
    x = m.input([1, 50])
    graph = checked(m.save(tmp_path, m.Div(m.Mul(x, m.Clip(m.Add(x, 3.0), 0.0, 6.0)), divisor)))
    assert (kinds(graph) == ["Unary"]) == fused


def test_old_opsets_have_attributes_for_inputs(tmp_path):
    m = OnnxModel(opset=7)
    x = m.Pad(
        m.Upsample(m.input([1, 2, 3, 3]), scales=[1.0, 1, 2, 2]), pads=[0, 0, 1, 0, 0, 0, 0, 1], value=0.5
    )
    x = m.Clip(m.Slice(x, starts=[1], ends=[-1], axes=[2]), min=-0.5)
    x = m.Unsqueeze(
        m.ReduceMean(m.Split(x, axis=3, split=[3, 4], outputs=2)[1], axes=[2], keepdims=0), axes=[1]
    )
    checked(m.save(tmp_path, m.Softmax(m.Squeeze(x, axes=[1]))))


@pytest.mark.parametrize("labels", [[0, 1, 2], [-5, 300, 7], ["cat", "dog", "eel"]])
def test_a_classifier_gives_its_label_and_probabilities(labels, tmp_path):
    m, is_text = OnnxModel(), isinstance(labels[0], str)
    x = m.Scaler(m.input([None, 4]), offset=weights(4).tolist(), scale=[2.0] * 4, domain="ai.onnx.ml")
    scores = m.Identity(m.Softmax(m.MatMul(m.Cast(x, to=TensorProto.FLOAT), weights(4, 3))))
    classes = np.array(labels, object if is_text else np.int32)
    label = m.Reshape(m.ArrayFeatureExtractor(classes, m.ArgMax(scores, axis=1), domain="ai.onnx.ml"), [-1])
    keys = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    outputs = (
        label if is_text else m.Cast(label, to=TensorProto.INT64),
        m.ZipMap(scores, domain="ai.onnx.ml", **keys),
    )
    path = m.save(tmp_path, *outputs)
    runs = [[5 * x] for (x,) in random_runs(read(path), 10)]
    for (label, scores), (wanted, (by_label,)) in zip(
        run_ours(read(path), runs), run_onnxruntime(path, runs), strict=True
    ):
        assert label.tolist() == ([labels.index(wanted[0])] if is_text else wanted.tolist())
        np.testing.assert_allclose(scores, [[by_label[each] for each in labels]], atol=1e-5)


def test_qdq_ranges_are_clamps_and_the_codes_are_kept(tmp_path):
    m, codes = OnnxModel(), np.arange(-90, 90, 15, dtype=np.int8).reshape(3, 4)

    def quantized(x, scale, zero):
        stored = m.Cast(m.QuantizeLinear(x, scale, zero), to=helper.np_dtype_to_tensor_dtype(zero.dtype))
        return m.DequantizeLinear(m.Clip(stored, "", zero.dtype.type(120)), scale, zero)

    matrix = m.DequantizeLinear(codes, [0.01, 0.02, 0.03, 0.04], np.zeros(4, np.int8), axis=1)
    x = quantized(m.Reshape(m.input([1, 3, 1]), [1, 3]), 0.01, np.int8(3))
    path = m.save(tmp_path, quantized(m.MatMul(x, matrix), 0.005, np.uint8(0)))
    graph = read(path)
    np.testing.assert_array_equal(graph.nodes[-1].op.source_weights.integers(), codes.T)
    assert all(tensor.source_encoding for tensor in graph.tensors.values())
    runs = random_runs(graph, 20)
    ours, theirs = np.array(run_ours(graph, runs)), np.array(run_onnxruntime(path, runs))
    assert (ours.min(), ours.max()) == pytest.approx((0, 120 * 0.005))
    assert np.abs(ours - theirs).max() <= 0.0026


def test_integer_ports_hold_the_real_values(tmp_path):
    m = OnnxModel()
    x = m.DequantizeLinear(m.Transpose(m.input([2, 3], type=np.uint8)), 0.5, np.uint8(10))
    path = m.save(tmp_path, m.Flatten(m.QuantizeLinear(m.Relu(x), 0.25, np.int8(-100))))
    stored = np.array([[0, 10, 11], [50, 100, 255]], np.uint8)
    (((ours,),), ((theirs,),)) = (
        run_ours(read(path), [[(stored - 10.0) / 2]]),
        run_onnxruntime(path, [[stored]]),
    )
    np.testing.assert_array_equal(ours, (theirs + 100.0) / 4)


def test_an_image_of_bytes_that_is_cast(tmp_path):
    m = OnnxModel()
    path = m.save(tmp_path, m.Div(m.Cast(m.input([1, 3], type=np.uint8), to=TensorProto.FLOAT), 255.0))
    runs = [[np.array([[0, 51, 255]], np.uint8)]]
    assert_close(run_ours(read(path), runs)[0], run_onnxruntime(path, runs)[0])


def test_float16_weights_and_external_data(tmp_path):
    m = OnnxModel()
    y = m.MatMul(m.input([1, 8]), m.Cast(weights(8, 4).astype(np.float16), to=TensorProto.FLOAT))
    onnx.save(
        m.proto(y), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0
    )
    assert (tmp_path / "m.data").stat().st_size == 64
    assert kinds(checked(tmp_path / "m.onnx")) == ["Conv"]


def test_functions_constant_branches_unsorted_and_unused_nodes(tmp_path):
    m = OnnxModel()
    x = m.input([1, 4], "x")
    m.Erf(x)
    chosen = m.If(m.Equal(m.Size(x), 4), then_branch=branch("Tanh"), else_branch=branch("Sin"))
    model = m.proto(m.Twice(chosen, domain="local"))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, model.opset_import[:1]))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "m.onnx")
    np.testing.assert_allclose(
        run_ours(read(tmp_path / "m.onnx"), [[np.ones((1, 4))]])[0][0], 2 * np.tanh(1), 1e-6
    )


@pytest.mark.parametrize("forget_gate", [1, 3])
def test_a_loop_becomes_an_lstm_only_if_it_is_one(forget_gate, tmp_path):
    m, body = OnnxModel(), OnnxModel()
    x, step, again = m.input([6, 1, 4], "x"), body.input([], type=np.int64), body.input([], type=bool)
    hidden, cell = body.input([1, 3]), body.input([1, 3])
    total = body.Add(body.MatMul(body.Gather(x, step), weights(4, 12)), body.MatMul(hidden, weights(3, 12)))
    gates = body.Split(body.Add(total, weights(12)), axis=1, outputs=4)
    kept = body.Mul(body.Sigmoid(gates[forget_gate]), cell)
    cell = body.Add(kept, body.Mul(body.Sigmoid(gates[0]), body.Tanh(gates[2])))
    hidden = body.Mul(body.Sigmoid(gates[3]), body.Tanh(cell))
    inner = body.proto(body.Identity(again), hidden, cell, body.Identity(hidden)).graph
    inner = onnx.compose.add_prefix_graph(inner, "body.")
    inner.node[0].input[0] = x
    _, cell, sequence = m.Loop(6, True, weights(1, 3), weights(1, 3), body=inner, outputs=3)
    assert kinds(checked(m.save(tmp_path, sequence, cell))).count("Lstm") == (forget_gate == 1)


def test_outputs_keep_their_names_order_and_layout(tmp_path):
    m = OnnxModel()
    x = m.input([1, 2, 3, 3], "conv1")
    y = m.Conv(x, weights(4, 2, 1, 1))
    outputs = m.Relu(y), y, m.Identity(y), m.Identity(x)
    graph = checked(m.save(tmp_path, *outputs))
    assert (graph.inputs, graph.outputs) == (("conv1",), outputs)


def test_dynamic_axes(tmp_path):
    m = OnnxModel()
    path = m.save(tmp_path, m.Add(m.input(["time", "batch", 3]), m.input([1, "batch", None], "state")))
    with pytest.raises(InputError, match=r"--dimension time=N --dimension state:2=N$"):
        read(path)
    with pytest.raises(
        InputError, match=r"no dynamic axis 'tiem'\. Its dynamic axes are time, batch, state:2"
    ):
        read(path, {"tiem": 4})
    for given, shape in (({"time": 4}, (4, 1, 3)), ({"x0:0": 5, "batch": 2}, (5, 2, 3))):
        graph = checked(path, given | {"state:2": 3})
        assert graph.shapes(graph.outputs) == [shape]


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_awkward_names_scalars_and_zero_weights_give_valid_c(arithmetic, tmp_path):
    m = OnnxModel()
    x, gain = m.input([1, 3], "int"), m.input([], "größe */ #error \\")
    for name in ("a.b", "a_b", "a.b", "while", "*/ ??/\n#error", "层", "9"):
        x = m.Add(
            m.Gemm(x, np.zeros((3, 3)) if name == "9" else np.eye(3), np.ones(3), name=name), x, name=name
        )
    path = m.save(tmp_path, m.Mul(x, gain), m.ReduceMean(x, keepdims=0), m.Tanh(gain))
    runs = random_runs(read(path), 12)
    samples = [np.stack(arrays) for arrays in zip(*runs, strict=True)]
    model = opq_embed.compile(path, tmp_path / "out", calibration=samples, bits=8, arithmetic=arithmetic)
    x, gain = runs[0]
    total = 64 * x + 64  # six layers of 2x + 1, and one of x + 1
    assert_close(model.run([x, gain]), [total * gain, total.mean(), np.tanh(gain)], 0.05)


def test_layers_are_named_as_in_the_source(tmp_path):
    m = OnnxModel()
    y = m.Gemm(
        m.Tanh(m.Gemm(m.input([1, 2]), weights(2, 2), name="/head/Gemm"), name="node_tanh"), weights(2, 2)
    )
    m.initializers[0].name = m.nodes[0].input[1] = "head.0.weight"
    assert [node.name for node in read(m.save(tmp_path, y)).nodes] == ["head.0", "tanh", "dense1"]


@pytest.mark.parametrize("opset", [7, 9, 10, 11, 12, 13, 17, 18, 21])
def test_constants_are_folded_as_their_own_opset_says(opset, tmp_path):
    m, values = OnnxModel(opset), weights(3, 3)

    def reduced(name, since):
        return getattr(m, name)(values, [1]) if opset >= since else getattr(m, name)(values, axes=[1])

    folded = [
        m.Clip(values, 0.0, 0.5) if opset >= 11 else m.Clip(values, min=0.0, max=0.5),
        reduced("ReduceSum", 13),
        *(reduced(f"Reduce{name}", 18) for name in ("L2", "Max", "Mean", "Min", "Prod")),
        m.Cast(m.Cast(5 * values, to=TensorProto.INT32), to=TensorProto.FLOAT),
    ]
    x = m.input([3, 3])
    checked(m.save(tmp_path, *(m.Mul(x, constant) for constant in folded)))


@pytest.mark.parametrize("type", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_narrow_weights(type, tmp_path):
    m, values = OnnxModel(21), np.array([[1, -2, 3], [-4, 0, 6]])
    stored = m.Cast(values.astype(getattr(ml_dtypes, type)), to=TensorProto.FLOAT)
    graph = read(m.save(tmp_path, m.MatMul(m.input([2, 2]), stored)))
    np.testing.assert_array_equal(run_ours(graph, [[np.eye(2)]])[0][0], values)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: setattr(graph.initializer[0], "data_type", 99), "type number 99 is unknown"),
        (
            lambda graph: setattr(graph.input[0].type.tensor_type, "elem_type", 99),
            "type number 99 is unknown",
        ),
        (lambda graph: graph.initializer[0].MergeFromString(b"\xf8\x01\x01"), "field number 31 is unknown"),
        (lambda graph: graph.node[0].MergeFromString(b"\xf8\x01\x01"), "field number 31 is unknown"),
    ],
)
def test_an_unknown_type_or_field_is_refused(change, message, tmp_path):
    m = OnnxModel()
    model = m.proto(m.Add(m.input([2]), weights(2)))
    change(model.graph)
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match=message):
        read(tmp_path / "m.onnx")


def sequence_model():
    m = OnnxModel()
    x = m.input([2, 7])
    parts, rows = m.SplitToSequence(x, 3, axis=1), m.SplitToSequence(x, keepdims=0)
    chosen = m.SequenceInsert(m.SequenceConstruct(m.SequenceAt(parts, -1)), m.Tanh(m.SequenceAt(parts, 0)), 0)
    grown = m.SequenceInsert(m.SequenceInsert(m.SequenceEmpty(), x), m.Relu(x))
    last = m.SequenceAt(rows, m.Sub(m.SequenceLength(m.SplitToSequence(x, [2, 5], axis=1)), 1))
    return m, [m.ConcatFromSequence(chosen, axis=1), m.ConcatFromSequence(grown, axis=-1, new_axis=1), last]


def test_sequences(tmp_path):
    m, outputs = sequence_model()
    checked(m.save(tmp_path, *outputs))


def linear_model(transform="SOFTMAX", labels=(4, -2, 9)):
    m, ml = OnnxModel(), {"domain": "ai.onnx.ml"}
    x = m.input([2, 4])

    def linear(rows):
        return {"coefficients": weights(4 * rows).tolist(), "intercepts": weights(rows).tolist(), **ml}

    label, scores = m.LinearClassifier(
        x, classlabels_ints=labels, post_transform=transform, outputs=2, **linear(len(labels))
    )
    vectors = {"support_vectors": weights(12).tolist(), "coefficients": weights(3).tolist(), "n_supports": 3}
    margin = m.SVMRegressor(
        x, rho=[0.5], kernel_type="LINEAR", kernel_params=[0.3, 1.0, 3.0], **vectors, **ml
    )
    return m, [label, scores, m.LinearRegressor(x, targets=2, **linear(2)), margin]


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("labels", [(0, 1), (4, -2, 9)])
def test_linear_models(transform, labels, tmp_path):
    m, outputs = linear_model(transform, labels)
    checked(m.save(tmp_path, *outputs))


def recurrent_model(operator="LSTM", activations=("Sigmoid", "Relu", "Relu"), **attributes):
    m, gates = OnnxModel(), {"LSTM": 4, "GRU": 3, "RNN": 1}[operator]
    operands = [
        m.input([4, 2, 5]),
        weights(2, 3 * gates, 5) / 2,
        weights(2, 3 * gates, 3) / 2,
        weights(2, 6 * gates),
    ]
    operands += ["", weights(2, 2, 3)] + ["", weights(2, 9)] * (operator == "LSTM")
    attributes |= {"activations": 2 * activations, "hidden_size": 3, "direction": "bidirectional"}
    return m, getattr(m, operator)(*operands, outputs=2 + (operator == "LSTM"), **attributes)


HARD = {"activation_alpha": [0.2, 0.3], "activation_beta": [0.5, 0.4]}


@pytest.mark.parametrize(
    ("operator", "activations", "attributes", "layers"),
    [
        ("LSTM", ["Sigmoid", "Tanh", "Tanh"], {}, 0),
        ("LSTM", ["HardSigmoid", "Relu", "Tanh"], HARD, 0),
        ("GRU", ["HardSigmoid", "Tanh"], HARD, 0),
        ("GRU", ["Sigmoid", "Relu"], {"linear_before_reset": 1}, 0),
        ("RNN", ["Sigmoid"], {}, 0),
        ("RNN", ["Tanh"], {}, 2),
        ("RNN", ["Relu"], {}, 2),
    ],
)
def test_recurrent_layers_with_peepholes_or_other_activations(
    operator, activations, attributes, layers, tmp_path
):
    m, outputs = recurrent_model(operator, activations, **attributes)
    assert kinds(checked(m.save(tmp_path, *outputs))).count(operator.title()) == layers


def rnn_loop(activation="Relu"):
    m, body = OnnxModel(), OnnxModel()
    x, step, again = m.input([9, 1, 4], "x"), body.input([], type=np.int64), body.input([], type=bool)
    hidden = body.input([1, 3])
    total = body.Add(body.MatMul(body.Gather(x, step), weights(4, 3)), body.MatMul(hidden, weights(3, 3) / 3))
    total = body.Add(total, weights(3))
    hidden = body.Clip(total, 0.0, 50.0) if activation == "Clip" else getattr(body, activation)(total)
    inner = onnx.compose.add_prefix_graph(
        body.proto(body.Identity(again), hidden, body.Identity(hidden)).graph, "body."
    )
    inner.node[0].input[0] = x
    return m, m.Loop(9, True, weights(1, 3), body=inner, outputs=2)


@pytest.mark.parametrize(
    ("activation", "layers"), [("Tanh", 1), ("Relu", 1), ("Clip", 0), ("Identity", 0), ("Sigmoid", 0)]
)
def test_a_loop_becomes_a_plain_rnn_only_if_it_is_one(activation, layers, tmp_path):
    m, outputs = rnn_loop(activation)
    assert kinds(checked(m.save(tmp_path, *outputs))).count("Rnn") == layers


FORMULAS = {
    "block": lambda m, x: m.ScatterND(
        x, np.moveaxis(np.mgrid[:2, 1:3], 0, -1), m.Tanh(m.Slice(x, [0], [2], [1]))
    ),
    "scatter": lambda m, x: m.ScatterND(x, [[1, 2], [0, -1], [1, 0]], weights(3, 4)),
    "scatter_constants": lambda m, x: m.Mul(
        x, m.ScatterND(weights(4), [[1], [1]], weights(2), reduction="mul")
    ),
    "elements": lambda m, x: m.GatherElements(x, np.arange(12).reshape(2, 2, 3) % 3 - 1, axis=1),
    "top": lambda m, x: m.TopK(x, [1], axis=1, largest=0, outputs=2),
    "triangle": lambda m, x: m.Trilu(x, 1, upper=0),
    "product": lambda m, x: m.ReduceProd(x, axes=[1, 2], keepdims=0),
    "einsum": lambda m, x: m.Einsum(weights(4, 5, 3), x, equation="cdt,btc->db"),
    "einsum_implicit": lambda m, x: m.Einsum(x, weights(4, 5), equation="...c,cd"),
    "einsum_outer": lambda m, x: m.Einsum(x, weights(3, 5), equation="btc,td->dtb"),
    "einsum_of_two": lambda m, x: m.Einsum(x, m.Tanh(x), equation="btc,bsc->bst"),
    "clip": lambda m, x: m.Clip(x, m.Sub(m.ReduceMax(x, keepdims=0), 0.8), 0.7),
    "bytes": lambda m, x: m.Cast(m.Mul(m.Abs(x), 200.0), to=TensorProto.UINT8),
    "branch": lambda m, x: [
        m.If(m.Greater(m.ReduceMax(x), limit), then_branch=branch("Tanh", x), else_branch=branch("Relu", x))
        for limit in (0.0, 2.0)
    ],
    "normalizers": lambda m, x: [
        m.Normalizer(m.Flatten(y, axis=2), norm=norm, domain="ai.onnx.ml")
        for norm in ("L1", "L2", "MAX")
        for y in (m.Abs(x), m.Relu(m.Sub(x, 0.6)), m.Softmax(x))
    ],
    "linear_1d": lambda m, x: m.Resize(x, "", "", [2, 3, 9], mode="linear"),
    "volume": lambda m, x: m.Conv(
        m.Reshape(x, [1, 2, 3, 2, 2]),
        weights(4, 1, 2, 1, 2),
        group=2,
        pads=[1, 0, 0, 2, 0, 1],
        strides=[2, 1, 1],
    ),
}


def formula_model(name):
    m = OnnxModel()
    return m, np.ravel(FORMULAS[name](m, m.input([2, 3, 4]))).tolist()


@pytest.mark.parametrize("name", FORMULAS)
def test_operators_that_are_made_of_others(name, tmp_path):
    m, outputs = formula_model(name)
    checked(m.save(tmp_path, *outputs))
