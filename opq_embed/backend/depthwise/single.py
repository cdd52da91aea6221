"""Depthwise convolution with one output pixel: the lowering and twin of depthwise/single.h."""

from dataclasses import replace

from opq_embed.backend.depthwise.levels import depthwise_levels, in_groups
from opq_embed.backend.geometry import call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import unpacked_codes
from opq_embed.backend.weights.small_levels import levels_of, outputs_of
from opq_embed.ir.program import SAME_START, Function
from opq_embed.ir.twins import Memory, Step, twin

LANES = 4


def is_single(layer: Layer) -> bool:
    return "single_depthwise" in layer.lowering.core.costs and replace(layer.geometry, images=1).is_one_vector


def offer_single_depthwise(layer: Layer) -> Offer | None:
    if not is_single(layer) or (weights := depthwise_levels(layer)) is None:
        return None
    geometry, costs = layer.geometry, layer.lowering.core.costs["single_depthwise"]
    sizes, taps = (layer.source.dtype.itemsize, layer.target.dtype.itemsize), geometry.window.taps

    def lower() -> None:
        groups = in_groups(weights.codes, LANES).reshape(-1, LANES, taps)
        fields = {
            "weights": weights.fields(groups.swapaxes(1, 2), None, tile_rows=1, step_is_one=False),
            "input": None,
            "output": None,
            "channels": geometry.channels,
            "taps": taps,
        }
        kernel, lead = (
            Function("opq_single_depthwise", "depthwise/single.h", sizes),
            SAME_START if sizes[0] == sizes[1] else None,
        )
        call_for_each_image(layer.node, layer.lowering, geometry, kernel, fields, lead)

    return Offer(geometry.images * geometry.channels * (taps * costs["mac"] + costs["channel"]), lower)


@twin("opq_single_depthwise")
def single_depthwise(step: Step, memory: Memory, input_bytes: int, output_bytes: int) -> None:
    groups = unpacked_codes(step.weights, -(-step.channels // LANES), step.taps * LANES)
    codes = groups.reshape(-1, step.taps, LANES).swapaxes(0, 1).reshape(step.taps, -1)[:, : step.channels]
    values = memory.view(step.input, f"int{8 * input_bytes}", codes.size).reshape(-1, *codes.shape)
    sums = (values * levels_of(step.weights, codes)).sum(axis=1)
    memory.write(step.output, outputs_of(step.weights, sums, output_bytes))
