"""Layer, RMS and L2 normalization along the last axis."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math, long_math
from opq_embed.ops.copying import in_order_lead

MOST_COLUMNS = 2**15  # for which the spread of an int16 row fits 62 bits


@dataclass(frozen=True, eq=False)
class Normalize(Op):
    """d / sqrt(max(mean(d * d) + epsilon, floor)) * gains + offsets, for a row d, perhaps centred."""

    gains: np.ndarray  # float32, one for each column
    offsets: np.ndarray
    centres: bool
    epsilon: float = 0.0
    floor: float = 0.0

    is_pixelwise = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return inputs

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        centred = x - x.mean(-1, keepdims=True) if self.centres else x
        variance = np.maximum(np.square(centred).mean(-1, keepdims=True) + self.epsilon, self.floor)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (centred / np.sqrt(variance) * self.gains + self.offsets,)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        return np.outer([-1, 1], np.abs(self.gains) * math.sqrt(channels)) + self.offsets

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        *outer, columns = lowering.shape(x)
        fields = {
            "x": lowering.place(x),
            "y": lowering.place(y),
            "rows": math.prod(outer),
            "columns": columns,
        }
        if lowering.is_float:
            kernel = Function("opq_normalize_float", "ops/normalize_float.h", (self.centres,))
            factors = Constant(
                "factors", np.column_stack([self.gains, self.offsets]).astype(np.float32).ravel()
            )
            fields |= {"factors": factors, "epsilon": float(self.epsilon), "floor": float(self.floor)}
        elif columns > MOST_COLUMNS:
            raise InputError(
                f"node {node.name!r} normalizes {columns:,} values, and the limit is {MOST_COLUMNS:,}: "
                "use --arithmetic float"
            )
        else:
            variant = self.centres, lowering.element_bytes(x), lowering.element_bytes(y), columns % 4 == 0
            kernel = Function("opq_normalize", "ops/normalize.h", variant)
            fields |= self._fixed_fields(lowering.encoding(x), lowering.encoding(y))
        lowering.call(node, kernel, fields, leads={x: in_order_lead(lowering, x, y)})

    def _fixed_fields(self, source: Encoding, target: Encoding) -> Fields:
        columns, step = len(self.gains), arith.widened(source).scale

        def spread(variance: float, least: int) -> list[int]:
            high, low = divmod(min(max(round(variance * (columns / step) ** 2), least), 2**62 - 1), 2**32)
            return [low, high]

        point = 30 - ((columns - 1).bit_length() + 1) // 2
        gains, offsets = (each.astype(np.float64) / target.scale for each in (self.gains, self.offsets))
        gain_bits, offset_bits = (math.frexp(np.abs(each).max())[1] for each in (gains, offsets))
        shift = max(0, min(point - 1 - gain_bits, 29 - offset_bits, 30 - 8 * target.dtype.itemsize))
        offset_shift = min(max(offset_bits + shift - 15, 0), 14)
        pairs = np.ldexp(gains, shift + 16 - point), np.ldexp(offsets, shift - offset_shift)
        return {
            "factors": Constant("factors", arith.saturate(np.rint(np.column_stack(pairs)), 2).ravel()),
            "epsilon": spread(self.epsilon, 0),
            "floor": spread(self.floor, round(source.scale / step) ** 2),
            "bias": (target.zero_point << shift) + (1 << shift >> 1),
            "x_zero": source.zero_point,
            "point": point,
            "offset_shift": offset_shift,
            "shift": shift,
        }


def _rows(step: Step, memory: Memory, size: int) -> np.ndarray:
    return memory.view(step.x, ELEMENT_TYPES[size], step.rows * step.columns).reshape(-1, step.columns)


@twin("opq_normalize")
def _normalize(step: Step, memory: Memory, centres: int, x_bytes: int, y_bytes: int, in_words: int) -> None:
    x, columns = _rows(step, memory, x_bytes).astype(np.int64), step.columns
    total = x.sum(1, keepdims=True)
    centre = total if centres else np.full_like(total, step.x_zero * columns)
    spread = columns * np.square(x).sum(1, keepdims=True) - total**2 + (total - centre) ** 2
    idle = 16 - 8 * x_bytes
    epsilon, floor = (low + (high << 32) for low, high in (step.epsilon, step.floor))
    mantissa, exponent = long_math.in_fours(np.maximum((spread << 2 * idle) + epsilon, floor))
    root, drop = long_math.inverse_root(mantissa), 46 - idle + exponent - step.point
    whole, rest = np.divmod(centre, columns)
    normal = (x - whole) * (columns * root >> drop) - (rest * root >> drop)
    gains, offsets = step.factors.values.reshape(-1, 2).T.astype(np.int64)
    y = arith.multiply_high(normal, gains) + (offsets << step.offset_shift) + step.bias
    memory.write(step.y, arith.saturate(y >> step.shift, y_bytes))


@twin("opq_normalize_float")
def _normalize_float(step: Step, memory: Memory, centres: int) -> None:
    x, columns = _rows(step, memory, 4), np.float32(step.columns)
    centred = x - (arith.sum_in_order(x, 1)[:, None] / columns if centres else 0)
    variance = arith.sum_in_order(centred * centred, 1)[:, None] / columns + step.epsilon
    share = 1 / np.sqrt(float_math.maxf(variance, np.full_like(variance, step.floor)))
    gains, offsets = step.factors.values.reshape(-1, 2).T
    memory.write(step.y, centred * share * gains + offsets)
