"""Depthwise convolution with small levels: depthwise/pairs.h and arch/helium/depthwise.h."""

from dataclasses import replace

import numpy as np

from opq_embed.backend.depthwise.levels import depthwise_levels, in_groups
from opq_embed.backend.depthwise.tiles import Tiling, filtered, lower_tiles
from opq_embed.backend.depthwise.variants import Variant, choose_variant, is_spread, needs_plane
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder, Mode, is_linear
from opq_embed.backend.weights.rows import unpacked_codes
from opq_embed.backend.weights.small_levels import SmallLevels, laid_out_codes, levels_of, outputs_of
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import Function
from opq_embed.ir.twins import Memory, Step, twin

PAIR_LANES, HELIUM_LANES = 4, 8


def offer_fast_depthwise(layer: Layer) -> Offer | None:
    if not needs_plane(layer) or (weights := depthwise_levels(layer)) is None:
        return None
    variant, tiling, cycles = choose_variant(layer, weights)
    lower = _lower_helium if layer.lowering.core.family == "helium" else _lower_pairs
    return Offer(cycles, lambda: lower(layer, weights, variant, tiling))


def _lower_pairs(layer: Layer, weights: SmallLevels, variant: Variant, tiling: Tiling) -> None:
    height, size = layer.geometry.window.size
    spare = -size % variant.width
    rows = np.pad(weights.codes.reshape(-1, height, size), ((0, 0), (0, 0), (0, spare)))
    codes = in_groups(rows.reshape(len(rows), -1), PAIR_LANES)
    fields = {
        "weights": weights.fields(codes, None, tile_rows=PAIR_LANES, step_is_one=False),
        "load": Function(
            "opq_load_pairs",
            "depthwise/pair_plane.h",
            (layer.source.dtype.itemsize, variant.narrow, int(is_spread(layer))),
        ),
        "filter": Function("opq_filter_pairs", "depthwise/pair_filter.h", tuple(variant)),
        "slots": codes.shape[1],
        "row_taps": size,
        "row_spare": spare,
        "is_narrow": variant.narrow,
        "is_spread": int(is_spread(layer)),
    }
    padding = layer.source.zero_point * 65537 % 2**32 if variant.narrow else None
    kernel = Function("opq_pair_depthwise", "depthwise/pairs.h")
    lower_tiles(layer, tiling, kernel, fields, taps_bytes=4 * PAIR_LANES * codes.shape[1], padding=padding)


def _lower_helium(layer: Layer, weights: SmallLevels, variant: Variant, tiling: Tiling) -> None:
    decoder = Decoder(weights.bits, Mode.LINEAR if is_linear(weights.levels) else Mode.ANY, is_helium=True)
    layout, taps = decoder.layout(1), layer.geometry.window.taps
    sequence = in_groups(weights.codes, HELIUM_LANES).reshape(-1, HELIUM_LANES, taps).swapaxes(1, 2).ravel()
    blocks = np.pad(sequence, (0, -len(sequence) % layout.block)).reshape(-1, layout.block)
    fields = {
        "weights": replace(weights, gain_up=1).fields(
            blocks, layout, tile_rows=HELIUM_LANES, step_is_one=True
        ),
        "unpack": Function("opq_helium_unpack", "arch/helium/codes.h", decoder.variant),
        "filter": Function("opq_helium_filter", "arch/helium/depthwise_filter.h", tuple(variant)),
        "slots": taps,
        "gain_up": weights.gain_up,
        "is_narrow": variant.narrow,
    }
    kernel, widened = Function("opq_helium_depthwise", "arch/helium/depthwise.h"), 2 * HELIUM_LANES * taps
    lower_tiles(layer, tiling, kernel, fields, taps_bytes=widened + layout.block, parts={"block": widened})


def _write_outputs(step: Step, memory: Memory, filters: np.ndarray) -> None:
    sums = filtered(step.planes, memory, filters[: step.planes["channels"]])
    memory.write(step.planes["output"], outputs_of(step.weights, sums, step.planes["output_bytes"]))


@twin("opq_pair_depthwise")
def pair_depthwise(step: Step, memory: Memory) -> None:
    rows = unpacked_codes(step.weights, step.planes["channels"], step.slots).reshape(
        -1, step.row_taps + step.row_spare
    )
    _write_outputs(
        step, memory, levels_of(step.weights, rows[:, : step.row_taps].reshape(step.planes["channels"], -1))
    )


@twin("opq_helium_depthwise")
def helium_depthwise(step: Step, memory: Memory) -> None:
    count = round_up(step.planes["channels"], HELIUM_LANES) * step.slots
    groups = laid_out_codes(step.weights).ravel()[:count].reshape(-1, step.slots, HELIUM_LANES)
    _write_outputs(
        step, memory, levels_of(step.weights, groups.swapaxes(1, 2).reshape(-1, step.slots)) * step.gain_up
    )
