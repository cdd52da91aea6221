"""How a convolution is cut into blocks of pixels: the lowering and twin of conv/driver.h."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opq_embed.backend.geometry import padding_value, padding_word, slide_fields
from opq_embed.backend.offers import Layer
from opq_embed.ir.arith import round_up
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function, Implied, Place
from opq_embed.ir.twins import Memory
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv

MOST_BLOCK_PIXELS = 512
BLOCK_GROUPS = (*range(1, 9), 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256, 512)
# Before the arena is planned, take the least scratch that is within this much of the fastest.
MODEST_SLOWDOWN = 1.25
LEAST_GAIN = 1.005  # for which more scratch is worth taking
# A patch that is not whole words earns code for its own size with this many uses, up to this height and run.
SMALL_PATCH_USES, SMALL_PATCH_HEIGHT, SMALL_PATCH_RUN, SMALL_PATCH_BYTES = 100, 10, 16, 80
MOST_LINES_BYTES = 512


class Padding(IntEnum):
    """As in conv/patches.h."""

    NONE = 0
    PATCHES = 1
    LINES = 2


class Change(IntEnum):
    """As in conv/panel.h."""

    COPIED = 0
    UNSIGNED = 1
    WIDENED = 2
    SPLIT = 3


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """What a micro-kernel needs, and what it costs."""

    change: Change = Change.COPIED
    lanes: int = 1  # patches whose words take turns in the panel
    rows: int  # output channels that are computed together
    pixels: int  # and pixels
    column_step: int  # a patch is padded to a multiple of this
    tile_bytes: int  # of the decoded weights of `rows` channels
    costs: Mapping[str, float]  # its entry in costs.toml
    decode_cycles: float  # for each weight
    table_bytes: int = 0
    fills_tiles: bool = False  # it writes all a tile's rows, so a layer with fewer needs a buffer for them


class Choice(NamedTuple):
    scratch: int
    cycles: float
    pixels: int  # of a block
    is_kept: bool  # whether all tiles stay decoded


@dataclass(frozen=True)
class LoweredBlocks:
    fields: Fields  # an opq_blocks_t
    table: Place
    bounce: Place
    lead: int


@dataclass(frozen=True)
class Blocks:
    """Scratch holds the table, tiles, a row for patches to pass through, the panel and a bounce buffer."""

    layer: Layer
    tiling: Tiling
    side = 1  # of the square of outputs that a patch serves

    def starts(self, axis: int) -> np.ndarray:
        return self.layer.geometry.starts(axis)

    @cached_property
    def count(self) -> int:
        return len(self.starts(0)) * len(self.starts(1))

    @cached_property
    def depth(self) -> int:
        return self.layer.geometry.channels * self.layer.source.dtype.itemsize

    @cached_property
    def columns(self) -> int:
        return round_up(self.layer.geometry.columns, self.tiling.column_step)

    @cached_property
    def pitch(self) -> int:
        return self.columns * (
            2 if self.tiling.change >= Change.WIDENED else self.layer.source.dtype.itemsize
        )

    @cached_property
    def row_bytes(self) -> int:
        if self.padding == Padding.LINES:
            return round_up(self.small_patch[0] * self._line_bytes, 4) + 4
        is_plain = self.tiling.change == Change.COPIED and self.tiling.lanes == 1
        is_staged = not is_plain and self.layer.geometry.window != Window()
        return self.columns * self.layer.source.dtype.itemsize + 4 if is_staged else 0

    @cached_property
    def tiles(self) -> int:
        return -(-self.layer.channels // self.tiling.rows)

    @cached_property
    def small_patch(self) -> tuple[int, int]:
        """Its height and run, or zeros."""
        window, uses = self.layer.geometry.window, self.layer.lowering.weight_uses[self.layer.node.name]
        height, run = window.size[0], window.size[1] * self.depth
        is_small = (
            height <= SMALL_PATCH_HEIGHT and run <= SMALL_PATCH_RUN and height * run <= SMALL_PATCH_BYTES
        )
        earns = self.depth % 4 and uses >= SMALL_PATCH_USES and window.span[1] == window.size[1]
        return (height, run) if is_small and earns else (0, 0)

    @cached_property
    def _line_bytes(self) -> int:
        starts = self.layer.geometry.starts(1)
        return int(starts[-1] - starts[0] + self.layer.geometry.window.size[1]) * self.depth

    def _share_inside(self, axis: int) -> float:
        geometry = self.layer.geometry
        starts, extent = geometry.starts(axis), (geometry.height, geometry.width)[axis]
        return float(np.mean((starts >= 0) & (starts + geometry.window.span[axis] <= extent)))

    @cached_property
    def padding(self) -> Padding:
        """It is the same for any band of the image, so that bands share code."""
        if 0 < self.small_patch[0] * self._line_bytes <= MOST_LINES_BYTES and self._share_inside(1) < 1:
            return Padding.LINES
        window = self.layer.geometry.window
        is_padded = any(window.before + window.after) or self.layer.lowering.once(_any_is_padded)
        return Padding.PATCHES if is_padded else Padding.NONE

    def pack(self) -> Function:
        window, form = (
            self.layer.geometry.window,
            (self.depth % 4 == 0, self.tiling.change, self.tiling.lanes),
        )
        if window == Window():
            return Function("opq_pack_pointwise", "conv/patches.h", tuple(map(int, form)))
        variant = window.span[1] > window.size[1], self.padding, *form, *self.small_patch
        return Function("opq_pack", "conv/patches.h", tuple(map(int, variant)))

    def gather_cycles(self) -> float:
        """For each patch."""
        geometry, costs = self.layer.geometry, self.layer.lowering.core.costs["gather"]
        window, copying = geometry.window, geometry.columns * self.tiling.costs["gather"]
        unaligned = costs["unaligned"] if self.depth % 4 else 0
        if window == Window():
            return copying + self.depth * unaligned / 2
        runs = window.taps if window.span[1] > window.size[1] else window.size[0]
        whole = self.depth * window.taps * unaligned + (runs + 1) * costs["run"]
        if self.padding == Padding.LINES:
            padding = (
                runs * (self._line_bytes * costs["unaligned"] + 2 * costs["run"]) + costs["line"]
            ) / geometry.output[1]
        else:
            padding = (1 - self._share_inside(0) * self._share_inside(1)) * (
                whole + runs * costs["run"] + costs["line"]
            )
        return copying + padding + (costs["run"] if self.small_patch[0] else whole)

    def block_cycles(self) -> float:
        """To start gathering one."""
        return self.layer.lowering.core.costs["block"]["gather"]

    @property
    def patch_cycles(self) -> float:
        """To multiply one by all the tiles."""
        costs = self.tiling.costs
        return self.tiles * self.tiling.rows * (self.columns * costs["mac"] + costs["output"])

    def panel_bytes(self, pixels: int) -> int:
        return pixels * self.pitch + (16 if self.depth % 4 else 0)  # copies may overrun

    def sweeps(self, pixels: int) -> tuple[int, int]:
        """With blocks of that many: a tile's calls, and the patches that they multiply."""
        return -(-self.count // pixels), round_up(self.count, self.tiling.pixels)

    def _offsets(self, pixels: int, is_kept: bool) -> tuple[int, int, int]:
        """Of the panel, the bounce buffer and the end."""
        tiling, layer = self.tiling, self.layer
        panel = tiling.table_bytes + tiling.tile_bytes * (self.tiles if is_kept else 1) + self.row_bytes
        bounce = panel + self.panel_bytes(pixels)
        bounces = tiling.fills_tiles and layer.channels < tiling.rows
        return (
            panel,
            bounce,
            bounce + (round_up(pixels * tiling.rows * layer.target.dtype.itemsize, 4) if bounces else 0),
        )

    @cached_property
    def choices(self) -> list[Choice]:
        """Least scratch first, and each faster than the one before."""
        tiling, count, costs = self.tiling, self.count, self.layer.lowering.core.costs["block"]
        rows = self.tiles * tiling.rows
        fixed = count * self.gather_cycles() + tiling.table_bytes * costs["table"]
        decoding = rows * (self.columns * tiling.decode_cycles + costs["row"])
        options = set()
        for groups in BLOCK_GROUPS:
            blocks = -(-count // min(groups * tiling.pixels, MOST_BLOCK_PIXELS))
            pixels = round_up(-(-count // blocks), tiling.pixels)
            calls, patches = self.sweeps(pixels)
            sweeping = (
                blocks * self.block_cycles()
                + calls * self.tiles * costs["tile"]
                + patches * self.patch_cycles
            )
            for is_kept in (False, True):
                cycles = self.layer.geometry.images * (
                    fixed + sweeping + decoding * (1 if is_kept else blocks)
                )
                options.add(Choice(self._offsets(pixels, is_kept)[2], cycles, pixels, is_kept))
            if blocks == 1:
                break
        choices: list[Choice] = []
        for option in sorted(options):
            if not choices or option.cycles * LEAST_GAIN < choices[-1].cycles:
                choices.append(option)
        return choices

    @property
    def trades(self) -> tuple[tuple[int, float], ...]:
        return tuple((choice.scratch, choice.cycles) for choice in self.choices)

    def _choose(self) -> Choice:
        choices, room = self.choices, self.layer.lowering.room
        if room is None:
            return next(each for each in choices if each.cycles <= choices[-1].cycles * MODEST_SLOWDOWN)
        return next(
            (each for each in choices[::-1] if each.scratch <= room[self.layer.node.name]), choices[0]
        )

    def lower(self) -> LoweredBlocks:
        layer, tiling, geometry, choice = self.layer, self.tiling, self.layer.geometry, self._choose()
        panel, bounce, end = self._offsets(choice.pixels, choice.is_kept)
        scratch = layer.lowering.scratch(end)
        # Other than in a plain copy, the last word of a patch is completed as it is written.
        is_plain = tiling.change == Change.COPIED and tiling.lanes == 1
        size = layer.source.dtype.itemsize
        written = geometry.columns if is_plain else round_up(geometry.columns * size, 4) // size
        fields = {
            "pack": self.pack(),
            "patches": {
                "pitch": self.pitch,
                "depth": self.depth,
                "padding": padding_word(layer.source),
                "height": geometry.height,
                "width": geometry.width,
                "last_y": int(self.starts(0)[-1]),
                "last_x": int(self.starts(1)[-1]),
                **geometry.window_fields(),
            },
            "type": Implied(layer.source.type),
            "output_size": Implied(geometry.output),
            "input": None,
            "output": None,
            "panel": scratch.moved(panel),
            "tiles": scratch.moved(tiling.table_bytes),
            "cleared_bytes": choice.pixels * self.pitch if written < self.columns and self.side == 1 else 0,
            "pixels": self.count,
            "channels": layer.channels,
            "kept_bytes": tiling.tile_bytes if choice.is_kept else 0,
            "block_pixels": choice.pixels,
            "tile_rows": tiling.rows,
        }
        return LoweredBlocks(fields, table=scratch, bounce=scratch.moved(bounce), lead=self._lead())

    def _lead(self) -> int:
        """How far before its input an output must start, for each patch's outputs to spare later patches."""
        geometry, output_bytes = self.layer.geometry, self.layer.channels * self.layer.target.dtype.itemsize
        down, across, window = self.starts(0), self.starts(1), geometry.window
        first_read = (np.maximum(down, 0)[:, None] * geometry.width + np.maximum(across, 0)).ravel()
        last_row = (down + window.before[0]) // window.stride[0] + self.side - 1
        written = (
            last_row[:, None] * geometry.output[1]
            + (across + window.before[1]) // window.stride[1]
            + self.side
        )
        still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
        return int((written.ravel()[:-1] * output_bytes - still_needed[1:] * self.depth).max(initial=0))


def _any_is_padded(lowering: Lowering) -> bool:
    """If so, layers without padding share the code of those with it."""
    return any(
        any(node.op.window.before + node.op.window.after)
        for node in lowering.graph.nodes
        if isinstance(node.op, Conv)
    )


def gather_patches(blocks: Fields, memory: Memory) -> np.ndarray:
    """[samples, pixels, columns]: the twin of the `pack` functions."""
    patches, type, output = blocks["patches"], blocks["type"].value, blocks["output_size"].value
    shape = patches["height"], patches["width"], patches["depth"] // np.dtype(type).itemsize
    images = memory.view(blocks["input"], type, int(np.prod(shape))).reshape(-1, *shape)
    windows = slide_fields(patches, images, output, padding_value(patches["padding"], type))
    return windows.reshape(len(images), output[0] * output[1], -1)
