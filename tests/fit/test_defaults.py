"""Kinds of model that careless defaults damage. Each is scored on the numpy reference, on fresh samples."""

from dataclasses import replace

import numpy as np
import pytest
from fit_cases import (
    RELU,
    SAME,
    cnn,
    code_bytes,
    fitted,
    images,
    loss,
    matrix,
    mlp,
    outputs_of,
    vectors,
    widths,
)

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.errors import InputError
from opq_embed.fit import fit, verdict
from opq_embed.fit.calibration import Calibration
from opq_embed.fit.fidelity import Judge
from opq_embed.fit.ports import with_float_ports
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.fit.state import closed, evident_pairs, named_pairs
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import run_graph
from opq_embed.ir.window import Window
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import Binary
from opq_embed.ops.compare import Compare
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.pick import Pick
from opq_embed.ops.pool import Pool
from opq_embed.ops.recurrent import Gru
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.options import Options, Pin
from opq_embed.readers.samples import read_samples
from opq_embed.report.tables import headline, sample_line

pytestmark = pytest.mark.usefixtures("as_if_large")

SIZES = np.geomspace(1e-3, 1e3, 24)
CENTRES = SIZES * np.resize([0, 100, -30], 24)


def worst_channel(graph, result, x):
    """The noise of the output's worst channel, in its own deviations."""
    (exact,), _ = run_graph(graph, [x])
    errors, exact = (
        each.reshape(-1, exact.shape[-1]).astype(float) for each in (outputs_of(result, x) - exact, exact)
    )
    return (np.sqrt(np.square(errors).mean(axis=0)) / exact.std(axis=0)).max()


def port_types(result):
    return [result.plan.encodings[name].type for name in (*result.graph.inputs, *result.graph.outputs)]


def scaler_first(is_folded):
    b, (weights, bias) = Builder(), matrix(32, 24)
    y = b.input("x", (1, 24))
    if is_folded:
        weights, bias = np.float32(weights / SIZES), np.float32(bias - weights @ (CENTRES / SIZES))
    else:
        y = b.add(
            Binary("multiply"), b.add(Binary("subtract"), y, b.constant(CENTRES)), b.constant(1 / SIZES)
        )
    y = b.add(Conv(weights, bias), y, limits=RELU)
    return b.finish(b.add(Softmax(), b.add(Conv(*matrix(3, 32)), y)))


@pytest.mark.parametrize("bits", [None, 6])
@pytest.mark.parametrize("is_folded", [False, True])
def test_inputs_in_their_own_units(is_folded, bits):
    graph = scaler_first(is_folded)
    result = fitted(graph, vectors(300) * SIZES + CENTRES, bits=bits)
    assert port_types(result)[0] == "float32" and max(widths(result)) <= 8
    assert loss(graph, result, vectors(500, seed=1) * SIZES + CENTRES) < 0.015


@pytest.mark.parametrize("is_folded", [False, True])
def test_inputs_in_their_own_units_with_no_samples(is_folded):
    graph = scaler_first(is_folded)
    result = fitted(graph)
    assert widths(result) == [32 if is_folded else 8, 8]
    assert loss(graph, result, vectors(500, seed=1) * SIZES + CENTRES) < 0.001


def test_outputs_in_their_own_units():
    b, (weights, bias) = Builder(), matrix(4, 32)
    y = b.add(Conv(*matrix(32, 24)), b.input("x", (1, 24)), limits=RELU)
    graph = b.finish(b.add(Conv(np.float32(weights * SIZES[::7, None]), np.float32(bias + CENTRES[::7])), y))
    result = fitted(graph, vectors(400))
    assert port_types(result) == ["int16", "float32"]
    assert worst_channel(graph, result, vectors(500, seed=1)) < 0.01


