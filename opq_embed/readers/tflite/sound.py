"""The two custom operators that keyword spotters from TensorFlow's speech_commands start with."""

from __future__ import annotations

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import capacity, formulas, layers, sound
from opq_embed.readers.constants import Constant
from opq_embed.readers.tflite.layers import reads
from opq_embed.readers.values import Value, transpose


@reads("custom 'AudioSpectrogram'", label="spectrogram")
def spectrogram(x: Value, /, *, window_size: int, stride: int, magnitude_squared: int) -> Value:
    capacity.check_shape([window_size])
    taper, length = np.hanning(window_size + 1)[:-1], 1 << (window_size - 1).bit_length()
    parts = sound.short_time_transform(transpose(x, (1, 0)), taper, stride, length)
    powers = formulas.sum_of_squares(parts, [-1], keep=False)
    return powers if magnitude_squared else layers.unary(powers, "sqrt")


@reads("custom 'Mfcc'", label="mfcc")
def cepstrum(
    powers: Value,
    sample_rate: Constant,
    /,
    *,
    lower_frequency_limit: int,
    upper_frequency_limit: int,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Value:
    low, high, bands = lower_frequency_limit, upper_frequency_limit, filterbank_channel_count
    if not (0 <= low < high and 0 < dct_coefficient_count <= bands and sample_rate.item() > 0):
        raise InputError("its frequencies or its counts are impossible")
    capacity.check_shape([bands, max(bands, powers.shape[-1])])
    bins, step = np.arange(powers.shape[-1]), sample_rate.item() / 2 / (powers.shape[-1] - 1)
    mels, edges = (
        np.log1p(bins * step / 700),
        np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2),
    )
    bank = np.maximum(1 - np.abs(mels - edges[1:-1, None]) / (edges[1] - edges[0]), 0)
    energies = layers.dense(
        layers.unary(powers, "sqrt"), bank * (bins >= int(1.5 + low / step)), role=".bank"
    )
    angles = np.outer(np.arange(dct_coefficient_count), np.arange(bands) + 0.5) * np.pi / bands
    return layers.dense(
        layers.unary(layers.clamp(energies, 1e-12), "log"), np.cos(angles) * (2 / bands) ** 0.5
    )
