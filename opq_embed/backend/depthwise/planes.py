"""Depthwise convolution with any window, through a padded plane: depthwise/driver.h and its kernels."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from opq_embed.backend.conv.general import finish, output_fields
from opq_embed.backend.geometry import (
    Geometry,
    call_for_each_image,
    padding_value,
    padding_word,
    slide_fields,
)
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.decoding import Decoder, Mode, is_linear
from opq_embed.backend.weights.rows import decode_rows, lower_rows, rescale_rows, unpacked_codes
from opq_embed.backend.weights.small_levels import (
    SmallLevels,
    laid_out_codes,
    levels_of,
    outputs_of,
    small_levels,
)
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import SAME_START, Constant, Fields, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin

SMALL_PLANE_BYTES = 1536  # a plane may take this much, or a share of its tensor if that is more
HELIUM_LANES = 8


@dataclass(frozen=True)
class Filter:
    """A kernel, and what it needs of the driver."""

    kernel: Function
    fields: Fields
    _: KW_ONLY
    element_bytes: int  # in the plane
    taps_bytes: int
    outputs: int  # computed together
    taps_together: int = 1


def depthwise_levels(layer: Layer) -> SmallLevels | None:
    # Helium holds an int8 layer's levels in int8, and every family must give the same bits.
    weights, limit = layer.lowering.plan.weights[layer.node.name], 127 if layer.is_int8 else 32767
    return small_levels(weights, layer.source, layer.target, limit=limit)


def offer_planar_depthwise(layer: Layer) -> Offer | None:
    if (weights := depthwise_levels(layer)) is None:
        return None
    return Offer(layer.cycles("planar_depthwise"), lambda: _lower(layer, _planar(layer, weights)))


def offer_helium_depthwise(layer: Layer) -> Offer | None:
    if not layer.is_int8 or (weights := depthwise_levels(layer)) is None:
        return None
    return Offer(layer.cycles("helium_depthwise"), lambda: _lower(layer, _helium(weights)))


def offer_general_depthwise(layer: Layer) -> Offer:
    return Offer(layer.cycles("general_depthwise"), lambda: _lower(layer, _general(layer)))


def offer_float_depthwise(layer: Layer) -> Offer:
    return Offer(layer.cycles("float_depthwise"), lambda: _lower(layer, _floating(layer)))


def _lower(layer: Layer, chosen: Filter) -> None:
    node, lowering, geometry = layer.node, layer.lowering, layer.geometry
    window, (out_height, out_width) = geometry.window, geometry.output
    last_start = (round_up(out_width, chosen.outputs) - 1) * window.stride[1]
    pitch = max(
        window.before[1] + geometry.width, last_start + round_up(window.span[1], chosen.taps_together)
    )
    row_bytes = pitch * chosen.element_bytes
    allowed = max(
        SMALL_PLANE_BYTES, lowering.nbytes(node.inputs[0]) // (8 if lowering.is_short_of_ram else 2)
    )
    bands = -(-out_height // max((allowed // row_bytes - window.span[0]) // window.stride[0] + 1, 1))
    band_rows = -(-out_height // bands)
    plane_bytes = round_up(((band_rows - 1) * window.stride[0] + window.span[0]) * row_bytes, 4)
    down, across = np.ogrid[: window.size[0], : window.size[1] : chosen.taps_together]
    offsets = down * window.dilation[0] * row_bytes + across * window.dilation[1] * chosen.element_bytes
    scratch, source = lowering.scratch(plane_bytes + chosen.taps_bytes), lowering.encoding(node.inputs[0])
    planes = {
        "offsets": Constant("offsets", np.append(offsets, 0).astype(np.uint32)),
        "type": Implied(source.type),
        "input": None,
        "output": None,
        "plane": scratch,
        "taps": scratch.moved(plane_bytes),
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
    lead = _lead(geometry, band_rows, source.dtype.itemsize, layer.target.dtype.itemsize)
    call_for_each_image(node, lowering, geometry, chosen.kernel, {"planes": planes, **chosen.fields}, lead)


def _lead(geometry: Geometry, band_rows: int, input_bytes: int, output_bytes: int) -> int | None:
    out_height, out_width = geometry.output
    if band_rows == out_height:
        return SAME_START if input_bytes == output_bytes else None
    # A band's output must end before its input starts, as later channels still read that.
    starts = np.maximum(geometry.starts(0)[::band_rows], 0) * geometry.width * input_bytes
    ends = np.minimum(np.arange(1, len(starts) + 1) * band_rows, out_height) * out_width * output_bytes
    return int((ends - starts).max()) * geometry.channels


def _row_fields(layer: Layer) -> Fields:
    rows = lower_rows(layer.node, layer.lowering, layer.source, layer.target)
    return {"rows": rows, **output_fields(layer.node, layer.lowering)}


def _floating(layer: Layer) -> Filter:
    kernel, taps = Function("opq_float_depthwise", "depthwise/floating.h"), layer.geometry.window.taps
    return Filter(kernel, _row_fields(layer), element_bytes=4, taps_bytes=4 * taps, outputs=4)


def _general(layer: Layer) -> Filter:
    kernel, taps = Function("opq_general_depthwise", "depthwise/general.h"), layer.geometry.window.taps
    fields = _row_fields(layer) | {"input_bytes": layer.source.dtype.itemsize}
    return Filter(kernel, fields, element_bytes=2, taps_bytes=2 * taps + 2, outputs=1)


def _planar(layer: Layer, weights: SmallLevels) -> Filter:
    sizes = layer.source.dtype.itemsize, layer.target.dtype.itemsize
    window, kernel = layer.geometry.window, Function("opq_planar_depthwise", "depthwise/planar.h")
    in_pairs = layer.lowering.core.family != "scalar" and window.span[1] == window.size[1]
    fields = {
        "weights": weights.fields(weights.codes, None, tile_rows=1, step_is_one=False),
        "load": Function("opq_planar_load", kernel.header, (sizes[0],)),
        "output_bytes": sizes[1],
        "taps_pitch": round_up(window.size[1], 1 + in_pairs),
        "filter_row": Function(
            "opq_planar_row", kernel.header, (int(in_pairs), int(window.stride[1] == 1), sizes[1])
        ),
    }
    taps_bytes = 2 * (window.taps + window.size[0] + 4)
    return Filter(
        kernel, fields, element_bytes=2, taps_bytes=taps_bytes, outputs=4, taps_together=1 + in_pairs
    )


def _helium(weights: SmallLevels) -> Filter:
    padded = np.pad(weights.codes, ((0, -len(weights.codes) % HELIUM_LANES), (0, 0)))
    sequence = padded.reshape(-1, HELIUM_LANES, padded.shape[1]).swapaxes(1, 2).reshape(1, -1)
    decoder = Decoder(weights.bits, Mode.LINEAR if is_linear(weights.levels) else Mode.ANY, is_helium=True)
    layout = decoder.layout(1)
    fields = {
        "weights": weights.fields(sequence, layout, tile_rows=HELIUM_LANES, step_is_one=True),
        "unpack": Function("opq_helium_unpack", "arch/helium/codes.h", decoder.variant),
    }
    kernel = Function("opq_helium_depthwise", "arch/helium/depthwise.h")
    return Filter(
        kernel,
        fields,
        element_bytes=2 * HELIUM_LANES,
        taps_bytes=round_up(sequence.size, layout.block),
        outputs=2,
    )


def filtered(windows: np.ndarray, filters: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """`start`, or an integer zero, plus each tap's product in turn, for filters [channels, taps]."""
    start = np.zeros(1, np.int64) if start is None else start
    sums = np.broadcast_to(start, (*windows.shape[:3], len(filters))).copy()
    for tap, (y, x) in enumerate(np.ndindex(windows.shape[3:5])):
        sums += windows[:, :, :, y, x] * filters[:, tap]
    return sums


