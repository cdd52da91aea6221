"""The linear models, support vector machines and preprocessing of ai.onnx.ml, as skl2onnx writes them."""

from __future__ import annotations

from typing import Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ops.softmax import Softmax
from opq_embed.readers import capacity, formulas, layers, moves
from opq_embed.readers.onnx.formulas import lp_normalization
from opq_embed.readers.onnx.types import argmax, array_feature_extractor, as_float, is_whole, reads
from opq_embed.readers.translation import SourceNode, require
from opq_embed.readers.values import Activation, Value, reshape

NAMES = ["Binarizer", "Imputer", "Normalizer", "OneHotEncoder"]
NAMES += ["LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor"]
NAMES += ["TreeEnsembleClassifier", "TreeEnsembleRegressor"]

_MOST_CANCELLED = 100  # in a kernel's exponent, which float32 then keeps to about 1e-5

Floats = list[float] | None
Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]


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


def _squared_distances(x: Value, supports: np.ndarray, gamma: float) -> Value:
    """Multiplied out, as every gap at once would fill the RAM, unless too much would then cancel."""
    centre = supports.mean(axis=0)
    lengths = np.square(supports - centre).sum(axis=1)
    if gamma * lengths.max() > _MOST_CANCELLED:
        return formulas.sum_of_squares(
            layers.binary("subtract", moves.unsqueeze(x, -2), supports), [-1], False
        )
    x = layers.binary("subtract", x, centre)
    y = layers.binary("add", layers.product(x, 2 * (centre - supports).T), lengths)
    return layers.binary("add", y, formulas.sum_of_squares(x, [-1], True))


def _machines(
    x: Value, kernel: Kernel, parameters: Floats, vectors: list[float], weights: np.ndarray, rho: list[float]
) -> Value:
    """The decision function of each support vector machine, which has a row of `weights`."""
    x, (gamma, offset, degree) = moves.with_rank(as_float(x), 2), parameters or (0, 0, 0)
    supports = np.reshape(vectors, (weights.shape[1], x.shape[-1]))
    if kernel == "LINEAR":
        return layers.dense(x, weights @ supports, np.array(rho))
    # A sum of kernels cancels nearly to nothing, so no quantizer may touch its terms.
    if kernel == "RBF":
        y = layers.unary(layers.binary("multiply", _squared_distances(x, supports, gamma), -gamma), "exp")
    else:
        y = layers.affine(layers.product(x, supports.T), gamma, offset)
        y = formulas.power(y, np.array(degree)) if kernel == "POLY" else layers.unary(y, "tanh")
    return layers.binary("add", layers.product(y, weights.T), np.array(rho))


@reads("SVMRegressor", label="dense")
def svm_regressor(
    x: Value,
    /,
    *,
    coefficients: list[float],
    rho: list[float],
    kernel_params: Floats = None,
    kernel_type: Kernel = "LINEAR",
    n_supports: int = 0,
    one_class: Literal[0] = 0,
    post_transform: Literal["NONE"] = "NONE",
    support_vectors: Floats = None,
) -> Value:
    if not n_supports:
        return _linear(x, coefficients, rho)
    return _machines(x, kernel_type, kernel_params, support_vectors or [], np.array([coefficients]), rho)


@reads("SVMClassifier", label="dense")
def svm_classifier(
    x: Value,
    /,
    *,
    coefficients: list[float],
    rho: list[float],
    support_vectors: list[float],
    vectors_per_class: list[int],
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    kernel_params: Floats = None,
    kernel_type: Kernel = "LINEAR",
    post_transform: Literal["NONE"] = "NONE",
) -> list[Value]:
    """Each pair of classes has a score and a vote. No probabilities."""
    count, dual = len(vectors_per_class), np.reshape(coefficients, (-1, sum(vectors_per_class)))
    capacity.check_shape([count, count, max(count, dual.shape[1])])
    first, second = (each[:, None] for each in np.triu_indices(count, 1))
    owners = np.arange(count).repeat(vectors_per_class)
    weights = dual[second[:, 0] - 1] * (owners == first) + dual[first[:, 0]] * (owners == second)
    scores = _machines(x, kernel_type, kernel_params, support_vectors, weights, rho)
    # A lead of less than a vote for each earlier class settles ties as libsvm does, in any arithmetic.
    won, lost = (1.0 * (each == np.arange(count)) for each in (first, second))
    votes = layers.product(formulas.compare("greater", scores, 0), won - lost)
    votes = layers.binary("add", votes, lost.sum(0) - np.arange(count) / count)
    label = _label(votes, classlabels_strings or classlabels_ints)
    return [label, layers.binary("multiply", scores, np.array([-1.0, 1.0])) if count == 2 else scores]


def _label(scores: Value, labels: list[int] | list[str] | None) -> Value:
    index = argmax(scores, node=SourceNode("", "ArgMax", {}, 1), axis=1)
    return reshape(array_feature_extractor(np.array(labels or []), index), [-1])


def classified(scores: Value, labels: list[int] | list[str], transform: str) -> list[Value]:
    label = _label(scores, labels)
    if transform == "LOGISTIC":
        return [label, layers.unary(scores, "sigmoid")]
    return [label, layers.softmax(scores) if transform == "SOFTMAX" else scores]


@reads("LinearClassifier", label="dense")
def linear_classifier(
    x: Value,
    /,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    classlabels_ints: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    multi_class: int = 0,
    post_transform: Literal["NONE", "LOGISTIC", "SOFTMAX"] = "NONE",
) -> list[Value]:
    """A row of coefficients for each class. `multi_class` has no effect."""
    labels, scores = classlabels_strings or classlabels_ints or [], _linear(x, coefficients, intercepts)
    if len(labels) != scores.shape[-1] or len(labels) < 2:
        raise InputError(f"it has {scores.shape[-1]} rows of coefficients for {len(labels)} classes")
    return classified(scores, labels, post_transform)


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


@reads("Binarizer", label="compare")
def binarizer(x: Value, /, *, threshold: float = 0.0) -> Value:
    return formulas.compare("greater", as_float(x), threshold)


@reads("Imputer", label="impute")
def imputer(x: Value, /, *, imputed_value_floats: list[float], replaced_value_float: float = 0.0) -> Value:
    """Fixed point has no NaN to replace."""
    x, marker = as_float(x), replaced_value_float
    is_missing = (
        formulas.compare("not_equal", x, x) if np.isnan(marker) else formulas.compare("equal", x, marker)
    )
    return formulas.select(is_missing, np.array(imputed_value_floats), x)


@reads("OneHotEncoder", label="one_hot")
def one_hot_encoder(x: Value, /, *, cats_int64s: list[int], zeros: int = 1) -> Value:
    """An unknown category gives zeros."""
    whole = as_float(x) if is_whole(x) else layers.unary(as_float(x), "truncate")
    return formulas.compare("equal", moves.unsqueeze(whole, -1), np.array(cats_int64s))
