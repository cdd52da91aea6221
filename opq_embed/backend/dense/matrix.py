"""A matrix that multiplies one vector: the lowering and twin of dense/matrix.h."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opq_embed.backend.dense.micro import (
    BATCH_ROWS,
    NESTED_SUM,
    TILE_ROWS,
    MicroKernel,
    any_kernel,
    fastest_kernel,
    skipping_kernel,
)
from opq_embed.backend.offers import Layer
from opq_embed.backend.weights.decoding import Decoder, Mode, choose_decoder, is_linear
from opq_embed.backend.weights.rows import integer_product
from opq_embed.ir.arith import round_up
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Constant, Fields, Implied, Place
from opq_embed.quant.matrix import QuantizedMatrix

__all__ = ["TILE_ROWS", "Matrix", "dense_matrix", "matrix_sums", "takes_levels"]

MOST_BLOCKS = 65535
MOST_UNROLLED = 4  # blocks; with more, the loop overflows a flash cache of 1 KB
MACS_A_BLOCK = 4096  # that earn each unrolled block its code


@dataclass(frozen=True, eq=False)
class Matrix:
    stored: QuantizedMatrix
    gain_up: int  # multiplies the levels
    decoder: Decoder
    batch: MicroKernel  # for whole batches of rows
    rest: MicroKernel
    fill_cycles: float

    @property
    def block_columns(self) -> int:
        return self.rest.block_columns

    @property
    def table_bytes(self) -> int:
        return self.decoder.table_bytes

    @property
    def _batched_rows(self) -> int:
        return len(self.stored.codes) // BATCH_ROWS * BATCH_ROWS

    @property
    def cycles(self) -> float:
        """Of the products with one vector."""
        rows, columns = self.stored.codes.shape
        rest = round_up(rows - self._batched_rows, TILE_ROWS)
        return (self._batched_rows * self.batch.cycles + rest * self.rest.cycles) * round_up(
            columns, self.block_columns
        )

    @cached_property
    def _heights(self) -> tuple[np.ndarray, int]:
        """Each code's height, and the step."""
        rises = self.stored.levels.astype(np.int64) - self.stored.levels[0]
        unit = int(rises[1]) if is_linear(self.stored.levels) else 1
        return rises // unit, unit * self.gain_up

    @cached_property
    def excess(self) -> np.ndarray:
        """What each row's sum has too much, where a micro-kernel adds an offset to the inputs."""
        heights, step = self._heights
        is_batched = np.arange(len(self.stored.codes)) < self._batched_rows
        offsets = np.where(is_batched, self.batch.input_offset, self.rest.input_offset)
        return offsets * step * heights[self.stored.codes].sum(axis=1) if offsets.any() else offsets

    def fields(self, table: Place) -> Fields:
        """An `opq_matrix_t`."""
        codes, bits, (heights, step) = self.stored.codes, self.stored.bits, self._heights
        parts = (self.batch, codes[: self._batched_rows]), (self.rest, codes[self._batched_rows :])
        words = [kernel.lay_out(part) for kernel, part in parts if len(part)]
        blocks = -(-codes.shape[1] // self.block_columns)
        levels = self.stored.levels.astype(np.int64) * self.gain_up
        weights = {
            "codes": Constant("codes", np.concatenate([*words, np.zeros(1, np.uint32)])),
            "heights": None if is_linear(levels) else Constant("heights", heights.astype(np.uint8)),
            "lowest": int(levels[0]) - step * self.rest.height_offset,
            "step": step,
            "tile_blocks": blocks,
            "bits": bits,
        }
        needs_rest = self._batched_rows < len(codes) or self.batch is self.rest
        return {
            "weights": weights,
            "batch": self.batch.function,
            "rest": self.rest.function if needs_rest else None,
            **self.decoder.table_fields(),
            "table": table,
            "columns": codes.shape[1],
            "tile_words": blocks * self.block_columns // 8 * bits,
            "most_inputs": 65535 // max(int(heights.max()), 1),
            "meaning": Implied((levels, codes, self.excess)),
        }


def takes_levels(stored: QuantizedMatrix) -> bool:
    """Whether the micro-kernels can: with one scale a row, and heights that fit a byte."""
    has_heights = is_linear(stored.levels) or np.ptp(stored.levels.astype(np.int32)) <= 255
    return bool(has_heights) and stored.scales.shape[1] == 1 and stored.codes.shape[1] <= 8 * MOST_BLOCKS


def dense_matrix(
    layer: Layer,
    stored: QuantizedMatrix,
    source: Encoding,
    gain_up: int = 1,
    *,
    vectors: int = 1,
    in_chunks: bool = False,
) -> Matrix:
    """With the fastest micro-kernels that the layer earns.

    A call multiplies `vectors` in turn. `in_chunks` keeps to those that take tiles of four rows, and add
    nothing to the inputs.
    """
    lowering, bits, input_bytes = layer.lowering, stored.bits, source.dtype.itemsize
    core, uses = lowering.core, lowering.weight_uses[layer.node.name]
    is_helium, is_even = core.family == "helium", is_linear(stored.levels)
    decoder = Decoder(bits, Mode.LINEAR if is_even else Mode.TABLE if bits <= 4 else Mode.ANY, is_helium)
    small = any_kernel(core, bits, input_bytes)
    offers = [Matrix(stored, gain_up, Decoder(0, Mode.ANY), small, small, 0)]
    is_earned = uses > 1 or choose_decoder(layer.node, lowering).mode != Mode.ANY
    if is_helium or (is_earned and decoder.mode != Mode.ANY):
        highest = 2**bits - 1 if is_even else int(np.ptp(stored.levels))
        earned = 1 if in_chunks else min(vectors * stored.codes.size // MACS_A_BLOCK, MOST_UNROLLED)
        unrolled = math.gcd(-(-stored.codes.shape[1] // 8), 1 << max(earned.bit_length() - 1, 0))
        reach = np.abs(stored.codes.astype(np.int16) - 8).sum(axis=1).max() if bits == 4 else 0
        may_nest = int(reach) << 8 * input_bytes - 1 < NESTED_SUM
        rest = fastest_kernel(
            core,
            decoder,
            highest,
            input_bytes,
            unrolled=unrolled,
            may_offset=not in_chunks,
            may_nest=may_nest,
        )
        fill = core.costs["dense"]["fill"] * 4**bits if decoder.mode == Mode.TABLE else 0
        if not (in_chunks and rest.input_offset):
            offers.append(Matrix(stored, gain_up, decoder, rest, rest, fill))
        if not in_chunks and (batch := skipping_kernel(core, decoder, highest, source, rest)):
            offers.append(Matrix(stored, gain_up, decoder, batch, rest, fill))
    return min(offers, key=lambda matrix: matrix.fill_cycles + vectors * matrix.cycles)


def matrix_sums(matrix: Fields, inputs: np.ndarray) -> np.ndarray:
    """The twin of sum * step + total * lowest, from [..., columns] to [..., rows]. It does not wrap."""
    levels, codes, excess = matrix["meaning"].value
    return integer_product(inputs, levels[codes]) + excess