def tangled_ports():
    """Inputs that are moved, joined, scaled, padded and pooled, and an output that is joined and scaled."""
    b = Builder()
    first, other = b.input("first", (1, 2, 4, 4)), b.input("other", (1, 4, 4, 1))
    scaled = b.add(Binary("subtract"), b.constant([[[3.0]], [[-40.0]]]), first)
    x = b.add(Concat(3), b.add(View((1, 4, 4, 2), (32, 4, 1, 16)), scaled), other)
    padded = b.add(Conv(*matrix(2, 27), SAME), x, limits=RELU)
    plain = b.add(Binary("multiply"), b.add(Conv(*matrix(2, 3)), x), b.constant([5.0, -0.1]))
    pooled = b.add(Pool("average", Window()), b.add(Binary("add"), x, b.constant(1.0), limits=(0.0, 9.0)))
    return b.finish(b.add(Reshape((1, 16, 7)), b.add(Concat(3), padded, plain, pooled)))


def test_float_ports_keep_a_graphs_meaning():
    graph, random = tangled_ports(), np.random.default_rng(0)
    x = [random.normal(5, 2, (40, *shape)).astype(np.float32) for shape in graph.shapes(graph.inputs)]
    rewritten, floats = with_float_ports(graph, Runs([x]), graph.inputs, graph.outputs)
    assert floats >= {*graph.inputs, *graph.outputs}
    assert (rewritten.inputs, rewritten.outputs) == (graph.inputs, graph.outputs)
    np.testing.assert_allclose(run_graph(rewritten, x)[0], run_graph(graph, x)[0], atol=2e-4)


def test_a_large_intercept_leaves_no_offset():
    b, (weights, bias) = Builder(), matrix(6, 24)
    graph = b.finish(b.add(Conv(20 * weights, bias + 1000), b.input("x", (1, 24))))
    x = vectors(400)
    (exact,), _ = run_graph(graph, [x])
    result = fitted(graph, {"x": x, "y": exact + np.random.default_rng(0).normal(0, 2, exact.shape)})
    assert port_types(result)[1] == "int16"
    assert np.abs((outputs_of(result, x) - exact).mean(axis=0)).max() < 0.03


def test_a_rare_class_keeps_its_recall():
    graph, fresh = mlp(Softmax(), outputs=3), vectors(20_000, seed=1)
    (logits,), _ = run_graph(replace(graph, outputs=("last[0]",)), [fresh])
    graph.layers["last[0]"].bias[2] -= np.quantile(logits[..., 2] - logits[..., :2].max(-1), 0.98)
    rare = fresh[run_graph(graph, [fresh])[0][0].argmax(-1).ravel() == 2]
    assert np.mean(outputs_of(fitted(graph, vectors(300)), rare).argmax(-1) == 2) > 0.96


def autoencoder(size=320):
    """It keeps eight of the directions that its samples vary in. Also gives a source of samples."""
    b, random = Builder(), np.random.default_rng(0)
    basis = np.linalg.qr(random.normal(size=(size, 8)))[0].astype(np.float32)
    basis *= np.geomspace(0.02, 2, size, dtype=np.float32)[:, None]
    centre = np.linspace(-30, 0, size, dtype=np.float32)
    inverse = np.linalg.pinv(basis)
    code = b.add(Conv(inverse, -inverse @ centre), b.input("x", (1, size)))

    def samples(count):
        return np.float32(
            centre + random.normal(0, 12, (count, 8)) @ basis.T + random.normal(size=(count, size))
        )

    return b.finish(b.add(Conv(basis, centre), code)), samples


def test_an_autoencoder_keeps_its_score_in_int8_though_some_channels_hardly_vary():
    graph, samples = autoencoder()
    result, fresh = fitted(graph, samples(300)), samples(300)[:, None]
    assert port_types(result) == ["int8", "int8"]
    exact, rough = (
        np.square(y - fresh).mean(axis=-1)
        for y in (run_graph(graph, [fresh])[0][0], outputs_of(result, fresh))
    )
    assert np.square(rough - exact).mean() < 0.02 * exact.var()


def test_a_regressor_is_judged_strictly_or_by_its_own_error():
    graph, x, fresh = mlp(outputs=1), vectors(600), vectors(500, seed=1)
    (exact,), _ = run_graph(graph, [x])
    strict = fitted(graph, x)
    assert strict.plan.arithmetic == "fixed" and worst_channel(graph, strict, fresh) < 0.008
    y = exact + np.random.default_rng(0).normal(0, 0.3 * exact.std(), exact.shape)
    lenient = fitted(graph, {"x": x, "y": y})
    assert len(lenient.summary["int16_tensors"]) < len(strict.summary["int16_tensors"])
    assert worst_channel(graph, lenient, fresh) < 0.3 * 0.3


