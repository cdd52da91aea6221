"""The checksums that a tensor folder's self-test expects."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opq_embed.ir.tensors import ARRAYS, PackedTensor

_COLUMNS, _SAMPLES = 32, 4
_NOISE_DIVISOR = 4099.0  # products round, so that a fused multiply-add shows; and no sum can overflow


def _corner(tensor: PackedTensor) -> PackedTensor:
    """The start of the first row."""
    columns = min(tensor.columns, _COLUMNS)
    groups = -(-columns // max(tensor.group_size, 1))
    widths = {"group_scales": groups, "zeros": groups, "values": columns}
    cut = {
        member: array[:1, :width]
        for member, width in widths.items()
        if (array := getattr(tensor, member)) is not None
    }
    scales = None if tensor.scales is None else tensor.scales[:1]
    return replace(
        tensor, shape=(1, columns), group_size=min(tensor.group_size, columns), scales=scales, **cut
    )


def self_test_context(tensors: Sequence[PackedTensor], floats: bool, integers: bool) -> dict[str, Any]:
    numbers_crc = 0
    for each in tensors:
        numbers = (
            each.rows,
            each.columns,
            each.group_size,
            each.exponent,
            each.shift,
            each.bits,
            each.has_one_scale,
        )
        numbers_crc = zlib.crc32(struct.pack("<3Ih3B", *numbers), numbers_crc)
    arrays_crc = numbers_crc
    for each in tensors:
        for array in each.arrays.values():
            arrays_crc = zlib.crc32(np.ascontiguousarray(array).data, arrays_crc)
    answers_crc, first_row = arrays_crc, slice(1)
    for corner in (_corner(each) for each in tensors if each.rows):
        i = np.arange(corner.columns)
        for sample in range(_SAMPLES):
            noise = (i * i * 29 + i * 71 + sample * 53) % 256 - 128
            if floats:
                x = noise.astype(np.float32) / np.float32(_NOISE_DIVISOR)
                answers_crc = zlib.crc32(corner.matvec(x, first_row).tobytes(), answers_crc)
            if integers:
                answers_crc = zlib.crc32(corner.matvec_int(noise, first_row).tobytes(), answers_crc)
    return {
        "numbers_crc": numbers_crc,
        "arrays_crc": arrays_crc,
        "answers_crc": answers_crc,
        "tested_columns": _COLUMNS,
        "tested_samples": _SAMPLES,
        "noise_divisor": _NOISE_DIVISOR,
        "copied_members": ("group_size", *ARRAYS, "exponent", "shift", "bits", "has_one_scale"),
    }
