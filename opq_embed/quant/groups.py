"""The weights that share a scale, and how group scales are stored."""

from collections.abc import Iterator

import numpy as np

TILE = 1 << 15  # elements worked on at once: the temporaries stay in cache and memory stays bounded
_LEAST_HALF = 2.0**-14  # the smallest normal float16


def tiles(shape: tuple[int, ...], size: int = TILE) -> Iterator[tuple[slice, slice]]:
    """Cover a matrix with pieces of about `size` elements, made of whole rows where they fit."""
    rows, columns = shape
    step = max(1, size // max(columns, 1))
    for row in range(0, rows, step):
        for column in range(0, columns, size):
            yield slice(row, row + step), slice(column, column + size)


def split_groups(matrix: np.ndarray, group_size: int | None) -> list[np.ndarray]:
    """Blocks with one group a row: the full groups, then any ragged ones. None makes one group of all."""
    if group_size is None:
        return [matrix.reshape(1, -1)]
    full = matrix.shape[1] // group_size * group_size
    blocks = [matrix[:, :full].reshape(-1, group_size), matrix[:, full:]]
    return [block for block in blocks if block.size]


def join_groups(blocks: list[np.ndarray], rows: int) -> np.ndarray:
    """Undo `split_groups`, for arrays with one entry a weight or one a group."""
    parts = [block.reshape(rows, -1) for block in blocks]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def extremes(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest weight of each group."""
    if block.shape[1] > 128:
        return block.min(axis=1), block.max(axis=1)
    # numpy reduces short rows one at a time, and columns all at once.
    low, high = np.empty((2, len(block)), block.dtype)
    for rows, _ in tiles(block.shape):
        columns = np.ascontiguousarray(block[rows].T)
        low[rows], high[rows] = columns.min(axis=0), columns.max(axis=0)
    return low, high


def divide(weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Each group in units of its scale; zero where the scale is zero."""
    return weights / np.where(scales == 0, np.inf, scales)[:, None]


def half_exponent(scales: np.ndarray) -> int:
    """The power of two that group scales are stored relative to: it puts the largest near 2^15."""
    fraction, exponent = np.frexp(float(np.abs(scales).max(initial=0)))
    return max(int(exponent) - int(fraction == 0.5) - 15, -125)


def round_to_halves(scales: np.ndarray, exponent: int) -> np.ndarray:
    """The nearest scales that are zero or a normal float16 times 2^exponent."""
    relative = np.maximum(np.abs(scales) * 2.0**-exponent, _LEAST_HALF).astype(np.float16)
    return relative.astype(np.float32) * np.sign(scales + 0.0).astype(np.float32) * 2.0**exponent
