"""Maximum and average pooling. Global pooling and means are windows over the whole image."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull, with_zero
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Interval, Meaning, Node, Op, Shape, fact
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ir.window import Window
from opq_embed.ops import float_math
from opq_embed.ops.copying import call_in_input_encoding
from opq_embed.ops.linear import SlidingOp

BORDERED, INSIDE, QUAD, WHOLE = range(4)  # the forms of ops/pool_window.h
MOST_TAPS = {"int8": 2**23, "int16": 2**15}  # whose sum always fits 32 bits


@dataclass(frozen=True)
class Pool(SlidingOp):
    function: str  # "max" or "average"
    window: Window
    counted: tuple[int, int, int, int] = (0, 0, 0, 0)  # padding in an average: top, left, bottom, right

    is_channelwise = commutes_with_scale = True
    meaning = Meaning.SCORES

    @fact
    def moves_values(self) -> bool:
        return self.function == "max"

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {0: "int8"} if self.function == "average" and self.window.taps > MOST_TAPS["int16"] else {}

    def divisors(self, axis: int, image: Shape) -> np.ndarray:
        """For each output position along an axis, the taps that count in an average."""
        window = self.window
        starts = np.arange(window.output(*image)[axis]) * window.stride[axis] - window.before[axis]
        taps = starts[:, None] + np.arange(window.size[axis]) * window.dilation[axis]
        return ((taps >= -self.counted[axis]) & (taps < image[axis] + self.counted[axis + 2])).sum(1)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        if self.function == "max":
            return (self.window.slide(x, -np.inf).max((-3, -2)),)
        divisors = np.outer(*(self.divisors(axis, x.shape[2:4]) for axis in (0, 1)))
        return (self.window.slide(x).sum((-3, -2)) / np.maximum(divisors, 1)[..., None].astype(np.float32),)

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        (x,), window = inputs, self.window
        sees_only_padding = (np.maximum(window.before, window.after) >= window.span).any()
        if self.function == "max":
            return hull(x, -np.inf) if sees_only_padding else x
        return with_zero(x) if sees_only_padding or any(self.counted) else x

    def with_border(
        self, before: tuple[int, int], after: tuple[int, int], value: float, span: Interval
    ) -> Op | None:
        window = self.padded_window(before, after)
        if self.function == "average":
            top, left, bottom, right = np.add(self.counted, before + after).tolist()
            return Pool("average", window, counted=(top, left, bottom, right)) if value == 0 else None
        never_wins = value <= max(span[0], float(np.finfo(np.float32).min))
        meets_image = (
            window.dilation == (1, 1) and (np.maximum(window.before, window.after) < window.size).all()
        )
        return Pool("max", window) if never_wins and meets_image else None

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        shape, x_bytes, y_bytes = lowering.shape(x), lowering.element_bytes(x), lowering.element_bytes(y)
        channels, averages = shape[3], self.function == "average"
        form, down, across = self._axes(shape, may_repeat_taps=not lowering.is_float)
        pool = {
            "x": lowering.place(x),
            "y": lowering.place(y),
            "channels": channels,
            "size": math.prod(shape),
        }
        pool |= {"down": down, "across": across}
        lead = _lead(pool, x_bytes, y_bytes if averages else x_bytes)
        if not averages and not lowering.is_float:
            is_wide = {"helium": True, "dsp": form != QUAD}.get(lowering.core.family)
            widths = (16, 4, x_bytes) if is_wide else (4, x_bytes)
            group = next(width for width in widths if width <= channels * x_bytes)
            variant = form, x_bytes, group, channels * x_bytes % group != 0
            kernel = Function("opq_max_pool", "ops/pool.h", variant)
            call_in_input_encoding(node, lowering, kernel, lambda place: pool | {"y": place}, lead)
            return
        fields: Fields = {"pool": pool}
        if averages and form == BORDERED:
            (top, left, bottom, right), row = self.counted, across["extent"]
            fields["counted"] = {"top": -top * row, "left": -left * channels}
            fields["counted"] |= {"bottom": down["extent"] + bottom * row, "right": row + right * channels}
        if lowering.is_float:
            kernel = Function("opq_pool_float", "ops/pool_float.h", (form, averages))
        else:
            group = 4 if channels >= 4 else 1
            kernel = Function(
                "opq_average_pool", "ops/pool.h", (form, x_bytes, y_bytes, group, channels % group != 0)
            )
            fields |= self._average_fields(node, lowering, form, (down["taps"], across["taps"]))
        lowering.call(node, kernel, fields, leads={x: lead})

    def _axis(self, axis: int, shape: Shape, pitch: int) -> arith.Integers:
        window, outputs = self.window, self.shapes(shape)[0][1 + axis]
        # A distance that is never travelled may be too long for 32 bits.
        stride = pitch * (window.stride[axis] if outputs > 1 else 1)
        tap_step = pitch * (window.dilation[axis] if window.size[axis] > 1 else 1)
        start = -window.before[axis] * pitch
        windows = {"start": start, "stop": start + outputs * stride, "stride": stride}
        return windows | {"taps": window.size[axis], "tap_step": tap_step, "extent": shape[1 + axis] * pitch}

    def _axes(self, shape: Shape, may_repeat_taps: bool) -> tuple[int, arith.Integers, arith.Integers]:
        """The fastest form that fits, and an `opq_pool_axis_t` for each direction."""
        window, (_, height, width, channels) = self.window, shape
        down, across = self._axis(0, shape, width * channels), self._axis(1, shape, channels)
        if not all(_tap_positions(axis)[1].all() for axis in (down, across)):
            return BORDERED, down, across
        if window.size == (height, width):
            return WHOLE, down | {"taps": 1}, across | {"taps": window.taps, "tap_step": channels}
        # A window in one line is folded into a square. Repeating every tap changes no result.
        step = (down if window.size[1] == 1 else across)["tap_step"]
        folds = {2: (0, step), 4: (2 * step, step)} | ({3: (step, step)} if self.function == "max" else {})
        if window.size == (2, 2):
            return QUAD, down, across
        if window.taps in folds and (may_repeat_taps or window.taps == 4):
            first, second = folds[window.taps]
            return QUAD, down | {"taps": 2, "tap_step": first}, across | {"taps": 2, "tap_step": second}
        return INSIDE, down, across

    def _average_fields(self, node: Node, lowering: Lowering, form: int, taps: tuple[int, int]) -> Fields:
        source, target = lowering.encoding(node.inputs[0]), lowering.encoding(node.outputs[0])
        if math.prod(taps) > MOST_TAPS[source.type]:
            raise InputError(
                f"node {node.name!r} averages {math.prod(taps):,} {source.type} values, and the limit is "
                f"{MOST_TAPS[source.type]:,}: average in two stages, or use --arithmetic float"
            )
        gain = 2 ** (MOST_TAPS[source.type].bit_length() - 1 - (math.prod(taps) - 1).bit_length())
        image = lowering.shape(node.inputs[0])[1:3]
        rows, columns = (
            range(taps[axis], (self.divisors(axis, image).min() if form == BORDERED else taps[axis]) - 1, -1)
            for axis in (0, 1)
        )
        ratios = [
            source.scale / target.scale / gain / max(row * column, 1) for row in rows for column in columns
        ]
        factors = [list(arith.fit_factor(ratio, target.zero_point).values()) for ratio in ratios]
        fields = {"factors": Constant("factors", np.array(factors, np.int16).ravel()), "gain": gain}
        return fields | {"x_zero": source.zero_point, "factor_columns": len(columns)}


def _tap_positions(axis: Fields, low: int = 0, high: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """[windows, taps] along an axis, and which of them are in [low, high): by default, the image."""
    starts = np.arange(axis["start"], axis["stop"], axis["stride"])
    positions = starts[:, None] + np.arange(axis["taps"]) * axis["tap_step"]
    return positions, (positions >= low) & (positions < (axis["extent"] if high is None else high))


def _lead(pool: Fields, x_bytes: int, y_bytes: int) -> int:
    """How far the end of any output pixel gets past the first input that it or a later one needs."""
    tops, lefts = (_tap_positions(pool[axis])[0][:, 0].clip(0) for axis in ("down", "across"))
    images = np.arange(0, pool["size"], pool["down"]["extent"])
    firsts = (images[:, None, None] + tops[:, None] + lefts).ravel()
    needed = np.minimum.accumulate(firsts[::-1])[::-1] * x_bytes
    return int((np.arange(1, len(firsts) + 1) * pool["channels"] * y_bytes - needed).max())


def _windows(pool: Fields, memory: Memory, form: int, size: int, padding: float) -> np.ndarray:
    """[images, down, across, taps, channels]"""
    channels = pool["channels"]
    (rows, has_row), (columns, has_column) = _tap_positions(pool["down"]), _tap_positions(pool["across"])
    pixels = (rows[:, None, :, None] + columns[None, :, None, :]) // channels
    x = memory.view(pool["x"], ELEMENT_TYPES[size], pool["size"])
    taps = x.reshape(-1, pool["down"]["extent"] // channels, channels).take(pixels, 1, mode="clip")
    if form == BORDERED:
        taps[:, ~(has_row[:, None, :, None] & has_column[None, :, None, :])] = padding
    return taps.reshape(*taps.shape[:3], -1, channels)


def _counted(step: Step, form: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows [down, 1, 1] and the columns [across, 1] that each average divides by."""
    down, across = step.pool["down"], step.pool["across"]
    if form != BORDERED:
        return np.array(down["taps"]), np.array(across["taps"])
    rows = _tap_positions(down, step.counted["top"], step.counted["bottom"])[1].sum(1)
    columns = _tap_positions(across, step.counted["left"], step.counted["right"])[1].sum(1)
    return rows[:, None, None], columns[:, None]


