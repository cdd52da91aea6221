"""Each TFLite operator, and each way of storing tensors, against LiteRT."""

import itertools

import numpy as np
import pytest
from source_models import (
    TfliteModel,
    assert_close,
    distance,
    kinds,
    random_runs,
    read,
    run_litert,
    run_ours,
    run_source,
    schema,
)

import opq_embed
from opq_embed.errors import InputError
from opq_embed.readers.tflite.file import TRANSPOSED_WITH_BIAS
from opq_embed.readers.tflite.model import OPERATORS
from opq_embed.readers.tflite.recurrent import STATE_INPUTS

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
IMAGE = (1, 7, 6, 4)
X = object()  # stands for the model's input
normal = np.random.default_rng(0).normal


def weights(*shape):
    return normal(size=shape)


def case(name, *inputs, shape=IMAGE, options=None, outputs=1, **fields):
    return pytest.param(name, inputs or [X], shape, options and (options, fields), outputs, id=name)


def window_cases():
    for padding, (down, across), fused in zip(
        (SAME, VALID) * 3, [(1, 1), (2, 1), (2, 3)] * 2, [0, 1, 2, 3, 0, 0], strict=True
    ):
        window = {"padding": padding, "strideH": down, "strideW": across, "fusedActivationFunction": fused}
        dilated = window | {"dilationHFactor": 1 + (across == 1), "dilationWFactor": 1 + padding}
        for depth in (4, 2):
            yield case("CONV_2D", X, weights(6, 3, 2, depth), weights(6), options="Conv2D", **dilated)
        for n in (1, 2):
            filters = weights(1, 2, 3, 4 * n), weights(4 * n)
            yield case(
                "DEPTHWISE_CONV_2D", X, *filters, options="DepthwiseConv2D", depthMultiplier=n, **dilated
            )
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
            yield case(name, options="Pool2D", filterHeight=3, filterWidth=4, **window)
        output = [1, 7 * down, 6 * across, 3] if padding == SAME else [1, 6 * down + 3, 5 * across + 4, 3]
        yield case(
            "TRANSPOSE_CONV", output, weights(3, 3, 4, 4), X, weights(3), options="TransposeConv", **window
        )


def strided_slice(begin, end, strides, **masks):
    return case("STRIDED_SLICE", X, begin, end, strides, options="StridedSlice", **masks)


