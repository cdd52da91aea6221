"""int8 depthwise convolution with a 3x3 window: the lowering and twin of depthwise/rolling.h."""

import numpy as np

from opq_embed.graph import Node
from opq_embed.lowering import Lowering
from opq_embed.ops.products.geometry import Geometry, call_for_each_image
from opq_embed.ops.products.planes import filtered
from opq_embed.ops.products.small_levels import SmallLevels, levels_of, outputs_of
from opq_embed.ops.rows import packed_codes
from opq_embed.packing import unpack
from opq_embed.program import Function
from opq_embed.twins import Memory, Step, twin
from opq_embed.window import Window

HEADER = "depthwise/rolling.h"


def lower_rolling(node: Node, lowering: Lowering, geometry: Geometry, weights: SmallLevels) -> bool:
    """Add the calls, unless the window or the image does not suit. It needs no scratch, but cannot run in place."""
    window, extents, channels = geometry.window, (geometry.height, geometry.width), geometry.channels
    if window.size != (3, 3) or window.span != (3, 3) or max(window.stride) > 2 or max(window.before) > 1:
        return False
    pads_after = [int(geometry.starts(axis)[-1]) + 3 - extents[axis] for axis in (0, 1)]
    inner = [geometry.output[axis] - window.before[axis] - (pads_after[axis] > 0) for axis in (0, 1)]
    if max(pads_after) > 1 or min(inner) < 1:
        return False
    along, across = (0, 1) if geometry.output[0] > geometry.output[1] else (1, 0)
    in_steps, out_steps = (geometry.width * channels, channels), (geometry.output[1] * channels, channels)
    codes = weights.codes.reshape(-1, 3, 3).transpose(0, 1 + along, 1 + across)
    fields = {
        "weights": weights.fields(packed_codes(codes, weights.bits), 1, step_is_one=False),
        "roll": Function("opq_roll", HEADER, (window.stride[along],)),
        "input": None,
        "output": None,
        "channels": channels,
        "in_along": in_steps[along],
        "in_across": in_steps[across],
        "out_along": out_steps[along],
        "out_across": out_steps[across],
        "inner_lines": inner[across],
        "length": inner[along] + window.before[along],
        "last_line": (extents[across] - 3) * in_steps[across],
        "padding": lowering.encoding(node.inputs[0]).zero_point,
        "stride_across": window.stride[across],
        "pads_start": window.before[along],
        "pads_end": int(pads_after[along] > 0),
        "pads_first_line": window.before[across],
        "pads_last_line": int(pads_after[across] > 0),
    }
    call_for_each_image(node, lowering, geometry, Function("opq_rolling_depthwise", HEADER), fields, None)
    return True


@twin("opq_rolling_depthwise")
def rolling_depthwise(step: Step, memory: Memory) -> None:
    before, after = (step.pads_start, step.pads_first_line), (step.pads_end, step.pads_last_line)
    window = Window((3, 3), (step.roll.variant[0], step.stride_across), (1, 1), before, after)
    outputs = step.length + after[0], before[1] + step.inner_lines + after[1]
    inputs = [(outputs[axis] - 1) * window.stride[axis] + 3 - before[axis] - after[axis] for axis in (0, 1)]

    def positions(extents: list[int] | tuple[int, int], along: int, across: int) -> np.ndarray:
        down, sideways, channel = np.ogrid[: extents[0], : extents[1], : step.channels]
        return down * along + sideways * across + channel

    images = memory.view(step.input, "int8")[:, positions(inputs, step.in_along, step.in_across)]
    codes = unpack(step.weights["codes"].values, step.weights["bits"], 9 * step.channels)
    filters = levels_of(step.weights, codes.reshape(-1, 9))
    sums = filtered(window.slide(images, step.padding), filters, np.zeros(1, np.int64))
    output = memory.view(step.output, "int8")
    output[:, positions(outputs, step.out_along, step.out_across)] = outputs_of(step.weights, sums)