def test_scores_are_logits_only_where_labels_or_their_values_show_it():
    b, random = Builder(), np.random.default_rng(0)
    weights, bias = matrix(5, 24)
    graph, labels = (
        b.finish(b.add(Conv(3 * weights, bias), b.input("x", (1, 24)))),
        random.integers(5, size=400),
    )
    clustered = 3 * np.linalg.pinv(3 * weights).T[labels] * 3 + random.normal(0, 0.3, (400, 24))

    def is_strict(samples):
        return any("judged strictly" in note for note in fitted(graph, samples).summary["notes"])

    assert is_strict(vectors(400))
    assert is_strict({"x": vectors(400), "y": labels})  # those of some other output
    assert not is_strict({"x": vectors(400), "y": (vectors(400) @ weights.T).argmax(axis=1)})
    assert not is_strict(clustered)


def test_a_rare_loud_class_survives_a_large_file():
    x, loud = vectors(20_000), vectors(200, seed=1) * 40
    x[::4001] *= 40
    graph = mlp(Softmax())
    (exact,), _ = run_graph(graph, [loud])
    assert np.mean(outputs_of(fitted(graph, x), loud).argmax(-1) == exact.argmax(-1)) > 0.93


@pytest.mark.parametrize("count", [100, 5000])
def test_a_score_rises_far_beyond_its_samples(count):
    basis, b = np.linalg.qr(np.random.default_rng(0).normal(size=(24, 3)))[0].astype(np.float32), Builder()
    x = b.input("x", (1, 24))
    code = b.add(Conv(basis.T.copy(), np.zeros(3, np.float32)), x)
    error = b.add(Binary("subtract"), b.add(Conv(basis, np.zeros(24, np.float32)), code), x)
    squares = b.add(Binary("multiply"), error, error)
    graph = b.finish(b.add(Conv(np.ones((1, 24), np.float32), np.zeros(1, np.float32)), squares))
    random = np.random.default_rng(1)
    normal = random.normal(0, 3, (count, 3)) @ basis.T + random.normal(0, 0.05, (count, 24))
    result, faulty = fitted(graph, normal), normal[:24] + 1.5 * np.eye(24)
    assert result.plan.arithmetic == "fixed"
    np.testing.assert_allclose(outputs_of(result, faulty), run_graph(graph, [faulty])[0][0], rtol=0.1)


def test_a_regressor_follows_inputs_beyond_its_samples():
    graph, random = mlp(outputs=1), np.random.default_rng(0)
    result = fitted(graph, random.uniform(-1, 1, (4000, 24)))
    assert worst_channel(graph, result, random.uniform(-2, 2, (300, 24))) < 0.02


def test_a_small_model_risks_less_than_a_large_one(monkeypatch):
    graph, x, fresh = mlp(Softmax()), vectors(300), vectors(500, seed=1)
    bold = loss(graph, fitted(graph, x), fresh)
    monkeypatch.undo()
    assert loss(graph, fitted(graph, x), fresh) < min(bold / 5, 5e-4)


@pytest.mark.parametrize("tail", [Softmax(), Unary("sigmoid")])
def test_probabilities_that_never_decide_are_values(tail):
    graph, x = mlp(tail, outputs=3), vectors(400) / 12
    assert worst_channel(graph, fitted(graph, x), vectors(500, seed=1) / 12) < 0.01


def test_a_small_correction_on_a_skip_connection_survives():
    b, (weights, bias) = Builder(), matrix(1, 24)
    x = b.input("x", (1, 24))
    first = b.add(View((1, 1), (0, 0)), x)
    graph = b.finish(b.add(Binary("add"), first, b.add(Conv(weights / 5000, 0 * bias), x)))
    fresh = vectors(300, seed=1)
    (exact,), _ = run_graph(graph, [fresh])
    error = outputs_of(fitted(graph, vectors(300)), fresh) - exact
    assert error.std() < 0.04 * (exact.ravel() - fresh[:, 0]).std()


