"""Depthwise convolution in float, and in fixed point with any weights: depthwise/floating.h and general.h."""

from opq_embed.backend.conv.general import finish, output_fields
from opq_embed.backend.depthwise.tiles import Shape, Tiling, best_tiling, filtered, lower_tiles
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import decode_rows, lower_rows, rescale_rows
from opq_embed.ir.program import Function
from opq_embed.ir.twins import Memory, Step, twin


def offer_general_depthwise(layer: Layer) -> Offer:
    return _offer(
        layer, "general_depthwise", Function("opq_general_depthwise", "depthwise/general.h"), block=1
    )


def offer_float_depthwise(layer: Layer) -> Offer:
    return _offer(layer, "float_depthwise", Function("opq_float_depthwise", "depthwise/floating.h"), block=4)


def _offer(layer: Layer, name: str, kernel: Function, block: int) -> Offer:
    node, lowering, geometry = layer.node, layer.lowering, layer.geometry
    costs, taps = lowering.core.costs[name], geometry.window.taps

    def cycles(tiling: Tiling) -> float:
        work = taps * (tiling.blocks * block * costs["mac"] + tiling.decodes * costs["decode"])
        work += tiling.counts[0] * tiling.counts[1] * costs["tile"] + tiling.slid_bytes
        return (
            geometry.images
            * geometry.channels
            * (work + tiling.loaded(0) * tiling.loaded(1) * costs["pixel"])
        )

    tiling, time = best_tiling(layer, Shape(pixel_bytes=4, block=block), cycles)

    def lower() -> None:
        fields = {
            "rows": lower_rows(node, lowering, layer.source, layer.target),
            **output_fields(node, lowering),
        }
        padding = layer.source.zero_point % 2**32
        lower_tiles(layer, tiling, kernel, fields, taps_bytes=4 * taps, padding=padding)

    return Offer(time, lower)


@twin("opq_general_depthwise")
def general_depthwise(step: Step, memory: Memory) -> None:
    sums = filtered(step.planes, memory, decode_rows(step.rows))
    memory.write(step.planes["output"], finish(step, rescale_rows(step.rows, sums)))


@twin("opq_float_depthwise")
def float_depthwise(step: Step, memory: Memory) -> None:
    sums = filtered(step.planes, memory, decode_rows(step.rows), step.rows["biases"].values)
    memory.write(step.planes["output"], finish(step, sums))
