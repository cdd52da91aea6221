"""From sound to its spectrum, frame by frame, and on to bands and their logarithms.

These are one operator because a power spectrum spans more decades than any integer tensor could hold.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Interval, Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ir.window import Window
from opq_embed.ops import float_math, fourier, long_math
from opq_embed.ops.linear import SlidingOp

LONGEST = 2**15  # transform
_POWER_DROP = 13  # as in opq_bin_sizes
_OCTAVE = 2**20


@dataclass(frozen=True)
class Logarithm:
    """log(max(x + offset, floor)) * gain + shift. Only the shift may be negative."""

    offset: float = 0.0
    floor: float = 0.0
    gain: float = 1.0
    shift: float = 0.0

    def of(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(x + self.offset, self.floor)) * self.gain + self.shift


@dataclass(frozen=True, eq=False)
class Spectrogram(SlidingOp):
    """[batch, 1, samples, 1] to [batch, 1, frames, outputs], or the same with time as the height."""

    window: Window
    taper: np.ndarray  # float32, one for each tap of the window
    length: int  # of the transform: even, and filled with zeros after the taps
    power: int = 0  # 2 for each bin's power, 1 for its magnitude, or 0 for its real and imaginary parts
    epsilon: float = 0.0  # added to a power before its root is taken
    bank: np.ndarray | None = None  # float32 [bands, bins], with none negative
    logarithm: Logarithm | None = None

    @property
    def outputs(self) -> int:
        return (self.length // 2 + 1) * (1 if self.power else 2) if self.bank is None else len(self.bank)

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return ((*super().shapes(*inputs)[0][:-1], self.outputs),)

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        frames = self.window.slide(inputs[0])
        bins = np.fft.rfft(frames.reshape(*frames.shape[:4], -1) * self.taper, self.length)
        y = np.ascontiguousarray(bins).view(bins.real.dtype)
        if self.power:
            y = np.square(bins.real) + np.square(bins.imag)
            y = self._finished(np.sqrt(y + self.epsilon) if self.power == 1 else y)
        return (y,)

    def _finished(self, sizes: np.ndarray) -> np.ndarray:
        bands = sizes if self.bank is None else sizes @ self.bank.T
        return self.logarithm.of(bands) if self.logarithm else bands

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        most = np.abs(inputs[0]).max() * np.abs(self.taper).sum(dtype=np.float64)
        if not self.power:
            return hull(-most, most)
        sizes = np.array([0, most**2 + self.epsilon]) ** (self.power / 2)
        return self._finished(np.outer(sizes, np.ones(self.length // 2 + 1)))

    def with_border(
        self, before: tuple[int, int], after: tuple[int, int], value: float, span: Interval
    ) -> Op | None:
        across = int(self.window.size[1] == 1)
        is_along_time = self.window.taps > 1 and not before[across] and not after[across]
        return (
            replace(self, window=self.padded_window(before, after)) if is_along_time and not value else None
        )

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        return {0: "int16"}

    def cycles(self, *inputs: Shape) -> float:
        """Roughly, in integers on a Cortex-M4."""
        passes = sum({2: 12, 4: 24}.get(radix, 12 * radix) for radix in fourier.radices(self.length // 2))
        frame = self.length // 2 * (passes + 100 + 70 * (self.power == 1)) + 100 * self.outputs
        return math.prod(self.shapes(*inputs)[0][:-1]) * frame

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,), pairs = node.inputs, node.outputs, self.length // 2
        batch, height, width, _ = lowering.shape(x)
        time = int(height == self.window.output(height, width)[0] == self.window.size[0] == 1)
        frames = {
            "x": lowering.place(x),
            "y": lowering.place(y),
            "batch": batch,
            "samples": height * width,
            "frames": math.prod(lowering.shape(y)[1:3]),
            "hop": self.window.stride[time],
            "before": self.window.before[time],
            "taps": len(self.taper),
            "pairs": pairs,
            "scratch": lowering.scratch(16 * (pairs + 1)),
            "outputs": self.outputs,
        } | fourier.tables(pairs, lowering.is_float)
        has_odd_radix = any(radix % 2 for radix in fourier.radices(pairs))
        variant = self.power, self.bank is not None, self.logarithm is not None, has_odd_radix
        if lowering.is_float:
            kernel = Function("opq_spectrogram_float", "ops/spectrogram_float.h", variant)
            fields = self._float_fields(frames)
        else:
            sizes = lowering.element_bytes(x), lowering.element_bytes(y)
            kernel = Function("opq_spectrogram", "ops/spectrogram.h", variant + sizes)
            fields = self._fixed_fields(frames, lowering.encoding(x), lowering.encoding(y))
        lowering.call(node, kernel, fields)

    def _float_fields(self, frames: Fields) -> Fields:
        frames["taper"] = Constant("taper", self.taper / 2)
        fields: Fields = {"frames": frames, "epsilon": float(self.epsilon)}
        if self.bank is not None:
            frames["bands"], fields["weights"] = _bands(self.bank, np.zeros(len(self.bank)))
        return fields | {name: float(x) for name, x in vars(self.logarithm or Logarithm()).items()}

    def _fixed_fields(self, frames: Fields, source: Encoding, target: Encoding) -> Fields:
        pairs, taper_step = frames["pairs"], float(np.abs(self.taper).max()) / 32767 or 1.0
        frames["taper"] = Constant("taper", np.rint(self.taper / np.float64(taper_step)).astype(np.int16))
        gain = fourier.integer_gain(pairs)
        top = 31 - fourier.headroom(pairs)  # which keeps every bin within 2^30
        unit = source.scale * taper_step * 2**16 / gain  # of a bin, in a frame that was not raised
        epsilon = self.epsilon / unit**2
        most_raised = min(max((59 - math.frexp(epsilon)[1]) // 2, 0), top - 1) if epsilon else top - 1
        high, low = divmod(min(round(epsilon * 4**most_raised), 2**59), 2**32)
        fields: Fields = {"frames": frames, "epsilon": [low, high], "x_zero": source.zero_point}
        fields |= {"top": top, "most_raised": most_raised}
        unit = unit**2 * 2**_POWER_DROP if self.power == 2 else unit
        if self.bank is not None:
            bank = self.bank.astype(np.float64)
            weight_step = bank.max() / 32767 or 1.0
            shifts = np.clip(np.frexp(bank.max() / np.maximum(bank.max(1), 1e-300))[1] - 1, 0, 63)
            weights = np.rint(np.ldexp(bank / weight_step, shifts[:, None])).astype(np.uint16)
            frames["bands"], fields["weights"] = _bands(weights, shifts)
            unit *= weight_step
        if not (log := self.logarithm):
            return fields | {
                "gain": _floating(2 * unit / target.scale),
                "factor": {"zero": target.zero_point},
            }
        at_zero = (-target.zero_point * target.scale - log.shift) / log.gain / math.log(2) - math.log2(unit)
        floor = math.log2(log.floor / unit) if log.floor else -500
        floor, centre = (round(min(max(octaves, -500), 500) * _OCTAVE) for octaves in (floor, at_zero))
        factor = arith.fit_factor(log.gain * math.log(2) / _OCTAVE / target.scale, 0)
        return fields | {
            "offset": _floating(log.offset / unit),
            "floor": floor,
            "centre": centre,
            "factor": factor,
        }


def _floating(value: float) -> arith.Integers:
    fraction, exponent = math.frexp(value)
    return {"mantissa": int(fraction * 2**32), "exponent": min(max(exponent - 32, -400), 400)}


def _bands(bank: np.ndarray, shifts: np.ndarray) -> tuple[Constant, Constant]:
    """Each band holds only the bins from its first weight to its last."""
    spans = [(used[0], used[-1] + 1) if used.size else (0, 1) for used in map(np.flatnonzero, bank)]
    table = [(first, end - first, shift) for (first, end), shift in zip(spans, shifts, strict=True)]
    weights = np.concatenate([row[first:end] for row, (first, end) in zip(bank, spans, strict=True)])
    return Constant("bands", np.array(table, np.uint16).ravel()), Constant("weights", weights)


def _frames(frames: Step, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[all frames, taps] with zeros for padding, and which of them are not padding."""
    places = np.arange(frames.frames)[:, None] * frames.hop - frames.before + np.arange(frames.taps)
    taps = x.reshape(-1, frames.samples).take(places, 1, mode="clip")
    is_sound = np.broadcast_to((places >= 0) & (places < frames.samples), taps.shape).reshape(-1, frames.taps)
    return np.where(is_sound, taps.reshape(is_sound.shape), 0), is_sound


