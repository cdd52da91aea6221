"""WAV files, at the model's rate and cut into its windows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import SOUNDS, SampleFormat
from opq_embed.progress import Progress
from opq_embed.readers.files import check_file
from opq_embed.readers.recorded.recording import Recording, counted, long_axes, only_shape
from opq_embed.readers.recorded.spool import Spool, SpooledArray

_MOST_CHANNELS = 8  # an input whose shorter axis is longer holds features, such as a spectrogram's
_LOUDEST = 64  # a mix may pass full scale, but by so much it is integers that were saved as floats
_FRAMES_AT_ONCE = 1 << 18


def read(files: list[Path], shapes: list[Shape], format: SampleFormat, progress: Progress) -> Recording:
    shape = only_shape(shapes, SOUNDS)
    axes = long_axes(shape) or (1,)
    if len(axes) > 2 or (len(axes) == 2 and min(axes) > _MOST_CHANNELS):
        raise InputError(
            f"the model's input has shape {list(shape)}, so it takes features and not sound. Export it "
            "with its front end, or save the features as a .npy file."
        )
    rate, full_scale = format.sample_rate, format.full_scale
    if rate is None or full_scale is None:
        with _opened(files[0]) as first:
            raise InputError(
                "the rate and scale of sound are never guessed. Give those that the model was trained with: "
                f"--sample-rate ({files[0].name} has {first.samplerate}), and --full-scale 1 for values "
                "from -1 to 1 or --full-scale 32768 for 16-bit integers."
            )
    length, channels = max(axes), min(axes) if len(axes) == 2 else 1
    spool, counts, resampled, padded = Spool(np.float32, channels, length), [], 0, 0
    for path in progress(files, "Reading the sound"):
        first_row = spool.rows
        with _opened(path) as file:
            resampled += file.samplerate != rate
            for block in _blocks(path, file, rate, channels):
                spool.write(block * np.float32(full_scale))
        if (missing := first_row + length - spool.rows) > 0:
            spool.write(np.zeros((missing, channels), np.float32))
            padded += 1
        counts.append(len(spool.cut(first_row, format.window_step, to_the_end=True)))
    note = f"Read {counted(len(files), 'sound file')} as {counted(len(spool), 'window')}"
    note += f" of {length / rate:.3g} s, with a full scale of {full_scale:g}"
    note += f"; {resampled:,} resampled to {rate} Hz" if resampled else ""
    note += f"; {padded:,} padded with silence" if padded else ""
    if spool.left_out:
        note += f"; left out {spool.left_out / rate:.3g} s of {spool.rows / rate:,.6g} s at the files' ends"
        note += " (a shorter --window-step would cover more)"
    is_planar = axes[0] != length
    array = SpooledArray(spool, shape, lambda windows: windows.swapaxes(1, 2) if is_planar else windows)
    return Recording((array,), files, counts, f"{note}.")


def _opened(path: Path) -> soundfile.SoundFile:
    try:
        return soundfile.SoundFile(check_file(path))
    except soundfile.LibsndfileError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: soundfile.LibsndfileError) -> InputError:
    return InputError(f"{path}: cannot read this sound ({error.error_string}). Remove it, or save it again.")


def _blocks(path: Path, file: soundfile.SoundFile, rate: int, channels: int) -> Iterator[np.ndarray]:
    """[frames, channels], from -1 to 1."""
    if not file.frames:
        raise InputError(
            f"{path}: by its header it holds no sound. Remove it, or if its recorder was cut off, "
            "repair the header."
        )
    if channels not in (1, file.channels):
        raise InputError(
            f"{path}: it has {counted(file.channels, 'channel')}, and the model takes {channels}."
        )
    resampler = soxr.ResampleStream(file.samplerate, rate, channels) if file.samplerate != rate else None
    at_once = max(_FRAMES_AT_ONCE * min(file.samplerate, rate) // rate, 1)
    try:
        for block in file.blocks(at_once, dtype="float32", always_2d=True):
            if not np.isfinite(block).all():
                raise InputError(f"{path}: it holds NaN or infinity. Remove or repair it.")
            if (peak := np.abs(block).max()) > _LOUDEST:
                raise InputError(
                    f"{path}: its values reach {peak:g}, but those of a float file run from -1 to 1. "
                    "Save it as 16-bit integers, or scale it."
                )
            mixed = block if channels == file.channels else block.mean(axis=1, keepdims=True)
            yield resampler.resample_chunk(mixed) if resampler else mixed
    except soundfile.LibsndfileError as error:
        raise _unreadable(path, error) from None
    if resampler:
        yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)
