"""The order of a layer's codes in flash, which belongs to the kernel that reads them."""

from dataclasses import dataclass

import numpy as np

from opq_embed.packing import pack, unpack


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@dataclass(frozen=True)
class Layout:
    """Codes run tile by tile; in a tile, group of columns by group; in a group, row by row.

    That sequence is cut into blocks. A block's codes are dealt in turn to `lanes` bit streams, which are
    interleaved `lane_bytes` at a time, so that one shift and mask of a word or vector takes one from each.
    """

    rows: int  # of a tile
    order: tuple[int, ...]  # of a group's columns
    block: int = 32
    lanes: int = 1
    lane_bytes: int = 1
    dealt: int = 1  # codes that go to a lane together

    @property
    def block_columns(self) -> int:
        return self.block // self.rows

    def pack(self, codes: np.ndarray, bits: int) -> np.ndarray:
        """Little-endian words and a spare one. Code 0 completes the last tile, and the last block of each."""
        rows, columns = codes.shape
        padded = np.pad(codes, ((0, -rows % self.rows), (0, -columns % self.block_columns)))
        groups = padded.reshape(-1, self.rows, padded.shape[1] // len(self.order), len(self.order))
        sequence = groups[..., self.order].swapaxes(1, 2)
        hands = sequence.reshape(-1, self.block // self.lanes // self.dealt, self.lanes, self.dealt).swapaxes(
            1, 2
        )
        streams = pack(hands.reshape(len(hands), self.lanes, -1), bits)
        interleaved = streams.reshape(len(streams), self.lanes, -1, self.lane_bytes).swapaxes(1, 2)
        return np.frombuffer(interleaved.tobytes() + bytes(4), "<u4")

    def unpack(self, words: np.ndarray, bits: int, tile_blocks: int) -> np.ndarray:
        """The padded codes."""
        lane_codes = self.block // self.lanes
        units = lane_codes * bits // 8 // self.lane_bytes
        interleaved = words[:-1].view(np.uint8).reshape(-1, units, self.lanes, self.lane_bytes)
        streams = interleaved.swapaxes(1, 2).reshape(len(interleaved), self.lanes, -1)
        sequence = (
            unpack(streams, bits, lane_codes).reshape(len(streams), self.lanes, -1, self.dealt).swapaxes(1, 2)
        )
        columns = tile_blocks * self.block_columns
        groups = sequence.reshape(-1, columns // len(self.order), self.rows, len(self.order))
        return groups.swapaxes(1, 2)[..., np.argsort(self.order)].reshape(-1, columns)
