import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from source_graphs import RandomGraph
from source_models import OnnxModel, assert_close, kinds, read, run_onnxruntime, run_ours

from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import Execution, run_graph, starting_values
from opq_embed.ir.window import Window
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes import optimize, remove_dead_channels
from opq_embed.passes.bounds import channel_bounds
from opq_embed.readers.constants import dequantized
from opq_embed.readers.layers import layer_weights

RELU = (0, np.inf)
PADDED = Window((3, 3), before=(1, 1), after=(1, 1))
COPY = Unary("identity")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def quantized(rows, columns):
    codes = np.random.default_rng(0).integers(-128, 128, (rows, columns), np.int8)
    return layer_weights(dequantized(codes, normal(rows, 1) / 100, np.zeros(())), normal(rows))


def assert_same_function(one, other):
    inputs = [np.clip(normal(16, *shape), -1, 1) for shape in one.shapes(one.inputs)]
    for a, b in zip(run_graph(one, inputs)[0], run_graph(other, inputs)[0], strict=True):
        np.testing.assert_allclose(b, a, atol=1e-5 * np.abs(a).max())
    for node in other.nodes:
        if source := getattr(node.op, "source_weights", None):
            np.testing.assert_allclose(source.dequantize(), node.op.weights, 1e-6)


def optimized(builder, outputs):
    graph = builder.finish(outputs)
    assert_same_function(graph, tidy := optimize(graph))
    return tidy


def test_everything_around_a_layer_folds_into_it_with_its_codes():
    b = Builder()
    x = b.add(Binary("multiply"), b.input("x", (1, 4, 4, 2)), b.constant(-3))
    x = b.add(Conv(window=Window((3, 3)), **quantized(5, 18)), b.add(Pad((0, 1, 0, 0), (0, 0, 2, 0)), x))
    x = b.add(Binary("subtract"), b.add(Unary("tanh"), b.constant(normal(5))), x)
    x = b.add(COPY, b.add(Binary("multiply"), x, b.constant(normal(1, 5))), limits=RELU)
    x = b.add(Reshape((1, 60)), b.add(View((5, 12), (1, 5)), x))
    graph = optimized(b, b.add(Conv(**quantized(2, 60)), x))
    assert kinds(graph) == ["Conv", "Reshape", "Conv"]
    assert graph.nodes[0].op.source_weights and graph.nodes[2].op.source_weights


@pytest.mark.parametrize("obstacle", ["clamp", "second reader", "varies by pixel"])
def test_a_bias_stays_where_folding_would_change_the_result(obstacle):
    b = Builder()
    limits = RELU if obstacle == "clamp" else (-np.inf, np.inf)
    y = b.add(Conv(normal(3, 2), normal(3)), b.input("x", (3, 2)), limits=limits)
    total = b.add(Binary("add"), y, b.constant(normal(3, 1) if obstacle == "varies by pixel" else normal(3)))
    assert "Binary" in kinds(optimized(b, [total, y] if obstacle == "second reader" else total))


@pytest.mark.parametrize(
    ("value", "limits", "folds"), [(0, RELU, True), (0, (-1, 1), False), (-9, (-1, 1), True)]
)
def test_a_border_before_max_pooling_folds_only_if_it_never_wins(value, limits, folds):
    b = Builder()
    x = b.add(
        Pad((0, 1, 1, 0), (0, 1, 1, 0), value),
        b.add(Unary("tanh"), b.input("x", (1, 4, 4, 2)), limits=limits),
    )
    assert ("Pad" not in kinds(optimized(b, b.add(Pool("max", Window((2, 2))), x)))) == folds


@given(
    st.lists(st.lists(st.floats(-1, 1, width=32), min_size=2, max_size=2).map(sorted), min_size=1, max_size=4)
)
@settings(max_examples=40)
def test_any_chain_of_clamps_is_one(chain):
    b = Builder()
    x = b.add(Unary("tanh"), b.input("x", (2, 3)))
    for limits in chain:
        x = b.add(COPY, b.add(View((3, 2), (1, 3)), x), limits=tuple(limits))
    assert set(kinds(optimized(b, x))[1:]) <= {"View", "Reshape"}


def test_a_float_input_takes_the_encoding_of_its_quantization():
    b, encoding = Builder(), Encoding("int8", 0.004, 5)
    x = b.add(COPY, b.add(Reshape((6,)), b.input("x", (2, 3))), limits=encoding.storable, encoding=encoding)
    graph = optimized(b, b.add(Unary("tanh"), x))
    assert (kinds(graph), graph.tensors["x"].source_encoding) == (["Reshape", "Unary"], encoding)