def _spectrum(frames: Step, tapered: np.ndarray) -> fourier.Pair:
    return fourier.fourier(frames, np.pad(tapered, [(0, 0), (0, 2 * frames.pairs - frames.taps)]))


def _band_sums(step: Step, sizes: np.ndarray) -> np.ndarray:
    firsts, counts, _ = step.frames["bands"].values.reshape(-1, 3).T.tolist()
    weights = np.split(step.weights.values, np.cumsum(counts)[:-1])
    terms = (sizes[:, first : first + len(each)] * each for first, each in zip(firsts, weights, strict=True))
    return np.column_stack([arith.sum_in_order(x) if x.dtype.kind == "f" else x.sum(1) for x in terms])


@twin("opq_spectrogram")
def _spectrogram(
    step: Step,
    memory: Memory,
    power: int,
    has_bands: int,
    is_log: int,
    is_odd: int,
    x_bytes: int,
    y_bytes: int,
) -> None:
    frames = Step(**step.frames)
    x = memory.view(frames.x, ELEMENT_TYPES[x_bytes], frames.batch * frames.samples)
    samples, _ = _frames(frames, x.astype(np.int64) - step.x_zero)
    bits = long_math.bit_lengths((samples ^ (samples >> 63)).max(1, keepdims=True) | 1)
    raised = np.minimum(step.top - bits, step.most_raised)
    re, im = _spectrum(frames, arith.multiply_high(samples << raised, frames.taper.values))
    parts, exponent = np.stack([re, im], -1).reshape(len(re), -1), -max(power, 1) * raised
    sizes = re * re + im * im if power else np.abs(parts)
    if power == 1:
        epsilon = (step.epsilon[0] + (step.epsilon[1] << 32)) >> 2 * (step.most_raised - raised)
        mantissa, fours = long_math.in_fours(sizes + epsilon)
        sizes = long_math.upper_product(mantissa, long_math.inverse_root(mantissa)) << 1 >> (15 - fours)
    elif power:
        sizes >>= _POWER_DROP
    if has_bands:
        sizes, exponent = _band_sums(step, sizes), exponent - frames.bands.values[2::3]
    steps = (_logarithm_steps if is_log else _linear_steps)(step, sizes, exponent)
    steps = steps if power else np.where(parts < 0, -steps, steps)
    memory.write(frames.y, arith.saturate(steps + step.factor["zero"], y_bytes))


