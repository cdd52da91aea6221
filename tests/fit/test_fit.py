"""From a graph to a plan. Results are scored on the numpy reference, which has the bits of the C."""

import json
import re
import tracemalloc

import numpy as np
import pytest
from fit_cases import (
    RELU,
    cnn,
    code_bytes,
    fitted,
    images,
    last_matrix,
    loss,
    matrix,
    mlp,
    outputs_of,
    remembering,
    vectors,
    widths,
)

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.backend.weights.rules import level_rule
from opq_embed.errors import CheckError, InputError
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import run_graph
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.unary import Unary
from opq_embed.options import Pin, parse_pin
from opq_embed.quant.methods import Recipe, quantize_matrix

pytestmark = pytest.mark.usefixtures("as_if_large")


@pytest.fixture
def as_if_balanced(monkeypatch):
    """An untrained model hardly ever gives some of its classes, and rare classes are fitted more finely."""
    monkeypatch.setattr("opq_embed.fit.policy.RARE_CLASS", 0)


@pytest.mark.parametrize(
    ("graph", "data"), [(mlp(Softmax()), vectors), (cnn(Softmax()), images)], ids=["mlp", "cnn"]
)
@pytest.mark.parametrize("count", [10, 400])
@pytest.mark.usefixtures("as_if_balanced")
def test_the_default_holds_on_fresh_samples(graph, data, count):
    result = fitted(graph, data(count))
    assert result.plan.arithmetic == "fixed"
    assert result.summary["mean_bits"] < 7.5 or count == 10
    assert loss(graph, result, data(500, seed=1)) < (0.012 if count > 10 else 0.03)
    json.dumps(result.summary, allow_nan=False)


@pytest.mark.parametrize("bits", range(2, 9))
def test_given_bits_are_obeyed_within_the_rules_of_the_fast_kernels(bits):
    result = fitted(cnn(), images(40), bits=bits)
    assert set(widths(result)) == {bits}
    for name, op in result.graph.layers.items():
        rule, quantized = (
            level_rule(op, result.graph.weight_uses()[name], bits),
            result.plan.weights[name].matrix,
        )
        assert np.abs(quantized.integers()).max() <= rule.limit
        assert not rule.linear or np.unique(np.diff(quantized.levels)).size == 1
        assert quantized.zeros is None and quantized.scales.shape[1] == 1


@pytest.mark.parametrize("method", ["power", "paper", "symmetric", "affine"])
@pytest.mark.parametrize("arithmetic", ["fixed", "float"])
def test_samples_cut_the_error_of_every_method(method, arithmetic):
    graph, fresh = cnn(), images(200, seed=1)
    calibrated = fitted(graph, images(200), bits=3, method=method, arithmetic=arithmetic)
    assert loss(graph, calibrated, fresh) < 0.5 * loss(graph, fitted(graph, bits=3, method=method), fresh)


def test_the_simulation_follows_the_reference():
    result, x = fitted(cnn(), images(40), bits=4), images(50, seed=1)
    (name,), plan = result.graph.outputs, result.plan
    simulated = Simulation(result.graph, plan.weights, plan.encodings).run(Runs([[x]]), [name])[name]
    int8_step = np.ptp(plan.encodings[name].storable) / 255  # the tensors before it are no finer
    assert np.abs(simulated - outputs_of(result, x)).mean() < 0.2 * int8_step


def test_more_fidelity_takes_more_bits():
    graph, x = mlp(Softmax()), vectors(300)
    results = [fitted(graph, x, fidelity=each) for each in (0.9, 0.99, 0.999)]
    assert [
        each.summary["fidelity"] >= goal for each, goal in zip(results, (0.9, 0.99, 0.999), strict=True)
    ] == [True] * 3
    assert results[0].summary["mean_bits"] < results[1].summary["mean_bits"] < results[2].summary["mean_bits"]
    with pytest.raises(CheckError, match=r"cannot be met\. The best is 0\.9999"):
        fitted(graph, x, fidelity=1 - 1e-8)


