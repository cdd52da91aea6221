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
|B| + 2 swing. This must be below 2^31. Convolutions have a closer bound, as their sums may wrap on the way:
the last is B - z Σw + Σ w x, and is within `reach` = |B - z Σw| + 2^(b-1) Σ|w|.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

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
CACHED_LAYERS = 512
FINEST_GAIN = 2**-27  # the step between the smallest gains
LARGEST_BIAS = 2**30
FINE_GAIN = 1 / 16  # a bias is a whole number of sums, so a smaller gain places it more exactly


@dataclass(frozen=True, eq=False)
class SmallLevels:
    bits: int
    codes: np.ndarray
    levels: np.ndarray  # before `gain_up`
    gain_up: int  # a power of two that multiplies the levels
    gains: np.ndarray
    biases: np.ndarray
    reach: np.ndarray  # of each row's last sum, if the kernel adds nothing to its inputs

    @property
    def integers(self) -> np.ndarray:
        return self.levels[self.codes] * self.gain_up

    def step(self, step_is_one: bool) -> int:
        """What a kernel multiplies each height by. Only a table can hold the product instead."""
        if is_linear(self.levels):
            return self.gain_up * int(self.levels[1] - self.levels[0])
        return 1 if step_is_one else self.gain_up

    def fields(
        self, codes: np.ndarray, layout: Layout | None, *, tile_rows: int, step_is_one: bool
    ) -> Fields:
        """An `opq_weights_t`, with the codes as a kernel wants them: in its layout, or else one by one.

        Table decoders of convolutions ignore the step, and want `step_is_one`.
        """
        heights = (self.levels - self.levels[0]) * (self.gain_up if step_is_one else 1)
        table = None if is_linear(self.levels) else Constant("heights", heights.astype(np.uint8))
        spare = 0, -len(self.codes) % tile_rows
        is_short = bool(np.abs(self.biases).max() < 2**15)
        return {
            "codes": Constant("codes", layout.pack(codes, self.bits))
            if layout
            else packed_codes(codes, self.bits),
            "layout": Implied(layout),
            "heights": table,
            "biases": Constant(
                "biases", np.pad(self.biases, spare).astype(np.int16 if is_short else np.int32)
            ),
            "gains": Constant("gains", np.pad(self.gains, spare).astype(np.int16)),
            "tile_blocks": -(-codes.shape[1] // layout.block_columns) if layout else 0,
            "lowest": int(self.levels[0]) * self.gain_up,
            "step": self.step(step_is_one),
            "bits": self.bits,
            "has_short_biases": int(is_short),
        }


@lru_cache(CACHED_LAYERS)
def small_levels(
    layer: LayerWeights,
    source: Encoding,
    target: Encoding,
    *,
    limit: int,
    input_offset: int = 0,
    recodes: bool = False,
) -> SmallLevels | None:
    """None unless levels stay within `limit`, no sum can overflow and no channel can be half a step off.

    `input_offset` is what the kernel adds to each input. One that reads the result's codes, and not the
    layer's, may ask that it `recodes` faint rows.
    """
    return _raised(
        layer, source, target, _gain_up(layer, source, target, limit), limit, input_offset, recodes=recodes
    )


@lru_cache(CACHED_LAYERS)
def conv_levels(layer: LayerWeights, source: Encoding, target: Encoding) -> SmallLevels | None:
    """The same for a convolution. All its kernels take these, and so give the same bits."""
    found = None
    if source.type == target.type == "int8":
        found = _raised(layer, source, target, _gain_up(layer, source, target, 127), 127, wraps=True)
    elif source.type == "int8":
        # A sum of 24 bits then fills a word, and a kernel can start it from a 256th of the bias.
        found = _raised(layer, source, target, 256, 2**15, wraps=True, bias_step=256)
    gain_up = _gain_up(layer, source, target, 32767)
    while not found and gain_up:  # smaller levels place the bias less finely, but their sums may fit
        found, gain_up = _raised(layer, source, target, gain_up, 32767, wraps=True), gain_up // 2
    return found


def _gains(layer: LayerWeights, source: Encoding, target: Encoding) -> np.ndarray:
    return layer.matrix.scales[:, 0].astype(np.float64) * source.scale / target.scale


def _gain_up(layer: LayerWeights, source: Encoding, target: Encoding, limit: int) -> int:
    # Where levels are held in int8, the small ones are also the fast ones, so raise them only if need be.
    aim = FINE_GAIN if limit > 127 else LARGEST_GAIN
    gain, level = (
        np.abs(_gains(layer, source, target)).max(),
        np.abs(layer.matrix.levels.astype(np.int64)).max(),
    )
    gain_up = 1
    while gain / gain_up > aim and level * gain_up * 2 <= limit:
        gain_up *= 2
    return gain_up


def _raised(
    layer: LayerWeights,
    source: Encoding,
    target: Encoding,
    gain_up: int,
    limit: int,
    input_offset: int = 0,
    *,
    recodes: bool = True,
    wraps: bool = False,
    bias_step: int = 1,
) -> SmallLevels | None:
    matrix = layer.matrix
    levels = matrix.levels.astype(np.int64)
    is_plain = matrix.zeros is None and matrix.scales.shape[1] == 1 and np.ptp(levels) <= 255
    if not is_plain or matrix.codes.shape[1] > MOST_COLUMNS:
        return None
    gains, codes = _gains(layer, source, target) / gain_up, matrix.codes
    steps = 256**source.dtype.itemsize
    if recodes:
        gains, codes = _louder_rows(gains, codes, levels * gain_up, layer.bias, steps, target)
    integers = (levels * gain_up)[codes]
    magnitudes = np.abs(integers)
    if magnitudes.max() > limit or np.abs(gains).max() > LARGEST_GAIN:
        return None

    weight = magnitudes.sum(axis=1)
    swing = (steps - 1) * weight
    if (stage := _output_stage(gains, layer, swing, target, bias_step)) is None:
        return None
    packed_gains, centred_biases = stage
    biases = centred_biases - (source.zero_point + input_offset) * integers.sum(axis=1)
    reach = np.abs(biases) + steps // 2 * weight
    if (reach if wraps else np.abs(centred_biases) + 2 * swing).max() >= 2**31:
        return None
    return SmallLevels(matrix.bits, codes, levels, gain_up, packed_gains, biases, reach)


def _louder_rows(
    gains: np.ndarray,
    codes: np.ndarray,
    levels: np.ndarray,
    biases: np.ndarray,
    input_steps: int,
    target: Encoding,
) -> tuple[np.ndarray, np.ndarray]:
    """Gives smaller levels and a larger gain to rows so faint that their bias or gain could not be stored.

    A row is left as it is if, on inputs spread over their whole range, that would move it by over 1/1024 of
    the output's range, as a root mean square.
    """
    steps, sizes = 256**target.dtype.itemsize, np.abs(gains)
    offsets = np.clip(
        np.abs(biases.astype(np.float64) / target.scale + target.zero_point), abs(target.zero_point), steps
    )
    least = np.maximum(offsets + 1, 8) / LARGEST_BIAS
    is_coarse = (sizes < 256 * FINEST_GAIN) & (input_steps > steps)
    if not (rows := np.flatnonzero((sizes < least) | is_coarse)).size:
        return gains, codes
    louder = np.copysign(np.ceil(np.maximum(sizes, least)[rows] / FINEST_GAIN) * FINEST_GAIN, gains[rows])
    wanted, ranks = levels[codes[rows]] * (gains[rows] / louder)[:, None], np.argsort(levels, kind="stable")
    nearest = ranks[np.searchsorted((levels[ranks][1:] + levels[ranks][:-1]) / 2, wanted)]
    errors = np.linalg.norm(levels[nearest] - wanted, axis=1) * np.abs(louder) * input_steps / 12**0.5
    is_close, gains, codes = errors <= steps / 1024, gains.copy(), codes.copy()
    gains[rows[is_close]], codes[rows[is_close]] = louder[is_close], nearest[is_close]
    return gains, codes


def _output_stage(
    gains: np.ndarray, layer: LayerWeights, swing: np.ndarray, target: Encoding, bias_step: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's packed gain and B, if the error is small. No family bears on that."""
    steps = 256**target.dtype.itemsize
    offsets = layer.bias.astype(np.float64) / target.scale + target.zero_point + 0.5
    # The error grows away from the pivot. In int16 it reaches many steps, which would drown a quiet channel
    # unless that pivot is where its values lie. In int8 it stays far below a step.
    usual = 0.0 if layer.means is None else layer.means
    exact_at = target.encode(usual).astype(np.int64) if target.type == "int16" else 0
    pivots = np.clip((exact_at - offsets) / np.where(gains == 0, np.inf, gains), -swing, swing)
    at_pivots = np.clip(offsets + gains * pivots, -steps, steps)
    largest_biases = np.where(swing == 0, 2**16 * bias_step, LARGEST_BIAS)
    sizes = np.maximum(np.abs(gains), np.maximum(np.abs(at_pivots), 8) / largest_biases)
    exponents = np.clip(-1 - np.frexp(sizes)[1], 0, 15)
    mantissas = np.copysign(np.minimum(np.rint(np.ldexp(sizes, 12 + exponents)), 2047), gains)
    stored = np.ldexp(mantissas, -12 - exponents)
    biases = np.rint((at_pivots / stored - pivots) / bias_step) * bias_step
    distances = np.minimum(2 * swing, (steps / 2 + abs(exact_at)) / np.maximum(np.abs(gains), 1e-30))
    is_accurate = (np.abs(stored - gains) * distances <= steps / 512).all()
    return (16 * mantissas + exponents, biases) if is_accurate else None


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
