"""Convolution with small integer levels, on any micro-kernel: the lowering and twin of conv/fast.h."""

from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, gather_patches
from opq_embed.backend.geometry import call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder
from opq_embed.backend.weights.layout import Layout
from opq_embed.backend.weights.rows import integer_product
from opq_embed.backend.weights.small_levels import SmallLevels, conv_levels, levels_of, outputs_of
from opq_embed.ir.program import Fields, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin


def weights_of(layer: Layer) -> SmallLevels | None:
    return conv_levels(layer.lowering.plan.weights[layer.node.name], layer.source, layer.target)


def tiled_rows(channels: int, rows: int) -> np.ndarray:
    """[tiles, rows] of channels. The last tile ends on the last channel; a lone one repeats it."""
    starts = np.minimum(np.arange(0, channels, rows), max(channels - rows, 0))
    return np.minimum(starts[:, None] + np.arange(rows), channels - 1)


@dataclass(frozen=True, kw_only=True)
class FastConv:
    """A micro-kernel, and a layer's weights as it takes them."""

    blocks: Blocks
    multiply: Function
    decode: Function
    weights: SmallLevels
    decoder: Decoder
    layout: Layout
    shift: int = 0  # of the weights' `gain_up`, the power of two that the kernel applies to sums, not levels
    shifts_bias: bool = False  # and whether it has added the bias by then
    input_offset: int = 0  # that the panel's values have gained
    step_is_one: bool = True  # see `SmallLevels.fields`
    column_order: np.ndarray | slice = field(default_factory=lambda: slice(None))
    outputs: tuple[int, ...] | None = None  # where each of a tile's rows is stored, if not in order
    extra: Fields = field(default_factory=dict)

    def offer(self) -> Offer:
        return Offer(self.blocks.choices[-1].cycles, self._lower, self.blocks.trades)

    def _lower(self) -> None:
        layer, blocks, weights = self.blocks.layer, self.blocks.lower(), self.weights
        rows = tiled_rows(layer.channels, self.layout.rows)[:, self.outputs or slice(None)].ravel()
        biases = weights.biases.astype(np.int64)
        if self.input_offset:
            biases = biases - self.input_offset * weights.integers.sum(axis=1)
        weights = replace(
            weights,
            codes=weights.codes[rows][:, self.column_order],
            gain_up=weights.gain_up >> self.shift,
            gains=weights.gains[rows],
            biases=biases[rows] >> self.shift * self.shifts_bias,
        )
        fields = {
            "blocks": blocks.fields,
            "weights": weights.fields(weights.codes, self.layout, tile_rows=1, step_is_one=self.step_is_one),
            "decode": self.decode,
            "multiply": self.multiply,
            **self.decoder.table_fields(),
            "table": blocks.table,
            "bounce": blocks.bounce,
            "output_bytes": layer.target.dtype.itemsize,
            "shift": self.shift,
            "shifts_bias": Implied(self.shifts_bias),
            "input_offset": Implied(self.input_offset),
            "row_order": Implied(rows),
            "column_order": Implied(self.column_order),
            **self.extra,
        }
        kernel = Function("opq_fast_conv", "conv/fast.h")
        call_for_each_image(layer.node, layer.lowering, layer.geometry, kernel, fields, blocks.lead)


@twin("opq_fast_conv")
def fast_conv(step: Step, memory: Memory) -> None:
    patches, weights = gather_patches(step.blocks, memory)[..., step.column_order.value], step.weights
    layout, columns = weights["layout"].value, patches.shape[-1]
    codes = layout.unpack(weights["codes"].values, weights["bits"], weights["tile_blocks"], columns)
    levels, biases = levels_of(weights, codes[:, :columns]), weights["biases"].values.astype(np.int64)
    sums = (integer_product(patches, levels) + step.input_offset.value * levels.sum(axis=1)) << step.shift
    sums += biases << step.shift * step.shifts_bias.value
    outputs = outputs_of(weights, sums.astype(np.int32) - biases, step.output_bytes)
    _, places = np.unique(step.row_order.value, return_index=True)
    memory.write(step.blocks["output"], outputs[..., places])
