"""Packs evenly spaced codes as dense/planes.h reads them: eight planes in `bits` words."""

from typing import NamedTuple

import numpy as np


class Whole(NamedTuple):
    """A plane that lies in one word, from this bit of each byte on."""

    word: int
    bit: int


Summed = dict[int, int]  # a plane that is the sum of some words, each shifted left by so many bits

PLANES: dict[int, list[Whole | Summed]] = {
    2: [Whole(word, bit) for word in range(2) for bit in (0, 2, 4, 6)],
    3: [
        Whole(0, 5),
        Whole(0, 2),
        Whole(1, 5),
        {0: 0, 1: 2},
        Whole(1, 2),
        Whole(2, 5),
        Whole(2, 2),
        {2: 0, 1: 1},
    ],
    4: [Whole(word, bit) for word in range(4) for bit in (0, 4)],
    5: [
        Whole(0, 3),
        Whole(1, 3),
        {0: 0, 1: 3},
        Whole(2, 3),
        Whole(3, 3),
        {2: 0, 3: 3},
        Whole(4, 3),
        {4: 0, 1: 1, 3: 2},
    ],
    6: [
        *(Whole(0, 2), Whole(1, 2), Whole(2, 2), {0: 0, 1: 2, 2: 4}),
        *(Whole(3, 2), Whole(4, 2), Whole(5, 2), {3: 0, 4: 2, 5: 4}),
    ],
    7: [*(Whole(word, 1) for word in range(7)), {word: 6 - word for word in range(7)}],
    8: [Whole(word, 0) for word in range(8)],
}


def pack_planes(planes: np.ndarray, bits: int) -> np.ndarray:
    """Codes [..., 8 planes, lanes] to bytes [..., `bits` words, lanes]. Carries run through the lanes.

    Each bit of a summed plane is set through a bit that is still free, from the lowest up: a later one
    changes only higher bits of the sums.
    """
    lanes = planes.shape[-1]
    words = np.zeros((bits, *planes.shape[:-2]), f"<u{lanes}")
    wanted = np.moveaxis(np.ascontiguousarray(planes, np.uint8).view(words.dtype)[..., 0], -1, 0)
    free = {(word, bit) for word in range(bits) for bit in range(8)}
    for codes, plane in zip(wanted, PLANES[bits], strict=True):
        if isinstance(plane, Whole):
            words[plane.word] |= codes << plane.bit
            free -= {(plane.word, plane.bit + bit) for bit in range(bits)}
    for lane in range(lanes):
        left = set(free)
        for codes, plane in zip(wanted, PLANES[bits], strict=True):
            for bit in range(bits) if isinstance(plane, dict) else ():
                assert isinstance(plane, dict)
                wrong = (
                    sum(words[word] << shift for word, shift in plane.items()) ^ codes
                ) & 1 << 8 * lane + bit
                word, shift = next(
                    (word, shift) for word, shift in plane.items() if (word, bit - shift) in left
                )
                words[word] |= wrong >> shift
                left.remove((word, bit - shift))
    return np.moveaxis(words, 0, -1).copy().view(np.uint8).reshape(*planes.shape[:-2], bits, lanes)
