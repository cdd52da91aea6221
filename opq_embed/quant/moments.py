"""What compensation needs to know of a layer's samples: second moments, in memory that they do not grow."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

_WIDEST_BLOCK = 1536  # columns; the covariance of a wider layer is taken to be block-diagonal
DAMPING = 0.003  # of the mean variance
SHRINKAGE = 1.0  # of each column's own variance, when there are as many vectors as columns


@dataclass(frozen=True, eq=False)
class Block:
    """Some columns' damped covariance H, for each set of rows that meet the same vectors."""

    columns: slice
    covariance: np.ndarray  # [sets, columns, columns]

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(order, U, D), with H = U D Uᵀ once its columns are in that order, and U unit upper triangular.

        D says what each column's rounding error costs after later columns have made up for it. The order is built
        from the end, each time with the column that costs least there.
        """
        sets, size, _ = self.covariance.shape
        each = np.arange(sets)
        left = np.einsum("gkk->gk", self.covariance).copy()
        roots = np.zeros((sets, size, size))
        order, costs = np.empty((sets, size), np.intp), np.empty((sets, size))
        for step in reversed(range(size)):
            order[:, step] = pivot = left.argmin(axis=1)
            costs[:, step] = left[each, pivot]
            explained = roots[each, step + 1 :, pivot][:, None] @ roots[:, step + 1 :]
            roots[:, step] = (self.covariance[each, pivot] - explained[:, 0]) / np.sqrt(costs[:, step, None])
            left -= np.square(roots[:, step])
            left[each, pivot] = np.inf
        feedback = np.take_along_axis(roots, order[:, None], axis=2) / np.sqrt(costs[..., None])
        return order, np.triu(feedback.swapaxes(1, 2), 1).astype(np.float32), costs


@dataclass(frozen=True, eq=False)
class Objective:
    """A layer's squared output error, as a function of its weights w: (w - target) H (w - target) a row."""

    target: np.ndarray  # [rows, columns]
    blocks: list[Block]
    mean_inputs: np.ndarray  # [sets, columns]
    mean_outputs: np.ndarray  # [rows]

    @property
    def sets(self) -> int:
        return len(self.mean_inputs)

    def weigh(self, weights: np.ndarray) -> np.ndarray:
        """w H for each row."""
        by_set = weights.reshape(self.sets, -1, weights.shape[1])
        parts = [by_set[..., block.columns] @ block.covariance for block in self.blocks]
        return np.concatenate(parts, axis=2).reshape(weights.shape)

    def importance(self) -> np.ndarray:
        """What a rounding error costs in each place, after feedback: [rows, columns]."""
        parts = [
            np.take_along_axis(block.factors[2], block.factors[0].argsort(1), 1) for block in self.blocks
        ]
        return np.repeat(np.concatenate(parts, axis=1), len(self.target) // self.sets, axis=0)

    def aimed_at(self, weights: np.ndarray, bias: np.ndarray) -> Objective:
        """The same inputs, with the outputs that these weights give."""
        return replace(self, target=weights, mean_outputs=bias + self._mean_products(weights))

    def _mean_products(self, weights: np.ndarray) -> np.ndarray:
        return (weights.reshape(self.sets, -1, weights.shape[1]) @ self.mean_inputs[..., None]).ravel()

    def bias(self, weights: np.ndarray) -> np.ndarray:
        """The bias that gives these weights the right mean output."""
        return (self.mean_outputs - self._mean_products(weights)).astype(np.float32)


class Moments:
    """Sums over the vectors that a matrix meets, and over the outputs wanted of it."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights = weights
        edges = np.linspace(0, weights.shape[1], math.ceil(weights.shape[1] / _WIDEST_BLOCK) + 1).astype(int)
        self._columns = [slice(*ends) for ends in itertools.pairwise(edges)]
        self._count, self._mass = 0, 0.0

    def add(self, vectors: np.ndarray, outputs: np.ndarray, weight: float = 1) -> None:
        """vectors [sets, n, columns] and outputs [sets, n, rows of a set], in float32."""
        sets, count, columns = vectors.shape
        if not self._count:
            # Summing about a first guess at the means keeps float32 products from cancelling.
            self._origins = vectors.mean(axis=1, keepdims=True), outputs.mean(axis=1, keepdims=True)
            self._squares = [np.zeros((sets, *[each.stop - each.start] * 2)) for each in self._columns]
            self._products = np.zeros((sets, outputs.shape[2] + 1, columns))
            self._output_sums = np.zeros((sets, outputs.shape[2]))
        x = vectors - self._origins[0]
        y = np.ones((sets, count, outputs.shape[2] + 1), np.float32)  # the last column sums the vectors
        np.subtract(outputs, self._origins[1], out=y[..., :-1])
        if (
            len(self._columns) > 1
        ):  # blocks cannot account for each other, so take out what the weights explain
            y[..., :-1] -= x @ self._weights.reshape(sets, -1, columns).swapaxes(1, 2)
        for squares, each in zip(self._squares, self._columns, strict=True):
            squares += weight * (x[..., each].swapaxes(1, 2) @ x[..., each])
        self._products += weight * (y.swapaxes(1, 2) @ x)
        self._output_sums += weight * (y[..., -1:].swapaxes(1, 2) @ y)[:, 0, :-1]
        self._count += count
        self._mass += weight * count

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each).all() for each in (self._products, *self._squares))

    def objective(self) -> Objective:
        """Aims at the weights that best give the outputs, pulled towards the given ones where samples say little."""
        sets, _, columns = self._products.shape
        weights = self._weights.reshape(sets, -1, columns).astype(np.float64)
        mean_x, mean_y = self._products[:, -1] / self._mass, self._output_sums / self._mass
        slopes = self._products[:, :-1] / self._mass - mean_y[..., None] * mean_x[:, None]
        target, blocks = weights.copy(), []
        for squares, each in zip(self._squares, self._columns, strict=True):
            covariance = squares / self._mass - mean_x[:, each, None] * mean_x[:, None, each]
            slope = slopes[..., each] - (weights @ covariance if len(self._columns) == 1 else 0)
            variances = np.einsum("gkk->gk", covariance)
            typical = np.maximum(variances, 0).mean(axis=1, keepdims=True)
            scarcity = SHRINKAGE * covariance.shape[1] / self._count
            level = np.square(mean_x[:, each] + self._origins[0][:, 0, each]).mean(axis=1, keepdims=True)
            variances += scarcity * (variances + typical) / 2 + DAMPING * typical + 1e-9 * level + 1e-60
            target[..., each] += np.linalg.solve(covariance, slope.swapaxes(1, 2)).swapaxes(1, 2) / len(
                self._columns
            )
            blocks.append(Block(each, covariance))
        if len(self._columns) > 1:
            mean_y = mean_y + (weights @ mean_x[..., None])[..., 0]
        means = mean_x + self._origins[0][:, 0], (mean_y + self._origins[1][:, 0]).ravel()
        return Objective(target.reshape(-1, columns), blocks, *means)