def _windows(planes: Fields, memory: Memory) -> np.ndarray:
    type = planes["type"].value
    shape = planes["height"], planes["width"], planes["channels"]
    images = memory.view(planes["input"], type, int(np.prod(shape))).reshape(-1, *shape)
    padding = padding_value(planes["padding"], "float32" if type == "float32" else "int16")
    return slide_fields(planes, images, (planes["out_height"], planes["out_width"]), padding)


def _taps(planes: Fields) -> int:
    return planes["window_height"] * planes["window_width"]


def _fast_depthwise(step: Step, memory: Memory, codes: np.ndarray, output_bytes: int = 1) -> None:
    sums = filtered(_windows(step.planes, memory), levels_of(step.weights, codes))
    memory.write(step.planes["output"], outputs_of(step.weights, sums, output_bytes))


@twin("opq_planar_depthwise")
def planar_depthwise(step: Step, memory: Memory) -> None:
    codes = unpacked_codes(step.weights, step.planes["channels"], _taps(step.planes))
    _fast_depthwise(step, memory, codes, step.output_bytes)


@twin("opq_helium_depthwise")
def helium_depthwise(step: Step, memory: Memory) -> None:
    weights, channels, taps = step.weights, step.planes["channels"], _taps(step.planes)
    sequence = laid_out_codes(weights)
    groups = sequence[0, : round_up(channels, HELIUM_LANES) * taps].reshape(-1, taps, HELIUM_LANES)
    _fast_depthwise(step, memory, groups.swapaxes(1, 2).reshape(-1, taps)[:channels])


@twin("opq_general_depthwise")
def general_depthwise(step: Step, memory: Memory) -> None:
    sums = filtered(_windows(step.planes, memory), decode_rows(step.rows))
    memory.write(step.planes["output"], finish(step, rescale_rows(step.rows, sums)))


@twin("opq_float_depthwise")
def float_depthwise(step: Step, memory: Memory) -> None:
    windows = _windows(step.planes, memory)
    sums = filtered(windows, decode_rows(step.rows), step.rows["biases"].values)
    memory.write(step.planes["output"], finish(step, sums))