PADS = [[0, 0], [1, 2], [2, 0], [0, 1]]
CASES = [
    *window_cases(),
    *(
        case(name)
        for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "TANH", "LOGISTIC", "HARD_SWISH")
    ),
    *(
        case(name)
        for name in ("EXP", "ABS", "NEG", "SQUARE", "ELU", "LOG_SOFTMAX", "CAST", "ROUND", "FLOOR", "CEIL")
    ),
    *(case(name, X, weights(6, 1)) for name in ("MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")),
    *(
        case(name.upper(), X, weights(4), options=name, fusedActivationFunction=RELU)
        for name in ("Add", "Mul", "Div")
    ),
    *(
        case(name, X, axes, options="Reducer", keepDims=len(axes) == 2)
        for name, axes in itertools.product(
            ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), ([1, 2], [-1], [1, 3])
        )
    ),
    *(
        case(
            "RESIZE_NEAREST_NEIGHBOR",
            X,
            size,
            options="ResizeNearestNeighbor",
            alignCorners=a,
            halfPixelCenters=h,
        )
        for size, (a, h) in itertools.product(([14, 18], [10, 4]), ((0, 0), (0, 1), (1, 0)))
    ),
    *(
        case("RESIZE_BILINEAR", X, size, options="ResizeBilinear", alignCorners=a, halfPixelCenters=h)
        for size, (a, h) in itertools.product(([14, 18], [7, 4], [1, 1]), ((0, 0), (0, 1), (1, 0)))
    ),
    *(
        case(
            "CONV_3D",
            X,
            weights(3, 2, 3, 2, 4),
            weights(4),
            shape=(2, 6, 5, 4, 2),
            options="Conv3D",
            **window,
        )
        for window in (
            {"padding": SAME, "strideD": 2, "strideH": 1, "strideW": 2},
            {"padding": VALID, "strideD": 1, "strideH": 2, "strideW": 1, "dilationDFactor": 2},
        )
    ),
    *(case("CUMSUM", X, [1], options="Cumsum", exclusive=e, reverse=r) for e in (0, 1) for r in (0, 1)),
    case("REDUCE_PROD", X, [1, -1], options="Reducer"),
    case("GATHER_ND", X, [[[0, 6], [0, 2]], [[0, 2], [0, 0]]]),
    case("DYNAMIC_UPDATE_SLICE", X, weights(1, 2, 6, 3), [0, 9, 0, 1]),
    case("REVERSE_SEQUENCE", X, [7, 1, 3, 0], options="ReverseSequence", seqDim=1, batchDim=3),
    case("TOPK_V2", X, np.int32(1), outputs=2),
    case("SUB", weights(2, 1, 1, 4), X, options="Sub", fusedActivationFunction=RELU6),
    case("ADD_N", X, X, weights(*IMAGE)),
    case("LEAKY_RELU", options="LeakyRelu", alpha=0.3),
    case("SOFTMAX", options="Softmax", beta=2.5),
    case("ARG_MAX", X, [1], options="ArgMax", outputType=2),
    case("ARG_MIN", X, [-1], options="ArgMin", outputType=2),
    case("FULLY_CONNECTED", X, weights(5, 24), -1, options="FullyConnected", fusedActivationFunction=RELU),
    case("FULLY_CONNECTED", X, weights(5, 4), weights(5), options="FullyConnected", keepNumDims=True),
    case("BATCH_MATMUL", X, weights(5, 6), options="BatchMatMul", adjX=True, adjY=True),
    case("BATCH_MATMUL", weights(1, 3, 6), X, options="BatchMatMul"),
    case("RESHAPE", X, [-1, 8]),
    case("RESHAPE", options="Reshape", newShape=[2, 84]),
    case("SQUEEZE", shape=(1, 3, 1), options="Squeeze", squeezeDims=[-1]),
    case("EXPAND_DIMS", X, [-2]),
    case("TRANSPOSE", X, [0, 3, 1, 2]),
    case("CONCATENATION", X, weights(1, 7, 2, 4), X, options="Concatenation", axis=-2),
    case("PACK", X, weights(*IMAGE), options="Pack", valuesCount=2, axis=-1),
    case("UNPACK", options="Unpack", num=4, axis=3, outputs=4),
    case("SPLIT", [2], X, options="Split", numSplits=3, outputs=3),
    case("SPLIT_V", X, [2, -1], [1], options="SplitV", numSplits=2, outputs=2),
    case("SLICE", X, [0, 1, 2, 0], [1, 3, -1, 2]),
    strided_slice([0, -1, 1, 3], [1, 0, 99, 0], [1, 1, 2, -1], shrinkAxisMask=2, endMask=8),
    strided_slice([0, 0, 1], [0, 0, 3], [1, 1, 1], ellipsisMask=1, newAxisMask=2),
    strided_slice([0, 2, 1, 1], [1, 3, 2, 2], [1, 1, 1, 1], beginMask=1, offset=True),
    case("REVERSE_V2", X, [1]),
    case("TILE", X, [2, 1, 3, 1]),
    case("BROADCAST_TO", X, [2, 3, 4], shape=(3, 1)),
    case("FILL", [2, 3], X, shape=()),
    case("PAD", X, PADS),
    case("PADV2", X, PADS, [1.5]),
    *(case("MIRROR_PAD", X, PADS, options="MirrorPad", mode=mode) for mode in (0, 1)),
    case("DEPTH_TO_SPACE", shape=(1, 2, 3, 8), options="DepthToSpace", blockSize=2),
    case("SPACE_TO_DEPTH", shape=(1, 4, 6, 3), options="SpaceToDepth", blockSize=2),
    case("SPACE_TO_BATCH_ND", X, [2, 3], [[1, 0], [1, 2]]),
    case("SPACE_TO_BATCH_ND", X, [2], [[1, 0]], shape=(2, 5, 3)),
    case("BATCH_TO_SPACE_ND", X, [2, 3], [[1, 0], [1, 2]], shape=(12, 2, 3, 2)),
]


def assert_matches_litert(path, runs=1, **choices):
    graph = read(path, **choices)
    inputs = [[3 * x for x in run] for run in random_runs(graph, runs)]
    for ours, theirs in zip(run_ours(graph, inputs), run_litert(path, inputs), strict=True):
        assert_close(ours, theirs)
    return graph


def single_operator(name, inputs, shape, options, outputs):
    model = TfliteModel()
    x = model.input(shape)
    is_index = [name.startswith("ARG_"), name == "TOPK_V2", False, False]
    results = [model.tensor(type="int32" if each else "float32") for each in is_index[:outputs]]
    model.add(name, [x if each is X else each for each in inputs], options, results)
    return model


@pytest.mark.parametrize(("name", "inputs", "shape", "options", "outputs"), CASES)
def test_operator(name, inputs, shape, options, outputs, tmp_path):
    assert_matches_litert(single_operator(name, inputs, shape, options, outputs).save(tmp_path))


