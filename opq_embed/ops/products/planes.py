"""Depthwise convolution with any window, through a padded plane: depthwise/driver.h and its kernels."""

import numpy as np

from opq_embed.graph import Node
from opq_embed.lowering import Lowering
from opq_embed.ops.products.general_conv import finish, output_fields
from opq_embed.ops.products.geometry import (
    Geometry,
    call_for_each_image,
    moved,
    padding_value,
    padding_word,
    slide_fields,
)
from opq_embed.ops.products.layout import round_up
from opq_embed.ops.products.small_levels import SmallLevels, levels_of, outputs_of
from opq_embed.ops.rows import decode_rows, lower_rows, packed_codes, rescale_rows
from opq_embed.packing import unpack
from opq_embed.program import SAME_START, Fields, Function
from opq_embed.twins import ELEMENT_TYPES, Memory, Step, twin

SMALL_PLANE_BYTES = 1536  # a plane may take this much, or half of its tensor if that is more
HELIUM_LANES = 8


def lower_planes(node: Node, lowering: Lowering, geometry: Geometry, weights: SmallLevels | None) -> None:
    """`weights` is None for the general kernels."""
    source, target = lowering.encoding(node.inputs[0]), lowering.encoding(node.outputs[0])
    window, lanes = geometry.window, 1
    tap_bytes = element_bytes = 4 if lowering.is_float else 2
    if weights is None:
        fields = {"rows": lower_rows(node, lowering, source, target), **output_fields(node, lowering)}
        if lowering.is_float:
            kernel = Function("opq_float_depthwise", "depthwise/floating.h")
        else:
            kernel = Function("opq_general_depthwise", "depthwise/general.h")
            fields["input_bytes"] = source.dtype.itemsize
    else:
        lanes = HELIUM_LANES if lowering.kernels == "helium" else 1
        padded = np.pad(weights.codes, ((0, -geometry.channels % lanes), (0, 0)))
        codes = packed_codes(padded.reshape(-1, lanes, window.taps).swapaxes(1, 2), weights.bits)
        fields = {"weights": weights.fields(codes, lanes, step_is_one=False)}
        if lanes > 1:
            kernel, element_bytes, tap_bytes = Function("opq_helium_depthwise", "helium/depthwise.h"), 16, 20
        else:
            kernel = Function("opq_planar_depthwise", "depthwise/planar.h")
            is_plain = window.stride[1] == window.dilation[1] == 1
            fields["filter"] = Function("opq_planar_filter", kernel.header, (int(is_plain),))

    out_height, out_width = geometry.output
    computed = round_up(out_width, 4) if lowering.is_float else out_width
    pitch = max(window.before[1] + geometry.width, (computed - 1) * window.stride[1] + window.span[1])
    allowed_rows = max(
        SMALL_PLANE_BYTES, lowering.nbytes(node.inputs[0]) // (8 if lowering.is_frugal else 2)
    ) // (pitch * element_bytes)
    bands = -(-out_height // max((allowed_rows - window.span[0]) // window.stride[0] + 1, 1))
    band_rows = -(-out_height // bands)
    plane_bytes = round_up(((band_rows - 1) * window.stride[0] + window.span[0]) * pitch * element_bytes, 4)
    scratch = lowering.scratch(plane_bytes + round_up(window.taps, 2) * tap_bytes)
    planes = {
        "input": None,
        "output": None,
        "plane": scratch,
        "taps": moved(scratch, plane_bytes),
        "channels": geometry.channels,
        "height": geometry.height,
        "width": geometry.width,
        "out_height": out_height,
        "out_width": out_width,
        "band_rows": band_rows,
        "pitch": pitch,
        "plane_bytes": plane_bytes,
        "padding": padding_word(source, None if lowering.is_float else "int16"),
        **geometry.window_fields(),
    }
    if bands == 1:
        lead = SAME_START if source.type == target.type else None
    else:
        # A band's output must end before its input starts, as later channels still read that.
        starts = np.maximum(geometry.starts(0)[::band_rows], 0) * geometry.width * source.dtype.itemsize
        ends = (
            np.minimum(np.arange(1, len(starts) + 1) * band_rows, out_height)
            * out_width
            * target.dtype.itemsize
        )
        lead = int((ends - starts).max()) * geometry.channels
    call_for_each_image(node, lowering, geometry, kernel, {"planes": planes, **fields}, lead)


def filtered(windows: np.ndarray, filters: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`start` plus each tap's product in turn, for filters [channels, taps]."""
    sums = np.broadcast_to(start, (*windows.shape[:3], len(filters))).copy()
    for tap, (y, x) in enumerate(np.ndindex(windows.shape[3:5])):
        sums += windows[:, :, :, y, x] * filters[:, tap]
    return sums


def _windows(planes: Fields, memory: Memory, type: str) -> np.ndarray:
    shape = planes["height"], planes["width"], planes["channels"]
    images = memory.view(planes["input"], type, int(np.prod(shape))).reshape(-1, *shape)
    padding = padding_value(planes["padding"], "float32" if type == "float32" else "int16")
    return slide_fields(planes, images, (planes["out_height"], planes["out_width"]), padding)


def _fast_depthwise(step: Step, memory: Memory, lanes: int) -> None:
    planes, weights = step.planes, step.weights
    channels, taps = planes["channels"], planes["window_height"] * planes["window_width"]
    codes = unpack(weights["codes"].values, weights["bits"], round_up(channels, lanes) * taps)
    filters = levels_of(weights, codes.reshape(-1, taps, lanes).swapaxes(1, 2).reshape(-1, taps)[:channels])
    sums = filtered(_windows(planes, memory, "int8"), filters, np.zeros(1, np.int64))
    memory.write(planes["output"], outputs_of(weights, sums))


@twin("opq_planar_depthwise")
def planar_depthwise(step: Step, memory: Memory) -> None:
    _fast_depthwise(step, memory, 1)


@twin("opq_helium_depthwise")
def helium_depthwise(step: Step, memory: Memory) -> None:
    _fast_depthwise(step, memory, HELIUM_LANES)


@twin("opq_general_depthwise")
def general_depthwise(step: Step, memory: Memory) -> None:
    windows = _windows(step.planes, memory, ELEMENT_TYPES[step.input_bytes])
    sums = filtered(windows, decode_rows(step.rows), np.zeros(1, np.int64))
    memory.write(step.planes["output"], finish(step, rescale_rows(step.rows, sums)))


@twin("opq_float_depthwise")
def float_depthwise(step: Step, memory: Memory) -> None:
    sums = filtered(
        _windows(step.planes, memory, "float32"), decode_rows(step.rows), step.rows["biases"].values
    )
    memory.write(step.planes["output"], finish(step, sums))
