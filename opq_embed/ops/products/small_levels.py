"""Weights as the fast kernels take them: the lowering and twin of weights.h."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.encoding import Encoding
from opq_embed.ops.products.decoding import is_linear
from opq_embed.plan import LayerWeights
from opq_embed.program import Constant, Fields

INT32_LIMIT = 2**31
LARGEST_MULTIPLIER = 32767
FINE_GAIN = 1 / 16  # a bias is a whole number of sums, so a smaller gain places it more exactly


@dataclass(frozen=True, eq=False)
class SmallLevels:
    bits: int
    codes: np.ndarray
    levels: np.ndarray  # before `gain_up`
    gain_up: int  # a power of two that multiplies the levels
    multipliers: np.ndarray
    biases: np.ndarray
    shift: int

    @property
    def integers(self) -> np.ndarray:
        return self.levels[self.codes] * self.gain_up

    def fields(self, codes: Constant, tile_rows: int, tile_blocks: int = 0, *, step_is_one: bool) -> Fields:
        """An `opq_weights_t`. Table decoders of convolutions ignore the step, and want `step_is_one`."""
        heights, step = self.levels - self.levels[0], self.gain_up
        if is_linear(self.levels):
            table, step = None, step * int(heights[1])
        elif step_is_one:
            table, step = Constant("heights", (heights * step).astype(np.uint8)), 1
        else:
            table = Constant("heights", heights.astype(np.uint8))
        spare = 0, -len(self.codes) % tile_rows
        return {
            "codes": codes,
            "heights": table,
            "biases": Constant("biases", np.pad(self.biases, spare).astype(np.int32)),
            "multipliers": Constant("multipliers", np.pad(self.multipliers, spare).astype(np.int16)),
            "tile_blocks": tile_blocks,
            "lowest": int(self.levels[0]) * self.gain_up,
            "step": step,
            "bits": self.bits,
            "shift": self.shift,
        }


def small_levels(
    layer: LayerWeights, source: Encoding, target: Encoding, *, limit: int, input_offset: int = 0
) -> SmallLevels | None:
    """None unless levels stay within `limit`, no sum can overflow and no channel can be a step off.

    `input_offset` is what the kernel adds to each int8 input.
    """
    matrix = layer.matrix
    levels = matrix.levels.astype(np.int64)
    if (
        source.type != "int8"
        or matrix.zeros is not None
        or matrix.scales.shape[1] > 1
        or np.ptp(levels) > 255
    ):
        return None
    gains = matrix.scales[:, 0].astype(np.float64) * source.scale / target.scale
    magnitudes = np.abs(levels)[matrix.codes]
    largest_gain, gain_up = np.abs(gains).max(), 1
    # Where levels are held in int8, the small ones are also the fast ones, so raise them only if need be.
    aim = FINE_GAIN if limit > 127 else LARGEST_MULTIPLIER / 2**16
    while largest_gain / gain_up > aim and np.abs(levels).max() * gain_up * 2 <= limit:
        gain_up *= 2
    if magnitudes.max() > limit or largest_gain / gain_up > LARGEST_MULTIPLIER / 2**16:
        return None
    gains /= gain_up
    swing = (
        255 * gain_up * magnitudes.sum(axis=1)
    )  # the most that a row's sum can differ from that of real zeros

    shift = int(min(16, np.log2(LARGEST_MULTIPLIER / 2**16 / max(largest_gain / gain_up, 1e-30))))
    unit = 2.0 ** -(16 + shift)
    steps = 2 ** (8 * target.dtype.itemsize)
    reach = np.abs(gains) * swing + steps  # a channel with a larger offset saturates on every input
    offsets = np.clip(layer.bias.astype(np.float64) / target.scale + target.zero_point + 0.5, -reach, reach)
    least = np.maximum(np.ceil(np.abs(offsets) / unit / (INT32_LIMIT / 2)), 1)  # keeps the bias in range
    multipliers = np.copysign(np.maximum(np.rint(np.abs(gains) / unit), least), gains)
    totals = gain_up * levels[matrix.codes].sum(axis=1)
    biases = np.rint(offsets / (multipliers * unit)) - (source.zero_point + input_offset) * totals
    if (
        (np.abs(multipliers * unit - gains) * swing > steps / 256).any()
        or (np.abs(multipliers) > LARGEST_MULTIPLIER).any()
        or (np.abs(biases) + swing >= INT32_LIMIT).any()
    ):
        return None
    return SmallLevels(matrix.bits, matrix.codes, levels, gain_up, multipliers, biases, shift)


def levels_of(weights: Fields, codes: np.ndarray) -> np.ndarray:
    heights = codes if weights["heights"] is None else weights["heights"].values[codes]
    return weights["lowest"] + weights["step"] * heights.astype(np.int64)


def outputs_of(weights: Fields, sums: np.ndarray, type: str = "int8") -> np.ndarray:
    """The twin of the output stage, on [..., rows]."""
    rows, info = sums.shape[-1], np.iinfo(type)
    scaled = (sums + weights["biases"].values[:rows]) * weights["multipliers"].values[:rows]
    return np.clip(scaled >> (16 + weights["shift"]), info.min, info.max).astype(type)
