"""The array algorithms behind calibration: moments, rounding with feedback, ranges and the knapsack."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.quant.allocation import frontier
from opq_embed.quant.compensation import Scheme, compensate
from opq_embed.quant.feedback import Grid, round_with_feedback
from opq_embed.quant.levels import power_levels
from opq_embed.quant.methods import Recipe
from opq_embed.quant.moments import Block, Moments
from opq_embed.quant.ranges import RangeObserver


def correlated(random, count, columns):
    mixing = random.normal(size=(columns, columns)) * np.geomspace(1, 0.02, columns)[:, None]
    return (random.normal(size=(count, columns)) @ mixing + 3).astype(np.float32)


def objective_of(weights, x, y=None, batch=100):
    moments = Moments(weights)
    y = x @ weights.T if y is None else y
    for start in range(0, len(x), batch):
        moments.add(x[None, start : start + batch], y[None, start : start + batch])
    return moments.objective()


def output_error(weights, x, rough, bias=0):
    return np.square(x @ rough.T + bias - x @ weights.T).mean()


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(2),
        Recipe(4),
        Recipe(3, alpha=0.5),
        Recipe(3, clip=0.9),
        Recipe(3, granularity="tensor"),
        Recipe(3, group_size=20),
        Recipe(3, "paper"),
        Recipe(3, "symmetric"),
        Recipe(3, "affine"),
        Recipe(3, "affine", group_size=16),
    ],
    ids=repr,
)
def test_every_method_beats_plain_rounding_on_fresh_inputs(recipe):
    random = np.random.default_rng(0)
    weights = random.normal(size=(12, 48)).astype(np.float32)
    seen, fresh = np.split(correlated(random, 2000, 48), 2)
    objective, plain = objective_of(weights, seen), Scheme(recipe).round(weights)
    matrix = compensate(objective, Scheme(recipe))

    errors = [
        output_error(weights, fresh, each.dequantize(), objective.bias(each.dequantize()))
        for each in (matrix, plain)
    ]
    assert errors[0] < 0.4 * errors[1]
    assert (matrix.bits, matrix.method, matrix.scales.shape) == (
        recipe.bits,
        recipe.method,
        plain.scales.shape,
    )
    if recipe.method in ("paper", "symmetric"):
        assert matrix.codes.min() > 0
    if recipe.granularity == "tensor":
        assert np.unique(matrix.scales).size == 1
    if recipe.alpha:
        assert matrix.alpha == recipe.alpha
    if recipe.clip or recipe.method == "paper":
        np.testing.assert_allclose(matrix.scales, plain.scales, rtol=1e-3)


def test_the_target_undoes_a_distortion_of_the_inputs():
    random = np.random.default_rng(1)
    weights, x = (
        random.normal(size=(4, 8)).astype(np.float32),
        random.normal(size=(4000, 8)).astype(np.float32),
    )
    objective = objective_of(weights, 0.5 * x + 100, x @ weights.T)
    np.testing.assert_allclose(objective.target, 2 * weights, atol=0.03)
    assert (
        abs(np.mean((0.5 * x + 100) @ objective.target.T + objective.bias(objective.target) - x @ weights.T))
        < 1e-3
    )


@pytest.mark.parametrize("level", [0, 7])
def test_constant_inputs_leave_plain_rounding(level):
    weights = np.random.default_rng(2).normal(size=(5, 16)).astype(np.float32)
    weights[0] = 0
    scheme = Scheme(Recipe(4, "paper", alpha=1))
    matrix = compensate(objective_of(weights, np.full((10, 16), level, np.float32)), scheme)
    np.testing.assert_allclose(matrix.dequantize(), scheme.round(weights).dequantize(), atol=1e-6)


def test_a_very_wide_layer_is_fitted_in_blocks():
    random = np.random.default_rng(3)
    weights = random.normal(size=(2, 20_000)).astype(np.float32)
    x = np.repeat(random.normal(size=(600, 2000)), 10, axis=1).astype(np.float32)
    objective, scheme = objective_of(weights, x[:400]), Scheme(Recipe(3))
    assert sum(block.covariance.size for block in objective.blocks) < 5e6
    rough, plain = (
        compensate(objective, scheme, thorough=False).dequantize(),
        scheme.round(weights).dequantize(),
    )
    assert output_error(weights, x[400:], rough, objective.bias(rough)) < 0.5 * output_error(
        weights, x[400:], plain
    )


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 70), st.sampled_from([1, 2, 8]))
def test_the_reported_loss_is_the_true_one(seed, sets, columns, beam):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(sets, columns + 3, columns))
    block = Block(slice(None), roots.swapaxes(1, 2) @ roots)
    levels = power_levels(3, 0.7, 0.5, 15)
    target = random.normal(0, 6, (2 * sets, columns)).astype(np.float32)
    steps = random.choice([-1, 0.5, 1], target.shape).astype(np.float32)
    rounding = round_with_feedback(block, target, steps, Grid(levels), beam)
    errors = (levels[rounding.codes()] * steps - target).reshape(sets, 2, columns)
    np.testing.assert_allclose(
        rounding.losses, (errors @ block.covariance * errors).sum(2).ravel(), rtol=2e-3, atol=1e-4
    )


def test_a_beam_beats_greedy_rounding():
    random = np.random.default_rng(4)
    target = random.normal(0, 2, (64, 24)).astype(np.float32)
    (block,) = objective_of(target, correlated(random, 500, 24)).blocks
    greedy, beam = (
        round_with_feedback(block, target, np.ones_like(target), Grid(np.arange(-8, 8)), width).losses.sum()
        for width in (1, 16)
    )
    assert beam < 0.9 * greedy


def test_lines_are_preferred_only_where_they_cost_little():
    random, scheme = np.random.default_rng(5), Scheme(Recipe(4), limit=63, likes_lines=True)
    gaussian, heavy = random.normal(size=(32, 128)), random.standard_t(2, size=(32, 128))
    assert replace(scheme, likes_lines=False).round(gaussian).alpha < 1
    assert scheme.round(gaussian).alpha == 1
    assert scheme.round(heavy).alpha < 1


def observed(values, batch=7):
    observer = RangeObserver()
    for start in range(0, len(values), batch):
        observer.add(values[start : start + batch].astype(np.float32))
    return observer


def test_a_range_clips_a_stray_value_unless_forbidden():
    values = np.random.default_rng(6).normal(size=(200, 50_000))
    values[3, 3] = 40
    low, high = observed(values).best_range(255)
    assert -6 < low < -3 and 3 < high < 15
    assert observed(values).best_range(255, may_clip=False)[1] >= 40


def test_few_samples_get_a_margin_and_a_hard_limit_gets_none():
    values = np.random.default_rng(7).normal(size=(10, 4))
    low, high = observed(values).best_range(255)
    assert low < 1.3 * values.min() and high > 1.3 * values.max()
    assert observed(np.tile([0.0, 2, 6], (20, 1))).best_range(255) == (0, 6)


@given(st.integers(0, 1000), st.sampled_from([0, 30]))
def test_the_frontier_matches_brute_force(seed, fee):
    random = np.random.default_rng(seed)
    costs = np.outer(random.integers(1, 50, 4), [2, 3, 4, 5]).astype(float)
    losses = np.outer(random.lognormal(0, 2, 4), 0.25 ** np.arange(4))
    pays = np.array([True, True, True, False])

    def totals(mix):
        return costs[range(4), mix].sum() + fee * len(set(mix[:3])), losses[range(4), mix].sum()

    found = frontier(costs, losses, fee, pays)
    np.testing.assert_allclose([totals(mix) for mix in found.choices], np.c_[found.costs, found.losses])
    for cost, loss in map(totals, itertools.product(range(4), repeat=4)):
        assert found.losses[found.costs <= cost * 1.02].min() <= loss * (1 + 1e-9)