@pytest.mark.parametrize(("spread", "has_targets"), [(2, False), (5, False), (5, True)])
def test_small_values_of_an_output_that_spans_decades_survive(spread, has_targets):
    graph, x, fresh = mlp(Unary("exp"), outputs=1), spread * vectors(300), spread * vectors(300, seed=1)
    y = run_graph(graph, [x])[0][0] * np.random.default_rng(0).lognormal(0, 0.1, (300, 1, 1))
    result = fitted(graph, {"x": x, "y": y} if has_targets else x)
    errors = np.abs(outputs_of(result, fresh) / run_graph(graph, [fresh])[0][0] - 1)
    assert np.median(errors) < 0.01 * spread and np.quantile(errors, 0.8) < 0.1


@pytest.mark.parametrize("has_targets", [False, True])
def test_values_that_only_stand_for_zero_need_not_be_exact(has_targets):
    graph, x = mlp(Unary("softplus"), outputs=1), 12 * vectors(300)
    (logits,), _ = run_graph(replace(graph, outputs=("last[0]",)), [x])
    graph.layers["last[0]"].bias[0] -= np.quantile(logits, 0.9)
    y = np.round(run_graph(graph, [x])[0][0] * np.random.default_rng(0).lognormal(0, 0.2, (300, 1, 1)), 2)
    result = fitted(graph, {"x": x, "y": y} if has_targets else x)
    assert result.plan.arithmetic == "fixed" or not has_targets
    assert worst_channel(graph, result, 12 * vectors(500, seed=1)) < 0.05


def test_small_differences_between_values_that_move_together_survive():
    b, (weights, bias) = Builder(), matrix(5, 24)
    graph = b.finish(b.add(Conv(10 * weights[0] + weights[1:] / 10, bias[1:]), b.input("x", (1, 24))))
    fresh = vectors(500, seed=1)
    exact, rough = (
        np.diff(run_graph(graph, [fresh])[0][0]),
        np.diff(outputs_of(fitted(graph, vectors(300)), fresh)),
    )
    assert (rough - exact).std() < 0.025 * exact.std()


def test_a_regressor_whose_weights_cancel_is_no_detector():
    b, random, places = Builder(), np.random.default_rng(0), np.linspace(0, 1, 200)
    amounts = random.uniform(0, 1, (1500, 1))
    baselines = 1 + random.normal(0, 0.3, (1500, 3)) @ places ** np.arange(3)[:, None]
    x = (
        baselines
        + 0.004 * amounts * np.exp(-1000 * (places - 0.6) ** 2)
        + random.normal(0, 1e-4, (1500, 200))
    )
    weights = np.linalg.lstsq(x, amounts)[0].T.astype(np.float32)
    graph = b.finish(b.add(Conv(weights, np.zeros(1, np.float32)), b.input("x", (1, 200))))
    assert worst_channel(graph, fitted(graph, x[:300]), np.float32(x[300:])) < 0.025


@pytest.mark.parametrize(("count", "further"), [(300, 1.6), (12, 1)])
def test_a_result_has_room_for_its_tail(count, further):
    graph, x, fresh = mlp(Unary("exp"), outputs=1), vectors(count) / 2, further * vectors(2000, seed=1) / 2
    y = run_graph(graph, [x])[0][0]
    result = fitted(graph, {"x": x, "y": y + np.random.default_rng(0).normal(0, y.std() / 2, y.shape)})
    assert outputs_of(result, fresh).max() > 0.85 * run_graph(graph, [fresh])[0][0].max()
    assert (min(widths(result)) == 8) == (count == 12)


@pytest.mark.parametrize("labels", [None, np.zeros(300)], ids=["unlabelled", "all normal"])
def test_a_score_on_bounded_inputs_rises_too(labels):
    b, usual = Builder(), np.linspace(-0.05, 1.05, 24)
    error = b.add(Binary("subtract"), b.input("x", (1, 24)), b.constant(usual.clip(0, 1)))
    total = Conv(np.full((1, 24), 200, np.float32), np.zeros(1, np.float32))
    graph = b.finish(b.add(total, b.add(Binary("multiply"), error, error)))
    normal = np.random.default_rng(0).normal(usual, 0.03, (300, 24)).clip(0, 1)
    result = fitted(graph, {"x": normal} | ({} if labels is None else {"y": labels}))
    faulty = np.where(np.eye(24)[4:8], 1, normal[:4])
    np.testing.assert_allclose(outputs_of(result, faulty), run_graph(graph, [faulty])[0][0], rtol=0.05)


