"""Convolution for any weights: in float, or in fixed point with int8 or int16 tensors."""

import numpy as np

from opq_embed.arith import round_up, saturate
from opq_embed.graph import Node
from opq_embed.lowering import Lowering
from opq_embed.ops.products.blocks import Panel, Tiling, gather_patches, lower_blocks
from opq_embed.ops.products.geometry import Geometry, call_for_each_image
from opq_embed.ops.rows import apply_rows, lower_rows
from opq_embed.program import Fields, Function
from opq_embed.twins import Memory, Step, twin


def output_fields(node: Node, lowering: Lowering) -> Fields:
    """What the general kernels end with: a clamp in float, and a type to saturate to in fixed point."""
    if not lowering.is_float:
        return {"output_bytes": lowering.element_bytes(node.outputs[0])}
    low, high = lowering.limits(node.outputs[0])
    return {"low": float(low), "high": float(high)}


def finish(step: Step, values: np.ndarray) -> np.ndarray:
    """The twin of that ending."""
    if values.dtype == np.float32:
        low, high = np.float32(step.low), np.float32(step.high)
        return np.where(values < low, low, np.where(values > high, high, values))
    return saturate(values, step.output_bytes)


def lower_general_conv(node: Node, lowering: Lowering, geometry: Geometry) -> None:
    source, target = lowering.encoding(node.inputs[0]), lowering.encoding(node.outputs[0])
    rows = lower_rows(node, lowering, source, target)
    columns = rows["columns"]
    if lowering.is_float:
        kernel, is_coded = Function("opq_float_conv", "conv/floating.h"), rows["bits"] != 32
        pixels = 4 if geometry.pixels >= 4 else 1
        tiling = Tiling(Panel.ROWS, 4, pixels, 1, 4, 16 * columns * is_coded, 3.2, 16.0 * is_coded)
    else:
        kernel = Function("opq_general_conv", "conv/general.h")
        panel = Panel.WIDENED if source.type == "int8" else Panel.ROWS
        tiling = Tiling(panel, 2, 2, 2, 2, 4 * round_up(columns, 2), 2.0, 16.0)
    blocks = lower_blocks(node, lowering, geometry, tiling)
    fields = {"blocks": blocks.fields, "rows": rows, **output_fields(node, lowering)}
    call_for_each_image(node, lowering, geometry, kernel, fields, blocks.lead)


@twin("opq_float_conv")
@twin("opq_general_conv")
def general_conv(step: Step, memory: Memory) -> None:
    is_int8 = step.blocks["pack"].variant[-1] == Panel.WIDENED
    type = "int8" if is_int8 else "int16" if "multipliers" in step.rows else "float32"
    values = apply_rows(step.rows, gather_patches(step.blocks, memory, type))
    memory.write(step.blocks["output"], finish(step, values))
