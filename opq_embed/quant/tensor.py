"""`quantize`: an array of any shape, in the form that tensor files store."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from opq_embed.errors import InputError
from opq_embed.kinds import checks_kinds
from opq_embed.quant.checks import finite_floats
from opq_embed.quant.groups import TILE
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.quant.packing import pack, packed_size


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Rows are the first axis and the others are flattened; a vector or a scalar is one row."""
    return (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, math.prod(shape))


def row_slices(shape: tuple[int, ...]) -> Iterator[slice]:
    """A few rows at a time, so that working on a large matrix takes little memory."""
    rows, columns = shape
    step = max(1, 4 * TILE // max(columns, 1))
    return (slice(start, start + step) for start in range(0, rows if columns else 0, step))


def row_bands(matrix: QuantizedMatrix) -> Iterator[tuple[slice, QuantizedMatrix]]:
    for rows in row_slices(matrix.codes.shape):
        zeros = None if matrix.zeros is None else matrix.zeros[rows]
        yield rows, replace(matrix, codes=matrix.codes[rows], scales=matrix.scales[rows], zeros=zeros)


def stored_bytes(shape: tuple[int, ...], recipe: Recipe) -> int:
    """Codes, scales, and the table of levels or else the zero points."""
    rows, columns = shape
    if recipe.group_size:
        groups = rows * -(-columns // recipe.group_size)
        scale_bytes = 2 * groups + 4
    else:
        groups = 1 if recipe.granularity == "tensor" else rows
        scale_bytes = 4 * groups
    entries = groups if recipe.method == "affine" else 1 << recipe.bits
    return rows * packed_size(columns, recipe.bits) + scale_bytes + 2 * entries


@dataclass(frozen=True, eq=False, repr=False)
class QuantizedTensor:
    shape: tuple[int, ...]
    recipe: Recipe
    matrix: QuantizedMatrix

    @property
    def bits(self) -> int:
        return self.matrix.bits

    @property
    def alpha(self) -> float:
        return self.matrix.alpha

    @property
    def levels(self) -> np.ndarray:
        return self.matrix.levels

    @property
    def scales(self) -> np.ndarray:
        """float32 [rows, groups]"""
        return self.matrix.scales

    @property
    def zeros(self) -> np.ndarray | None:
        """int16 [rows, groups], for the affine method."""
        return self.matrix.zeros

    @property
    def codes(self) -> np.ndarray:
        """Each weight's index into `levels`."""
        return self.matrix.codes.reshape(self.shape)

    @property
    def nbytes(self) -> int:
        return stored_bytes(matrix_shape(self.shape), self.recipe)

    def packed(self) -> np.ndarray:
        """The codes as C reads them: uint8 [rows, bytes a row]."""
        return pack(self.matrix.codes, self.bits)

    def dequantize(self) -> np.ndarray:
        values = np.empty(self.matrix.codes.shape, np.float32)
        for rows, band in row_bands(self.matrix):
            values[rows] = band.dequantize()
        return values.reshape(self.shape)

    def relative_squared_error(self, weights: np.ndarray) -> float:
        """The error's sum of squares over that of the original weights."""
        error = energy = 0.0
        weights = weights.reshape(self.matrix.codes.shape)
        for rows, band in row_bands(self.matrix):
            exact = weights[rows].astype(np.float64)
            error += float(np.square(band.dequantize() - exact).sum())
            energy += float(np.square(exact).sum())
        return error / energy if energy else 0.0

    def __repr__(self) -> str:
        return (
            f"QuantizedTensor(shape={self.shape}, bits={self.bits}, method={self.recipe.method!r},"
            f" alpha={self.alpha:g}, nbytes={self.nbytes})"
        )


def quantize_tensor(weights: np.ndarray, recipe: Recipe) -> QuantizedTensor:
    return QuantizedTensor(
        weights.shape, recipe, quantize_matrix(weights.reshape(matrix_shape(weights.shape)), recipe)
    )


@checks_kinds
def quantize(
    array: ArrayLike,
    bits: int = 8,
    *,
    method: str = "power",
    alpha: float | None = None,
    clip: float | None = None,
    granularity: str | None = None,
    group_size: int | None = None,
) -> QuantizedTensor:
    """Quantize an array to codes of 2 to 8 bits.

    `method` is "power" (searched), "paper", "symmetric" or "affine". Each row (the first axis) has a scale,
    unless `granularity="tensor"` asks for one in all, or `group_size` for one to every so many weights
    of a row. `alpha` fixes the curve, and `clip` the range as a ratio of the largest weight.
    """
    if granularity == "channel" and group_size is not None:
        raise InputError("One scale for each channel and a group size contradict each other. Give only one.")
    recipe = Recipe(bits, method, alpha, clip, granularity or "channel", group_size)
    return quantize_tensor(finite_floats(array), recipe)
