"""int8 depthwise convolution with a 3x3 window: the lowering and twin of depthwise/rolling.h."""

import numpy as np

from opq_embed.backend.depthwise.planes import depthwise_levels, filtered
from opq_embed.backend.geometry import Geometry, call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import unpacked_codes
from opq_embed.backend.weights.small_levels import SmallLevels, levels_of, outputs_of
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Function, Implied
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ir.window import Window

HEADER = "depthwise/rolling.h"


def offer_rolling_depthwise(layer: Layer) -> Offer | None:
    """It needs no scratch, but cannot run in place."""
    geometry, window = layer.geometry, layer.geometry.window
    if not layer.is_int8 or layer.lowering.is_short_of_ram:
        return None
    if window.size != (3, 3) or window.span != (3, 3) or max(window.stride) > 2 or max(window.before) > 1:
        return None
    pads_after, inner = _borders(geometry)
    if max(pads_after) > 1 or min(inner) < 1 or max(geometry.output) > 65535:
        return None
    if (weights := depthwise_levels(layer)) is None:
        return None
    return Offer(
        layer.cycles("rolling_depthwise"), lambda: _lower(layer.node, layer.lowering, geometry, weights)
    )


def _borders(geometry: Geometry) -> tuple[list[int], list[int]]:
    """For each axis: the padding that the last window meets, and the outputs that meet none."""
    extents, before = (geometry.height, geometry.width), geometry.window.before
    pads_after = [int(geometry.starts(axis)[-1]) + 3 - extents[axis] for axis in (0, 1)]
    return pads_after, [geometry.output[axis] - before[axis] - (pads_after[axis] > 0) for axis in (0, 1)]


def _lower(node: Node, lowering: Lowering, geometry: Geometry, weights: SmallLevels) -> None:
    window, extents, channels = geometry.window, (geometry.height, geometry.width), geometry.channels
    pads_after, inner = _borders(geometry)
    along, across = (0, 1) if geometry.output[0] > geometry.output[1] else (1, 0)
    in_steps, out_steps = (geometry.width * channels, channels), (geometry.output[1] * channels, channels)
    codes = weights.codes.reshape(-1, 3, 3).transpose(0, 1 + along, 1 + across)
    sides = [
        (0, window.before[across]),
        (window.before[across] * (window.stride[across] - 1), inner[across]),
        (extents[across] - 3, int(pads_after[across] > 0)),
    ]
    fields = {
        "weights": weights.fields(codes, None, tile_rows=1, step_is_one=False),
        "roll": Function("opq_roll", HEADER, (window.stride[along],)),
        "stride": Implied((window.stride[along], window.stride[across])),
        "input": None,
        "output": None,
        "channels": channels,
        "shape": {
            "along": in_steps[along],
            "across": in_steps[across],
            "out_along": out_steps[along],
            "in_line": in_steps[across] * window.stride[across],
            "out_line": out_steps[across],
            "length": inner[along] + window.before[along],
            "pads_start": window.before[along],
            "pads_end": int(pads_after[along] > 0),
        },
        "sides": [{"input": start * in_steps[across], "count": count} for start, count in sides],
        "padding": lowering.encoding(node.inputs[0]).zero_point,
    }
    call_for_each_image(node, lowering, geometry, Function("opq_rolling_depthwise", HEADER), fields, None)


@twin("opq_rolling_depthwise")
def rolling_depthwise(step: Step, memory: Memory) -> None:
    shape, counts = Step(**step.shape), [side["count"] for side in step.sides]
    before, after = (shape.pads_start, counts[0]), (shape.pads_end, counts[2])
    window = Window((3, 3), step.stride.value, before=before, after=after)
    outputs = shape.length + shape.pads_end, sum(counts)
    inputs = [(outputs[axis] - 1) * window.stride[axis] + 3 - before[axis] - after[axis] for axis in (0, 1)]

    def positions(extents: list[int] | tuple[int, int], along: int, across: int) -> np.ndarray:
        down, sideways, channel = np.ogrid[: extents[0], : extents[1], : step.channels]
        return down * along + sideways * across + channel

    images = memory.view(step.input, "int8")[:, positions(inputs, shape.along, shape.across)]
    filters = levels_of(step.weights, unpacked_codes(step.weights, step.channels, 9))
    sums = filtered(window.slide(images, step.padding), filters)
    output = memory.view(step.output, "int8")
    output[:, positions(outputs, shape.out_along, shape.out_line)] = outputs_of(step.weights, sums)
