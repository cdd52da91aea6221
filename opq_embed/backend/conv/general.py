"""Convolution for any weights: in float, or in fixed point with int8 or int16 tensors."""

import numpy as np

from opq_embed.backend.conv.blocks import Blocks, Change, Tiling, gather_patches
from opq_embed.backend.geometry import call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import apply_rows, lower_rows
from opq_embed.ir.arith import round_up, saturate
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function
from opq_embed.ir.twins import Memory, Step, twin


def output_fields(node: Node, lowering: Lowering) -> Fields:
    """What the general kernels end with: a clamp in float, and a type to saturate to in fixed point."""
    if not lowering.is_float:
        return {"output_bytes": lowering.element_bytes(node.outputs[0])}
    low, high = lowering.take_clamp(node.outputs[0])
    return {"low": float(low), "high": float(high)}


def finish(step: Step, values: np.ndarray) -> np.ndarray:
    """The twin of that ending."""
    if values.dtype == np.float32:
        low, high = np.float32(step.low), np.float32(step.high)
        return np.where(values < low, low, np.where(values > high, high, values))
    return saturate(values, step.output_bytes)


def offer_float_conv(layer: Layer) -> Offer:
    geometry, costs = layer.geometry, layer.lowering.core.costs["float_conv"]
    is_coded = layer.node.name in layer.lowering.plan.weights
    tiling = Tiling(
        rows=4,
        pixels=4 if geometry.pixels >= 4 else 1,
        column_step=1,
        tile_bytes=16 * geometry.columns * is_coded,
        costs=costs,
        decode_cycles=costs["decode"] * is_coded,
    )
    return _offer(layer, Function("opq_float_conv", "conv/floating.h"), tiling)


def offer_general_conv(layer: Layer) -> Offer:
    costs = layer.lowering.core.costs["general_conv"]
    tiling = Tiling(
        change=Change.WIDENED if layer.source.type == "int8" else Change.COPIED,
        rows=2,
        pixels=2,
        column_step=4,
        tile_bytes=4 * round_up(layer.geometry.columns, 4),
        costs=costs,
        decode_cycles=costs["decode"],
    )
    return _offer(layer, Function("opq_general_conv", "conv/general.h"), tiling)


def _offer(layer: Layer, kernel: Function, tiling: Tiling) -> Offer:
    node, lowering, geometry = layer.node, layer.lowering, layer.geometry
    cut = Blocks(layer, tiling)

    def lower() -> None:
        rows = lower_rows(node, lowering, layer.source, layer.target)
        blocks = cut.lower()
        fields = {"blocks": blocks.fields, "rows": rows, **output_fields(node, lowering)}
        call_for_each_image(node, lowering, geometry, kernel, fields, blocks.lead)

    return Offer(cut.choices[-1].cycles, lower, cut.trades)


@twin("opq_float_conv")
@twin("opq_general_conv")
def general_conv(step: Step, memory: Memory) -> None:
    values = apply_rows(step.rows, gather_patches(step.blocks, memory))
    memory.write(step.blocks["output"], finish(step, values))
