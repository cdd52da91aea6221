"""How a picture's bytes become an input's real values, for image files and for a camera alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Shape
from opq_embed.ir.sample_format import SampleFormat
from opq_embed.readers.recorded.recording import long_axes

_CHANNELS = (3, 4)  # RGB and RGBA


@dataclass(frozen=True, eq=False)
class Pixels:
    height: int
    width: int
    is_planar: bool  # the model takes channels first
    order: tuple[int, ...]  # for each of the model's channels, its place in an RGB, RGBA or grey pixel
    levels: np.ndarray  # float32 [the model's channels, 256]: the real value of each byte

    @classmethod
    def of(cls, shape: Shape, format: SampleFormat) -> Pixels:
        """A flat input has a height of 1."""
        if not format.scales_pixels:
            raise InputError(
                "the scale of pixels is never guessed. Give the one that the model was trained with: "
                "--pixels 0:1, --pixels -1:1 or --pixels 0:255, or --pixel-mean and --pixel-deviation."
            )
        match long_axes(shape):
            case (width,):
                height, channels, is_planar = 1, 1, False
            case (height, width):
                channels, is_planar = 1, False
            case (height, width, channels) if channels in _CHANNELS:
                is_planar = False
            case (channels, height, width) if channels in _CHANNELS:
                is_planar = True
            case _:
                raise InputError(
                    f"the model's input has shape {list(shape)}, which is not one grey, RGB or RGBA picture. "
                    "Prepare the samples as a .npy file, with no options for pixels."
                )
        if format.colors == "bgr" and channels == 1:
            raise InputError("the model's input is grey, so --colors does not apply. Drop it.")
        mean, deviation = (
            np.array(each) for each in (format.pixel_mean or (0,), format.pixel_deviation or (1,))
        )
        if {len(mean), len(deviation)} - {1, channels}:
            raise InputError(
                f"the input has {channels} channels. Give one mean and deviation, or one for each."
            )
        low, high = format.pixels or (0, 1)
        levels = (low + (high - low) * np.arange(256) / 255 - mean[:, None]) / deviation[:, None]
        order = (2, 1, 0, 3) if format.colors == "bgr" else (0, 1, 2, 3)
        return cls(height, width, is_planar, order[:channels], np.resize(np.float32(levels), (channels, 256)))

    @property
    def channels(self) -> int:
        return len(self.order)

    def doubts(self, samples: np.ndarray) -> list[str]:
        """A note if some real samples cannot have come from pixels of this scale."""
        low, high, least, most = self.levels.min(), self.levels.max(), samples.min(), samples.max()
        margin = (high - low) / 4
        if low - margin <= least and most <= high + margin and most - least > margin / 8:
            return []
        return [
            f"The first samples run from {least:.4g} to {most:.4g}, but pixels are given as "
            f"{low:.4g} to {high:.4g}. If that scale is wrong, so is the header's helper for a camera. "
            "Only image files are scaled: other samples must hold real values."
        ]

    def real(self, pictures: np.ndarray) -> np.ndarray:
        """From bytes [pictures, pixels, channels] to the model's order."""
        planes = [levels[pictures[..., place]] for levels, place in zip(self.levels, self.order, strict=True)]
        return np.stack(planes, axis=1 if self.is_planar else 2)
