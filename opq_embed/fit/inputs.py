"""What one pass over all the samples says about the model's inputs."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Graph, Interval, Limits
from opq_embed.quant.ranges import RangeObserver
from opq_embed.readers.samples import Samples

_BATCH_ELEMENTS = 1 << 21
_OUTLIER_SHARE = 0.02
_MOST_SATURATED = 0.1  # of the values, for a quantized source
_FEWEST_STEPS = 10


@dataclass(frozen=True, eq=False)
class InputSurvey:
    usual: np.ndarray  # the indices of the samples that are not outliers
    outliers: np.ndarray
    extremes: dict[str, Interval]  # of the usual samples
    encodings: dict[str, Encoding]


def survey_inputs(graph: Graph, samples: Samples) -> InputSurvey:
    """Raises if the samples are plainly not what a quantized source expects."""
    shape = len(graph.inputs), len(samples)
    lows, highs, saturated = (np.zeros(shape, np.float32) for _ in range(3))
    whole = np.ones(shape, bool)
    start = 0
    for batch in samples.batches(max(1, _BATCH_ELEMENTS // sum(map(math.prod, graph.shapes(graph.inputs))))):
        for position, (name, x) in enumerate(zip(graph.inputs, batch, strict=True)):
            rows, where = x.reshape(len(x), -1), (position, slice(start, start + len(x)))
            lows[where], highs[where] = rows.min(axis=1), rows.max(axis=1)
            whole[where] = (rows == np.rint(rows)).all(axis=1)
            if source := graph.tensors[name].source_encoding:
                low, high = source.storable
                saturated[where] = np.mean(np.abs(rows - (low + high) / 2) > 0.55 * (high - low), axis=1)
        start += len(batch[0])

    is_outlier = np.any([_outliers(peaks) for peaks in np.maximum(highs, -lows)], axis=0)
    lows, highs, saturated, whole = (each[:, ~is_outlier] for each in (lows, highs, saturated, whole))
    extremes, encodings = {}, {}
    for position, name in enumerate(graph.inputs):
        tensor = graph.tensors[name]
        extremes[name] = float(lows[position].min()), float(highs[position].max())
        if tensor.source_encoding:
            _check_scale(
                samples.name, name, tensor.source_encoding, extremes[name], saturated[position].mean()
            )
        ends = np.clip(np.stack([lows[position], highs[position]], axis=1), *tensor.limits)
        encodings[name] = tensor.source_encoding or _encoding(
            ends, tensor.size, tensor.limits, whole[position].all()
        )
    return InputSurvey(np.flatnonzero(~is_outlier), np.flatnonzero(is_outlier), extremes, encodings)


def _outliers(peaks: np.ndarray) -> np.ndarray:
    """The few samples above a wide gap. A long tail with no gap is real data, and is kept."""
    if len(peaks) < 10:
        return np.zeros(len(peaks), bool)
    top = np.sort(peaks)[-1 - math.ceil(_OUTLIER_SHARE * len(peaks)) :].astype(np.float64)
    gaps = np.flatnonzero((top[1:] > top[:-1] * (3 + 50 / len(peaks))) & (top[:-1] > 0))
    return peaks > (top[gaps[0]] if len(gaps) else np.inf)


def _check_scale(file: str, name: str, source: Encoding, extremes: Interval, saturated: float) -> None:
    steps = (extremes[1] - extremes[0]) / source.scale
    if saturated > _MOST_SATURATED:
        symptom = f"{saturated:.0%} of the values would saturate"
    elif 0 < steps < _FEWEST_STEPS:
        symptom = f"they would use only {math.ceil(steps) + 1} of its {source.type} values"
    else:
        return
    raise InputError(
        f"{file}: the samples are on another scale than the quantized model expects. They run from "
        f"{extremes[0]:.4g} to {extremes[1]:.4g}, input {name!r} takes {source.storable[0]:.4g} to "
        f"{source.storable[1]:.4g}, and {symptom}. Give real values, preprocessed as in training, "
        "rather than raw or already quantized ones"
    )


def _encoding(ends: np.ndarray, size: int, limits: Limits, is_whole: bool) -> Encoding:
    """From each sample's extremes. No usual sample is clipped, and whole numbers stay exact."""
    observer = RangeObserver()
    observer.add(ends, count=len(ends) * size)
    low, high = observer.best_range(255, may_clip=False)
    low, high = max(low, limits[0]), min(high, limits[1])
    least, most = observer.extremes
    if not is_whole or not 0 < most - least <= 255:
        return Encoding.spanning(low, high)
    parts = max(1, int(255 / (max(high, 0) - min(low, 0))))
    below = np.clip(round(-low * parts), -least * parts, 255 - most * parts) if least < 0 else 0
    return Encoding("int8", float(np.float32(1 / parts)), int(below) - 128)