def test_views_of_views_are_one_copy():
    b = Builder()
    shuffled = b.add(Reshape((6, 4)), b.add(View((3, 2, 4), (1, 3, 6)), b.input("x", (4, 6))))
    assert kinds(optimized(b, b.add(View((4, 6), (1, 4)), shuffled))) == ["View", "Reshape"]


@pytest.mark.parametrize(("start", "remaining"), [(3, ["View"]), (2, ["Concat", "View"])])
def test_a_slice_of_one_part_skips_the_concatenation(start, remaining):
    b = Builder()
    whole = b.add(Concat(1), b.input("a", (2, 3)), b.input("b", (2, 4)))
    assert kinds(optimized(b, b.add(View((2, 2), (7, 1), start), whole))) == remaining


def sparse_network(last_window):
    """Of six channels, 0 is zero, 1 is a constant, 2 is never read, and 3 is zero for inputs within 1."""
    b, first, bias = Builder(), normal(6, 2), normal(6)
    first[:2], bias[:2] = 1e-12, (-1, 0.7)
    first[3], bias[3] = 1, -2.5
    last = normal(2, last_window.taps, 6)
    last[..., 2] = 1e-12
    x = b.add(Conv(first, bias), b.input("x", (1, 5, 5, 2)), name="first", limits=RELU)
    x = b.add(Depthwise(np.abs(normal(6, 4)), np.zeros(6, np.float32), Window((2, 2))), x)
    x = b.add(Pool("average", Window((2, 2))), x)
    return b.finish(b.add(Conv(last.reshape(2, -1), np.ones(2, np.float32), last_window), x))


@pytest.mark.parametrize(
    ("window", "limits", "channels"),
    [
        (Window(), {"x": (-1, 1)}, 2),
        (Window(), {"x": (-2, 2)}, 3),
        (PADDED, {"x": (-1, 1)}, 3),  # beside the padding, the constant channel is not constant
        (Window(), {"first": (0, 50)}, 5),
        (Window(), {}, 6),
    ],
)
def test_only_proven_channels_are_removed(window, limits, channels):
    graph = sparse_network(window)
    pruned = remove_dead_channels(graph, limits)
    assert len(pruned.nodes[0].op.weights) == channels
    assert_same_function(graph, pruned)


def test_dead_channels_go_through_sums_and_a_flatten():
    b, layer = Builder(), quantized(4, 2)
    for dead in (layer["weights"], layer["source_weights"].scales):
        dead[1] = 0
    x = b.input("x", (1, 3, 3, 2))
    total = b.add(Binary("add"), b.add(Conv(**layer), x), b.add(Conv(**layer), x, limits=RELU))
    flat = b.add(Reshape((1, 36)), b.add(Binary("multiply"), total, b.constant(normal(4))))
    graph = b.finish(b.add(Conv(**quantized(2, 36)), flat))
    pruned = remove_dead_channels(graph, {})
    assert pruned.nodes[-1].op.source_weights.codes.shape == (2, 27)
    assert_same_function(graph, pruned)


@pytest.mark.parametrize("seed", range(40))
def test_bounds_hold_at_the_corners_of_the_input(seed, tmp_path):
    source = RandomGraph(seed)
    graph = read(source.model.save(tmp_path, *source.outputs))
    bounds = channel_bounds(graph, {graph.inputs[0]: (-1, 1)})
    start = starting_values(graph, [np.sign(normal(32, *source.inputs[0].shape))])
    values = Execution(graph, start, graph.tensors).finish({})
    for name, x in values.items():
        assert (bounds[name][0] - 1e-4 <= x).all() and (x <= bounds[name][1] + 1e-4).all(), name


def test_a_factor_is_not_folded_into_weights_that_another_layer_shares(tmp_path):
    m, weights = OnnxModel(), np.arange(12.0).reshape(3, 4)
    x = m.input([1, 3])
    outputs = m.MatMul(x, weights), m.MatMul(m.Mul(x, 2.0), weights), m.Mul(m.MatMul(m.Tanh(x), weights), 3.0)
    layers = read(m.save(tmp_path, *outputs)).layers.values()
    assert [np.array_equal(op.weights, weights.T) for op in layers] == [True] * 3


def test_a_list_that_is_filled_step_by_step_is_joined_once(tmp_path):
    m, x = OnnxModel(), normal(1, 3)
    y, items = m.input(x.shape), np.zeros((5, 3))
    for step in range(5):
        y = m.Tanh(y)
        items = m.ScatterND(items, [[step]], y)
    path = m.save(tmp_path, items)
    graph = read(path)
    assert kinds(graph) == ["Unary"] * 5 + ["Concat"]
    assert_close(run_ours(graph, [[x]])[0], run_onnxruntime(path, [[x]])[0])
