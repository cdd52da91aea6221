"""int8 convolution on each family's micro-kernel."""

from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.arith import round_up
from opq_embed.graph import Node
from opq_embed.lowering import Lowering
from opq_embed.ops.products.blocks import Panel, Tiling, gather_patches, lower_blocks
from opq_embed.ops.products.decoding import Decoder, Mode, choose_decoder, decoder_of
from opq_embed.ops.products.geometry import Geometry, call_for_each_image
from opq_embed.ops.products.layout import Layout
from opq_embed.ops.products.small_levels import SmallLevels, levels_of, outputs_of, small_levels
from opq_embed.ops.products.winograd import column_order, wants_winograd
from opq_embed.ops.rows import integer_product
from opq_embed.program import Constant, Fields, Function
from opq_embed.twins import Memory, Step, twin

DECODE_CYCLES = {Mode.TABLE: 2.0, Mode.LINEAR: 1.8, Mode.ANY: 11.0}  # a weight, on the Cortex-M4
HALF_WORD_SUM = 255  # the largest sum of magnitudes whose products with int8 inputs fit 16 signed bits
LONGEST_CHUNK = 255
FLUSH_STEPS = 0.9  # ending a chunk costs about as much as this many steps of four columns


@dataclass(frozen=True)
class Choice:
    unpack: Function
    tiling: Tiling
    extra: Fields = field(default_factory=dict)


