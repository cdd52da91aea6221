"""The dense micro-kernels: which weights each takes, the order that it reads them in, and what it costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from opq_embed.backend.dense.planes import pack_planes
from opq_embed.backend.weights.decoding import Decoder, Mode
from opq_embed.ir.core import Core
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Function
from opq_embed.quant.packing import pack

TILE_ROWS = 4
BATCH_ROWS = 32
CROSSED_HEIGHT = 128  # the most for which two products with unsigned bytes fit 16 bits
NESTED_SUM = 2**27  # a sum that is held times 16 must stay below this
RECTIFIED_ZEROS = 0.4  # the usual share of a ReLU's outputs that are zero
RECTIFIED_MEAN = 40  # and the usual steps of the others
WORST_SLOWDOWN = 2  # that any input may cause, where time depends on the data


@dataclass(frozen=True, eq=False)
class MicroKernel:
    function: Function
    cycles: float  # for each product
    rows: np.ndarray  # these two are [8 planes, lanes]: where in a block each code belongs
    columns: np.ndarray
    pack: Callable[[np.ndarray], np.ndarray]  # from codes [blocks, 8 planes, lanes] to bytes
    input_offset: int = 0  # what it adds to each input
    signed_rows: slice | None = None  # those of a tile whose codes are stored less `sign`
    sign: int = 128
    height_offset: int = 0  # what it leaves added to each height

    @property
    def block_columns(self) -> int:
        return int(self.columns.max()) + 1

    def lay_out(self, codes: np.ndarray) -> np.ndarray:
        """Little-endian words, tile by tile. Spare columns fill eight or a block, and spare rows a tile."""
        height, width = int(self.rows.max()) + 1, self.block_columns
        if self.signed_rows:
            codes = codes.copy()
            codes[self.signed_rows] ^= self.sign
        padded = np.pad(codes, ((0, -len(codes) % height), (0, -codes.shape[1] % max(width, 8))))
        blocks = padded.reshape(-1, height, padded.shape[1] // width, width).swapaxes(1, 2)
        planes = blocks[..., self.rows, self.columns].reshape(-1, *self.rows.shape)
        return np.frombuffer(self.pack(planes).tobytes(), "<u4")


_PLANE, _LANE = np.indices((8, 4))


def any_kernel(core: Core, bits: int, input_bytes: int) -> MicroKernel:
    function = Function("opq_any_tiles", "dense/matrix.h", (input_bytes,))
    return MicroKernel(
        function, core.costs["dense"]["any"], _LANE, _PLANE, lambda planes: pack(planes.reshape(-1, 32), bits)
    )


def fastest_kernel(
    core: Core,
    decoder: Decoder,
    highest: int,
    input_bytes: int,
    *,
    unrolled: int,
    may_offset: bool,
    may_nest: bool,
) -> MicroKernel:
    """For tiles of four rows, with heights up to `highest`.

    If it `may_nest`, no row's sum of heights less 8 reaches `NESTED_SUM`.
    """
    bits, has_table = decoder.bits, int(decoder.mode == Mode.TABLE)
    cycles = core.costs[f"dense_int{8 * input_bytes}"][_cost_name(decoder)]
    if core.family == "helium":
        return _helium_kernel(core, decoder, input_bytes, cycles)
    packer = partial(_pack_words, decoder=decoder)
    if core.family == "dsp":
        nests = may_nest and bits == 4 and not has_table
        variant = bits, has_table, input_bytes, unrolled, int(nests or bits == 8)
        function = Function("opq_dsp_tiles", "arch/dsp/dense.h", variant)
        cycles += core.costs["dense"]["loop"] / unrolled - nests * core.costs["dense"]["mask"]
        which, within = _PLANE // 2 % 2, _LANE // 2  # a pair of columns among four, and a column in it
        columns = _PLANE // 4 * 4 + (which + 2 * within if input_bytes == 1 else 2 * which + within)
        signed_rows = slice(1, None, 2) if bits == 8 else slice(3, None, 4) if nests else None
        rows = _PLANE % 2 * 2 + _LANE % 2
        return MicroKernel(
            function, cycles, rows, columns, packer, signed_rows=signed_rows, sign=1 << bits - 1
        )
    if input_bytes == 1 and highest <= CROSSED_HEIGHT and may_offset:
        function = Function("opq_crossed_tiles", "arch/scalar/dense.h", (bits, has_table))
        return MicroKernel(
            function, cycles, _PLANE % 4, _PLANE // 4 * 4 + (_LANE ^ 2), packer, input_offset=128
        )
    function = Function("opq_plain_tiles", "arch/scalar/dense.h", (bits, has_table, input_bytes))
    return MicroKernel(function, core.costs["dense_int16"][_cost_name(decoder)], _LANE, _PLANE, packer)


def skipping_kernel(
    core: Core, decoder: Decoder, highest: int, source: Encoding, rival: MicroKernel
) -> MicroKernel | None:
    """For whole batches of rows and int8 inputs. Its cycles are for typical inputs."""
    if "dense_skipping" not in core.costs or source.type != "int8":
        return None
    costs, has_table = core.costs["dense_skipping"], int(decoder.mode == Mode.TABLE)

    def cycles_at(magnitude: int) -> float:
        """The larger the inputs, the sooner the halves must be emptied."""
        return costs[_cost_name(decoder)] + costs["emptying"] * magnitude * highest / 65535

    if cycles_at(255) > WORST_SLOWDOWN * rival.cycles:
        return None
    is_rectified = source.zero_point == -128
    cycles = (
        RECTIFIED_ZEROS * costs["zero"] + (1 - RECTIFIED_ZEROS) * cycles_at(RECTIFIED_MEAN)
        if is_rectified
        else cycles_at(128)
    )
    function = Function("opq_skipping_tiles", "arch/scalar/dense.h", (decoder.bits, has_table))
    packer = partial(_pack_words, decoder=decoder)
    return MicroKernel(function, cycles, 4 * _PLANE + _LANE, 0 * _LANE, packer, input_offset=128)


def _cost_name(decoder: Decoder) -> str:
    return f"linear{decoder.bits}" if decoder.mode == Mode.LINEAR else "table"


def _pack_words(planes: np.ndarray, decoder: Decoder) -> np.ndarray:
    """A plane's pairs are its bytes 0 and 2, then 1 and 3. A table's index is a pair's codes side by side."""
    bits = decoder.bits
    if decoder.mode == Mode.LINEAR:
        return pack_planes(planes, bits)
    indices = (planes[..., :2] | planes[..., 2:] << bits).reshape(-1, 4, 4)
    return pack_planes(np.pad(indices, ((0, 0), (0, 4), (0, 0))), 2 * bits)[:, :bits]


