"""The paper's experiments run again, beside what it published.

Its set-up is weights of standard deviation 0.1 and a range of 1. Errors are integrated over the density, so
they carry no sampling noise.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from opq_embed.quant.paper import DEVICE_ALPHA, PAPER_ALPHAS, OPQuantizer, fitted_alpha
from opq_embed.report.analysis.curves import describe_curve

DEVIATION = 0.1
SMALL_WEIGHT = 0.01
ALPHAS = [each / 100 for each in range(10, 101)]
CURVES = {"linear": 1.0, "square root": 0.5, "fourth root": 0.25}
# From dfytensor, "Optimal Power Quantization" (2026), by width.
PUBLISHED_MSE = {
    "paper": {3: 0.00255, 4: 0.000544, 5: 0.000117, 6: 0.000027, 8: 0.000002},
    "linear": {3: 0.00321, 4: 0.000812, 5: 0.000203, 6: 0.000051, 8: 0.000008},
    "square root": {3: 0.00272, 4: 0.000621, 5: 0.000142, 6: 0.000034, 8: 0.000005},
    "fourth root": {3: 0.00385, 4: 0.000598, 5: 0.000138, 6: 0.000033, 8: 0.000005},
}
PUBLISHED_ALPHAS = {bits: alpha for bits, alpha in PAPER_ALPHAS.items() if bits != 7}


def _midpoints(end: float, count: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) * end / count).astype(np.float32)


def _density(distribution: str, weights: np.ndarray) -> np.ndarray:
    x = weights.astype(np.float64) / DEVIATION
    density = np.exp(-(x**2) / 2 if distribution == "gaussian" else -np.sqrt(2) * x)
    return density / density.sum()


def _errors(weights: np.ndarray, bits: int, alpha: float) -> np.ndarray:
    quantizer = OPQuantizer(bits, alpha, range=1.0)
    return quantizer.dequantize(quantizer.quantize(weights)).astype(np.float64) - weights


@cache
def _mse(bits: int, alpha: float) -> dict[str, float]:
    weights = _midpoints(1.5, 1 << 14)  # every curve is symmetric
    squared = np.square(_errors(weights, bits, alpha))
    return {name: float(np.sum(squared * _density(name, weights))) for name in ("gaussian", "laplace")}


def _small_weight_error(bits: int, alpha: float) -> float:
    weights = _midpoints(SMALL_WEIGHT, 1 << 14)
    return float(np.sum(np.abs(_errors(weights, bits, alpha)) / weights * _density("gaussian", weights)))


def rerun_paper(widths: Sequence[int]) -> dict[str, Any]:
    """What `analyze --json` prints without a source. None stands where nothing was published."""
    search = [
        {
            "bits": bits,
            "published_alpha": PUBLISHED_ALPHAS.get(bits),
            "fitted_alpha": fitted_alpha(bits),
            **{
                name: describe_curve(ALPHAS, [_mse(bits, alpha)[name] for alpha in ALPHAS])
                for name in ("gaussian", "laplace")
            },
        }
        for bits in widths
    ]
    mse = [
        {
            "method": method,
            "bits": bits,
            "alpha": alpha,
            "measured": _mse(bits, alpha)["gaussian"],
            "published": PUBLISHED_MSE[method].get(bits),
        }
        for method in PUBLISHED_MSE
        for bits in widths
        for alpha in [CURVES.get(method, PAPER_ALPHAS[bits])]
    ]
    return {"search": search, "mse": mse, "claims": _claims()}


def _claims() -> list[dict[str, Any]]:
    at_4_bits = {alpha: _mse(4, alpha)["gaussian"] for alpha in ALPHAS}
    best = min(at_4_bits.values())
    worst_in_region = max(error for alpha, error in at_4_bits.items() if 0.38 <= alpha <= 0.48)
    saving = 1 - _mse(8, PAPER_ALPHAS[8])["gaussian"] / _mse(8, 1.0)["gaussian"]
    claims = [
        ("less MSE than linear at 8 bits", 0.6, saving),
        ("relative error on small weights at 8 bits, paper", 0.145, _small_weight_error(8, PAPER_ALPHAS[8])),
        ("relative error on small weights at 8 bits, linear", 0.536, _small_weight_error(8, 1.0)),
        ("most MSE above the best for alpha in [0.38, 0.48] at 4 bits", 0.015, worst_in_region / best - 1),
        ("MSE above the best for alpha = 0.4 at 4 bits", 0.001, at_4_bits[DEVICE_ALPHA] / best - 1),
    ]
    return [
        {"claim": claim, "published": published, "measured": measured}
        for claim, published, measured in claims
    ]
