"""int8 depthwise convolution with a 3x3 window, straight from the input: depthwise/rolling.h."""

import numpy as np

from opq_embed.backend.depthwise.levels import depthwise_levels, in_groups
from opq_embed.backend.depthwise.tiles import is_band, is_short_of_ram, window_sums
from opq_embed.backend.geometry import Geometry, call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import unpacked_codes
from opq_embed.backend.weights.small_levels import SmallLevels, levels_of, outputs_of
from opq_embed.ir.program import SAME_START, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin

HEADER = "depthwise/rolling.h"
LANES = 4  # are decoded together


def _pads_after(geometry: Geometry, axis: int) -> int:
    """The padding that the last window meets."""
    return max(int(geometry.starts(axis)[-1]) + 3 - (geometry.height, geometry.width)[axis], 0)


def _keeps(geometry: Geometry, along: int) -> bool:
    return geometry.window.stride[1 - along] == 1


def _runs_in_place(geometry: Geometry, along: int) -> bool:
    """Whether each output is written after the last load of the input that it replaces."""
    window, across, length = geometry.window, 1 - along, geometry.output[along]
    pixel = np.divmod(np.arange(min(geometry.pixels, geometry.height * geometry.width)), geometry.width)
    written = np.divmod(np.arange(len(pixel[0])), geometry.output[1])
    line = (pixel[across] + window.before[across] - _keeps(geometry, along)) // window.stride[across]
    place = np.maximum(-(-(pixel[along] + window.before[along] - 2) // window.stride[along]), 0)
    return bool(
        (line * length + np.minimum(place, length - 1) <= written[across] * length + written[along]).all()
    )


def rolling_axes(layer: Layer) -> list[int]:
    """Those that the window can roll along: if it can run in place along any, only those."""
    geometry, window = layer.geometry, layer.geometry.window
    if "rolling_depthwise" not in layer.lowering.core.costs or not layer.is_int8:
        return []
    after = [_pads_after(geometry, axis) for axis in (0, 1)]
    if window.size != (3, 3) or window.span != (3, 3) or max(*window.before, *after) > 1:
        return []
    axes = [axis for axis in (0, 1) if window.stride[axis] <= 2 and geometry.output[axis] > after[axis]]
    in_place = [axis for axis in axes if not is_band(layer) and _runs_in_place(geometry, axis)]
    return in_place or ([] if is_short_of_ram(layer) else axes)


def offer_rolling_depthwise(layer: Layer) -> Offer | None:
    if not (axes := rolling_axes(layer)) or (weights := depthwise_levels(layer)) is None:
        return None
    geometry, costs = layer.geometry, layer.lowering.core.costs["rolling_depthwise"]

    def cycles(axis: int) -> float:
        output = costs["output"] + geometry.window.stride[axis] * costs["step"]
        channel = costs["channel"] + geometry.output[1 - axis] * costs["line"] + geometry.pixels * output
        if _keeps(geometry, axis):
            channel += geometry.output[axis] * costs["padded" if geometry.window.before[1 - axis] else "kept"]
        return geometry.images * geometry.channels * channel

    along = min(axes, key=cycles)
    return Offer(cycles(along), lambda: _lower(layer, weights, along))


def _lower(layer: Layer, weights: SmallLevels, along: int) -> None:
    geometry, window, across, channels = (
        layer.geometry,
        layer.geometry.window,
        1 - along,
        layer.geometry.channels,
    )
    in_steps, out_steps = (geometry.width * channels, channels), (geometry.output[1] * channels, channels)
    codes = weights.codes.reshape(-1, 3, 3).swapaxes(1, 1 + along).reshape(-1, 9)
    keeps, loads = _keeps(geometry, along), int(geometry.starts(along)[-1]) + 3 - _pads_after(geometry, along)
    fields = {
        "weights": weights.fields(in_groups(codes, LANES), None, tile_rows=1, step_is_one=False),
        "geometry": Implied(geometry),
        "axis": Implied(along),
        "input": None,
        "output": None,
        "kept": layer.lowering.scratch(loads * keeps),
        "channels": channels,
        "middle": (1 - window.before[across]) * in_steps[across],
        "along": in_steps[along],
        "across": in_steps[across],
        "out_along": out_steps[along],
        "in_line": in_steps[across] * window.stride[across],
        "out_line": out_steps[across],
        "lines": geometry.output[across],
        "line_bytes": (geometry.output[along] - _pads_after(geometry, along)) * out_steps[along],
        "kept_bytes": loads * keeps,
        "pads_first": window.before[across],
        "pads_last": _pads_after(geometry, across),
        "pads_start": window.before[along],
        "pads_end": _pads_after(geometry, along),
        "padding": layer.source.zero_point,
    }
    kernel = Function("opq_rolling_depthwise", HEADER, (window.stride[along], int(keeps)))
    lead = SAME_START if _runs_in_place(geometry, along) else None
    call_for_each_image(layer.node, layer.lowering, geometry, kernel, fields, lead)


@twin("opq_rolling_depthwise")
def rolling_depthwise(step: Step, memory: Memory, stride: int, keeps: int) -> None:
    geometry = step.geometry.value
    shape = geometry.height, geometry.width, step.channels
    images = memory.view(step.input, "int8", int(np.prod(shape))).reshape(-1, *shape)
    codes = unpacked_codes(step.weights, step.channels, 9).reshape(-1, 3, 3).swapaxes(1, 1 + step.axis.value)
    filters = levels_of(step.weights, codes.reshape(-1, 9))
    sums = window_sums(geometry.window.slide(images, step.padding), filters)
    memory.write(step.output, outputs_of(step.weights, sums))
