"""Bilinear resizing."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir.bounds import Bounds
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.copying import call_in_input_encoding

ONE = 1 << 15  # the distance between two pixels
MOST_PIXELS = 1 << 17  # along an axis, so that a place fits 32 bits


@dataclass(frozen=True, eq=False)
class Interpolate(Op):
    """[batch, height, width, channels] in and out."""

    down: np.ndarray  # uint32: where each output row lies among the input's, in units of 1 / ONE
    across: np.ndarray

    is_channelwise = commutes_with_scale = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        ((batch, _, _, channels),) = inputs
        return ((batch, len(self.down), len(self.across), channels),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        return (_blend(inputs[0], self.down, self.across),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return inputs[0]

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,) = node.inputs
        (batch, height, width, channels), size = lowering.shape(x), lowering.element_bytes(x)
        fields = {
            "x": lowering.place(x),
            "down": Constant("down", self.down),
            "across": Constant("across", self.across),
            "batch": batch,
            "x_height": height,
            "x_width": width,
            "y_height": len(self.down),
            "y_width": len(self.across),
            "channels": channels,
        }
        if lowering.is_float:
            kernel = Function("opq_interpolate_float", "ops/interpolate_float.h")
        else:
            in_sixteenths = not (np.concatenate([self.down, self.across]) % (ONE // 16)).any()
            by_words = size == 1 and channels % 4 == 0 and in_sixteenths
            kernel = Function("opq_interpolate", "ops/interpolate.h", (size, by_words))
        call_in_input_encoding(node, lowering, kernel, lambda y: fields | {"y": y})


def _neighbours(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return places // ONE, (places + (ONE - 1)) // ONE


def _blend(x: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Across first, in the order of the float kernel's roundings."""
    for axis, places in ((-2, across), (-3, down)):
        first, second = (x.take(each, axis) for each in _neighbours(places))
        share = (places % ONE / ONE).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        x = first + (second - first) * share
    return x


def _images(step: Step, memory: Memory, type: str) -> np.ndarray:
    shape = step.batch, step.x_height, step.x_width, step.channels
    return memory.view(step.x, type, int(np.prod(shape))).reshape(-1, *shape)


@twin("opq_interpolate")
def _interpolate(step: Step, memory: Memory, size: int, by_words: int) -> None:
    x, down, across = _images(step, memory, ELEMENT_TYPES[size]), step.down.values, step.across.values
    below, right = (down % ONE).astype(np.int32)[:, None], (across % ONE).astype(np.int32)
    both = (below * right + ONE // 2) >> 15
    shares = iter((ONE - below - right + both, right - both, below - both, both))
    total = sum(
        x.take(rows, 2).take(columns, 3) * next(shares)[..., None]
        for rows in _neighbours(down)
        for columns in _neighbours(across)
    )
    memory.write(step.y, np.asarray((total + ONE // 2) >> 15, x.dtype))


@twin("opq_interpolate_float")
def _interpolate_float(step: Step, memory: Memory) -> None:
    memory.write(step.y, _blend(_images(step, memory, "float32"), step.down.values, step.across.values))
