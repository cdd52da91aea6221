"""A tensor exactly as C holds it (format 1), and the numpy twins of the functions that read it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opq_embed.ir.arith import sum_in_order
from opq_embed.quant.groups import half_exponent
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.quant.packing import pack, unpack
from opq_embed.quant.tensor import QuantizedTensor, row_bands, row_slices

UNQUANTIZED = 32
ARRAYS = ("codes", "levels", "scales", "group_scales", "zeros", "values")
_LARGEST_INPUT = 128  # of the integer product


@dataclass(frozen=True, eq=False)
class PackedTensor:
    """The members of `opq_tensor_t`, with None for NULL, and the name and shape that it had in its source."""

    name: str
    shape: tuple[int, ...]
    bits: int
    group_size: int
    exponent: int
    shift: int
    has_one_scale: bool = False
    codes: np.ndarray | None = None  # uint8 [rows, bytes]
    levels: np.ndarray | None = None
    scales: np.ndarray | None = None  # float32 [1] or [rows]
    group_scales: np.ndarray | None = None  # the bits of float16 [rows, groups]
    zeros: np.ndarray | None = None  # int16 [rows or 1, groups]
    values: np.ndarray | None = None  # float32 [rows, columns]

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """By member, leaving out the absent and the empty."""
        members = {member: getattr(self, member) for member in ARRAYS}
        return {member: array for member, array in members.items() if array is not None and array.size}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    @classmethod
    def unquantized(cls, name: str, values: np.ndarray) -> PackedTensor:
        matrix = values.reshape(len(values) if values.ndim else 1, math.prod(values.shape[1:]))
        bands = (np.abs(matrix[rows]) for rows in row_slices(matrix.shape))
        sizes = [(band.sum(axis=1, dtype=np.float64).max(), band.max()) for band in bands]
        exponent, shift = _integer_format(*np.max([(0.0, 0.0), *sizes], axis=0))
        return cls(name, values.shape, UNQUANTIZED, matrix.shape[1], exponent, shift, values=matrix)

    @classmethod
    def quantized(cls, name: str, tensor: QuantizedTensor) -> PackedTensor:
        matrix, granularity = tensor.matrix, tensor.recipe.granularity
        largest_row = max(
            np.abs(band.dequantize()).sum(axis=1, dtype=np.float64).max() for _, band in row_bands(matrix)
        )
        exponent, shift = _integer_format(largest_row, np.abs(matrix.scales).max())
        rows = slice(1 if granularity == "tensor" else None)
        scales, group_scales = matrix.scales[rows, 0], None
        if granularity == "group":
            scales = np.array([2.0 ** half_exponent(matrix.scales)], np.float32)
            group_scales = (matrix.scales / scales).astype(np.float16).view(np.uint16)
        return cls(
            name,
            tensor.shape,
            matrix.bits,
            matrix.group_size,
            exponent,
            shift,
            has_one_scale=granularity != "channel",
            codes=pack(matrix.codes, matrix.bits),
            levels=matrix.levels if matrix.zeros is None else None,
            scales=scales,
            group_scales=group_scales,
            zeros=None if matrix.zeros is None else matrix.zeros[rows],
        )

    def matrix(self, rows: slice) -> QuantizedMatrix:
        """Some rows, from the stored bytes. An unquantized weight is a level of 1 with its own scale."""
        if self.values is not None:
            values = self.values[rows]
            return QuantizedMatrix(
                self.bits, np.zeros(values.shape, np.uint8), np.ones(1, np.int16), values, 1
            )
        assert self.codes is not None and self.scales is not None
        scales = np.broadcast_to(self.scales[:, None], (self.rows, 1))[rows]
        if self.group_scales is not None:
            scales = self.group_scales[rows].view(np.float16).astype(np.float32) * scales
        zeros = (
            None if self.zeros is None else np.broadcast_to(self.zeros, (self.rows, scales.shape[1]))[rows]
        )
        levels = np.arange(1 << self.bits, dtype=np.int16) if self.levels is None else self.levels
        codes = unpack(self.codes[rows], self.bits, self.columns)
        return QuantizedMatrix(self.bits, codes, levels, scales, self.group_size, zeros)

    def bands(self) -> Iterator[slice]:
        return row_slices((self.rows, max(self.columns, 1)))

    def dequantize(self, rows: slice = slice(None)) -> np.ndarray:
        return self.matrix(rows).dequantize()

    def matvec(self, x: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        matrix = self.matrix(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.values is not None:
                return sum_in_order(matrix.scales * x)
            products = np.zeros((len(matrix.codes), matrix.scales.shape[1] * self.group_size), np.float32)
            products[:, : self.columns] = matrix.integers().astype(np.float32) * x
            return sum_in_order(sum_in_order(products.reshape(*matrix.scales.shape, -1)) * matrix.scales)

    def dequantize_int(self, rows: slice = slice(None)) -> np.ndarray:
        return self._rounded(self._wide_weights(rows))

    def matvec_int(self, x: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        return self._rounded(self._wide_weights(rows) @ x.astype(np.int64))

    def _wide_weights(self, rows: slice) -> np.ndarray:
        matrix = self.matrix(rows)
        multipliers = (matrix.scales.astype(np.float64) * 2.0 ** (self.shift - self.exponent)).astype(
            np.int64
        )
        return matrix.integers() * matrix.spread(multipliers)

    def _rounded(self, total: np.ndarray) -> np.ndarray:
        return ((total + (1 << self.shift >> 1)) >> self.shift).astype(np.int32)


def content_key(array: np.ndarray) -> tuple[str, bytes]:
    """The same for arrays that C can store as one."""
    return array.dtype.name, hashlib.sha256(np.ascontiguousarray(array).data).digest()


def _integer_format(largest_row_sum: float, largest_scale: float) -> tuple[int, int]:
    """The exponent that keeps any product below 2^30, and the shift that keeps any multiplier below 2^31."""
    exponent = math.frexp(max(float(largest_row_sum), float(largest_scale)) * _LARGEST_INPUT)[1] - 30
    return exponent, min(31, 31 + exponent - math.frexp(largest_scale)[1])
