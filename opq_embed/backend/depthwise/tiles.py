"""What every depthwise kernel shares: the lowering of depthwise/driver.h, and the twins' sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from opq_embed.backend.geometry import Geometry, call_for_each_image, padding_word
from opq_embed.backend.offers import Layer
from opq_embed.ir.arith import round_up
from opq_embed.ir.program import SAME_START, Constant, Fields, Function, Implied
from opq_embed.ir.twins import Memory

PLANE_BYTES = 2304  # a plane may take this much,
INPUT_SHARE = 1 / 12  # or this share of a large input
LEAST_PLANE_BYTES = 384  # where RAM is short
NEARLY_AS_FAST = 1.015


@dataclass(frozen=True)
class Shape:
    """What a kernel needs of its plane."""

    _: KW_ONLY
    pixel_bytes: int
    block: int = 1  # outputs of a row that are summed together
    width: int = 1  # taps in a segment
    has_one_block: bool = False  # a tile may be no wider


@dataclass(frozen=True)
class Tiling:
    geometry: Geometry
    shape: Shape
    rows: int  # of outputs in a tile
    columns: int
    slides: bool = False  # see depthwise/driver.h

    @property
    def counts(self) -> tuple[int, int]:
        """Of tiles, down and across."""
        height, width = self.geometry.output
        return -(-height // self.rows), -(-width // self.columns)

    @property
    def blocks(self) -> int:
        """In a channel's output."""
        (height, width), block = self.geometry.output, self.shape.block
        return height * (
            width // self.columns * -(-self.columns // block) + -(-(width % self.columns) // block)
        )

    def loaded(self, axis: int) -> int:
        """The rows (0) or columns (1) that all tiles copy, counting those that neighbours share twice."""
        geometry, window, tiles = self.geometry, self.geometry.window, self.counts[axis]
        covered = (geometry.output[axis] - 1) * window.stride[axis] + window.span[axis] - window.before[axis]
        shared = (tiles - 1) * (window.span[axis] - window.stride[axis])
        shared = min(shared, 0) if self.slides else shared
        return max(min(covered, (geometry.height, geometry.width)[axis]) + shared, 0)

    @property
    def decodes(self) -> int:
        """How often each tap is decoded."""
        return 1 if self.slides else self.counts[0] * self.counts[1]

    @property
    def slid_bytes(self) -> int:
        """For each group of channels."""
        window = self.geometry.window
        return self.slides * (self.counts[0] - 1) * max(window.span[0] - window.stride[0], 0) * self.pitch

    @cached_property
    def pitch(self) -> int:
        window, shape = self.geometry.window, self.shape
        span = (round_up(window.size[1], shape.width) - 1) * window.dilation[1] + 1
        pixels = (round_up(self.columns, shape.block) - 1) * window.stride[1] + span
        return round_up(pixels * shape.pixel_bytes, 16)

    @property
    def plane_bytes(self) -> int:
        window = self.geometry.window
        return ((self.rows - 1) * window.stride[0] + window.span[0]) * self.pitch

    @property
    def steps(self) -> np.ndarray:
        window = self.geometry.window
        down, across = np.ogrid[: window.size[0], : window.size[1] : self.shape.width]
        offsets = (
            down * window.dilation[0] * self.pitch + across * window.dilation[1] * self.shape.pixel_bytes
        )
        return np.diff(offsets.ravel(), append=0).astype(np.int32)

    def lead(self, input_bytes: int, output_bytes: int) -> int | None:
        geometry, (height, width) = self.geometry, self.geometry.output
        if self.decodes == 1:
            # A tile's output must end before the first row that the next one copies.
            stride, span = geometry.window.stride[0], geometry.window.span[0]
            done = np.arange(self.rows, height, self.rows)
            unread = np.maximum(geometry.starts(0)[done] + max(span - stride, 0), 0)
            is_safe = (unread >= geometry.height) | (done * width <= unread * geometry.width)
            return SAME_START if input_bytes == output_bytes and is_safe.all() else None
        # A tile's output must end before all input that is still to be read, by its own later channels too.
        top, left = (
            np.maximum(geometry.starts(0)[:: self.rows], 0),
            np.maximum(geometry.starts(1)[:: self.columns], 0),
        )
        starts = (top[:, None] * geometry.width + left).ravel()
        bottom = np.minimum(np.arange(1, len(top) + 1) * self.rows, height) - 1
        ends = (
            bottom[:, None] * width + np.minimum(np.arange(1, len(left) + 1) * self.columns, width)
        ).ravel()
        unread = np.minimum.accumulate(starts[::-1])[::-1]
        return int((ends * output_bytes - unread * input_bytes).max()) * geometry.channels