def test_every_operator_that_computes_has_a_case():
    elsewhere = {
        "QUANTIZE",
        "DEQUANTIZE",
        "IF",
        "LOCAL_RESPONSE_NORMALIZATION",
        "STABLEHLO_COMPOSITE",
        TRANSPOSED_WITH_BIAS,
        *STATE_INPUTS,
        *(name for name in OPERATORS if "TensorList" in name),
        *(
            name
            for name, each in OPERATORS.items()
            if each.function.__module__.endswith((".formulas", ".sound"))
        ),
    }
    computing = {
        name for name, each in OPERATORS.items() if "compile time" not in (each.function.__doc__ or "")
    }
    control = {name for name, each in OPERATORS.items() if each.function.__name__ in ("variable", "loop")}
    assert computing - control - elsewhere == {each.id for each in CASES} - elsewhere


@pytest.mark.parametrize(
    ("type", "weight_type", "zero", "scales"),
    [
        ("int8", "int8", -3, [0.01, 0.02, 0.005]),
        ("uint8", "uint8", 120, [0.01]),
        ("int16", "int8", 0, [0.01] * 3),
    ],
)
def test_quantized_model_keeps_its_codes_and_ranges(type, weight_type, zero, scales, tmp_path):
    model, step = TfliteModel(), 8 / 2 ** np.iinfo(type).bits
    codes = np.random.default_rng(0).integers(1, 256, (3, 3, 3, 4))
    weight_zero = 131 if weight_type == "uint8" else 0
    filters = model.constant(codes - (0 if weight_zero else 128), weight_type, scale=scales, zero=weight_zero)
    bias = model.constant(
        [900, -400, 0], "int64" if type == "int16" else "int32", scale=np.multiply(scales, step)
    )
    x, y = (model.tensor(IMAGE, type, scale, zero) for scale in (step, 2 * step))
    model.add("QUANTIZE", [model.input(IMAGE)], outputs=[x])
    model.add("CONV_2D", [x, filters, bias], ("Conv2D", {"strideH": 1, "strideW": 1}), [y])
    model.add("DEQUANTIZE", [y])
    path = model.save(tmp_path)

    graph = read(path)
    (node,) = graph.nodes
    np.testing.assert_array_equal(node.op.source_weights.codes, codes.reshape(3, -1))
    np.testing.assert_array_equal(node.op.source_weights.dequantize(), node.op.weights)
    assert graph.tensors[graph.outputs[0]].source_encoding.zero_point == zero - 128 * (type == "uint8")
    runs = random_runs(graph, 1)
    (((ours,),), ((theirs,),)) = run_ours(graph, runs), run_litert(path, runs)
    assert ours.max() == pytest.approx(graph.tensors[graph.outputs[0]].limits[1])  # some saturate
    assert np.abs(ours - theirs).max() <= 1.5 * 2 * step


@pytest.mark.parametrize("type", ["float16", "int8"])
def test_compressed_weights_of_a_float_model(type, tmp_path):
    model = TfliteModel()
    stored = model.constant(20 * weights(5, 4), type, scale=0.03 if type == "int8" else None)
    model.add(
        "FULLY_CONNECTED",
        [model.input((1, 4)), model.add("DEQUANTIZE", [stored]), -1],
        ("FullyConnected", {}),
    )
    assert kinds(assert_matches_litert(model.save(tmp_path))) == ["Conv"]


def test_four_bit_weights(tmp_path):
    model = TfliteModel()
    packed = model.constant([0x7F, 0x08, 0x31], "uint8", scale=0.5)
    model.graph.tensors[packed].type, model.graph.tensors[packed].shape = schema.TensorType.INT4, [2, 3]
    x, y = model.input((1, 3), type="int8", scale=0.25), model.tensor((1, 2), "int8", 0.125)
    model.add("FULLY_CONNECTED", [x, packed, -1], ("FullyConnected", {}), [y])
    path, runs = model.save(tmp_path), [[np.array([[0.25, 0.5, -0.75]])]]
    assert read(path).nodes[0].op.source_weights.integers().tolist() == [[-1, 7, -8], [0, 1, 3]]
    assert_close(run_ours(read(path), runs)[0], run_litert(path, runs)[0])