@twin("opq_max_pool")
def _max_pool(step: Step, memory: Memory, form: int, size: int, group: int, ragged: int) -> None:
    memory.write(step.y, _windows(vars(step), memory, form, size, np.iinfo(ELEMENT_TYPES[size]).min).max(3))


@twin("opq_average_pool")
def _average_pool(
    step: Step, memory: Memory, form: int, x_bytes: int, y_bytes: int, group: int, ragged: int
) -> None:
    taps = _windows(step.pool, memory, form, x_bytes, step.x_zero)
    sums = taps.sum(3, np.int64) - taps.shape[3] * step.x_zero
    rows, columns = _counted(step, form)
    index = (step.pool["down"]["taps"] - rows) * step.factor_columns + step.pool["across"]["taps"] - columns
    members = step.factors.values.reshape(-1, 3).T.astype(np.int64)[:, index]
    factor = dict(zip(("multiplier", "shift", "zero"), members, strict=True))
    memory.write(step.pool["y"], arith.saturate(arith.apply_factor(factor, sums * step.gain), y_bytes))


@twin("opq_pool_float")
def _pool_float(step: Step, memory: Memory, form: int, averages: int) -> None:
    taps = _windows(step.pool, memory, form, 4, 0 if averages else -np.inf)
    if averages:
        rows, columns = _counted(step, form)
        share = np.float32(1) / np.maximum(rows * columns, 1).astype(np.float32)
        memory.write(step.pool["y"], arith.sum_in_order(taps, 3) * share)
    else:
        memory.write(step.pool["y"], float_math.first_maximum(taps, 3))