def test_a_second_head_is_neither_logits_for_the_firsts_labels_nor_state():
    b, (weights, bias), sizes = Builder(), matrix(4, 16), SIZES[::7].astype(np.float32)
    x, other = b.input("x", (1, 24)), b.input("other", (1, 4))
    both = b.add(Concat(1), x, b.add(Binary("multiply"), other, b.constant(1e-5)))
    hidden = b.add(Conv(*matrix(16, 28)), both, limits=RELU)
    classes = b.add(Softmax(), b.add(Conv(*matrix(3, 16)), hidden))
    graph = b.finish([classes, b.add(Conv(weights * sizes[:, None], bias * sizes), hidden)])
    seen = [vectors(200), 1e5 + 3e3 * vectors(200, size=4)]
    (scores, exact), _ = run_graph(graph, seen)
    result = fitted(graph, {"x": seen[0], "other": seen[1], "y": scores.argmax(-1)})
    program = lower(result.graph, result.plan)
    stored = Reference(program, 200).run(
        [port.encoding.encode(x) for port, x in zip(program.inputs, seen, strict=True)]
    )
    assert (
        (program.outputs[1].encoding.decode(stored[1]) - exact).std(axis=0) < 0.02 * exact.std(axis=0)
    ).all()


def test_an_uneven_output_may_have_a_clamp():
    b, (weights, bias), sizes = Builder(), matrix(4, 24), SIZES[::7].astype(np.float32)
    graph = b.finish(
        b.add(Conv(weights * sizes[:, None], (bias + 1) * sizes), b.input("x", (1, 24)), limits=RELU)
    )
    result = fitted(graph, vectors(200))
    assert port_types(result)[1] == "float32" and worst_channel(graph, result, vectors(200, seed=1)) < 0.01


def test_a_layer_that_8_bits_would_ruin_ends_in_float():
    b, (weights, bias) = Builder(), matrix(8, 24)
    y = b.add(Unary("leaky_relu", 0.9), b.input("x", (1, 24)))
    graph = b.finish(
        b.add(Conv(*matrix(1, 8)), b.add(Conv(np.float32(weights / SIZES), bias), y, limits=RELU))
    )
    result = fitted(graph, vectors(200) * SIZES)
    assert widths(result)[0] == 32 and worst_channel(graph, result, vectors(200, seed=1) * SIZES) < 0.02


@pytest.mark.parametrize("tail", [(), (Unary("tanh"),)])
def test_with_no_samples_a_controller_stays_precise_near_rest(tail):
    graph = mlp(*tail, outputs=2)
    assert worst_channel(graph, fitted(graph), vectors(500) / 4) < 0.003


def test_with_no_samples_an_image_classifier_without_a_softmax_keeps_8_bits():
    b = Builder()
    y = b.add(Conv(*matrix(8, 27), SAME), b.input("x", (1, 12, 12, 3)), limits=RELU)
    graph = b.finish(b.add(Conv(*matrix(4, 1152)), b.add(Reshape((1, 1152)), y)))
    assert widths(fitted(graph)) == [8, 8]


def test_with_no_samples_a_pin_leaves_the_other_layers_protected():
    graph = scaler_first(is_folded=True)
    assert widths(fitted(graph, pins=(Pin("conv_2", bits=6),))) == [32, 6]
    assert "Nothing shows" in fitted(graph, bits=8).summary["shortfall"]


def best_three(activation, shift=0):
    b, (weights, bias) = Builder(), matrix(12, 32)
    y = b.add(Conv(*matrix(32, 24)), b.input("x", (1, 24)), limits=RELU)
    scores = b.add(activation, b.add(Conv(8 * weights, bias + shift), y))
    positions = b.add(ArgMax(count=3), scores)
    best = b.add(Pick(), b.add(Reshape((1, 12, 1)), scores), positions)
    return b.finish([b.add(Reshape((1, 3)), best), positions])