def _linear_steps(step: Step, sizes: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    mantissa, own = long_math.floating(sizes)
    drop = np.clip(-32 - own - exponent - step.gain["exponent"], 8, 32)
    return ((long_math.upper_product(mantissa, step.gain["mantissa"]) >> drop) + 1 >> 1) * (sizes > 0)


def _logarithm_steps(step: Step, sizes: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    mantissa, own = long_math.floating(sizes)
    exponent = own + np.where(sizes, exponent, -200)
    if step.offset["mantissa"]:
        common = np.maximum(exponent, step.offset["exponent"]) + 1
        total = mantissa >> np.minimum(common - exponent, 31)
        total += step.offset["mantissa"] >> np.minimum(common - step.offset["exponent"], 31)
        mantissa, exponent = total << (1 - (total >> 31)), common - 1 + (total >> 31)
    logarithm = (exponent + 31) * _OCTAVE + long_math.log2_fraction(mantissa)
    return arith.apply_factor(step.factor, np.maximum(logarithm, step.floor) - step.centre)


@twin("opq_spectrogram_float")
def _spectrogram_float(
    step: Step, memory: Memory, power: int, has_bands: int, is_log: int, is_odd: int
) -> None:
    frames = Step(**step.frames)
    samples, is_sound = _frames(frames, memory.view(frames.x, np.float32, frames.batch * frames.samples))
    re, im = _spectrum(frames, np.where(is_sound, samples * frames.taper.values, 0))
    y = re * re + im * im if power else np.stack([re, im], -1)
    y = np.sqrt(y + step.epsilon) if power == 1 else y
    y = _band_sums(step, y) if has_bands else y
    if is_log:
        y = (
            float_math.logf(float_math.maxf(y + step.offset, np.full_like(y, step.floor))) * step.gain
            + step.shift
        )
    memory.write(frames.y, y)
