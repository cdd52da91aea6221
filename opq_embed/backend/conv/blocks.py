"""How a convolution is cut into blocks of pixels: the lowering and twin of conv/driver.h."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from opq_embed.backend.geometry import Geometry, padding_value, padding_word, slide_fields
from opq_embed.ir.arith import round_up
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function, Implied, Place
from opq_embed.ir.twins import Memory
from opq_embed.ir.window import Window

MOST_BLOCK_PIXELS = 512
# Take the least scratch that is within this much of the fastest: before the arena is planned, and after.
MODEST_SLOWDOWN, ROOMY_SLOWDOWN = 1.25, 1.005


class Shape(IntEnum):
    POINTWISE = 0
    WINDOWED = 1
    DILATED = 2


class Form(IntEnum):
    BYTES = 0
    WORDS = 1
    PAIRED = 2


class Panel(IntEnum):
    ROWS = 0
    PAIRS = 1
    WIDENED = 2
    WINOGRAD = 3  # a pixel of the driver is then two neighbouring outputs


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """What a micro-kernel needs, and roughly what it costs in cycles."""

    panel: Panel
    rows: int  # output channels that are computed together
    pixels: int  # and pixels
    column_step: int  # a patch is padded to a multiple of this
    value_bytes: int  # of an input in the panel
    tile_bytes: int  # of the decoded weights of `rows` channels
    mac_cycles: float
    decode_cycles: float  # for each weight
    table_bytes: int = 0
    spills: bool = False  # a last, partial tile writes all its rows, so it needs a buffer to write them to
    overread: int = 0  # bytes read past the last tile

    def cycles(self, geometry: Geometry, channels: int) -> float:
        """For a whole layer, if its weights are decoded once."""
        weights = channels * geometry.columns
        pixels = round_up(geometry.pixels, self.pixels)
        return geometry.images * weights * (pixels * self.mac_cycles + self.decode_cycles)


@dataclass(frozen=True)
class Blocks:
    fields: Fields  # an opq_blocks_t
    table: Place
    bounce: Place
    lead: int


def lower_blocks(node: Node, lowering: Lowering, geometry: Geometry, tiling: Tiling) -> Blocks:
    source, channels = lowering.encoding(node.inputs[0]), lowering.shape(node.outputs[0])[-1]
    window, size = geometry.window, source.dtype.itemsize
    columns = geometry.columns
    padded = round_up(columns, tiling.column_step)
    pitch, depth, tiles = padded * tiling.value_bytes, geometry.channels * size, -(-channels // tiling.rows)
    form = Form.BYTES if depth % 4 else Form.PAIRED if tiling.panel == Panel.PAIRS else Form.WORDS
    row_bytes = padded + 4 if tiling.panel == Panel.PAIRS and form == Form.BYTES else 0  # below the panel
    pack = Function("opq_pack", "conv/patches.h", (int(_shape(window)), int(form), int(tiling.panel)))
    starts, span = geometry.starts(1), 1
    if tiling.panel == Panel.WINOGRAD:
        pack, pitch, row_bytes = (
            Function("opq_winograd_pack", "arch/dsp/winograd.h"),
            4 + 8 * columns // 3,
            depth,
        )
        starts, span = np.minimum(starts[::2], starts[-2]), 2
    count = geometry.output[0] * len(starts)
    bounce_bytes = tiling.rows if tiling.spills and channels % tiling.rows else 0

    call_cycles = lowering.core.costs["block"]["call"]

    def offsets(pixels: int, is_kept: bool) -> tuple[int, int, int]:
        """Of the panel, the bounce buffer and the end. The table comes first, and then the tiles."""
        panel = tiling.table_bytes + tiling.tile_bytes * (tiles if is_kept else 1) + row_bytes
        bounce = panel + max(pixels * pitch + (4 if form == Form.BYTES else 0), tiling.overread)
        return panel, bounce, bounce + pixels * bounce_bytes

    def cycles(pixels: int, is_kept: bool) -> float:
        blocks, weights = -(-count // pixels), tiles * tiling.rows * padded
        decoding = (weights * tiling.decode_cycles + tiles * call_cycles) * (1 if is_kept else blocks)
        return weights * geometry.pixels * tiling.mac_cycles + decoding + blocks * (tiles + 1) * call_cycles

    sizes = range(tiling.pixels, min(count, MOST_BLOCK_PIXELS) + tiling.pixels, tiling.pixels)
    options = sorted(
        ((pixels, kept) for pixels in sizes for kept in (False, True)), key=lambda o: offsets(*o)[2]
    )
    if lowering.room is not None:
        options = [
            option for option in options if offsets(*option)[2] <= lowering.room[node.name]
        ] or options[:1]
    slowest = min(cycles(*option) for option in options) * (
        MODEST_SLOWDOWN if lowering.room is None else ROOMY_SLOWDOWN
    )
    pixels, is_kept = next(option for option in options if cycles(*option) <= slowest)

    panel, bounce, end = offsets(pixels, is_kept)
    scratch = lowering.scratch(end)
    fields = {
        "pack": pack,
        "patches": {
            "pitch": pitch,
            "depth": depth,
            "padding": padding_word(source),
            "height": geometry.height,
            "width": geometry.width,
            "last_x": int(starts[-1]),
            **geometry.window_fields(),
        },
        "type": Implied(source.type),
        "output_size": Implied(geometry.output),
        "input": None,
        "output": None,
        "panel": scratch.moved(panel),
        "tiles": scratch.moved(tiling.table_bytes),
        "cleared": scratch.moved(panel - row_bytes),
        "cleared_bytes": 0 if padded == columns else row_bytes or pixels * pitch,
        "pixels": count,
        "channels": channels,
        "kept_bytes": tiling.tile_bytes if is_kept else 0,
        "block_pixels": pixels,
        "tile_rows": tiling.rows,
    }
    lead = _lead(geometry, starts, span, depth, channels * lowering.element_bytes(node.outputs[0]))
    return Blocks(fields, table=scratch, bounce=scratch.moved(bounce), lead=lead)


def _shape(window: Window) -> Shape:
    if window == Window():
        return Shape.POINTWISE
    return Shape.DILATED if window.span[1] > window.size[1] else Shape.WINDOWED


def _lead(geometry: Geometry, starts: np.ndarray, span: int, input_bytes: int, output_bytes: int) -> int:
    """How far before its input an output must start, for a patch's `span` outputs to spare later ones."""
    (height, width), window = geometry.output, geometry.window
    first_read = (np.maximum(geometry.starts(0), 0)[:, None] * geometry.width + np.maximum(starts, 0)).ravel()
    written = (
        np.arange(height)[:, None] * width + (starts + window.before[1]) // window.stride[1] + span
    ).ravel()
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
    return int((written[:-1] * output_bytes - still_needed[1:] * input_bytes).max(initial=0))


def gather_patches(blocks: Fields, memory: Memory) -> np.ndarray:
    """[samples, pixels, columns]: the twin of the `pack` functions."""
    patches, type, output = blocks["patches"], blocks["type"].value, blocks["output_size"].value
    shape = patches["height"], patches["width"], patches["depth"] // np.dtype(type).itemsize
    images = memory.view(blocks["input"], type, int(np.prod(shape))).reshape(-1, *shape)
    windows = slide_fields(patches, images, output, padding_value(patches["padding"], type))
    return windows.reshape(len(images), output[0] * output[1], -1)