def test_the_best_few_probabilities_stay_in_fixed_point():
    graph, fresh = best_three(Softmax()), vectors(500, seed=1)
    result = fitted(graph, vectors(300))
    assert result.plan.arithmetic == "fixed"
    assert np.abs(outputs_of(result, fresh) - run_graph(graph, [fresh])[0][0]).mean() < 0.02


def test_the_best_few_detections_can_fire_though_no_sample_did():
    graph = best_three(Unary("sigmoid"), shift=-40)
    result = fitted(graph, vectors(300))
    assert result.plan.encodings[graph.outputs[0]].storable[1] > 0.99


def test_ranks_are_judged_by_the_score_that_they_give_up():
    graph = best_three(Softmax())
    judge = Judge(graph, calibration := Calibration(graph, read_samples(vectors(100), graph), stream=False))
    scores = graph.writers[graph.outputs[1]].inputs[0]
    fine, coarse = (
        Simulation(graph, encodings={scores: Encoding("int8", step, -128)}) for step in (1 / 255, 1 / 2)
    )
    tied, jumbled = judge.measure(calibration.trials, [fine, coarse])
    assert tied.miss < 1 < jumbled.miss


def test_a_threshold_that_no_sample_lies_near_is_kept_sharp():
    b = Builder()
    y = b.add(Binary("subtract"), b.add(Unary("tanh"), b.input("x", (1, 4))), b.constant(0.3))
    graph = b.finish(b.add(Compare("greater"), y, b.constant(0)))
    x = np.random.default_rng(0).normal(size=(100, 4))
    result = fitted(graph, np.float32(x + np.sign(x)))
    near = np.arctanh(np.float32([[0.299, 0.299999, 0.300001, 0.301]]))
    assert outputs_of(result, near).ravel().tolist() == [0, 0, 1, 1]
    assert "wrong side" in result.summary["notes"][0]


def test_notes_ask_for_no_labels_that_were_given_and_no_bits_of_no_weights():
    x = vectors(200)
    notes = fitted(mlp(outputs=1), {"x": x, "y": np.arange(200) % 2}).summary["notes"]
    assert any("do not show it" in note for note in notes) and "beside the samples" not in str(notes)
    b = Builder()
    summary = fitted(b.finish(b.add(Unary("tanh"), b.input("x", (1, 24)))), x).summary
    assert (
        not summary["notes"] and "no weights" in headline(summary) and "weights" not in sample_line(summary)
    )


def test_samples_on_which_the_float_model_fails_are_refused():
    with pytest.raises(InputError, match=r"^samples: .*NaN or infinite"):
        fitted(mlp(Unary("log")), vectors(50))


def unstorable():
    """A small difference between large values, inside the model."""
    b, (weights, bias) = Builder(), matrix(8, 24)
    y = b.add(Unary("leaky_relu", 0.5), b.add(Conv(weights, bias + 3e4), b.input("x", (1, 24))))
    y = b.add(Unary("tanh"), b.add(Binary("subtract"), y, b.constant(3e4)))
    return b.finish(b.add(Conv(*matrix(1, 8)), y, name="last"))


def test_what_no_integer_program_can_do_is_done_in_float():
    result = fitted(unstorable(), vectors(300))
    assert result.plan.arithmetic == "float" and result.summary["shortfall"] is None
    assert worst_channel(unstorable(), result, vectors(300, seed=1)) < 0.02


def test_a_tensor_that_no_encoding_can_hold_means_float():
    b = Builder()
    logarithm = b.add(Unary("log"), b.add(Conv(*matrix(8, 24)), b.input("x", (1, 24)), limits=RELU))
    graph = b.finish(b.add(Unary("exp"), logarithm))
    assert loss(graph, fitted(graph, vectors(100)), vectors(100, seed=1)) < 1e-3


