"""TFLite's operators of transformers and sound against LiteRT, and integers at run time in both formats."""

import numpy as np
import pytest
import spellings
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from source_models import (
    OnnxModel,
    TfliteModel,
    assert_close,
    kinds,
    read,
    run_litert,
    run_onnxruntime,
    run_ours,
)

import opq_embed
from opq_embed.errors import InputError
from opq_embed.readers.tflite import formulas
from opq_embed.readers.tflite.model import OPERATORS

random = np.random.default_rng(0)
X = random.normal(size=(3, 4, 6)).astype(np.float32).round(1)
ROW = random.normal(size=6).astype(np.float32).round(1)
TOKENS = np.array([[4, 0, 2], [1, 1, 3]], np.int32)
TABLE = random.normal(size=(5, 7))
RELATIONS = "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"


def case(name, inputs, constants=(), options=None, type="float32", first=()):
    """`inputs` are given at run time, between the constants of `first` and the rest."""
    return pytest.param(name, [*first], inputs, [*constants], options, type, id=name)


CASES = [
    *(case(name, [np.abs(X) + 0.1]) for name in ("LOG", "SQRT", "RSQRT")),
    *(case(name, [9 * X]) for name in ("SIN", "COS", "SIGN")),
    *(case("GELU", [3 * X], options=("Gelu", {"approximate": each})) for each in (False, True)),
    case("DIV", [X, np.abs(ROW) + 1]),
    case("DIV", [X], [[3.0]]),
    *(case("POW", [np.abs(X) + 0.1], [[exponent]]) for exponent in (2.0, 0.5, -0.5, -1.0, 0.3)),
    case("POW", [X], [[3.0]]),
    case("POW", [X], first=[[10.0]]),
    *(case(name, [X, ROW], type="bool") for name in RELATIONS),
    *(case(name, [X > 0, ROW > 0], type="bool") for name in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", [X > 0], type="bool"),
    case("REDUCE_ANY", [X > 1], [[1]], ("Reducer", {"keepDims": True}), "bool"),
    case("REDUCE_ALL", [X > -1], [[0, 1]], ("Reducer", {}), "bool"),
    case("SELECT", [ROW[:3] > 0, X, -X]),
    case("SELECT_V2", [ROW > 0, X], [[2.5]]),
    case("GATHER", [TOKENS], first=[TABLE]),
    case("GATHER", [TOKENS], first=[TABLE], options=("Gather", {"axis": 1})),
    case("GATHER", [X, TOKENS], options=("Gather", {"axis": 2})),
    case("GATHER", [X], [[[3, 0], [1, 1]]], ("Gather", {"axis": 2})),
    case("EMBEDDING_LOOKUP", [TOKENS[0]], [TABLE]),
    case("ONE_HOT", [TOKENS - 1], [np.int32(3), np.float32(2), np.float32(-1)], ("OneHot", {"axis": 1})),
    case("L2_NORMALIZATION", [X * (ROW[:4, None] > 0)], options=("L2Norm", {})),
    case("BATCH_MATMUL", [X, X[:1]], options=("BatchMatMul", {"adjY": True})),
    case("BATCH_MATMUL", [X], [X], ("BatchMatMul", {"adjX": True})),
    case("FULLY_CONNECTED", [X[0], X[1]], [ROW[:4]], ("FullyConnected", {})),
    case("CAST", [3 * X], type="int32"),
    case("CAST", [TOKENS], type="uint8"),
    *(case(name, [TOKENS * 7 - 9], [[3]], type="int32") for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD")),
    case("FLOOR_MOD", [X], [[-0.37]]),
    case("POW", [np.abs(X) + 0.1], [ROW + 0.05]),
    case("BUCKETIZE", [X], options=("Bucketize", {"boundaries": [-1.0, 0.0, 0.5]}), type="int32"),
    case("GATHER", [X[:2], TOKENS % 4], options=("Gather", {"axis": 1, "batchDims": 1})),
    case("GATHER_ND", [X[None], np.int32([[0, 2, 1], [0, 0, 3]])]),
    case("CAST", [X], type="bool"),
    case("MUL", [TOKENS, TOKENS], options=("Mul", {}), type="int32"),
]


def assert_matches(path, inputs, run_source):
    graph = read(path)
    assert_close(run_ours(graph, [inputs])[0], [y.astype(float) for y in run_source(path, [inputs])[0]])
    return graph


def single_operator(name, first, inputs, constants, options, type):
    m = TfliteModel()
    given = [m.input(x.shape, type=x.dtype.name) for x in inputs]
    m.add(name, [*first, *given, *constants], options, [m.tensor(type=type)])
    return m


@pytest.mark.parametrize(("name", "first", "inputs", "constants", "options", "type"), CASES)
def test_a_tflite_operator(name, first, inputs, constants, options, type, tmp_path):
    m = single_operator(name, first, inputs, constants, options, type)
    assert_matches(m.save(tmp_path), inputs, run_litert)


COMPLEX = "COMPLEX_ABS", "REAL", "IMAG"


def spectrum_model(part, length):
    m = TfliteModel()
    bins = m.add("RFFT2D", [m.input((12, 1, 6)), [1, length]], outputs=[m.tensor(type="complex64")])
    m.add(part, [m.add("RESHAPE", [bins, [3, 4, -1]], outputs=[m.tensor(type="complex64")])])
    return m


@pytest.mark.parametrize("length", [4, 16])
@pytest.mark.parametrize("part", COMPLEX)
def test_a_part_of_a_spectrum(part, length, tmp_path):
    m = spectrum_model(part, length)
    graph = assert_matches(m.save(tmp_path), [X.reshape(12, 1, 6)], run_litert)
    assert "Binary" not in kinds(graph)


def speech_model(is_squared, has_cepstrum):
    m = TfliteModel()

    def custom(name, inputs, **options):
        y = m.add("CUSTOM", inputs)
        m.model.operatorCodes[-1].customCode = name
        m.graph.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
        return y

    y = custom(
        "AudioSpectrogram", [m.input((400, 2))], window_size=120, stride=50, magnitude_squared=is_squared
    )
    if has_cepstrum:
        limits = {"lower_frequency_limit": 70.5, "upper_frequency_limit": 3000.0}
        custom("Mfcc", [y, [8000]], filterbank_channel_count=12, dct_coefficient_count=7, **limits)
    return m


@pytest.mark.parametrize("choices", [(False, False), (True, False), (True, True)])
def test_the_front_end_of_speech_commands(choices, tmp_path):
    sound = np.float32(random.normal(size=(400, 2)))
    graph = assert_matches(speech_model(*choices).save(tmp_path), [sound], run_litert)
    assert {"Binary", "Unary"}.isdisjoint(kinds(graph))


def test_a_composite_is_its_subgraph(tmp_path):
    m = TfliteModel()
    m.add("STABLEHLO_COMPOSITE", [m.input(X.shape), ROW])
    (operator,) = m.graph.operators
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = schema.StableHLOCompositeOptionsT(name="mine", decompositionSubgraphIndex=1)
    m.begin_subgraph()
    m.add("SUB", [m.input(X.shape), m.input(ROW.shape)], ("Sub", {}))
    assert_matches(m.save(tmp_path), [X], lambda *_: [[X - ROW]])


def test_local_response_normalization(tmp_path):
    """By its definition, as LiteRT's reference kernel leaves out a neighbour that its default one has."""
    options = "LocalResponseNormalization", {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    m = single_operator("LOCAL_RESPONSE_NORMALIZATION", [], [X[None]], [], options, "float32")
    sums = np.square(X) @ (np.abs(np.arange(6) - np.arange(6)[:, None]) <= 2)
    assert_matches(m.save(tmp_path), [X[None]], lambda *_: [[X[None] / (1.5 + 0.3 * sums) ** 0.75]])


def test_keypoints_and_categories_are_exact_in_fixed_point(tmp_path):
    """Scales of 1/13 and 1/49 are among those that miss whole numbers."""
    m = OnnxModel()
    heat, category = m.input([1, 49 * 7]), m.input([1, 1], type=np.int64)
    _, places = m.TopK(heat, [3], outputs=2)
    columns = m.Mod(places, 49)
    outputs = m.Div(places, 49), columns, m.Gather(np.arange(49.0), columns), m.Equal(category, np.arange(20))
    samples = [random.uniform(0, 1, (40, 1, 49 * 7)), np.arange(40).reshape(40, 1, 1) % 20]
    best = np.array([[[row * 49 % 343, 1 + row * 7, 342 - row]] for row in range(40)])
    np.put_along_axis(samples[0], best, [4, 3, 2], -1)
    options = {"calibration": samples, "arithmetic": "fixed", "bits": 8}
    results = opq_embed.compile(m.save(tmp_path, *outputs), tmp_path / "out", **options).run_batch(samples)
    for y, expected in zip(
        results, [best // 49, best % 49, best % 49, samples[1] == np.arange(20)], strict=True
    ):
        np.testing.assert_allclose(y, expected, atol=0.2)


def test_every_operator_has_a_case():
    ours = {name for name, each in OPERATORS.items() if each.function.__module__ == formulas.__name__}
    assert ours <= {"RFFT2D", *COMPLEX, *(each.id for each in CASES)}


def test_what_would_round_whole_numbers_is_refused_in_tflite(tmp_path):
    m = TfliteModel()
    m.add("MEAN", [m.input((4,), type="int32"), [0]], ("Reducer", {}), [m.tensor(type="int32")])
    with pytest.raises(InputError, match="it computes in int32"):
        read(m.save(tmp_path))


def test_whole_numbers_stay_whole_in_onnx(tmp_path):
    m = OnnxModel()
    tokens = m.input([2, 3], type=np.int64)
    shifted = m.Where(m.Less(tokens, 2), m.Sub(tokens, 5), m.Mul(tokens, 3))
    halves = m.Div(shifted, m.Add(tokens, 2))
    outputs = halves, m.Gather(TABLE, halves), m.Gather(np.arange(5) * 1000, halves), m.Cast(tokens, to=9)
    assert_matches(m.save(tmp_path, *outputs), [TOKENS.astype(np.int64)], run_onnxruntime)
    with pytest.raises(InputError, match="it computes on integers"):
        read(m.save(tmp_path, m.ReduceMean(tokens)))


BRANCHES = "If", {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
COUNTS = np.tri(49, dtype=np.int64)
ROWS = random.normal(size=(49, 2))


@pytest.mark.parametrize(
    "x, build",
    [
        (COUNTS, lambda m, x: m.Gather(ROWS, m.Sub(m.ReduceSum(x, [1]), 1))),
        (np.float32(COUNTS), lambda m, x: m.Cast(m.ReduceSum(x, [1], keepdims=0), to=7)),
        (np.float32([[41, 82], [123, 164]]), lambda m, x: m.Floor(m.Transpose(m.Div(x, 41.0)))),
        (np.array([3, 48, 49, 200]), lambda m, x: m.Gather(ROWS, m.Where(m.Less(x, 49), x, 1))),
        (np.array([3, 48, 49, 200]), lambda m, x: m.Gather(ROWS, m.Sub(x, m.Mul(m.Div(x, 49), 49)))),
        (np.array([[3, 0, -2]]), lambda m, x: m.GatherElements(np.arange(5)[None] * 7, x, axis=1)),
        (TOKENS, lambda m, x: m.DequantizeLinear(m.Gather(np.uint8(ROWS * 40 + 128), x), 0.1, np.uint8(128))),
    ],
)
def test_whole_numbers_come_out_exactly(x, build, tmp_path):
    m = OnnxModel()
    assert_matches(m.save(tmp_path, build(m, m.input(x.shape, type=x.dtype))), [x], run_onnxruntime)


def test_a_branch_at_run_time_may_not_assign_a_variable(tmp_path):
    m = TfliteModel()
    x = m.add("REDUCE_MAX", [m.input((2,)), [0]], ("Reducer", {"keepDims": True}))
    m.add("IF", [m.add("GREATER", [x, [0.0]], outputs=[m.tensor(type="bool")]), x], BRANCHES)
    for assigns in (True, False):
        m.begin_subgraph()
        given = m.input((1,))
        if assigns:
            handle = m.add("VAR_HANDLE", [], ("VarHandle", {"sharedName": "s"}), [m.tensor(type="resource")])
            m.add("ASSIGN_VARIABLE", [handle, [0.0]], outputs=[])
        m.add("NEG", [given])
    with pytest.raises(InputError, match="assigns a variable"):
        read(m.save(tmp_path))


def models_to_fuzz():
    """Each one's suffix and bytes."""
    for each in CASES[::2]:
        yield ".tflite", single_operator(*each.values).bytes()
    yield ".tflite", speech_model(True, True).bytes()
    for part in COMPLEX:
        yield ".tflite", spectrum_model(part, 16).bytes()
    for build, shape in spellings.EXAMPLES * 2:
        m = OnnxModel(opset=17)
        yield ".onnx", m.proto(build(m, m.input(shape))).SerializeToString()
