"""When a convolution runs as F(2x2, 3x3) on Arm DSP (arch/dsp/winograd.h)."""

from functools import lru_cache

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, Tiling
from opq_embed.backend.conv.dsp import decoder_variant, halves_fit
from opq_embed.backend.conv.fast import FastConv, tiled_rows, weights_of
from opq_embed.backend.offers import Layer, Offer, convolutions
from opq_embed.backend.weights.decoding import choose_decoder
from opq_embed.backend.weights.small_levels import CACHED_LAYERS, SmallLevels
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function

HEADER = "arch/dsp/winograd.h"
SPACING = 7
LEAST_SHARE = 0.2  # of the model's multiplications, to earn 2 KB of code
LEAST_CHANNELS = 8  # of the input, for the products saved to outweigh the transforms
LEAST_PIXELS = 16
TRANSFORM = np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 1]], np.int32)


class Squares(Blocks):
    """A patch serves two outputs by two. The row below the panel is a pixel of padding."""

    side = 2

    def starts(self, axis: int) -> np.ndarray:
        starts = self.layer.geometry.starts(axis)
        return np.minimum(starts[::2], starts[-1] - 1)

    @property
    def pitch(self) -> int:  # type: ignore[override]
        return 4 + 32 * self.depth

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        return self.depth

    def pack(self) -> Function:
        return Function("opq_winograd_pack", HEADER)

    def gather_cycles(self) -> float:
        return self.depth * self.tiling.costs["gather"] + self.tiling.costs["square"]

    def block_cycles(self) -> float:
        """Its first square shares no columns."""
        return super().block_cycles() + self.gather_cycles() * self.tiling.costs["unshared"]


@lru_cache(CACHED_LAYERS)
def _cannot_overflow(weights: SmallLevels) -> bool:
    """Transformed levels must share halves. Inputs grow to 512 at most, and sums may wrap until the last.

    That is four times too large, so the first row has 3 * 7 bits of it, and each other row 32 - 2 - 7.
    """
    order, levels = tiled_rows(len(weights.codes), 4), (weights.levels * weights.gain_up).astype(np.int32)
    reach = weights.reach[order]
    if np.ptp(levels) > 255 or reach[:, 0].max() >= 2**20 or reach.max() >= 2**22:
        return False
    taps = levels[weights.codes[order]].reshape(*order.shape, 9, -1)
    return halves_fit(np.kron(TRANSFORM, TRANSFORM) @ taps, SPACING)


def _suits(layer: Layer) -> bool:
    geometry, window = layer.geometry, layer.geometry.window
    return (
        window.size == (3, 3)
        and window.stride == window.dilation == (1, 1)
        and max(window.before[1], window.after[1]) <= 1
        and geometry.channels % 4 == 0
        and geometry.channels >= LEAST_CHANNELS
        and geometry.pixels >= LEAST_PIXELS
        and geometry.output[1] >= 2
        and layer.channels >= 4
        and layer.is_int8
        and (weights := weights_of(layer)) is not None
        and _cannot_overflow(weights)
    )


def _worthwhile(lowering: Lowering) -> set[str]:
    """The layers that suit, if together they earn the code."""
    suited = [each for each in convolutions(lowering) if _suits(each)]
    return {each.node.name for each in suited} if sum(each.share for each in suited) >= LEAST_SHARE else set()


def offer_winograd_conv(layer: Layer) -> Offer | None:
    lowering = layer.lowering
    if layer.node.name not in lowering.once(_worthwhile):
        return None
    weights, channels, costs = weights_of(layer), layer.geometry.channels, lowering.core.costs
    assert weights is not None
    decoder = choose_decoder(layer.node, lowering)
    tiling = Tiling(
        rows=4,
        pixels=2,
        column_step=4,
        tile_bytes=28 + 96 * channels + 24,  # decoding may write two steps too many
        costs=costs["winograd"],
        decode_cycles=costs["decode"][decoder.mode.name.lower()] + costs["winograd"]["transform"],
        table_bytes=decoder.table_bytes,
    )
    # A step is the nine taps of channels 0 and 2 of a word, or of 1 and 3.
    order = np.arange(9 * channels).reshape(9, -1, 2, 2).transpose(1, 3, 0, 2).ravel()
    return FastConv(
        blocks=Squares(layer, tiling),
        multiply=Function("opq_winograd_multiply", HEADER),
        decode=Function(
            "opq_winograd_decode",
            HEADER,
            decoder_variant(decoder, weights, step_is_one=True),
        ),
        weights=weights,
        decoder=decoder,
        layout=decoder.layout(4, (0, 1)),
        column_order=order,
        extra={"places_outputs": 1},
    ).offer()