@pytest.mark.parametrize(
    ("type", "values"), [("INT2", [-1, -1, -1, 1, 0, -2]), ("UINT4", [15, 7, 8, 0, 1, 3])]
)
def test_types_that_are_newer_than_the_tflite_package(type, values, tmp_path):
    model = TfliteModel()
    packed = model.constant([0x7F, 0x08, 0x31], "uint8", scale=0.5)
    model.graph.tensors[packed].type, model.graph.tensors[packed].shape = (
        getattr(schema.TensorType, type),
        [6],
    )
    model.add("MUL", [model.input((6,)), model.add("DEQUANTIZE", [packed])], ("Mul", {}))
    assert run_ours(read(model.save(tmp_path)), [[np.full(6, 2)]])[0][0].tolist() == values


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m.graph.tensors[1], "type", 99), "unknown type number 99"),
        (lambda m: setattr(m.graph.tensors[0], "type", 99), "unknown type number 99"),
        (lambda m: setattr(m.graph.tensors[1], "type", schema.TensorType.FLOAT8_E5M2), "unknown type"),
        (lambda m: setattr(m.graph.tensors[2], "externalBuffer", 1), "a field that is newer"),
        (lambda m: setattr(m.graph.operators[0].builtinOptions, "quantizedBiasType", 77), "number 77"),
        (lambda m: setattr(m.graph.operators[0].builtinOptions, "fusedActivationFunction", 9), "number 9"),
        (lambda m: setattr(m.graph.operators[0], "builtinOptions2Type", 1), "options_type"),
        (lambda m: setattr(m.model, "version", 4), "version 4"),
    ],
)
def test_an_unknown_type_or_field_is_refused(change, message, tmp_path):
    model = TfliteModel()
    x, y = model.input((1, 4)), model.tensor((1, 2), "int8", 0.1)
    model.add("FULLY_CONNECTED", [x, weights(2, 4), -1], ("FullyConnected", {}), [y])
    read(model.save(tmp_path))
    change(model)
    with pytest.raises(InputError, match=message):
        read(model.save(tmp_path))


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D"])
def test_old_hybrid_weights_are_signed_whatever_their_type(name, tmp_path):
    model, codes = TfliteModel(), np.int8([[-127, 3], [90, -40]])
    shape, options = (2, 2), ("FullyConnected", {})
    if name == "CONV_2D":
        shape, options = (2, 1, 1, 2), ("Conv2D", {"strideH": 1, "strideW": 1})
    stored = model.constant(codes.view(np.uint8).reshape(shape), scale=0.01)
    model.add(name, [model.input((1, *shape[1:])), stored, [0.0, 0.0]], options)
    path, runs = model.save(tmp_path), [[np.float32([1, -1]).reshape(1, *shape[1:])]]
    assert_close(run_ours(read(path), runs)[0], run_litert(path, runs)[0])


@pytest.mark.parametrize(("type", "scale"), [("int8", 0.01), ("uint8", 0.25), ("int8", [0.01, 0.5, 0.1])])
def test_quantizing_a_constant_rounds_and_saturates_it(type, scale, tmp_path):
    model = TfliteModel()
    values = np.vstack([3 * weights(3, 3).T, [0.125, 0.25, -0.25]]).T
    stored = model.add("QUANTIZE", [values], outputs=[model.tensor((3, 4), type, scale, zero=3)])
    model.add("MUL", [model.input((3, 4)), model.add("DEQUANTIZE", [stored])], ("Mul", {}))
    assert_matches_litert(model.save(tmp_path))


def signed_model(*keys):
    """Each signature adds its own number, and a scalar input."""
    model = TfliteModel()
    model.model.signatureDefs = []
    for number, key in enumerate(keys):
        if number:
            model.begin_subgraph()
        x, offset = model.input((2,)), model.input(())
        y = model.add("ADD", [x, model.add("ADD", [offset, np.float32(number)])])
        ports = [schema.TensorMapT(name, index) for name, index in (("x", x), ("offset", offset), (key, y))]
        model.model.signatureDefs.append(schema.SignatureDefT(ports[:2], ports[2:], key, number))
    return model


@pytest.mark.parametrize(
    ("keys", "signature", "chosen"),
    [(["a", "serving_default"], None, 1), (["a", "serving_default"], "a", 0), (["a"], None, 0)],
)
def test_signatures_and_constant_inputs(keys, signature, chosen, tmp_path):
    graph = read(signed_model(*keys).save(tmp_path), signature=signature, constants={"offset": 10})
    assert graph.outputs == (keys[chosen],)
    assert run_ours(graph, [[np.zeros(2)]])[0][0].tolist() == [10 + chosen] * 2


