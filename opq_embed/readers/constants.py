"""Constants, which remember how a quantized source stored them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.quant.matrix import QuantizedMatrix

Constant: TypeAlias = np.ndarray

# Each element carries its own scale and zero point (shifted to int8), so they follow any rearrangement.
QUANTIZED = np.dtype([("real", np.float32), ("scale", np.float32), ("zero", np.int8)])


def dequantized(stored: Constant, scales: Constant, zeros: Constant) -> Constant:
    """`scales` and `zeros` broadcast against `stored`."""
    values = np.asarray((stored.astype(np.float64) - zeros.astype(np.float64)) * scales.astype(np.float64))
    shifted = zeros.astype(np.float64) - (128 if stored.dtype == np.uint8 else 0)
    if stored.dtype.itemsize > 1 or np.any((shifted < -128) | (shifted > 127)):
        return values.astype(np.float32)
    result = np.empty(stored.shape, QUANTIZED)
    result["real"], result["scale"], result["zero"] = values, scales, shifted
    return result


def real(constant: Constant) -> Constant:
    return constant["real"] if constant.dtype == QUANTIZED else constant


def finite(constant: Constant) -> Constant:
    """The real values, as float32."""
    values = np.asarray(real(constant), np.float32, order="C")
    if not np.isfinite(values).all():
        raise InputError(
            f"a constant of shape {list(values.shape)} holds NaN or infinity. "
            "Training has probably diverged: export an earlier checkpoint"
        )
    return values


def integers(constant: Any) -> list[int]:
    """A scalar, list or array of whole numbers, as a flat list."""
    if np.size(constant) > 1 << 16:
        raise InputError(f"a list of sizes or axes has {np.size(constant):,} entries")
    return [int(each) for each in np.ravel(constant)]


def scaled(constant: Constant, factor: float | Constant) -> Constant:
    if constant.dtype != QUANTIZED:
        return constant * factor
    result = constant.copy()
    result["real"] *= factor
    result["scale"] *= factor
    return result


def joined(parts: list[Constant], axis: int = 0) -> Constant:
    alike = len({part.dtype == QUANTIZED for part in parts}) == 1
    return np.concatenate(parts if alike else [real(part) for part in parts], axis)


def source_matrix(weights: Constant) -> QuantizedMatrix | None:
    """The source's own codes for [rows, columns] weights, if each row has one scale and zero point."""
    if weights.dtype != QUANTIZED:
        return None
    scales, zeros = weights["scale"][:, :1], weights["zero"][:, :1]
    if (weights["scale"] != scales).any() or (weights["zero"] != zeros).any():
        return None
    steps = np.rint(weights["real"] / np.where(scales == 0, 1, scales))
    affine = bool(zeros.any())
    return QuantizedMatrix(
        bits=8,
        codes=np.clip(steps + zeros + 128, 0, 255).astype(np.uint8, order="C"),
        levels=np.arange(-128, 128, dtype=np.int16),
        scales=scales.copy(),
        group_size=weights.shape[1],
        zeros=zeros.astype(np.int16) if affine else None,
        method="affine" if affine else "symmetric",
    )


def activation_encoding(type: np.dtype, scale: Constant, zero_point: Constant) -> Encoding:
    """Unsigned types become signed ones that hold the same real values."""
    if type.name not in ("int8", "uint8", "int16", "uint16"):
        raise InputError(f"activations of type {type.name} are not supported: use 8 or 16-bit integers")
    if scale.size != 1 or zero_point.size != 1:
        raise InputError("an activation has a scale for each channel or block, but may only have one")
    step, zero, info = float(np.float32(scale.item())), int(zero_point.item()), np.iinfo(type)
    if not 1e-30 <= step <= 1e30 or not info.min <= zero <= info.max:
        raise InputError(f"an activation has the impossible scale {step:g} or zero point {zero}")
    return Encoding(f"int{info.bits}", step, zero - (0 if info.min else 1 << (info.bits - 1)))