def test_options_are_obeyed_and_what_they_lose_is_said():
    summary = fitted(unstorable(), vectors(300), arithmetic="fixed").summary
    assert summary["arithmetic"] == "fixed"
    assert "rounded activations" in summary["shortfall"] and "--arithmetic float" in summary["shortfall"]
    summary = fitted(mlp(Softmax()), vectors(300), bits=2).summary
    assert "2-bit weights of layer" in summary["shortfall"] and "--pin" in summary["shortfall"]
    assert fitted(mlp(Softmax()), vectors(300), bits=8).summary["shortfall"] is None


def test_the_verdict_is_the_programs_and_not_the_simulations(monkeypatch):
    def faulty(graph, plan, core):
        if plan.arithmetic == "fixed":
            plan = replace(
                plan, weights={name: replace(x, bias=x.bias + 1) for name, x in plan.weights.items()}
            )
        return lowered(graph, plan, core)

    assert fitted(cnn(Softmax()), images(60)).plan.arithmetic == "fixed"
    lowered = verdict.lower
    monkeypatch.setattr(verdict, "lower", faulty)
    assert fitted(cnn(Softmax()), images(60)).plan.arithmetic == "float"


def with_state_ports(is_fused):
    b = Builder()
    x, past = b.input("x", (1, 1, 24)), b.input("h", (1, 12))
    if is_fused:
        state = b.add(
            Reshape((1, 12)), b.add(Gru(*matrix(36, 12)), b.add(Conv(*matrix(36, 24)), x), past), name="next"
        )
    else:
        fresh = b.add(Conv(*matrix(12, 24)), b.add(Reshape((1, 24)), x))
        state = b.add(Binary("add"), b.add(Binary("multiply"), past, b.constant(0.95)), fresh, name="next")
    return b.finish([b.add(Conv(*matrix(1, 12)), state, name="y"), state])


@pytest.mark.parametrize("is_kept", [False, True])
@pytest.mark.parametrize("is_fused", [False, True])
def test_state_ports_are_fed_back_though_their_samples_are_zeros(is_fused, is_kept):
    graph, samples = with_state_ports(is_fused), {"x": vectors(400), "h": np.zeros((400, 12))}
    stateful = closed(graph, named_pairs(graph, ["h:next"]))
    result = fitted(stateful if is_kept else graph, samples)
    program = lower(result.graph, result.plan)
    assert result.plan.arithmetic == "fixed" and len(program.inputs) == len(program.outputs) == 2 - is_kept
    assert result.plan.encodings["h"] == result.plan.encodings["next"]
    reference, state, pairs = Reference(program), None, []
    stored = [port.encoding.encode(np.zeros((1, 12))) for port in program.inputs[1:]]
    for x in vectors(300, seed=1)[:, None]:
        (exact,), state = run_graph(stateful, [x], state)
        y, *stored = reference.run([program.inputs[0].encoding.encode(x), *stored])
        pairs.append((exact.item(), program.outputs[0].encoding.decode(y).item()))
    exact, rough = np.transpose(pairs)
    assert np.std(rough - exact) < 0.02 * exact.std()


def test_two_inputs_and_their_two_results_are_no_state():
    b = Builder()
    x = [b.input(name, (1, 24)) for name in ("left", "right")]
    both = b.add(Concat(1), *x)
    graph = b.finish([b.add(Conv(*matrix(24, 48, seed)), both) for seed in (0, 1)])
    assert not evident_pairs(graph, read_samples([vectors(50), vectors(50, seed=1)], graph))


@pytest.mark.parametrize(
    ("settings", "message"),
    [(["h"], "INPUT:OUTPUT.*'next'"), (["x:next"], "one shape"), (["h:next", "h:next"], "already paired")],
)
def test_a_wrong_pair_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        named_pairs(with_state_ports(True), settings)


def test_a_constant_input_is_not_believed():
    b = Builder()
    both = b.add(Concat(1), b.input("x", (1, 24)), b.input("mode", (1, 2)))
    graph = b.finish(b.add(Softmax(), b.add(Conv(*matrix(4, 26)), both)))
    result = fit(graph, read_samples([vectors(100), np.zeros((100, 2))], graph), Options(), code_bytes)
    assert result.plan.arithmetic == "float" and "'mode' is the same" in result.summary["notes"][0]