@pytest.mark.parametrize(
    ("keys", "choices", "message"),
    [
        (["a", "b"], {}, "several signatures. Choose with --signature among 'a', 'b'"),
        (["a"], {"signature": "c"}, "no signature 'c'"),
        (["a"], {"constants": {"x": 1}}, "no scalar input 'x'. Its scalar inputs are offset"),
        (["a"], {"constants": {"offset": np.nan}}, "finite number"),
        (["a"], {"constants": {"offset": 1, "t1": 2}}, "twice"),
    ],
)
def test_wrong_choices(keys, choices, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(signed_model(*keys).save(tmp_path), **choices)


def sparse_model():
    """A matrix of 4 by 6, of which three blocks of 2 by 2 are stored."""
    model, levels = TfliteModel(), [schema.DimensionMetadataT(denseSize=2) for _ in range(4)]
    levels[1].format, levels[1].arraySegmentsType, levels[1].arrayIndicesType = 1, 1, 3
    levels[1].arraySegments, levels[1].arrayIndices = (
        schema.Int32VectorT([0, 2, 3]),
        schema.Uint8VectorT([0, 2, 1]),
    )
    stored = model.constant(weights(12))
    model.graph.tensors[stored].shape = [4, 6]
    model.graph.tensors[stored].sparsity = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    model.add("MUL", [model.input((4, 6)), model.add("DENSIFY", [stored])], ("Mul", {}))
    return model


def test_sparse_weights(tmp_path):
    assert_matches_litert(sparse_model().save(tmp_path))


def test_an_integer_bias_has_the_scale_of_the_products(tmp_path):
    model = TfliteModel()
    x, filters = (
        model.input((1, 1, 1, 2), type="int8", scale=0.5),
        model.constant([[[[1, 2]]]], "int8", scale=0.25),
    )
    options = "Conv2D", {"strideH": 1, "strideW": 1}
    model.add("CONV_2D", [x, filters, [80]], options, [model.tensor((1, 1, 1, 1), "int8", 1.0)])
    assert read(model.save(tmp_path)).nodes[0].op.bias == [10]


def test_infinite_padding_becomes_that_of_max_pooling(tmp_path):
    model, window = TfliteModel(), {"filterHeight": 3, "filterWidth": 3, "strideH": 2, "strideW": 2}
    x = model.add("PADV2", [model.input(IMAGE), [[0, 0], [1, 1], [1, 1], [0, 0]], [-np.inf]])
    model.add("MAX_POOL_2D", [x], ("Pool2D", window | {"padding": VALID}))
    assert kinds(assert_matches_litert(model.save(tmp_path))) == ["Pool"]


def lstm_model(
    time_major=False, cell_clip=0.0, coupled=False, peepholes=False, steps=4, function=TANH, projected=False
):
    model = TfliteModel()

    def gates(*shape):
        return [-1 if coupled else weights(*shape), *weights(3, *shape)]

    outputs = 2 if projected else 3
    state = [model.tensor((2, units), variable=True) for units in (outputs, 3)]
    x = model.input(((steps, 2, 5) if time_major else (2, steps, 5)) if steps else (2, 5))
    inputs = [
        x,
        *gates(3, 5),
        *gates(3, outputs),
        *(gates(3)[:3] if peepholes else [-1] * 3),
        *gates(3),
        *((weights(2, 3), weights(2)) if projected else (-1, -1)),
        *state,
    ]
    options = {"fusedActivationFunction": function, "cellClip": cell_clip, "projClip": 0.9}
    if steps:
        options["timeMajor"] = time_major
    model.add(
        *(
            ("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, ("UnidirectionalSequenceLSTM", options))
            if steps
            else ("LSTM", inputs, ("LSTM", options))
        )
    )
    return model


@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"time_major": True},
        {"cell_clip": 0.4},
        {"coupled": True},
        {"function": RELU6, "cell_clip": 2.0},
        {"peepholes": True, "coupled": True},
        {"peepholes": True, "projected": True},
    ],
)
def test_lstm_keeps_its_state_in_a_stream_or_if_it_takes_one_step(variant, tmp_path):
    assert len(assert_matches_litert(lstm_model(**variant).save(tmp_path), runs=3, stream=True).states) == 2
    for steps in (1, None) if "time_major" not in variant else (1,):
        assert (
            len(assert_matches_litert(lstm_model(**variant, steps=steps).save(tmp_path), runs=3).states) == 2
        )


