"""`opq-embed analyze`."""

import json

import numpy as np
import pytest

from opq_embed import quantize
from opq_embed.cli import main


def analyzed(capsys, *arguments):
    assert main(["analyze", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


def find(rows, **wanted):
    (row,) = (row for row in rows if wanted.items() <= row.items())
    return row


def test_the_papers_tables(capsys):
    result = analyzed(capsys, "--bits", 4)
    measured = {row["method"]: row["measured"] for row in result["mse"]}
    expected = {"paper": 0.000543, "linear": 0.00170, "square root": 0.000550, "fourth root": 0.000782}
    assert measured == pytest.approx(expected, rel=0.005)
    assert find(result["mse"], method="linear")["published"] == 0.000812
    assert result["search"][0]["gaussian"]["best_alpha"] == pytest.approx(0.45, abs=0.021)
    assert result["claims"][-1]["measured"] == pytest.approx(0.023, abs=0.003)
    assert main(["analyze", "--bits", "4"]) == 0
    assert "0.000812" in capsys.readouterr().out


def test_errors_are_those_of_quantize_and_their_parts_add_up(tmp_path, capsys):
    weights = np.random.default_rng(0).uniform(-1, 1, (40, 100)).astype(np.float32)
    np.savez(tmp_path / "w.npz", w=weights, bias=weights[0], zeros=weights * 0)
    (tensor,) = analyzed(capsys, tmp_path / "w.npz", "--bits", 4, "--group-size", 16, "--clip", 0.9)[
        "tensors"
    ]
    row = find(tensor["results"], method="searched", granularity="group")
    assert row["mse"] == pytest.approx(
        np.mean((quantize(weights, 4, group_size=16, clip=0.9).dequantize() - weights) ** 2), rel=0.03
    )
    for row in tensor["results"]:
        assert row["rounding"] + row["clipping"] + row["zero_point"] == pytest.approx(row["error"])
        assert row["zero_point"] == 0 or row["method"] == "affine"
    # Uniform weights: a tenth are clipped by up to 0.1, and the rest err by step² / 12.
    linear = find(tensor["results"], method="linear", granularity="tensor")
    assert linear["clipping"] / 3 == pytest.approx(0.1 * 0.1**2 / 3, rel=0.15)
    assert linear["rounding"] / 3 == pytest.approx(0.9 * (0.9 / 7) ** 2 / 12, rel=0.05)
    assert linear["small_weight_error"] == pytest.approx(1)  # all of them round to zero
    assert find(tensor["results"], method="affine", granularity="tensor")["zero_point"] > 0
    low, high = tensor["alpha_curves"][0]["flat_region"]
    assert 0.8 < low <= tensor["alpha_curves"][0]["best_alpha"] <= high


def test_a_sample_of_rows_stands_for_a_large_tensor(tmp_path, capsys):
    weights = np.random.default_rng(0).standard_normal((2000, 200)).astype(np.float32)
    weights[777] *= 30
    np.save(tmp_path / "w.npy", weights)
    (tensor,) = analyzed(capsys, tmp_path / "w.npy", "--bits", 6)["tensors"]
    assert tensor["sampled"] < weights.size / 5
    for granularity in ("tensor", "channel"):
        exact = np.mean(
            (quantize(weights, 6, method="symmetric", granularity=granularity).dequantize() - weights) ** 2
        )
        assert find(tensor["results"], method="linear", granularity=granularity)["mse"] == pytest.approx(
            exact, rel=0.03
        )


@pytest.mark.parametrize("weights", [np.ones((3, 3)), np.linspace(-1, 1, 50), np.float32(2)])
def test_tables_of_awkward_tensors(tmp_path, capsys, weights):
    np.save(tmp_path / "odd one.npy", weights)
    assert main(["analyze", str(tmp_path / "odd one.npy"), "--bits", "3"]) == 0
    assert "odd one" in capsys.readouterr().out


def test_a_model(shared, capsys):
    assert (
        len(analyzed(capsys, shared / "corpus" / "tflm_hello_world_float.tflite", "--bits", 2)["tensors"])
        == 3
    )


def test_refusals(tmp_path):
    np.save(tmp_path / "zeros.npy", np.zeros((2, 2)))
    for arguments in (["--bits", "9"], ["--clip", "0.9"], [str(tmp_path / "zeros.npy")], ["missing.npz"]):
        assert main(["analyze", *arguments]) == 2