def test_a_budget_is_filled_and_never_passed():
    graph, x = mlp(Softmax()), vectors(300)
    results = {flash: fitted(graph, x, flash=flash) for flash in (2200, 2600, 3200)}
    for flash, result in results.items():
        assert 0.88 * flash < code_bytes(graph, result.plan) <= flash
    fidelities = [result.summary["fidelity"] for result in results.values()]
    assert fidelities == sorted(fidelities)
    assert set(widths(fitted(graph, x, flash=1 << 20))) == {8}


@pytest.mark.parametrize("x", [None, vectors(50)], ids=["no samples", "samples"])
def test_the_stated_minimum_fits(x):
    with pytest.raises(CheckError, match="The minimum is 1,712 bytes") as caught:
        fitted(mlp(), x, flash=1711)
    assert set(widths(fitted(mlp(), x, flash=int(re.search(r"--flash (\d+)", str(caught.value))[1])))) == {2}


def test_pins_outrank_the_search_and_each_other():
    pins = tuple(map(parse_pin, ["*:method=affine", "s*:bits=3,method=power,alpha=0.5", "last[0]:bits=7"]))
    first, second, last = fitted(mlp(), vectors(100), pins=pins).summary["layers"]
    assert first["method"] == "affine"
    assert (second["bits"], second["method"], second["alpha"]) == (3, "power", 0.5)
    assert (last["bits"], last["method"]) == (7, "affine")
    assert widths(fitted(mlp(), bits=32, pins=(Pin("second", bits=2),))) == [32, 2, 32]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 9}, "2 to 8"),
        ({"bits": 4, "flash": 9000}, "only one"),
        ({"bits": 4, "fidelity": 0.9}, "only one"),
        ({"fidelity": 99}, "between 0 and 1"),
        ({"fidelity": 0.99}, "needs samples"),
        ({"bits": 32, "arithmetic": "fixed"}, "--arithmetic float"),
        ({"bits": 32, "method": "paper"}, "--method has no effect"),
        ({"bits": 32, "pins": (Pin("first", alpha=0.5),)}, "only unquantized"),
        ({"arithmetic": "fixed"}, "--calibration"),
        ({"pins": (Pin("third", bits=4),)}, "matches no layer.*'first'"),
        ({"method": "affine", "pins": (Pin("first", alpha=0.5),)}, "layer 'first'.*linear"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fitted(mlp(), **options)


@pytest.mark.parametrize(
    "text", ["conv", "conv:", ":bits=4", "conv:bits=four", "conv:size=4", "c:bits=2,bits=3"]
)
def test_a_malformed_pin_shows_the_form(text):
    with pytest.raises(InputError, match="PATTERN:SETTINGS"):
        parse_pin(text)


def test_a_float_model_without_samples_gets_8_bits_and_float():
    result = fitted(mlp(Softmax()))
    assert (result.plan.arithmetic, set(widths(result))) == ("float", {8})
    assert "--calibration" in result.summary["notes"][0]


def quantized_source():
    b, (weights, bias) = Builder(), matrix(5, 24)
    own = quantize_matrix(weights, Recipe(8, "symmetric"))
    encodings = Encoding.spanning(-6, 6), Encoding.spanning(-9, 9)
    x = b.input("x", (1, 24), encodings[0].storable, encodings[0])
    y = b.add(
        Conv(own.dequantize(), bias, source_weights=own),
        x,
        limits=encodings[1].storable,
        encoding=encodings[1],
    )
    return b.finish(b.add(Unary("tanh"), y)), own, encodings


def test_an_int8_source_without_samples_is_unchanged():
    graph, own, encodings = quantized_source()
    result = fitted(graph)
    assert result.plan.weights["conv"].matrix is own
    assert (result.plan.encodings["x"], result.plan.encodings["conv"]) == encodings
    assert loss(graph, result, vectors(100)) < 0.002


def test_weights_stay_whole_where_the_source_is_too_noisy_to_judge_them():
    graph, own, _ = quantized_source()
    result = fitted(graph, vectors(200) / 10)
    assert result.plan.weights["conv"].matrix is own
    assert "activations lose too much" in result.summary["notes"][0]


@pytest.mark.parametrize(("factor", "symptom"), [(100, "would saturate"), (0.01, "would use only")])
def test_samples_on_another_scale_than_the_source_are_refused(factor, symptom):
    with pytest.raises(InputError, match=f"^samples: .*another scale.*{symptom}"):
        fitted(quantized_source()[0], vectors(50) * factor)


@pytest.mark.parametrize("x", [vectors(1), vectors(7), np.zeros((50, 24)), np.tile(vectors(2), (40, 1))])
def test_too_few_different_samples_are_not_believed(x):
    result, fresh = fitted(mlp(Softmax()), x), vectors(100, seed=1)
    assert (result.plan.arithmetic, set(widths(result))) == ("float", {8})
    assert "fewer than 8 of them differ" in result.summary["notes"][0]
    assert loss(mlp(Softmax()), result, fresh) < 1e-3
    asked = fitted(mlp(), x, arithmetic="fixed")
    assert asked.plan.arithmetic == "fixed" and "Nothing shows" in asked.summary["shortfall"]
    (exact,), _ = run_graph(mlp(), [x])
    np.testing.assert_allclose(outputs_of(asked, x), exact, atol=0.05 * np.abs(exact).max())


@pytest.mark.parametrize("index", [17, 18])
def test_one_huge_sample_costs_neither_itself_nor_the_others(index):
    x = vectors(200)
    x[index] *= 1000
    result = fitted(mlp(), x)
    assert loss(mlp(), result, vectors(200, seed=1)) < 0.003
    assert loss(mlp(), result, x) < 0.003


@pytest.mark.parametrize(("low", "high"), [(3, 250), (0, 16), (-100, 100)])
def test_whole_inputs_are_stored_exactly(low, high):
    x = np.random.default_rng(0).integers(low, high + 1, (30, 24))
    encoding = fitted(mlp(), x, bits=8).plan.encodings["x"]
    np.testing.assert_allclose(encoding.decode(encoding.encode(x)), x, rtol=1e-6)


@pytest.mark.usefixtures("as_if_balanced")
def test_only_the_tensor_that_int8_would_lose_is_int16():
    b, units = Builder(), np.float32([60] + [1] * 23)  # one feature in other units
    y = b.add(Binary("multiply"), b.input("x", (1, 24)), b.constant(1 / units))
    y = b.add(Conv(*matrix(48, 24)), y, limits=RELU)
    graph = b.finish(b.add(Softmax(), b.add(Conv(*last_matrix(3, 48, [Softmax()])), y)))
    result = fitted(graph, vectors(300) * units)
    assert result.summary["int16_tensors"] == ["x"]
    assert loss(graph, result, vectors(300, seed=1) * units) < 0.02


def test_many_small_probabilities_are_int16():
    result = fitted(mlp(Softmax(), outputs=600), vectors(40) / 16, bits=8)
    assert "softmax" in result.summary["int16_tensors"]


@pytest.mark.usefixtures("as_if_balanced")
def test_unbalanced_channels_are_equalised():
    graph = cnn(Softmax(), gains=[1, 100, 0.1, 3])
    result = fitted(graph, images(100), bits=8)
    assert not result.summary["int16_tensors"]
    assert loss(graph, result, images(200, seed=1)) < 0.01
    x = images(5)
    np.testing.assert_allclose(run_graph(result.graph, [x])[0], run_graph(graph, [x])[0], atol=1e-4)


def test_moved_values_share_an_encoding_and_labels_stay_whole():
    encodings = fitted(cnn(), images(20), bits=8).plan.encodings
    assert encodings["binary"] == encodings["pool"] == encodings["reshape"]
    graph, x = mlp(Softmax(), ArgMax(labels=(5, 6, 7, 8, 300))), vectors(300, seed=1)
    assert np.mean(outputs_of(fitted(graph, vectors(200)), x) == run_graph(graph, [x])[0][0]) > 0.92


def test_a_detector_can_fire_though_no_sample_made_it():
    b = Builder()
    logit = b.add(Conv(np.ones((1, 24), np.float32), np.float32([-16])), b.input("x", (1, 24)))
    graph = b.finish(b.add(Unary("sigmoid"), logit))
    result = fitted(graph, np.random.default_rng(0).uniform(0, 1, (100, 24)) ** 3)
    assert outputs_of(result, np.ones((1, 24))).item() > 0.99


def test_dead_channels_go_and_silent_ones_stay():
    weights, bias = matrix(8, 24)
    weights[0], bias[1] = 0, -20
    b = Builder()
    y = b.add(Conv(weights, bias), b.input("x", (1, 24)), limits=RELU)
    graph = b.finish(b.add(Conv(*matrix(2, 8)), y))
    result = fitted(graph, vectors(100) * 2)
    assert result.summary["layers"][0]["shape"] == [7, 24]
    assert loss(graph, result, vectors(100, seed=1) * 2) < 0.02


@pytest.mark.parametrize(("cell", "gates"), [(Lstm, 4), (Gru, 3)])
def test_recurrent_layers_are_compensated(cell, gates):
    b = Builder()
    projected = b.add(Conv(*matrix(gates * 12, 4)), b.input("x", (6, 1, 4)))
    y = b.add(cell(*matrix(gates * 12, 12)), projected, *[b.constant(np.zeros((1, 12)))] * (gates - 2))
    graph = b.finish(y[0] if cell is Lstm else y)
    seen, fresh = np.split((vectors(1800, size=4) + 1).reshape(-1, 6, 1, 4), [200])
    calibrated = fitted(graph, seen, bits=3)
    assert calibrated.plan.encodings[projected].type == "int16"
    assert loss(graph, calibrated, fresh) < 0.7 * loss(graph, fitted(graph, bits=3), fresh)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stateful_model_stays_faithful_as_a_stream(stream):
    graph = remembering()
    result = fitted(graph, vectors(300), stream=stream)
    assert result.plan.encodings["past"] == result.plan.encodings[graph.states[0].write]
    assert any("--stream" in note for note in result.summary["notes"]) != stream
    assert stream or widths(result)[1] == 8
    program = lower(result.graph, result.plan)
    reference, state, pairs = Reference(program), None, []
    for x in vectors(200, seed=1)[:, None]:
        (exact,), state = run_graph(graph, [x], state)
        (stored,) = reference.run([program.inputs[0].encoding.encode(x)])
        pairs.append((exact.item(), program.outputs[0].encoding.decode(stored).item()))
    exact, rough = np.transpose(pairs)
    assert np.square(rough - exact).mean() < 0.02 * exact.var()


def test_a_stream_needs_state():
    with pytest.raises(InputError, match="keeps none"):
        fitted(mlp(), vectors(20), stream=True)


def test_a_large_file_is_not_held_in_memory(tmp_path):
    b = Builder()
    graph = b.finish(b.add(Conv(*matrix(2, 256)), b.input("x", (1, 256))))
    x = np.random.default_rng(0).integers(0, 256, (400_000, 256), np.uint8)
    np.save(tmp_path / "x.npy", x)
    tracemalloc.start()
    fitted(graph, tmp_path / "x.npy", bits=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


def test_small_float_layers_carry_no_table():
    for layer in fitted(mlp()).plan.weights.values():
        np.testing.assert_array_equal(layer.matrix.levels, np.arange(-128, 128))


def test_fitting_twice_gives_the_same_plan():
    one, other = (fitted(cnn(), images(60)) for _ in range(2))
    assert (one.summary, one.plan.encodings) == (other.summary, other.plan.encodings)
    for name, layer in one.plan.weights.items():
        assert layer.matrix.dequantize().tobytes() == other.plan.weights[name].matrix.dequantize().tobytes()
