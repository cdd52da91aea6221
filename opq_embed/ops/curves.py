"""Any function of one integer tensor, as straight lines that stay close to it on every possible input."""

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin

TOLERANCE = {"int8": 0.75, "int16": 10.0}  # in steps of the output
MOST_EVEN_KNOTS = 512  # past which the slower search among uneven ones is worth the flash that it saves
_SLOPE_POINT = {1: 22, 2: 14}  # by the bytes of the output


def fit_curve(
    inputs: np.ndarray, exact: np.ndarray, source: Encoding, target: Encoding, is_strict: bool
) -> tuple[Function, Fields] | None:
    """`exact` is the unrounded stored result for every stored input. A strict curve rounds it."""
    if np.isnan(exact).any():
        return None
    variant = source.dtype.itemsize, target.dtype.itemsize
    if not is_strict and (fields := _even_fields(inputs, exact, target)):
        return Function("opq_curve", "ops/unary.h", variant), fields
    fields = _bent_fields(inputs, exact, target, 0.5 if is_strict else TOLERANCE[target.type])
    return Function("opq_bent_curve", "ops/bent_curve.h", variant), fields


def _even_fields(inputs: np.ndarray, exact: np.ndarray, target: Encoding) -> Fields | None:
    """The fewest evenly spaced knots that are within tolerance, if any are."""
    # The flat stretch at each end needs no knots.
    head, tail = (np.flatnonzero(np.abs(exact - end) >= 0.125) for end in exact[[0, -1]])
    first = max(int(head.min(initial=len(inputs))) - 1, 0)
    last = min(max(int(tail.max(initial=-1)), first) + 1, len(inputs) - 1)
    first = min(first, last - 1)
    # The kernel rounds down, so the knots are raised by half of its step.
    heights = (exact[first : last + 1] + 0.5) * 64 if target.type == "int8" else exact[first : last + 1] / 2
    for spacing in range(14, ((last - first) // MOST_EVEN_KNOTS).bit_length() - 1, -1):
        fields = {"knots": _knots(heights, spacing), "low": inputs[first], "high": inputs[last]}
        fields["spacing"] = spacing
        error = np.abs(_along_curve(Step(**fields), inputs, target.dtype.itemsize) - exact).max()
        if error <= TOLERANCE[target.type]:
            return fields
    return None


def _knots(heights: np.ndarray, spacing: int) -> Constant:
    """About every 2^spacing-th height, and one more that puts the last height on the last line."""
    knots, rest = heights[:: 2**spacing], (len(heights) - 1) % 2**spacing
    if spacing:  # let the lines cross the curve, which halves their error
        knots = np.concatenate([knots[:1], knots[1:-1] - np.diff(knots, 2) / 16, knots[1:][-1:]])
    beyond = knots[-1] + (heights[-1] - knots[-1]) * 2**spacing / max(rest, 1)
    return Constant("knots", arith.saturate(np.rint(np.append(knots, beyond)), 2))


def _bent_fields(inputs: np.ndarray, exact: np.ndarray, target: Encoding, tolerance: float) -> Fields:
    """Each piece starts on the function, and goes on for as long as any slope keeps it within tolerance."""
    one, info = 2 ** _SLOPE_POINT[target.dtype.itemsize], np.iinfo(target.type)
    nearest = np.rint(exact).clip(info.min, info.max).astype(np.int64)
    lowest = np.ceil(exact - tolerance).clip(info.min, nearest).astype(np.int64) * one - one // 2
    highest = np.floor(exact + tolerance).clip(nearest, info.max).astype(np.int64) * one + one // 2 - 1
    starts, slopes, start, reach = [], [], 0, 64
    while start < len(inputs):
        ahead, height = slice(start + 1, start + 1 + reach), nearest[start] * one
        runs = np.arange(1, len(inputs[ahead]) + 1)
        least = np.maximum.accumulate(-((height - lowest[ahead]) // runs))
        most = np.minimum.accumulate((highest[ahead] - height) // runs)
        length = int(np.count_nonzero(least <= most))
        if length == reach:
            reach *= 4
            continue
        starts.append(start)
        slopes.append((least[length - 1] + most[length - 1]) // 2 if length else 0)
        start, reach = start + 1 + length, 2 * length + 8
    corners = np.column_stack([inputs[starts], nearest[starts]]).astype(np.int16).ravel()
    arrays = {
        "corners": Constant("corners", corners),
        "slopes": Constant("slopes", np.array(slopes, np.int32)),
    }
    return {"pieces": len(starts)} | arrays


def _along_curve(step: Step, x: np.ndarray, y_bytes: int) -> np.ndarray:
    along, knots = x.astype(np.int32).clip(step.low, step.high) - step.low, step.knots.values.astype(np.int32)
    index, within = along >> step.spacing, along & (2**step.spacing - 1)
    value = knots[index] + (np.diff(knots)[index] * within >> step.spacing)
    return arith.saturate(value >> 6 if y_bytes == 1 else value * 2, y_bytes)


@twin("opq_curve")
def _curve(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    memory.write(step.y, _along_curve(step, memory.view(step.x, ELEMENT_TYPES[x_bytes], step.count), y_bytes))


@twin("opq_bent_curve")
def _bent_curve(step: Step, memory: Memory, x_bytes: int, y_bytes: int) -> None:
    x, point = memory.view(step.x, ELEMENT_TYPES[x_bytes], step.count), _SLOPE_POINT[y_bytes]
    starts, heights = step.corners.values.reshape(-1, 2).T.astype(np.int64)
    piece = starts.searchsorted(x, "right") - 1
    rise = (step.slopes.values[piece] * (x - starts[piece]) + (1 << point >> 1)) >> point
    memory.write(step.y, (heights[piece] + rise).astype(ELEMENT_TYPES[y_bytes]))
