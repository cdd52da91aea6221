"""Convolution on the micro-kernels of arch/scalar/."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, Change, Tiling
from opq_embed.backend.conv.fast import FastConv, tiled_rows, weights_of
from opq_embed.backend.conv.strips import in_strips, strip_order, takes_strips
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import choose_decoder
from opq_embed.backend.weights.small_levels import CACHED_LAYERS, SmallLevels
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Constant, Function

HEADER = "arch/scalar/conv.h"
LONGEST_CHUNK = 255


class Input(IntEnum):
    SIGNED_BYTES = 0
    SPARSE_BYTES = 1
    HALVES = 2


class Ending(IntEnum):
    SHARED_SHORT = 0
    SHARED_LONG = 1
    OWN_INT8 = 2
    OWN_INT16 = 3


def _inputs(layer: Layer) -> list[Input]:
    """Past the first layer, a tensor that starts at zero comes from a ReLU, and about half of it is zero."""
    if layer.source.type == "int16":
        return [Input.HALVES]
    is_first = layer.node.name == next(iter(layer.lowering.weight_uses))
    return [Input.SIGNED_BYTES] + [Input.SPARSE_BYTES] * (layer.source.zero_point == -128 and not is_first)


@lru_cache(CACHED_LAYERS)
def _shared_chunks(
    weights: SmallLevels, is_unsigned: bool, strips: tuple[int, int] | None
) -> np.ndarray | None:
    """For each tile of eight rows, the longest runs of four columns whose sums fit 16 bits, then zeros.

    With signed inputs, |sum| <= 128 Σ|w|. With unsigned ones, it lies between 255 times the sum of the
    negative levels and 255 times that of the positive.
    """
    channels, columns = weights.codes.shape
    levels = (weights.levels * weights.gain_up).astype(np.int32)[weights.codes[tiled_rows(channels, 8)]]
    if strips:  # the window's size
        levels = levels[..., strip_order(strips, columns)]
    levels = np.pad(levels, ((0, 0), (0, 0), (0, -columns % 4)))
    sizes = (
        255 * np.hstack([np.maximum(levels, 0), np.maximum(-levels, 0)])
        if is_unsigned
        else 128 * np.abs(levels)
    )
    by_step = sizes.reshape(*sizes.shape[:2], -1, 4).sum(axis=3)
    if by_step.max() >= 2**15:
        return None
    tiles, steps = np.arange(len(by_step)), by_step.shape[2]
    chunks = np.zeros((len(tiles), steps + 1), np.int64)
    current, sums = np.zeros(len(tiles), np.int64), np.zeros(by_step.shape[:2], np.int64)
    for step in np.moveaxis(by_step, 2, 0):
        is_full = ((sums + step).max(axis=1) >= 2**15) | (chunks[tiles, current] == LONGEST_CHUNK)
        current += is_full
        sums = np.where(is_full[:, None], 0, sums) + step
        chunks[tiles, current] += 1
    return chunks[:, : current.max() + 2]


def offer_scalar_conv(layer: Layer) -> Offer | None:
    if (weights := weights_of(layer)) is None:
        return None
    inputs, steps = _inputs(layer), -(-layer.geometry.columns // 4)
    unshared = np.array([[*np.diff([*range(0, steps, LONGEST_CHUNK), steps]), 0]])
    convs = [_conv(layer, weights, inputs[-1], 4, unshared)]
    strips = layer.geometry.window.size if takes_strips(layer, convs[0].blocks.tiling) else None
    for input in inputs if layer.is_int8 else []:
        if (chunks := _shared_chunks(weights, input == Input.SPARSE_BYTES, strips)) is not None:
            convs.append(_conv(layer, weights, input, 8, chunks))
    conv = min(convs, key=lambda conv: conv.blocks.patch_cycles)
    return (in_strips(conv) if strips else conv).offer()


def _conv(layer: Layer, weights: SmallLevels, input: Input, rows: int, chunks: np.ndarray) -> FastConv:
    decoder, costs = choose_decoder(layer.node, layer.lowering), layer.lowering.core.costs
    if rows == 8:
        ending = Ending.SHARED_SHORT if weights.reach.max() < 2**20 else Ending.SHARED_LONG
    else:
        ending = Ending.OWN_INT8 if layer.target.type == "int8" else Ending.OWN_INT16
    words, is_sparse = costs["words"], input == Input.SPARSE_BYTES
    flushing = words["flush"] * (np.count_nonzero(chunks) / len(chunks) - 1) / rows
    tiling = Tiling(
        change=Change.UNSIGNED if is_sparse else Change.COPIED,
        rows=rows,
        pixels=4,
        column_step=4,
        tile_bytes=68 + 16 * round_up(layer.geometry.columns, 32 // rows),
        costs={
            "mac": words["sparse_column" if is_sparse else "column"] / rows,
            "output": words["output"] + words["patch"] / rows + flushing,
            "gather": words["gather"] * layer.source.dtype.itemsize,
        },
        decode_cycles=costs["decode"][decoder.mode.name.lower()] * (1 if rows == 8 else 1.5),
        table_bytes=decoder.table_bytes,
        fills_tiles=True,
    )
    has_levels = rows == 8 and decoder.table_bytes
    return FastConv(
        blocks=Blocks(layer, tiling),
        multiply=Function("opq_scalar_multiply", HEADER, (int(input), int(ending))),
        decode=Function("opq_scalar_decode", HEADER, (*decoder.variant, rows)),
        weights=weights,
        decoder=decoder,
        layout=decoder.layout(rows, (0,)),
        input_offset=128 * is_sparse,
        step_is_one=rows == 8,
        extra={
            **({"fill_table": Function("opq_fill_level_table", "weights/pairs.h")} if has_levels else {}),
            "chunks": Constant("chunks", chunks.astype(np.uint8).ravel()),
            "chunks_pitch": chunks.shape[1] if rows == 8 else 0,
        },
    )
