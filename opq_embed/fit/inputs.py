"""What one pass over all the samples says about the model's inputs."""

from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.fit import policy
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Interval
from opq_embed.quant.ranges import RangeObserver
from opq_embed.readers.samples import Samples

_BATCH_ELEMENTS = 1 << 21
_MOST_SATURATED = 0.1  # of the values, for a quantized source
_FEWEST_STEPS = 10


@dataclass(frozen=True, eq=False)
class InputSurvey:
    observer: RangeObserver
    bounds: Interval  # that its values evidently cannot pass, as a pixel's
    is_whole: bool
    is_constant: bool
    is_mask: bool  # of a type for whole numbers, with only zeros and ones

    @property
    def widest(self) -> Interval:
        """Only the samples show its bounds, so int16 leaves a margin around them."""
        low, high = self.bounds
        return min(2 * low, 0), max(2 * high, 0)


def survey_inputs(graph: Graph, samples: Samples) -> tuple[dict[str, InputSurvey], np.ndarray]:
    """Also how unusual each sample is: the most deviations by which any of its values is from its mean."""
    size = max(1, _BATCH_ELEMENTS // sum(graph.tensors[name].size for name in graph.inputs))
    some = samples.take(np.unique(np.linspace(0, len(samples) - 1, max(size, 16)).astype(int)))
    first = [x[0].ravel() for x in some]
    means = [x.mean(axis=0, dtype=np.float64).astype(np.float32).ravel() for x in some]
    spreads = [x.std(axis=0, dtype=np.float64).astype(np.float32).ravel() for x in some]
    del some
    shape = len(graph.inputs), len(samples)
    lows, highs, saturated, oddness = (np.zeros(shape, np.float32) for _ in range(4))
    low_places, high_places = np.zeros((2, *shape), np.int32)
    is_whole, is_constant = np.ones((2, len(graph.inputs)), bool)
    for start, batch in zip(range(0, len(samples), size), samples.batches(size), strict=True):
        for position, (name, x) in enumerate(zip(graph.inputs, batch, strict=True)):
            rows, where = x.reshape(len(x), -1), (position, slice(start, start + len(x)))
            lows[where], highs[where] = rows.min(axis=1), rows.max(axis=1)
            low_places[where], high_places[where] = rows.argmin(axis=1), rows.argmax(axis=1)
            is_whole[position] &= (rows == np.rint(rows)).all()
            is_constant[position] &= (rows == first[position]).all()
            if source := graph.tensors[name].source_encoding:
                low, high = source.storable
                saturated[where] = np.mean(np.abs(rows - (low + high) / 2) > 0.55 * (high - low), axis=1)
            rows -= means[position]
            rows /= spreads[position] + np.float32(1e-30)
            oddness[where] = np.abs(rows, out=rows).max(axis=1)

    surveys = {}
    for position, name in enumerate(graph.inputs):
        tensor, low, high = graph.tensors[name], float(lows[position].min()), float(highs[position].max())
        if tensor.source_encoding:
            _check_scale(samples.name, name, tensor.source_encoding, (low, high), saturated[position].mean())
        observer = RangeObserver()
        if tensor.is_whole and not is_whole[position]:
            raise InputError(
                f"{samples.name}: input {name!r} takes whole numbers, and some samples have fractions. "
                "Give its tokens, counts or truth values as they are, with no scaling"
            )
        # A lone number that is always 0 or 1 may be a mode or a length, which can be anything.
        is_mask = tensor.is_whole and low >= 0 and high <= 1 and (low < high or tensor.size > 1)
        ends = np.clip(np.stack([lows[position], highs[position]], axis=1), *tensor.limits)
        observer.add(ends, count=len(ends) * tensor.size)
        # One column that is a flag says nothing of the others.
        piles = low_places[position, lows[position] == low], high_places[position, highs[position] == high]
        is_bounded = all(
            len(places) >= max(3, len(samples) / policy.PILE)
            and (np.ptp(places) > 0 or tensor.size > policy.MAP_VALUES)
            for places in piles
        )
        surveys[name] = InputSurvey(
            observer,
            bounds=(0, 1) if is_mask else (low, high) if is_bounded else UNLIMITED,
            is_whole=bool(is_whole[position]),
            is_constant=bool(is_constant[position]),
            is_mask=is_mask,
        )
    return surveys, oddness.max(axis=0)


def _check_scale(file: str, name: str, source: Encoding, extremes: Interval, saturated: float) -> None:
    steps = (extremes[1] - extremes[0]) / source.scale
    if saturated > _MOST_SATURATED:
        symptom = f"{saturated:.0%} of the values would saturate"
    elif 0 < steps < _FEWEST_STEPS:
        symptom = f"they would use only {int(np.ceil(steps)) + 1} of its {source.type} values"
    else:
        return
    raise InputError(
        f"{file}: the samples are on another scale than the quantized model expects. They run from "
        f"{extremes[0]:.4g} to {extremes[1]:.4g}, input {name!r} takes {source.storable[0]:.4g} to "
        f"{source.storable[1]:.4g}, and {symptom}. Give real values, preprocessed as in training, "
        "rather than raw or already quantized ones"
    )
