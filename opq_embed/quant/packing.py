"""Codes of 1 to 8 bits as one bit stream a row, least significant bit first."""

import numpy as np


def packed_size(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _in_blocks(values: np.ndarray, blocks: int, size: int) -> np.ndarray:
    """The last axis, padded with zeros and split into `blocks` of `size`."""
    if missing := blocks * size - values.shape[-1]:
        values = np.concatenate([values, np.zeros((*values.shape[:-1], missing), np.uint8)], axis=-1)
    return values.reshape(*values.shape[:-1], blocks, size)


def pack(codes: np.ndarray, bits: int) -> np.ndarray:
    """codes[..., n] -> uint8[..., ceil(n * bits / 8)]. The spare bits of the last byte are zero."""
    *leading, count = np.shape(codes)
    blocks = -(-count // 8)  # eight codes fill `bits` bytes
    source = _in_blocks(np.asarray(codes, np.uint8), blocks, 8)
    data = np.zeros((*leading, blocks, bits), np.uint8)
    for index in range(8):
        byte, shift = divmod(index * bits, 8)
        data[..., byte] |= source[..., index] * np.uint8(1 << shift)
        if shift + bits > 8:
            data[..., byte + 1] |= source[..., index] >> (8 - shift)
    return np.ascontiguousarray(data.reshape(*leading, blocks * bits)[..., : packed_size(count, bits)])


def unpack(data: np.ndarray, bits: int, count: int) -> np.ndarray:
    """The first `count` codes along the last axis."""
    leading = data.shape[:-1]
    blocks = -(-count // 8)
    if data.shape[-1] < packed_size(count, bits):
        raise ValueError(f"{data.shape[-1]} bytes do not hold {count} codes of {bits} bits")
    source = _in_blocks(data[..., : blocks * bits], blocks, bits)
    codes = np.empty((*leading, blocks, 8), np.uint8)
    for index in range(8):
        byte, shift = divmod(index * bits, 8)
        code = source[..., byte] >> shift
        if shift + bits > 8:
            code |= source[..., byte + 1] * np.uint8(1 << (8 - shift))
        codes[..., index] = code & ((1 << bits) - 1)
    return codes.reshape(*leading, blocks * 8)[..., :count]
