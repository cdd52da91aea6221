"""What steadies the search for widths, and what frees bits for it."""

from dataclasses import replace

import pytest
from fit_cases import RELU, fitted, matrix, mlp, vectors

from opq_embed.fit.planner import Planner
from opq_embed.ir.builder import Builder
from opq_embed.ops.conv import Conv
from opq_embed.ops.softmax import Softmax


@pytest.fixture(autouse=True)
def as_if_large_and_balanced(as_if_large, monkeypatch):
    monkeypatch.setattr("opq_embed.fit.policy.RARE_CLASS", 0)


def test_one_unlucky_measurement_does_not_rule_out_narrower_mixes(monkeypatch):
    graph, attempt, unlucky = mlp(Softmax()), Planner.attempt, {}
    usual = fitted(graph, vectors(400)).summary["mean_bits"]

    def with_bad_luck(planner, widths):
        result = attempt(planner, widths)
        if not unlucky and min(widths.values(), default=8) < 8:
            unlucky[result] = replace(result, score=replace(result.score, doubted=5.0))
        return unlucky.get(result, result)

    monkeypatch.setattr(Planner, "attempt", with_bad_luck)
    assert fitted(graph, vectors(400)).summary["mean_bits"] <= usual + 0.25
    assert unlucky


def test_a_small_tensor_is_int16_where_that_frees_bits_for_many_weights(monkeypatch):
    b = Builder()
    y = b.add(Conv(*matrix(300, 24)), b.input("x", (1, 24)), limits=RELU)
    y = b.add(Conv(*matrix(300, 300)), y, limits=RELU)
    weights, bias = matrix(6, 300)
    bias[0] = 12  # which coarsens the steps of all six
    weights_out, bias_out = matrix(4, 6)
    y = b.add(Conv(weights, bias), y, name="waist")
    graph = b.finish(b.add(Softmax(), b.add(Conv(4 * weights_out, bias_out - 48 * weights_out[:, 0]), y)))
    monkeypatch.setattr("opq_embed.fit.policy.LEAST_IMBALANCE", 0)
    assert "waist" in fitted(graph, vectors(200)).summary["int16_tensors"]
    assert "waist" not in fitted(graph, vectors(200), bits=8).summary["int16_tensors"]
