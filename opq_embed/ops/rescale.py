"""The step between a float port and fixed point, with a scale and an offset for each channel."""

from dataclasses import dataclass

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops.copying import in_order_lead

_UNIT_BIAS = 150  # a float32 is its whole mantissa times 2 ** (exponent - this)
_UNIT_EXPONENTS = (32, 246)  # between these, every number of units is a normal float


@dataclass(frozen=True, eq=False)
class Rescale(Op):
    """x * factors + offsets, which repeat along the flat tensor. Only fitting makes it, for fixed point."""

    factors: np.ndarray  # float64
    offsets: np.ndarray
    is_entry: bool  # the input is the float side, and not the output

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        y = x.reshape(-1, len(self.factors)) * self.factors + self.offsets
        return (y.astype(np.float32).reshape(x.shape),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        if len(self.factors) not in (1, channels):
            return super().bounds(channels, *inputs)
        return np.sort(inputs[0] * self.factors + self.offsets, axis=0)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {0 if self.is_entry else 1: FLOAT}

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        lines = (
            self._entry_lines(lowering.encoding(y))
            if self.is_entry
            else self._exit_lines(lowering.encoding(x))
        )
        fields = {
            "lines": Constant(
                "lines", np.stack(np.broadcast_arrays(*lines), axis=1).astype(np.int32).ravel()
            ),
            "x": lowering.place(x),
            "y": lowering.place(y),
            "rows": lowering.graph.tensors[x].size // len(self.factors),
            "channels": len(self.factors),
        }
        kernel = Function(
            "opq_rescale", "ops/rescale.h", (lowering.element_bytes(x), lowering.element_bytes(y))
        )
        lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})

    def _entry_lines(self, target: Encoding) -> tuple[np.ndarray | int, ...]:
        gains = self.factors / target.scale
        moves = gains != 0
        slopes = np.where(moves, gains, 1)
        roots = np.where(moves, -self.offsets / target.scale / slopes, 0)  # the inputs that give real zero
        exponents, units = _units(np.abs(roots) + 256**target.dtype.itemsize / np.abs(slopes))
        zeros = np.where(moves, target.zero_point, target.encode(self.offsets))
        return (
            exponents,
            np.clip(np.rint(roots / units), -(2**29), 2**29),
            *_multipliers(gains * units),
            zeros,
        )

    def _exit_lines(self, source: Encoding) -> tuple[np.ndarray | int, ...]:
        gains = self.factors * source.scale
        exponents, units = _units(np.abs(self.offsets) + 256**source.dtype.itemsize * np.abs(gains))
        return exponents, source.zero_point, *_multipliers(gains / units), np.rint(self.offsets / units)


def _units(reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exponent and size of the least unit of which 2^29 pass `reach`."""
    exponents = np.clip(np.frexp(reach)[1] - 29 + _UNIT_BIAS, *_UNIT_EXPONENTS)
    return exponents, np.ldexp(1.0, exponents - _UNIT_BIAS)


def _multipliers(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each gain as multiplier / 2 ** (shift + 1)."""
    shifts = np.clip(29 - np.frexp(gains)[1], 0, 62)
    return np.clip(np.rint(np.ldexp(gains, shifts + 1)), -(2**30), 2**30), shifts


@twin("opq_rescale")
def _rescale(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    exponents, start, multipliers, shifts, end = step.lines.values.reshape(-1, 5).T.astype(np.int64)
    units = np.ldexp(1.0, exponents - _UNIT_BIAS)
    x = memory.view(step.x, ELEMENT_TYPES[x_bytes], step.rows * step.channels).reshape(-1, step.channels)
    if x_bytes == 4:
        sizes = np.fmin(np.abs(x) / units, 2**30 - 1) * ~(np.abs(x) < np.finfo(np.float32).tiny)
        x = np.copysign(sizes, x)
    y = ((((x.astype(np.int64) - start) * multipliers >> shifts) + 1) >> 1) + end
    # A nudge far below a unit makes float32 round halves away from zero.
    memory.write(
        step.y,
        (y * (1 + 2.0**-40) * units).astype(np.float32) if y_bytes == 4 else arith.saturate(y, y_bytes),
    )
