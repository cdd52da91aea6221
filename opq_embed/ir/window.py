"""A window sliding over a channels-last image: shared by convolution and pooling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Window:
    """Pairs are (down, across)."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)  # padding at the top and left
    after: tuple[int, int] = (0, 0)

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def span(self) -> tuple[int, int]:
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    def output(self, height: int, width: int) -> tuple[int, int]:
        down, across = (
            (extent + self.before[axis] + self.after[axis] - self.span[axis]) // self.stride[axis] + 1
            for axis, extent in enumerate((height, width))
        )
        return down, across

    def transposed(self) -> Window:
        pairs = self.size, self.stride, self.dilation, self.before, self.after
        return Window(*((across, down) for down, across in pairs))

    def slide(self, images: np.ndarray, padding: float = 0) -> np.ndarray:
        """[..., height, width, channels] as [..., down, across, window height, window width, channels]."""
        if any(self.before + self.after):
            margins = [(0, 0)] * (images.ndim - 3) + [*zip(self.before, self.after, strict=True), (0, 0)]
            images = np.pad(images, margins, constant_values=padding)
        views = np.lib.stride_tricks.sliding_window_view(images, self.span, axis=(-3, -2))  # type: ignore[call-overload]
        (down, across), (rows, columns) = self.stride, self.dilation
        return np.moveaxis(views[..., ::down, ::across, :, ::rows, ::columns], -3, -1)
