"""An unrolled loop stores its weights once."""

import numpy as np
import pytest
from source_models import OnnxModel

import opq_embed


def compiled(steps, folder, **options):
    rng, m = np.random.default_rng(0), OnnxModel()
    matrices = rng.normal(size=(1, 64, 3)) / 3, rng.normal(size=(1, 64, 16)) / 8
    layer = {"hidden_size": 16, "activations": ["Sigmoid", "Relu", "Relu"]}  # which has no kernel
    source = m.save(folder, m.LSTM(m.input([steps, 1, 3]), *matrices, **layer, outputs=2)[1])
    samples = rng.normal(size=(100, steps, 1, 3))
    return opq_embed.compile(source, folder / f"{steps}", calibration=samples, check=False, **options)


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"bits": 4, "arithmetic": "float"}])
def test_more_steps_take_no_more_weights(options, tmp_path):
    short, long = (compiled(steps, tmp_path, **options) for steps in (3, 9))
    assert long.summary["weights"] == short.summary["weights"] == 64 * (3 + 16)
    assert len({layer.matrix.codes.tobytes() for layer in long.folder.plan.weights.values()}) == 2
    assert long.summary["memory"]["constants"] < 1.5 * short.summary["memory"]["constants"]


def test_a_pin_sets_one_step_apart(tmp_path):
    summary = compiled(4, tmp_path, bits=4, pins=["*recurrent_2:bits=8"]).summary
    assert [layer["bits"] for layer in summary["layers"]] == [4, 4, 8, 4]


def test_a_head_on_maps_of_two_sizes_is_stored_once(tmp_path):
    rng, m = np.random.default_rng(0), OnnxModel()
    x, weights = m.input([1, 4, 8, 8]), rng.normal(size=(4, 4, 3, 3)) / 6
    y = m.Conv(m.Relu(m.Conv(x, weights)), weights)
    samples = rng.normal(size=(40, 4, 8, 8))
    model = opq_embed.compile(m.save(tmp_path, y), tmp_path / "out", calibration=samples, bits=8, check=False)
    assert model.summary["weights"] == weights.size