def _tallest(geometry: Geometry, shape: Shape, columns: int, plane_bytes: int) -> Tiling:
    """The tallest tile that fits and divides the image evenly, or else one row."""
    height, window = geometry.output[0], geometry.window
    pitch = Tiling(geometry, shape, 1, columns).pitch
    rows = (plane_bytes // pitch - window.span[0]) // window.stride[0] + 1
    return Tiling(geometry, shape, -(-height // -(-height // max(rows, 1))), columns)


def _tilings(geometry: Geometry, shape: Shape, plane_bytes: int) -> Iterator[Tiling]:
    """For some widths, each of which divides the image evenly."""
    width, window = geometry.output[1], geometry.window
    blocks = -(-width // shape.block)
    widths = {1} if shape.has_one_block else {-(-blocks // -(-blocks // most)) for most in _ladder(blocks)}
    for count in sorted(widths):
        tiling = _tallest(geometry, shape, min(count * shape.block, width), plane_bytes)
        # A window that outgrows the plane still gets as many outputs as it is wide, to share its copy.
        if (
            tiling.plane_bytes <= plane_bytes
            or count == 1
            or tiling.columns * window.stride[1] <= window.span[1]
        ):
            yield tiling


def _in_place(layer: Layer, shape: Shape, plane_bytes: int, rival: Tiling) -> Tiling | None:
    """Tiles of whole rows, if running in place makes up for any larger plane."""
    geometry, size = layer.geometry, layer.source.dtype.itemsize
    if is_band(layer) or geometry.images > 1 or (shape.has_one_block and geometry.output[1] > shape.block):
        return None
    lead = ((rival.rows - 1) * geometry.output[1] + rival.columns) * geometry.channels * size
    # Half of what that saves buys taller tiles, which slide less often.
    taller = plane_bytes + (0 if is_short_of_ram(layer) else min(lead // 2, plane_bytes))
    tiling = _tallest(geometry, shape, geometry.output[1], taller)
    tiling = replace(tiling, slides=tiling.counts[0] > 1)
    is_leaner = tiling.plane_bytes < rival.plane_bytes + lead
    return tiling if is_leaner and tiling.lead(size, layer.target.dtype.itemsize) else None


def _ladder(top: int) -> Iterator[int]:
    while top > 1:
        yield top
        top = top * 2 // 3
    yield 1


def is_band(layer: Layer) -> bool:
    """A band lies anywhere in its ring, so it cannot start where its input does."""
    name = layer.node.outputs[0]
    return layer.lowering.shape(name) != layer.lowering.whole.shape(name)


def is_short_of_ram(layer: Layer) -> bool:
    """Whether the schedule asks for the least scratch and the most overlap."""
    return (layer.lowering.room or {}).get(layer.node.name) == 0


def best_tiling(layer: Layer, shape: Shape, cycles: Callable[[Tiling], float]) -> tuple[Tiling, float]:
    """In place if that saves RAM, or else the smallest plane of those that are nearly the fastest."""
    ample = max(
        PLANE_BYTES, int(INPUT_SHARE * layer.lowering.nbytes(layer.node.inputs[0])) // layer.geometry.images
    )
    allowed = LEAST_PLANE_BYTES if is_short_of_ram(layer) else ample
    timed = [(each, cycles(each)) for each in _tilings(layer.geometry, shape, allowed)]
    limit = NEARLY_AS_FAST * min(time for _, time in timed)
    best = min((each for each in timed if each[1] <= limit), key=lambda each: each[0].plane_bytes)
    sliding = _in_place(layer, shape, allowed, best[0]) if best[0].decodes > 1 else None
    return (sliding, cycles(sliding)) if sliding else best


def lower_tiles(
    layer: Layer,
    tiling: Tiling,
    kernel: Function,
    fields: Fields,
    *,
    taps_bytes: int,
    padding: int | None = None,
    parts: dict[str, int] | None = None,
) -> None:
    """`padding` is a word, by default of int16. `parts` are more fields: places this far past the taps."""
    geometry, window, source, target = layer.geometry, layer.geometry.window, layer.source, layer.target
    scratch = layer.lowering.scratch(tiling.plane_bytes + taps_bytes)
    taps = scratch.moved(tiling.plane_bytes)
    down, across = (
        {
            "inputs": (geometry.height, geometry.width)[axis],
            "outputs": geometry.output[axis],
            "span": window.span[axis],
            "tile": (tiling.rows, tiling.columns)[axis],
            "stride": window.stride[axis],
            "before": window.before[axis],
        }
        for axis in (0, 1)
    )
    planes = {
        "steps": Constant("steps", tiling.steps),
        "window": Implied(window),
        "source": Implied(source),
        "down": down,
        "across": across,
        "input": None,
        "output": None,
        "plane": scratch,
        "taps": taps,
        "channels": geometry.channels,
        "pitch": tiling.pitch,
        "plane_bytes": tiling.plane_bytes,
        "padding": padding_word(source, "int16") if padding is None else padding,
        "input_bytes": source.dtype.itemsize,
        "output_bytes": target.dtype.itemsize,
        "slides": int(tiling.slides),
    }
    fields = {"planes": planes, **fields, **{name: taps.moved(at) for name, at in (parts or {}).items()}}
    lead = tiling.lead(source.dtype.itemsize, target.dtype.itemsize)
    call_for_each_image(layer.node, layer.lowering, geometry, kernel, fields, lead)


def filtered(
    planes: Fields, memory: Memory, filters: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """`window_sums` of a step's input."""
    source, shape = (
        planes["source"].value,
        (planes["down"]["inputs"], planes["across"]["inputs"], planes["channels"]),
    )
    images = memory.view(planes["input"], source.type, int(np.prod(shape))).reshape(-1, *shape)
    return window_sums(planes["window"].value.slide(images, source.zero_point), filters, start)


def window_sums(windows: np.ndarray, filters: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """`start`, or an integer zero, plus each tap's product in turn, for filters [channels, taps]."""
    start = np.zeros(1, np.int64) if start is None else start
    sums = np.broadcast_to(start, (*windows.shape[:3], len(filters))).copy()
    for tap, (y, x) in enumerate(np.ndindex(windows.shape[3:5])):
        sums += windows[:, :, :, y, x] * filters[:, tap]
    return sums
