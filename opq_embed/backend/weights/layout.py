"""The order of a layer's codes in flash, which belongs to the kernel that reads them."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from opq_embed.ir.arith import round_up
from opq_embed.quant.packing import pack, unpack


@dataclass(frozen=True)
class Layout:
    """Codes run tile by tile; in a tile, group of columns by group; in a group, row by row.

    That sequence is cut into blocks. A block's codes are dealt in turn to `lanes` bit streams, which are
    interleaved `lane_bytes` at a time, so that one shift and mask of a word or vector takes one from each.
    """

    rows: int  # of a tile
    order: tuple[int, ...]  # of a group's columns
    _: KW_ONLY
    block: int = 32
    lanes: int = 1
    lane_bytes: int = 1
    dealt: int = 1  # codes that go to a lane together
    cancels: bool = False  # see `_cancel_crossings`
    parts: int = 1  # into which a group is cut, once its columns are in order; each then runs row by row
    bands: tuple[tuple[int, ...], ...] = ()  # of a tile's rows, if each runs through the columns in its turn

    @property
    def block_columns(self) -> int:
        return self.block // self.rows

    @property
    def _bands(self) -> np.ndarray:
        return np.array(self.bands or [range(self.rows)])

    def pack(self, codes: np.ndarray, bits: int) -> np.ndarray:
        """Little-endian words and a spare one. Code 0 completes the last tile, and the last block of each."""
        rows, columns = codes.shape
        padded = np.pad(codes, ((0, -rows % self.rows), (0, -columns % len(self.order))))
        groups = padded.reshape(-1, self.rows, padded.shape[1] // len(self.order), len(self.order))
        parts = groups[..., self.order].reshape(len(groups), self.rows, -1, len(self.order) // self.parts)
        tiles = parts[:, self._bands].swapaxes(2, 3).reshape(len(groups), -1)
        sequence = np.pad(tiles, ((0, 0), (0, -tiles.shape[1] % self.block)))
        hands = sequence.reshape(-1, self.block // self.lanes // self.dealt, self.lanes, self.dealt).swapaxes(
            1, 2
        )
        streams = pack(hands.reshape(len(hands), self.lanes, -1), bits)
        interleaved = streams.reshape(len(streams), self.lanes, -1, self.lane_bytes).swapaxes(1, 2)
        data = interleaved.tobytes() + bytes(-interleaved.size % 4 + 4)
        return self._cancel_crossings(np.frombuffer(data, "<u4"), bits)

    def unpack(
        self, words: np.ndarray, bits: int, tile_blocks: int, columns: int | None = None
    ) -> np.ndarray:
        """The padded codes. With `bands`, where they lie depends on the matrix's `columns`."""
        words = self._cancel_crossings(words, bits)
        lane_codes = self.block // self.lanes
        units = lane_codes * bits // 8 // self.lane_bytes
        data, tile_bytes = words[:-1].view(np.uint8), tile_blocks * self.block * bits // 8
        interleaved = data[: len(data) - len(data) % tile_bytes].reshape(
            -1, units, self.lanes, self.lane_bytes
        )
        streams = interleaved.swapaxes(1, 2).reshape(len(interleaved), self.lanes, -1)
        sequence = (
            unpack(streams, bits, lane_codes).reshape(len(streams), self.lanes, -1, self.dealt).swapaxes(1, 2)
        )
        columns = round_up(columns or tile_blocks * self.block_columns, len(self.order))
        tiles, bands = sequence.reshape(-1, tile_blocks * self.block)[:, : self.rows * columns], self._bands
        parts = tiles.reshape(len(tiles), len(bands), -1, bands.shape[1], len(self.order) // self.parts)
        groups = parts.swapaxes(2, 3).reshape(-1, len(self.order))
        rows = groups[..., np.argsort(self.order)].reshape(len(tiles), self.rows, columns)
        return rows[:, np.argsort(bands.ravel())].reshape(-1, columns)

    def _cancel_crossings(self, words: np.ndarray, bits: int) -> np.ndarray:
        """For two 16-bit lanes in a word, where shifts also move bits from one lane into the other.

        A code that spans two words is XORed with the stray bits that will land on it, which saves the
        kernel two masks. Doing this twice undoes it.
        """
        if not self.cancels:
            return words
        words = words.copy()
        blocks = words[:-1].reshape(-1, bits)
        for word in range(bits - 1):
            if early := 16 * (word + 1) % bits:  # of the code's bits, those in the first word
                blocks[:, word + 1] ^= (blocks[:, word] >> 16) % 2 ** (bits - early)
                blocks[:, word] ^= (blocks[:, word + 1] & 0xFFFF) >> (16 - early) << (32 - early)
        return words
