"""What compensation needs to know of a layer's samples: second moments, in memory that they do not grow."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

# The covariance of a wide layer is taken to be block-diagonal, with narrower blocks the wider it is.
_BLOCK_LIMITS = (64, 1536)
_MOST_COVARIANCES = 1 << 22
_WAITING_ELEMENTS = 1 << 21
_DAMPING = 0.003  # of the mean variance
_SHRINKAGE = 1.0  # of each column's own variance, when there are as many vectors as columns


@dataclass(frozen=True, eq=False)
class Block:
    """Some columns' damped covariance H, for each set of rows that meet the same vectors."""

    columns: slice
    covariance: np.ndarray  # [sets, columns, columns]

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(order, F, D): with its columns in that order, H = (I + F)ᵀ D (I + F) and F is strictly lower.

        F says how much of each earlier error a column takes over, and D what its own error costs once later
        columns have made up for it. The order is built from the end, each time with the cheapest column.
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
        return order, np.tril(feedback, -1).astype(np.float32), costs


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
        columns = weights.shape[1]
        blocks = math.ceil(columns / np.clip(_MOST_COVARIANCES // columns, *_BLOCK_LIMITS))
        edges = np.linspace(0, columns, blocks + 1).astype(int)
        self._columns = [slice(*ends) for ends in itertools.pairwise(edges)]
        self._count = self._waiting = 0
        self._mass = 0.0

    def add(self, vectors: np.ndarray, outputs: np.ndarray, weight: float = 1) -> None:
        """vectors [sets, n, columns] and outputs [sets, n, rows of a set], in float32."""
        if not self._count:
            self._begin(vectors, outputs)
        count, room = vectors.shape[1], self._x.shape[1]
        for start in range(0, count, room):
            some, size = slice(start, start + room), min(room, count - start)
            if self._waiting + size > room:
                self._flush()
            x, y = (each[:, self._waiting : self._waiting + size] for each in (self._x, self._y))
            np.subtract(vectors[:, some], self._origins[0], out=x)
            np.subtract(outputs[:, some], self._origins[1], out=y[..., :-1])
            y[..., -1] = 1  # this column sums the vectors
            if weight != 1:
                x *= math.sqrt(weight)
                y *= math.sqrt(weight)
            self._waiting += size
        self._count += count
        self._mass += weight * count

    def _begin(self, vectors: np.ndarray, outputs: np.ndarray) -> None:
        (sets, _, columns), rows = vectors.shape, outputs.shape[2]
        # Summing about a first guess at the means keeps float32 products from cancelling.
        self._origins = vectors.mean(axis=1, keepdims=True), outputs.mean(axis=1, keepdims=True)
        self._squares = [np.zeros((sets, *[each.stop - each.start] * 2)) for each in self._columns]
        self._products, self._output_sums = np.zeros((sets, rows + 1, columns)), np.zeros((sets, rows))
        # Vectors wait here, because products of a few at a time are slow.
        room = int(np.clip(_WAITING_ELEMENTS // (sets * (columns + rows)), 64, 4096))
        self._x, self._y = (np.empty((sets, room, size), np.float32) for size in (columns, rows + 1))

    def _flush(self) -> None:
        x, y = self._x[:, : self._waiting], self._y[:, : self._waiting]
        if len(self._columns) > 1:  # blocks cannot account for each other: take out what the weights explain
            y[..., :-1] -= x @ self._weights.reshape(len(x), -1, x.shape[2]).swapaxes(1, 2)
        for squares, each in zip(self._squares, self._columns, strict=True):
            squares += x[..., each].swapaxes(1, 2) @ x[..., each]
        self._products += y.swapaxes(1, 2) @ x
        self._output_sums += (y[..., -1:].swapaxes(1, 2) @ y)[:, 0, :-1]
        self._waiting = 0

    def objective(self) -> Objective:
        """Aims at the weights that best give the outputs, near the given ones where samples say little."""
        self._flush()
        if not all(np.isfinite(each).all() for each in (self._products, *self._squares)):
            raise OverflowError("the sums are not finite")
        sets, _, columns = self._products.shape
        weights = self._weights.reshape(sets, -1, columns).astype(np.float64)
        mean_x, mean_y = self._products[:, -1] / self._mass, self._output_sums / self._mass
        mean_inputs = mean_x + self._origins[0][:, 0]
        slopes = self._products[:, :-1] / self._mass - mean_y[..., None] * mean_x[:, None]
        target, blocks = weights.copy(), []
        for squares, each in zip(self._squares, self._columns, strict=True):
            covariance = squares / self._mass - mean_x[:, each, None] * mean_x[:, None, each]
            slope = slopes[..., each] - (weights @ covariance if len(self._columns) == 1 else 0)
            _damp(covariance, mean_inputs[:, each], self._count)
            step = np.linalg.solve(covariance, slope.swapaxes(1, 2)).swapaxes(1, 2)
            target[..., each] += step / len(self._columns)  # or every block would mend the same error
            blocks.append(Block(each, covariance))
        if len(self._columns) > 1:
            mean_y = mean_y + (weights @ mean_x[..., None])[..., 0]
        return Objective(
            target.reshape(-1, columns), blocks, mean_inputs, (mean_y + self._origins[1][:, 0]).ravel()
        )


def _damp(covariance: np.ndarray, means: np.ndarray, count: int) -> None:
    """Trust the correlations less, the fewer vectors there were. Constant columns get plain rounding."""
    variances = np.einsum("gkk->gk", covariance)
    np.maximum(variances, 0, out=variances)
    typical = variances.mean(axis=1, keepdims=True)
    noise = 1e-9 * np.square(means).mean(axis=1, keepdims=True) + 1e-60  # of float32
    scarcity = _SHRINKAGE * covariance.shape[1] / count
    variances += scarcity * (variances + typical) / 2 + _DAMPING * typical + noise
