"""The error of each method, width and granularity on a user's weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.progress import Progress, quietly
from opq_embed.quant.groups import extremes, join_groups, split_groups
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.methods import Recipe, affine_range, quantize_matrix
from opq_embed.quant.tensor import stored_bytes
from opq_embed.readers.arrays import SUFFIXES
from opq_embed.readers.tensors import read_tensors
from opq_embed.report.analysis.curves import describe_curve

METHODS: dict[str, tuple[str, float | None]] = {
    "linear": ("symmetric", None),
    "affine": ("affine", None),
    "square root": ("paper", 0.5),
    "fourth root": ("paper", 0.25),
    "paper": ("paper", None),
    "searched": ("power", None),
}
PARTS = ("rounding", "clipping", "zero_point")
ALPHAS = [each / 40 for each in range(8, 41)]
SMALL_WEIGHTS = (0.001, 0.1)  # of the root mean square; nearer to zero, a relative error says nothing
SAMPLE = 1 << 16  # weights; a larger tensor is judged on evenly spaced rows


@dataclass(frozen=True)
class _Sample:
    """Rows of a matrix, and how many of its rows each stands for."""

    shape: tuple[int, int]
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> _Sample:
        rows, columns = matrix.shape
        # The rows with the extremes are always in, as they set the range of a single scale.
        low, high = extremes(matrix)
        certain = np.unique([low.argmin(), high.argmax()])
        others = np.delete(np.arange(rows), certain)
        spaced = others[:: math.ceil(matrix.size / SAMPLE)]
        counts = np.concatenate(
            [np.ones(len(certain)), np.full(len(spaced), len(others) / max(len(spaced), 1))]
        )
        return cls((rows, columns), matrix[np.concatenate([certain, spaced])], counts)

    def mean(self, terms: np.ndarray) -> float:
        return float(np.sum(terms.sum(axis=1, dtype=np.float64) * self.counts)) / math.prod(self.shape)


def analyze_weights(
    source: Path, widths: Sequence[int], group_size: int, clip: float | None, progress: Progress = quietly
) -> dict[str, Any]:
    """What `analyze SOURCE --json` prints. `error` is the mean squared error over the mean squared weight."""
    scalings = {
        "tensor": Recipe(8, clip=clip, granularity="tensor"),
        "channel": Recipe(8, clip=clip),
        "group": Recipe(8, clip=clip, group_size=group_size),
    }
    tensors = []
    for name, shape, read in progress(_weights_of(source), "Analyzing"):
        sample = _Sample.of(read().reshape(shape[0], -1))
        if sample.values.any():
            about = {
                "name": name,
                "shape": list(shape),
                "weights": math.prod(shape),
                "sampled": sample.values.size,
            }
            tensors.append(about | _analyze(sample, widths, scalings))
    if not tensors:
        raise InputError(f"{source}: it holds no weights other than zeros, so there is no error to analyze.")
    return {"group_size": group_size, "clip": clip, "overall": _overall(tensors), "tensors": tensors}


def _weights_of(source: Path) -> list[tuple[str, tuple[int, ...], Callable[[], np.ndarray]]]:
    """What `compile` would quantize. Where that is nothing, vectors are taken as single rows."""
    if source.suffix.lower() not in SUFFIXES:
        from opq_embed.passes import optimize
        from opq_embed.readers import read_model

        layers = optimize(read_model(source)).layers
        return [(name, op.weights.shape, partial(np.asarray, op.weights)) for name, op in layers.items()]
    tensors = read_tensors(source)
    if weights := [(each.name, each.shape, each.read) for each in tensors if each.is_weights]:
        return weights
    return [(each.name, (1, each.stored.size), each.read) for each in tensors if each.stored.size]


def _analyze(sample: _Sample, widths: Sequence[int], scalings: dict[str, Recipe]) -> dict[str, Any]:
    exact = sample.values.astype(np.float64)
    power = sample.mean(np.square(exact))
    least, most = (share * math.sqrt(power) for share in SMALL_WEIGHTS)
    is_small = (least < np.abs(exact)) & (np.abs(exact) < most)
    small_inverses = np.divide(1, np.abs(exact), out=np.zeros_like(exact), where=is_small)
    small_share = sample.mean(is_small)

    results = []
    for label, bits, granularity in itertools.product(METHODS, widths, scalings):
        method, alpha = METHODS[label]
        recipe = replace(scalings[granularity], bits=bits, method=method, alpha=alpha)
        matrix = quantize_matrix(sample.values, recipe)
        error = np.abs(matrix.dequantize() - exact)
        squared = np.square(error)
        mse = sample.mean(squared)
        parts = [sample.mean(squared * mask) / power for mask in _causes(sample.values, matrix, recipe)]
        results.append(
            {
                "method": label,
                "bits": bits,
                "granularity": granularity,
                "alpha": matrix.alpha,
                "bits_per_weight": 8 * stored_bytes(sample.shape, recipe) / math.prod(sample.shape),
                "mse": mse,
                "error": mse / power,
                "sqnr_db": _decibels(mse / power),
                **dict(zip(PARTS, parts, strict=True)),
                "small_weight_error": sample.mean(error * small_inverses) / small_share
                if small_share
                else None,
            }
        )

    def paper_error(bits: int, alpha: float) -> float:
        recipe = replace(scalings["channel"], bits=bits, method="paper", alpha=alpha)
        return sample.mean(np.square(quantize_matrix(sample.values, recipe).dequantize() - exact)) / power

    curves = [
        {"bits": bits} | describe_curve(ALPHAS, [paper_error(bits, each) for each in ALPHAS])
        for bits in widths
    ]
    return {"results": results, "alpha_curves": curves}


def _causes(weights: np.ndarray, matrix: QuantizedMatrix, recipe: Recipe) -> list[np.ndarray]:
    """The weights that were rounded, clipped, and left out only by the rounding of the zero point."""
    first = 1 if recipe.method == "symmetric" else 0  # its code 0 is never used
    zeros = 0 if matrix.zeros is None else matrix.zeros.astype(np.float32)
    ends = [
        (np.float32(level) - zeros) * matrix.scales for level in (matrix.levels[first], matrix.levels[-1])
    ]
    beyond = (weights < matrix.spread(np.minimum(*ends))) | (weights > matrix.spread(np.maximum(*ends)))
    clipped = beyond
    if recipe.method == "affine":
        blocks = split_groups(weights, None if recipe.granularity == "tensor" else matrix.group_size)
        spans = [affine_range(block, recipe.clip) for block in blocks]
        outside = [
            (block < low[:, None]) | (block > high[:, None])
            for block, (low, high) in zip(blocks, spans, strict=True)
        ]
        clipped = beyond & join_groups(outside, len(weights))
    return [~beyond, clipped, beyond & ~clipped]


def _decibels(error: float) -> float | None:
    return -10 * math.log10(error) if error else None


def _overall(tensors: list[dict[str, Any]]) -> dict[str, Any]:
    """Means in which every tensor counts alike; but sizes count by their weights."""
    results = []
    for rows in zip(*(tensor["results"] for tensor in tensors), strict=True):
        means = {key: float(np.mean([row[key] for row in rows])) for key in ("alpha", "error", *PARTS)}
        small = [row["small_weight_error"] for row in rows if row["small_weight_error"] is not None]
        size = np.average(
            [row["bits_per_weight"] for row in rows], weights=[each["weights"] for each in tensors]
        )
        results.append(
            {key: rows[0][key] for key in ("method", "bits", "granularity")}
            | means
            | {
                "bits_per_weight": float(size),
                "sqnr_db": _decibels(means["error"]),
                "small_weight_error": float(np.mean(small)) if small else None,
            }
        )
    curves = [
        {"bits": same[0]["bits"]}
        | describe_curve(ALPHAS, np.mean([curve["errors"] for curve in same], axis=0))
        for same in zip(*(tensor["alpha_curves"] for tensor in tensors), strict=True)
    ]
    return {"results": results, "alpha_curves": curves}