def lower_fast_conv(node: Node, lowering: Lowering, geometry: Geometry) -> bool:
    """Add the calls, unless the layer needs the general kernel."""
    source, target = lowering.encoding(node.inputs[0]), lowering.encoding(node.outputs[0])
    if not source.type == target.type == "int8":
        return False
    weights = small_levels(lowering.plan.weights[node.name], source, target, limit=127)
    if weights is None:
        return False
    family, decoder = lowering.kernels, choose_decoder(node, lowering)
    choice = {"dsp": _dsp, "scalar": _scalar, "helium": _helium}[family](weights, decoder)
    if choice is None:
        return False
    kernel, ordered = Function(f"opq_{family}_conv", f"{family}/conv.h"), weights.codes
    if family == "dsp" and wants_winograd(node, lowering, geometry, weights):
        kernel, columns = Function("opq_winograd_conv", "dsp/winograd.h"), ordered.shape[1]
        ordered = ordered[:, column_order(geometry.window.size[0], columns)]
        decode_cycles = choice.tiling.decode_cycles + 1.6
        tiling = Tiling(
            Panel.WINOGRAD, 4, 2, 4, 2, 32 + 16 * columns // 3, 0.72, decode_cycles, choice.tiling.table_bytes
        )
        choice = replace(choice, tiling=tiling)
    layout = _layout(choice.unpack)
    blocks = lower_blocks(node, lowering, geometry, choice.tiling)
    codes = Constant("codes", layout.pack(ordered, weights.bits))
    tile_blocks = -(-weights.codes.shape[1] // layout.block_columns)
    fields = {
        "blocks": blocks.fields,
        "weights": weights.fields(codes, layout.rows, tile_blocks, step_is_one=True),
        "unpack": choice.unpack,
        **decoder.table_fields(),
        "table": blocks.table,
        "bounce": blocks.bounce,
    }
    call_for_each_image(
        node,
        lowering,
        geometry,
        kernel,
        {"conv": fields, **choice.extra} if choice.extra else fields,
        blocks.lead,
    )
    return True


def _layout(unpack: Function) -> Layout:
    decoder = decoder_of(unpack)
    if decoder.is_helium:
        return decoder.layout(8)
    return (
        decoder.layout(4, (0, 2, 1, 3))
        if unpack.name == "opq_dsp_unpack"
        else decoder.layout(unpack.variant[2], (0,))
    )


def _dsp(weights: SmallLevels, decoder: Decoder) -> Choice | None:
    # An odd row's sum is recovered from 256 times itself.
    if 128 * np.abs(weights.integers[1::2]).sum(axis=1).max(initial=0) >= 2**23:
        return None
    tile_bytes = 32 + 4 * round_up(weights.codes.shape[1], 4)
    tiling = Tiling(
        Panel.PAIRS, 4, 2, 4, 2, tile_bytes, 1.0, DECODE_CYCLES[decoder.mode], decoder.table_bytes, True
    )
    unpack = Function("opq_dsp_unpack", "dsp/conv.h", decoder.variant)
    return Choice(unpack, tiling)


def _helium(weights: SmallLevels, decoder: Decoder) -> Choice:
    tile_bytes = 64 + 8 * round_up(weights.codes.shape[1], 16)
    decode_cycles = 0.9 if decoder.mode == Mode.ANY else 0.5
    tiling = Tiling(Panel.ROWS, 8, 2, 16, 1, tile_bytes, 0.18, decode_cycles, decoder.table_bytes, True, 96)
    return Choice(Function("opq_helium_unpack", "helium/codes.h", decoder.variant), tiling)


def _scalar(weights: SmallLevels, decoder: Decoder) -> Choice:
    channels, columns = weights.codes.shape
    steps = -(-columns // 4)
    chunks = _half_word_chunks(weights.integers)
    if chunks is not None and (chunks.sum() + FLUSH_STEPS * np.count_nonzero(chunks)) < -(-channels // 4) * (
        steps + FLUSH_STEPS
    ):
        rows, pitch = 8, chunks.shape[1]
    else:
        rows, pitch = 4, 0
        chunks = np.array([*np.diff([*range(0, steps, LONGEST_CHUNK), steps]), 0])
    tile_bytes = 68 + 16 * round_up(columns, 32 // rows)
    decode_cycles = 1.6 * DECODE_CYCLES[decoder.mode]
    tiling = Tiling(
        Panel.ROWS, rows, 4, 4, 1, tile_bytes, 13 / rows, decode_cycles, decoder.table_bytes, True
    )
    unpack = Function("opq_scalar_unpack", "scalar/conv.h", (*decoder.variant, rows))
    extra = {"chunks": Constant("chunks", chunks.astype(np.uint8).ravel()), "chunks_pitch": pitch}
    return Choice(unpack, tiling, extra)


def _half_word_chunks(integers: np.ndarray) -> np.ndarray | None:
    """For each tile of eight rows, the longest runs of four columns whose sums fit 16 bits, then zeros."""
    magnitudes = np.pad(np.abs(integers), ((0, -len(integers) % 8), (0, -integers.shape[1] % 4)))
    by_step = magnitudes.reshape(len(magnitudes) // 8, 8, -1, 4).sum(axis=3)
    if by_step.max() > HALF_WORD_SUM:
        return None
    tiles = np.arange(len(by_step))
    chunks = np.zeros((len(tiles), by_step.shape[2] + 1), np.int64)
    current, sums = np.zeros(len(tiles), np.int64), np.zeros(by_step.shape[:2], np.int64)
    for step in np.moveaxis(by_step, 2, 0):
        is_full = ((sums + step).max(axis=1) > HALF_WORD_SUM) | (chunks[tiles, current] == LONGEST_CHUNK)
        current += is_full
        sums = np.where(is_full[:, None], 0, sums) + step
        chunks[tiles, current] += 1
    return chunks[:, : current.max() + 2]


@twin("opq_dsp_conv")
@twin("opq_winograd_conv")
@twin("opq_helium_conv")
def fast_conv(step: Step, memory: Memory) -> None:
    patches, weights = gather_patches(step.blocks, memory, "int8"), step.weights
    codes = _layout(step.unpack).unpack(weights["codes"].values, weights["bits"], weights["tile_blocks"])
    levels = levels_of(weights, codes[: step.blocks["channels"], : patches.shape[-1]])
    if step.blocks["pack"].name == "opq_winograd_pack":
        patches = patches[..., column_order(step.blocks["patches"]["window_height"], patches.shape[-1])]
    memory.write(step.blocks["output"], outputs_of(weights, integer_product(patches, levels)))


@twin("opq_scalar_conv")
def scalar_conv(step: Step, memory: Memory) -> None:
    fast_conv(Step(**step.conv), memory)
