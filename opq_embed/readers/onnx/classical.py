"""The linear models of ai.onnx.ml, as skl2onnx writes them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ops.softmax import Softmax
from opq_embed.readers import formulas, layers, moves
from opq_embed.readers.onnx.formulas import lp_normalization
from opq_embed.readers.onnx.types import argmax, array_feature_extractor, as_float, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Activation, Value, reshape

NAMES = "LinearClassifier", "LinearRegressor", "Normalizer", "SVMRegressor"


def _linear(x: Value, coefficients: list[float], intercepts: list[float] | None) -> Value:
    rows = moves.with_rank(as_float(x), 2)
    weights = np.reshape(coefficients, (-1, rows.shape[-1]))
    return layers.dense(rows, weights, np.array(intercepts) if intercepts else None)


@reads("LinearRegressor", label="dense")
def linear_regressor(
    x: Value,
    /,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    post_transform: Literal["NONE"] = "NONE",
    targets: int = 1,
) -> Value:
    y = _linear(x, coefficients, intercepts)
    require(targets=(targets, [y.shape[-1]]))
    return y


@reads("SVMRegressor", label="dense")
def svm_regressor(
    x: Value,
    /,
    *,
    coefficients: list[float],
    rho: list[float],
    kernel_params: list[float] | None = None,
    kernel_type: Literal["LINEAR"] = "LINEAR",
    n_supports: int = 0,
    one_class: Literal[0] = 0,
    post_transform: Literal["NONE"] = "NONE",
    support_vectors: list[float] | None = None,
) -> Value:
    """`kernel_params` do not apply to a linear kernel."""
    if n_supports:
        coefficients = (np.array(coefficients) @ np.reshape(support_vectors or [], (n_supports, -1))).tolist()
    return _linear(x, coefficients, rho)


@reads("LinearClassifier", label="dense")
def linear_classifier(
    x: Value,
    /,
    *,
    node: SourceNode,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    multi_class: int = 0,
    post_transform: Literal["NONE", "LOGISTIC", "SOFTMAX"] = "NONE",
) -> list[Value]:
    """A row of coefficients for each class. `multi_class` has no effect."""
    labels = np.array(classlabels_strings or classlabels_ints or [])
    scores = _linear(x, coefficients, intercepts)
    if len(labels) != scores.shape[-1] or len(labels) < 2:
        raise InputError(f"it has {scores.shape[-1]} rows of coefficients for {len(labels)} classes")
    index = argmax(scores, node=SourceNode(node.name, "ArgMax", {}, 1), axis=1)
    label = reshape(array_feature_extractor(labels, index), [-1])
    if post_transform == "LOGISTIC":
        return [label, layers.unary(scores, "sigmoid")]
    return [label, layers.softmax(scores) if post_transform == "SOFTMAX" else scores]


@reads("Normalizer", label="normalize")
def normalizer(x: Value, /, *, norm: Literal["L1", "L2", "MAX"] = "MAX") -> Value:
    """MAX divides by the greatest value, as onnxruntime does."""
    x = as_float(x)
    if norm == "MAX":
        peak = layers.reduce(x, "max", [-1], keep=True)
        return formulas.divide(x, layers.binary("add", peak, formulas.compare("equal", peak, 0)))
    if norm == "L1" and isinstance(x, Activation) and x.network.tensor(x) == x.tensor:
        producer = x.network.producers.get(x.tensor)
        if producer and producer.op == Softmax():  # its rows add up to 1 already
            return x
    return lp_normalization(x, p=1 if norm == "L1" else 2)
