"""Fourier transforms, all from the real one. The passes join its framing, magnitudes and filter banks."""

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.ops.spectrogram import LONGEST, Spectrogram
from opq_embed.readers import layers, moves
from opq_embed.readers.constants import Constant, finite
from opq_embed.readers.values import Value, apply, reshape


def short_time_transform(
    sound: Value, taper: Constant, hop: int, length: int, is_one_sided: bool = True
) -> Value:
    """[..., samples] to [..., frames, bins, 2]: the real and imaginary parts."""
    *batch, samples = sound.shape
    if hop < 1 or taper.ndim != 1 or not 1 <= len(taper) <= min(samples, length):
        raise InputError(f"frames of {taper.size} with a step of {hop} do not fit {samples} samples")
    stretch = 1 + length % 2  # an odd length's bins are every other one of twice the length's
    if stretch * length > LONGEST:
        raise InputError(f"its length of {length:,} is past the limit of {LONGEST // stretch:,}")
    op = Spectrogram(Window((1, len(taper)), (1, min(hop, samples))), finite(taper), stretch * length)
    (y,) = apply(op, reshape(sound, (-1, 1, samples, 1)))
    y = reshape(y, (*batch, y.shape[2], -1, 2))
    bins = np.arange(length // 2 + 1 if is_one_sided else length)
    y = moves.take(y, -2, stretch * np.minimum(bins, length - bins))
    if is_one_sided:
        return y
    return layers.binary("multiply", y, np.where((2 * bins[:, None] > length) & [False, True], -1.0, 1.0))


def transform(x: Value, length: int, is_one_sided: bool = True) -> Value:
    """[..., values] to [..., bins, 2], after cutting the values or filling them with zeros to the length."""
    if length < 1:
        raise InputError(f"its length is {length}")
    x = moves.crop(x, {x.ndim - 1: slice(length)})
    return moves.squeeze(
        short_time_transform(x, np.ones(x.shape[-1], np.float32), 1, length, is_one_sided), -3
    )


def complex_transform(x: Value, length: int, is_inverse: bool) -> Value:
    """[..., values, 1 or 2] to [..., length, 2]. Each part is transformed as real values."""
    y, *others = (transform(moves.take(x, -1, np.array(part)), length, False) for part in range(x.shape[-1]))
    for imaginary in others:
        times_i = layers.binary(
            "multiply", moves.take(imaginary, -1, np.array([1, 0])), np.array([-1.0, 1.0])
        )
        y = layers.binary("add", y, times_i)
    return layers.binary("multiply", moves.take(y, -2, -np.arange(length)), 1 / length) if is_inverse else y


def inverse_of_half(bins: Value, length: int) -> Value:
    """[..., bins, 2] to [..., length] real values. Hartley's transform is real, and is its own inverse."""
    spare = length // 2 + 1 - bins.shape[-2]
    bins = moves.pad(bins, [0] * bins.ndim, [*[0] * (bins.ndim - 2), spare, 0])
    return _hartley(transform(_hartley(bins, length, 1), length), length, 1 / length)


def _hartley(bins: Value, length: int, factor: float) -> Value:
    """From the one-sided spectrum of real values: the whole one's real part less its imaginary part."""
    places = np.arange(length)
    real, imaginary = (
        moves.take(moves.take(bins, -1, np.array(part)), -1, np.minimum(places, length - places))
        for part in (0, 1)
    )
    signs = np.sign(2 * places - length) * (places > 0)
    return layers.binary(
        "multiply", layers.binary("add", real, layers.binary("multiply", imaginary, signs)), factor
    )