@pytest.mark.parametrize("time_major", [False, True])
def test_lstm_over_a_window_starts_each_run_afresh(time_major, tmp_path):
    path = lstm_model(time_major).save(tmp_path)
    graph = read(path)
    runs = random_runs(graph, 3)
    assert not graph.states
    for ours, theirs in zip(run_ours(graph, runs), run_litert(path, runs, afresh=True), strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("stream", [False, True])
def test_a_quantized_lstm_needs_no_samples_for_fixed_point(stream, tmp_path):
    model = TfliteModel()

    def gates(type, scale, *shape):
        return [model.constant(np.rint(30 * weights(*shape)), type, scale=scale) for _ in range(4)]

    hidden = {"type": "int8", "scale": 1 / 128}
    inputs = [
        model.input((1, 6, 5), type="int8", scale=0.02),
        *gates("int8", 0.004, 8, 5),
        *gates("int8", 0.004, 8, 8),
    ]
    inputs += [
        -1,
        -1,
        -1,
        *gates("int32", 0.02 * 0.004, 8),
        -1,
        -1,
        model.tensor((1, 8), **hidden, variable=True),
    ]
    inputs += [model.tensor((1, 8), "int16", 2**-11, variable=True), *[-1] * 4]
    options = "UnidirectionalSequenceLSTM", {"fusedActivationFunction": TANH}
    model.add("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, options, [model.tensor((1, 6, 8), **hidden)])
    model.graph.operators[0].intermediates = [model.tensor((0,), **hidden) for _ in range(5)]
    path = model.save(tmp_path)
    compiled, graph = opq_embed.compile(path, tmp_path / "out", stream=stream, check=False), read(path)
    runs = random_runs(graph, 3)
    assert compiled.summary["arithmetic"] == "fixed"
    assert distance(graph, [*map(compiled.run, runs)], run_litert(path, runs, afresh=not stream)) < 2.1


def rnn_model(shape=(2, 4, 5), function=TANH):
    model, is_sequence = TfliteModel(), len(shape) == 3
    inputs = [
        model.input(shape),
        weights(3, 5),
        weights(3, 3) / 3,
        weights(3),
        model.tensor((2, 3), variable=True),
    ]
    options = "SequenceRNN" if is_sequence else "RNN", {"fusedActivationFunction": function}
    model.add("UNIDIRECTIONAL_SEQUENCE_RNN" if is_sequence else "RNN", inputs, options)
    return model


@pytest.mark.parametrize("function", [TANH, RELU])
def test_plain_rnn(function, tmp_path):
    assert not assert_matches_litert(rnn_model(function=function).save(tmp_path)).states
    assert assert_matches_litert(rnn_model(function=function).save(tmp_path), runs=3, stream=True).states
    assert assert_matches_litert(rnn_model((2, 5), function).save(tmp_path), runs=3).states


def dilated_model(rank=2, stride=1):
    """As the converter writes it when the batch is dynamic."""
    model, block = TfliteModel(), [2, 3][-rank:]
    x = model.input((1, *(7, 10)[-rank:], 2))
    x = model.add(
        "SPACE_TO_BATCH_ND", [x, block, [[2, 3], [3, 5]][-rank:]], outputs=[model.tensor((3, 6, 2))]
    )
    if rank == 1:
        x = model.add("EXPAND_DIMS", [x, [-3]], outputs=[model.tensor((3, 1, 6, 2))])
    window = "Conv2D", {"padding": VALID, "strideH": 1, "strideW": stride}
    x = model.add(
        "CONV_2D", [x, weights(4, 2 * rank - 1, 3, 2), weights(4)], window, [model.tensor((3, 1, 4, 4))]
    )
    if rank == 1:
        x = model.add("RESHAPE", [x, [3, -1, 4]], outputs=[model.tensor((3, 4, 4))])
    model.add("BATCH_TO_SPACE_ND", [x, block, [[0, 1], [0, 2]][-rank:]])
    return model


@pytest.mark.parametrize("rank", [1, 2])
def test_a_convolution_between_moves_to_the_batch_is_dilated(rank, tmp_path):
    assert set(kinds(assert_matches_litert(dilated_model(rank).save(tmp_path)))) <= {"Conv", "Reshape"}
    assert "View" in kinds(assert_matches_litert(dilated_model(rank, stride=2).save(tmp_path)))


def svdf_model(rank=2, memory=4, quantized=False):
    model, count = TfliteModel(), 3 * rank

    def stored(type, scale):
        return {"type": type, "scale": scale} if quantized else {}

    def constant(values, type, scale):
        return model.constant(np.rint(values / scale) if quantized else values, **stored(type, scale))

    inputs = [
        model.input((2, 5), **stored("int8", 0.02)),
        constant(weights(count, 5) / 4, "int8", 0.01),
        constant(weights(count, memory), "int16", 0.001),
        constant(weights(3), "int32", 0.001 * 0.002),
        model.tensor((2, count * memory), variable=True, **stored("int16", 0.002)),
    ]
    y = model.tensor((2, 3), **stored("int8", 0.05), zero=-128)
    model.add("SVDF", inputs, ("SVDF", {"rank": rank, "fusedActivationFunction": RELU}), [y])
    return model


@pytest.mark.parametrize(("rank", "memory"), [(1, 4), (2, 3), (3, 1)])
def test_svdf(rank, memory, tmp_path):
    assert_matches_litert(svdf_model(rank, memory).save(tmp_path), runs=6)
    path = svdf_model(rank, memory, quantized=True).save(tmp_path)
    graph = read(path)
    runs = random_runs(graph, 6)
    assert graph.layers["svdf1.features"].source_weights
    assert distance(graph, run_ours(graph, runs), run_litert(path, runs)) < 0.7


def test_an_output_of_wide_integers_holds_its_real_values(tmp_path):
    model = TfliteModel()
    x = model.add(
        "RELU", [model.input((4,), type="int16", scale=0.5)], outputs=[model.tensor((4,), "int16", 0.5)]
    )
    model.add("QUANTIZE", [x], outputs=[model.tensor((4,), "int32", 0.125)])
    path, runs = model.save(tmp_path), [[np.array([-2, 0, 1.5, 60])]]
    assert_close(run_ours(read(path), runs)[0], run_litert(path, runs)[0])


@pytest.mark.parametrize("condition", [False, True, None])
def test_a_branch_on_a_constant_or_on_the_data(condition, tmp_path):
    model = TfliteModel()
    x, truth = model.input((4,)), [condition]
    if condition is None:
        total = model.add("SUM", [x, [0]], ("Reducer", {}))
        truth = model.add("LESS", [total, np.float32(0)], outputs=[model.tensor(type="bool")])
    model.add("IF", [truth, x], ("If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}))
    for name in ("TANH", "RELU"):
        model.begin_subgraph()
        model.add(name, [model.input((4,))])
    assert_matches_litert(model.save(tmp_path), runs=8)


@pytest.mark.parametrize("type", ["uint8", "int16", "int32"])
def test_an_output_that_is_cast_to_integers(type, tmp_path):
    model = TfliteModel()
    x = model.add("MUL", [model.add("ABS", [model.input((30,))]), np.float32(80)], ("Mul", {}))
    model.add("CAST", [x], outputs=[model.tensor(type=type)])
    assert_matches_litert(model.save(tmp_path))


def test_mediapipes_transposed_convolution_is_the_builtin_one(tmp_path):
    filters, bias, model = weights(3, 2, 2, 4), weights(3), TfliteModel()
    model.add("CUSTOM", [model.input(IMAGE), filters, bias])
    model.model.operatorCodes[0].customCode = "Convolution2DTransposeBias"
    model.graph.operators[0].customOptions = np.int32([1, 2, 2]).view(np.uint8)
    options = "TransposeConv", {"strideH": 2, "strideW": 2}
    builtin = single_operator("TRANSPOSE_CONV", [[1, 14, 12, 3], filters, X, bias], IMAGE, options, 1)
    graph = read(model.save(tmp_path))
    runs = random_runs(graph, 1)
    assert_close(run_ours(graph, runs)[0], run_litert(builtin.bytes(), runs)[0])


def streaming_model():
    model = TfliteModel()

    def handle():
        return model.add(
            "VAR_HANDLE", [], ("VarHandle", {"sharedName": "history"}), [model.tensor(type="resource")]
        )

    model.add("CALL_ONCE", [], ("CallOnce", {"initSubgraphIndex": 1}), [])
    variable = handle()
    past = model.add("READ_VARIABLE", [variable], outputs=[model.tensor((2, 3))])
    window = model.add("CONCATENATION", [past, model.input((1, 3))], ("Concatenation", {}))
    model.add("ASSIGN_VARIABLE", [variable, model.add("SLICE", [window, [1, 0], [2, 3]])], outputs=[])
    model.add("FULLY_CONNECTED", [window, weights(2, 9), -1], ("FullyConnected", {}))
    model.begin_subgraph()
    model.graph.outputs, assigned = [], [handle(), weights(2, 3)]
    model.add("ASSIGN_VARIABLE", assigned, outputs=[])
    model.graph.outputs = []
    return model


def test_variables_start_as_assigned_and_carry_over(tmp_path):
    assert len(assert_matches_litert(streaming_model().save(tmp_path), runs=4).states) == 1


def gru_loop(candidate="TANH", steps=5):
    """As the converter writes Keras's GRU."""
    model = TfliteModel()

    def carried(make):
        return [make((), type="int32"), make((1, 3)), make((steps, 1, 4))]

    def binary(name, a, b):
        return model.add(name.upper(), [a, b], (name, {}))

    def gates(x, depth):
        y = model.add("FULLY_CONNECTED", [x, weights(9, depth), weights(9)], ("FullyConnected", {}))
        return model.add("SPLIT", [[1], y], ("Split", {"numSplits": 3}), [model.tensor() for _ in range(3)])

    starts = [np.int32(0), weights(1, 3), model.input((steps, 1, 4))]
    results = model.add(
        "WHILE", starts, ("While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}), carried(model.tensor)
    )
    model.graph.outputs = results[1:2]
    model.begin_subgraph()
    model.add("LESS", [carried(model.input)[0], np.int32(steps)], outputs=[model.tensor(type="bool")])
    model.begin_subgraph()
    step, hidden, sequence = carried(model.input)
    (xz, xr, xn), (hz, hr, hn) = (
        gates(model.add("GATHER", [sequence, step], ("Gather", {})), 4),
        gates(hidden, 3),
    )
    update, reset = (model.add("LOGISTIC", [binary("Add", *both)]) for both in ((xz, hz), (xr, hr)))
    new = model.add(candidate, [binary("Add", xn, binary("Mul", reset, hn))])
    hidden = binary("Add", new, binary("Mul", update, binary("Sub", hidden, new)))
    following = model.add("ADD", [step, np.int32(1)], ("Add", {}), [model.tensor(type="int32")])
    model.graph.outputs = [following, hidden, sequence]
    return model


@pytest.mark.parametrize(("candidate", "layers"), [("TANH", 1), ("LOGISTIC", 0), ("RELU", 0)])
def test_a_loop_becomes_a_gru_only_if_it_is_one(candidate, layers, tmp_path):
    assert kinds(assert_matches_litert(gru_loop(candidate).save(tmp_path))).count("Gru") == layers


def list_loop(steps=5, masked=False):
    """As Keras 3 exports a SimpleRNN whose batch is dynamic. The masked steps give zeros."""
    model = TfliteModel()

    def carried(make):
        types = "int32", "variant", "float32", "float32", "bool"
        shapes = (), (), (1, 3), (steps, 1, 4), (steps, 1, 1)
        return [make(shape, type=type) for shape, type in zip(shapes[: 4 + masked], types, strict=False)]

    def flex(action, inputs, type):
        y = model.add("CUSTOM", inputs, outputs=[model.tensor(type=type)])
        model.model.operatorCodes[-1].customCode = f"FlexTensorList{action}"
        return y

    x = model.input((steps, 1, 4))
    starts = [np.int32(0), flex("Reserve", [[-1, 3], np.int32(steps)], "variant"), np.zeros((1, 3)), x]
    if masked:
        first = model.add("SLICE", [x, [0, 0, 0], [steps, 1, 1]])
        starts.append(model.add("GREATER", [first, np.float32(0)], outputs=[model.tensor(type="bool")]))
    options = "While", {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    results = model.add("WHILE", starts, options, carried(model.tensor))
    model.graph.outputs = [flex("Stack", [results[1], [-1, 3]], "float32"), results[2]]
    model.begin_subgraph()
    model.add("LESS", [carried(model.input)[0], np.int32(steps)], outputs=[model.tensor(type="bool")])
    model.begin_subgraph()
    step, items, hidden, *passed_on = carried(model.input)
    sums = [
        model.add("FULLY_CONNECTED", [y, weights(3, depth) / 2, weights(3)], ("FullyConnected", {}))
        for y, depth in ((model.add("GATHER", [passed_on[0], step], ("Gather", {})), 4), (hidden, 3))
    ]
    shown = new = model.add("TANH", [model.add("ADD", sums, ("Add", {}))])
    if masked:
        mask = model.add("GATHER", [passed_on[1], step], ("Gather", {}), [model.tensor(type="bool")])
        shown, new = (model.add("SELECT_V2", [mask, new, other]) for other in (np.zeros((1, 3)), hidden))
    following = model.add("ADD", [step, np.int32(1)], ("Add", {}), [model.tensor(type="int32")])
    model.graph.outputs = [following, flex("SetItem", [items, step, shown], "variant"), new, *passed_on]
    return model


@pytest.mark.parametrize("masked", [False, True])
def test_a_loop_that_fills_a_list_becomes_one_layer(masked, tmp_path):
    path = list_loop(masked=masked).save(tmp_path)
    graph = read(path)
    runs = random_runs(graph, 8)
    assert len(graph.layers) == 2
    assert distance(graph, run_ours(graph, runs), run_source(path, runs)) < 1e-5


def test_shape_arithmetic_is_folded(tmp_path):
    model = TfliteModel()

    def integers(name, inputs, options=None):
        return model.add(name, inputs, options, [model.tensor(type="int32")])

    x = model.input(IMAGE)
    shape = integers("SHAPE", [x], ("Shape", {"outType": 2}))
    pixels = integers(
        "REDUCE_PROD", [integers("GATHER", [shape, [1, 2]], ("Gather", {})), [0]], ("Reducer", {})
    )
    half = integers("FLOOR_DIV", [pixels, np.int32(2)])
    model.add("RESHAPE", [x, integers("PACK", [half, np.int32(-1)], ("Pack", {"valuesCount": 2}))])
    assert kinds(assert_matches_litert(model.save(tmp_path))) == ["Reshape"]


def test_dynamic_axes(tmp_path):
    model = TfliteModel()
    x = model.input((1, 1, 3))
    model.graph.tensors[x].shapeSignature = [-1, -1, 3]
    model.add("TANH", [x])
    path = model.save(tmp_path)
    with pytest.raises(InputError, match="--dimension t0:1=N"):
        read(path)
    graph = read(path, {"t0:1": 5})
    assert graph.shapes(graph.outputs) == [(1, 5, 3)]
