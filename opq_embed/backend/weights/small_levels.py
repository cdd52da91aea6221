"""Weights as the fast kernels take them: the lowering and twin of weights/weights.h.

Take one row, with integer weights w, and stored inputs x of b bits whose zero point is z. Its sum is
S = Σ w (x - z), so |S| <= swing = (2^b - 1) Σ|w|. Its exact output is floor(gain S + offset), where the
offset holds the bias, the output's zero point and half a step. A kernel gives floor((S + B) stored), where
`stored` is the gain rounded to 11 bits.

Error. B makes the two agree, to half a `stored`, at one sum: the pivot P. At any other they part by
|stored - gain| |S - P|. That distance is at most 2 swing, and, until the output saturates, at most the
output's range over the gain.

Overflow. A kernel adds c to each input, and starts from the bias B - (z + c) Σw. As |x + c| and |z + c| are
at most 2^b - 1, that bias is within |B| + swing, and adding any of the products keeps it within
|B| + 2 swing. This must be below 2^31.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.backend.weights.decoding import is_linear
from opq_embed.backend.weights.layout import Layout
from opq_embed.backend.weights.rows import packed_codes
from opq_embed.ir.arith import saturate
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.plan import LayerWeights
from opq_embed.ir.program import Constant, Fields, Implied

LARGEST_GAIN = 2047 / 4096
MOST_COLUMNS = 4 * 65535
FINE_GAIN = 1 / 16  # a bias is a whole number of sums, so a smaller gain places it more exactly


@dataclass(frozen=True, eq=False)
class SmallLevels:
    bits: int
    codes: np.ndarray
    levels: np.ndarray  # before `gain_up`
    gain_up: int  # a power of two that multiplies the levels
    gains: np.ndarray
    biases: np.ndarray

    @property
    def integers(self) -> np.ndarray:
        return self.levels[self.codes] * self.gain_up

    def fields(
        self, codes: np.ndarray, layout: Layout | None, *, tile_rows: int, step_is_one: bool
    ) -> Fields:
        """An `opq_weights_t`, with the codes as a kernel wants them: in its layout, or else one by one.

        Table decoders of convolutions ignore the step, and want `step_is_one`.
        """
        heights, step = self.levels - self.levels[0], self.gain_up
        if is_linear(self.levels):
            table, step = None, step * int(heights[1])
        elif step_is_one:
            table, step = Constant("heights", (heights * step).astype(np.uint8)), 1
        else:
            table = Constant("heights", heights.astype(np.uint8))
        spare = 0, -len(self.codes) % tile_rows
        return {
            "codes": Constant("codes", layout.pack(codes, self.bits))
            if layout
            else packed_codes(codes, self.bits),
            "layout": Implied(layout),
            "heights": table,
            "biases": Constant("biases", np.pad(self.biases, spare).astype(np.int32)),
            "gains": Constant("gains", np.pad(self.gains, spare).astype(np.int16)),
            "tile_blocks": -(-codes.shape[1] // layout.block_columns) if layout else 0,
            "lowest": int(self.levels[0]) * self.gain_up,
            "step": step,
            "bits": self.bits,
        }


def small_levels(
    layer: LayerWeights, source: Encoding, target: Encoding, *, limit: int, input_offset: int = 0
) -> SmallLevels | None:
    """None unless levels stay within `limit`, no sum can overflow and no channel can be half a step off.

    `input_offset` is what the kernel adds to each input.
    """
    matrix = layer.matrix
    levels = matrix.levels.astype(np.int64)
    is_plain = matrix.zeros is None and matrix.scales.shape[1] == 1 and np.ptp(levels) <= 255
    if not is_plain or matrix.codes.shape[1] > MOST_COLUMNS:
        return None
    gains = matrix.scales[:, 0].astype(np.float64) * source.scale / target.scale
    integers, gain_up = levels[matrix.codes], 1
    # Where levels are held in int8, the small ones are also the fast ones, so raise them only if need be.
    aim = FINE_GAIN if limit > 127 else LARGEST_GAIN
    while np.abs(gains).max() / gain_up > aim and np.abs(levels).max() * gain_up * 2 <= limit:
        gain_up *= 2
    gains /= gain_up
    if np.abs(integers).max() > limit or np.abs(gains).max() > LARGEST_GAIN:
        return None

    swing = (256**source.dtype.itemsize - 1) * gain_up * np.abs(integers).sum(axis=1)
    if (stage := _output_stage(gains, layer.bias, swing, target)) is None:
        return None
    packed_gains, centred_biases = stage
    biases = centred_biases - (source.zero_point + input_offset) * gain_up * integers.sum(axis=1)
    return SmallLevels(
        bits=matrix.bits,
        codes=matrix.codes,
        levels=levels,
        gain_up=gain_up,
        gains=packed_gains,
        biases=biases,
    )


def _output_stage(
    gains: np.ndarray, real_biases: np.ndarray, swing: np.ndarray, target: Encoding
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's packed gain and B, if both bounds hold. No family bears on them, so all get one verdict."""
    steps = 256**target.dtype.itemsize
    offsets = real_biases.astype(np.float64) / target.scale + target.zero_point + 0.5
    # The error grows away from the pivot. In int16 it reaches many steps, which would drown a quiet channel
    # unless that pivot is real zero. In int8 it stays far below a step.
    exact_at = target.zero_point if target.type == "int16" else 0
    pivots = np.clip((exact_at - offsets) / np.where(gains == 0, np.inf, gains), -swing, swing)
    at_pivots = np.clip(offsets + gains * pivots, -steps, steps)
    sizes = np.maximum(np.abs(gains), np.maximum(np.abs(at_pivots), 8) / 2**30)  # keeps B in range
    exponents = np.clip(-1 - np.frexp(sizes)[1], 0, 15)
    mantissas = np.copysign(np.minimum(np.rint(np.ldexp(sizes, 12 + exponents)), 2047), gains)
    stored = np.ldexp(mantissas, -12 - exponents)
    biases = np.rint(at_pivots / stored - pivots)
    distances = np.minimum(2 * swing, (steps / 2 + abs(exact_at)) / np.maximum(np.abs(gains), 1e-30))
    is_accurate = (np.abs(stored - gains) * distances <= steps / 512).all()
    cannot_overflow = (np.abs(biases) + 2 * swing < 2**31).all()
    return (16 * mantissas + exponents, biases) if is_accurate and cannot_overflow else None


def laid_out_codes(weights: Fields) -> np.ndarray:
    """The padded [rows, columns] that a step's weights hold."""
    return weights["layout"].value.unpack(weights["codes"].values, weights["bits"], weights["tile_blocks"])


def levels_of(weights: Fields, codes: np.ndarray) -> np.ndarray:
    heights = codes if weights["heights"] is None else weights["heights"].values[codes]
    return weights["lowest"] + weights["step"] * heights.astype(np.int64)


def outputs_of(weights: Fields, sums: np.ndarray, size: int = 1) -> np.ndarray:
    """The twin of the output stage, on [..., rows]."""
    rows = sums.shape[-1]
    gains = weights["gains"].values[:rows]
    scaled = (sums + weights["biases"].values[:rows]) * (gains >> 4) >> (12 + (gains & 15))
    return saturate(scaled, size)
