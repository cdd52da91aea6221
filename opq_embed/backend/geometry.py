"""An image and its window, as the drivers of convolutions see them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function, Place
from opq_embed.ir.window import Window

LARGEST_WINDOW_FIELD = 65535


@dataclass(frozen=True)
class Geometry:
    images: int
    height: int
    width: int
    channels: int
    window: Window

    @classmethod
    def of(cls, shape: Shape, window: Window, *, is_depthwise: bool = False) -> Geometry:
        """Kernels like long rows, so a single column becomes one, as do a pointwise layer's pixels."""
        if window == Window() and not is_depthwise:
            return cls(1, 1, math.prod(shape[:-1]), shape[-1], window)
        images, height, width, channels = shape
        if width == window.size[1] == window.output(height, width)[1] == 1 and not window.before[1]:
            return cls(images, 1, height, channels, window.transposed())
        return cls(images, height, width, channels, window)

    @property
    def output(self) -> tuple[int, int]:
        return self.window.output(self.height, self.width)

    @property
    def pixels(self) -> int:
        return math.prod(self.output)

    @property
    def columns(self) -> int:
        """The values in a convolution's patch."""
        return self.window.taps * self.channels

    @property
    def is_one_vector(self) -> bool:
        """Whether there is a single patch, and it is the whole input."""
        window = self.window
        covers = window.size == window.span == (self.height, self.width) and not any(window.before)
        return covers and self.images == self.pixels == 1

    def starts(self, axis: int) -> np.ndarray:
        """The input position at which each window starts, down (0) or across (1)."""
        return np.arange(self.output[axis]) * self.window.stride[axis] - self.window.before[axis]

    def window_fields(self) -> Fields:
        window = self.window
        names = "window_height window_width stride_y stride_x dilation_y dilation_x top left".split()  # noqa: SIM905
        return dict(zip(names, (*window.size, *window.stride, *window.dilation, *window.before), strict=True))


def slide_fields(fields: Fields, images: np.ndarray, output: tuple[int, int], padding: float) -> np.ndarray:
    """`Window.slide` over [samples, height, width, channels], for the window in `window_fields`."""
    size, stride = (fields["window_height"], fields["window_width"]), (fields["stride_y"], fields["stride_x"])
    dilation, before = (fields["dilation_y"], fields["dilation_x"]), (fields["top"], fields["left"])
    down, across = (
        max(
            (output[axis] - 1) * stride[axis] + (size[axis] - 1) * dilation[axis] + 1 - before[axis] - extent,
            0,
        )
        for axis, extent in enumerate(images.shape[1:3])
    )
    return Window(size, stride, dilation, before, (down, across)).slide(images, padding)[
        :, : output[0], : output[1]
    ]


def padding_word(encoding: Encoding, type: str | None = None) -> int:
    """Four bytes of real zeros, stored as `type`."""
    return int(np.full(4, encoding.zero_point, type or encoding.type).view("<u4")[0])


def padding_value(word: int, type: str) -> float:
    return np.array([word], "<u4").view(type)[0]


def call_for_each_image(
    node: Node, lowering: Lowering, geometry: Geometry, kernel: Function, fields: Fields, lead: int | None
) -> None:
    """Add the calls. Fields named `input` and `output`, however nested, get each image's places."""
    (source,), (target,), images = node.inputs, node.outputs, geometry.images
    for field, value in geometry.window_fields().items():
        if value > LARGEST_WINDOW_FIELD:
            raise InputError(
                f"layer {node.name!r}: its {field.replace('_', ' ')} is {value:,}, and the limit for a "
                f"window's size, stride, dilation and padding is {LARGEST_WINDOW_FIELD:,}. Split the layer"
            )
    macs = lowering.macs(node) // images

    def located(fields: Fields, places: dict[str, Place]) -> Fields:
        return {
            key: located(value, places) if isinstance(value, dict) else places.get(key, value)
            for key, value in fields.items()
        }

    for image in range(images):
        places = {
            key: lowering.place(tensor).moved(image * lowering.nbytes(tensor) // images)
            for key, tensor in (("input", source), ("output", target))
        }
        leads = {source: lead} if images == 1 and lead is not None else None
        lowering.call(
            node, kernel, located(fields, places), leads=leads, finishes=image == images - 1, macs=macs
        )