def _helium_kernel(core: Core, decoder: Decoder, input_bytes: int, cycles: float) -> MicroKernel:
    plane, lane = np.indices((8, 16))
    bits, header = decoder.bits, "arch/helium/dense.h"
    rows, columns = plane % 4, plane // 4 * 16 + (lane if input_bytes == 1 else lane % 2 * 8 + lane // 2)
    if decoder.mode == Mode.LINEAR:
        if input_bytes == 2:
            rows, columns = plane % 2 * 2 + lane % 2, plane // 2 * 8 + lane // 2
        return MicroKernel(
            Function("opq_helium_tiles", header, (bits, input_bytes)),
            cycles,
            rows,
            columns,
            lambda planes: pack_planes(planes.swapaxes(1, 2)[..., None], bits)[..., 0].swapaxes(1, 2),
            signed_rows=slice(input_bytes - 1, None, input_bytes) if bits == 8 else None,
            height_offset=-128 if (bits, input_bytes) == (8, 1) else 0,
        )
    return MicroKernel(
        Function("opq_gathering_tiles", header, (*decoder.variant, input_bytes)),
        cycles if decoder.mode == Mode.TABLE else cycles + core.costs["dense"]["byte_gather"],
        rows,
        columns,
        lambda planes: decoder.layout(8).pack(planes.reshape(-1, 16), bits)[:-1],
        input_offset=128 if input_bytes == 1 else 0,
    )
