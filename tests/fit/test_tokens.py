"""Tokens, masks and guarded formulas in fixed point, on inputs unlike any of the samples."""

import numpy as np
import pytest
from source_models import OnnxModel, assert_close, run_onnxruntime

import opq_embed

random = np.random.default_rng(0)
TABLE = random.normal(size=(1000, 8))


def assert_right_in_fixed_point(m, y, samples, unseen, folder):
    path = m.save(folder, y)
    model = opq_embed.compile(
        path, folder / "out", calibration=samples, arithmetic="fixed", bits=8, check=False
    )
    assert_close(model.run(unseen), run_onnxruntime(path, [unseen])[0], tolerance=0.02)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda m, tokens: m.Transpose(m.Transpose(tokens)),
        lambda m, tokens: m.Clip(tokens, 0, 899),
        lambda m, tokens: m.Add(tokens, [0, 1, 2, 3]),
        lambda m, tokens: m.Where(m.Greater(tokens, 899), 1, tokens),
    ],
)
def test_a_token_that_no_sample_holds_finds_its_row(prepare, tmp_path):
    m = OnnxModel()
    tokens = m.input([1, 4], type=np.int64)
    y = m.Mul(m.Gather(TABLE, prepare(m, tokens)), m.Unsqueeze(m.Cast(m.Greater(tokens, 0), to=1), [2]))
    samples, unseen = random.integers(0, 200, (64, 1, 4)), np.array([[0, 333, 898, 990]])
    assert_right_in_fixed_point(m, y, [samples], [unseen], tmp_path)


def test_a_computed_token_loses_its_fraction(tmp_path):
    m = OnnxModel()
    y = m.Gather(TABLE, m.Cast(m.Mul(m.input([1, 4]), 10.0), to=7))
    samples, unseen = random.uniform(0, 1, (64, 1, 4)), np.float32([[0.07, 0.27, 0.53, 0.88]])
    assert_right_in_fixed_point(m, y, [samples], [unseen], tmp_path)


def test_a_mask_that_no_sample_uses_still_hides(tmp_path):
    m = OnnxModel()
    x, kept = m.input([2, 4]), m.input([1, 4], type=np.int64)
    y = m.Softmax(m.Add(x, m.Mul(m.Sub(1.0, m.Cast(kept, to=1)), -1e4)))
    samples = [np.float32(random.normal(size=(64, 2, 4))), np.ones((64, 1, 4), int)]
    assert_right_in_fixed_point(m, y, samples, [samples[0][0], np.array([[1, 0, 1, 0]])], tmp_path)


def test_a_value_that_is_never_chosen_may_be_nan(tmp_path):
    m = OnnxModel()
    x = m.input([1, 4])
    y = m.Where(m.Greater(x, 0.0), m.Log(x), 0.0)
    samples, unseen = random.normal(size=(64, 1, 4)), np.float32([[-1, 0, 0.5, 2]])
    assert_right_in_fixed_point(m, y, [samples], [unseen], tmp_path)


def test_a_fraction_is_not_rounded_into_another_token(tmp_path):
    m = OnnxModel()
    path = m.save(tmp_path, m.Gather(TABLE, m.Cast(m.input([1, 4]), to=7)))
    samples = np.float32(random.integers(0, 1000, (64, 1, 4)))
    model = opq_embed.compile(
        path, tmp_path / "out", calibration=samples, arithmetic="fixed", bits=8, check=False
    )
    with pytest.raises(opq_embed.InputError, match="takes whole numbers"):
        model.run([[1, 2.7, 3, 4]])
