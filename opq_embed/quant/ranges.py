"""The range of least expected error for values seen a batch at a time."""

import numpy as np

_KEPT = 1024  # values at each end: no more than these are ever clipped
_TAIL = 8  # samples whose peaks tell how fast the tail falls
_CANDIDATES = 96
_FEWEST_FOR_A_TAIL = 32  # values


class _Tail:
    """The greatest values so far, and the greatest peaks of single samples."""

    def __init__(self) -> None:
        self.values = np.zeros(0, np.float32)  # ascending
        self.peaks = np.zeros(0, np.float32)

    @property
    def threshold(self) -> float:
        return float(self.values[0]) if len(self.values) == _KEPT else 0.0

    def add(self, values: np.ndarray, peaks: np.ndarray) -> None:
        self.values = np.sort(np.concatenate([self.values, values]))[-_KEPT:]
        self.peaks = np.sort(np.concatenate([self.peaks, np.maximum(peaks, 0)]))[-_TAIL - 1 :]

    @property
    def peak(self) -> float:
        return float(self.peaks[-1])

    def best_end(self, other_end: float, noise: float, may_clip: bool, margin: float) -> float:
        """Balance clipping against rounding, which costs `noise` times the square of the whole range.

        Another set of as many samples would pass the peak about once, by an exponential amount.
        """
        peaks = self.peaks.astype(np.float64)
        decay = float(np.mean(peaks[1:] - peaks[0])) if len(peaks) > 1 else self.peak / 2
        lowest = self.threshold if may_clip else self.peak
        inside = np.linspace(lowest, self.peak, _CANDIDATES)
        ends = np.concatenate([inside, self.peak + np.linspace(0, margin, _CANDIDATES)])
        seen = np.square(np.maximum(self.values - ends[:, None], 0)).sum(axis=1)
        short, beyond = np.maximum(self.peak - ends, 0), np.maximum(ends - self.peak, 0)
        unseen = (np.square(short + decay) + decay**2) * np.exp(-beyond / max(decay, 1e-300))
        return float(ends[np.argmin(seen + unseen + noise * np.square(ends + other_end))])


class RangeObserver:
    """Takes bounded memory, however many values it sees."""

    def __init__(self) -> None:
        self._low, self._high = _Tail(), _Tail()
        self._count = self._samples = 0

    def add(self, values: np.ndarray, count: int | None = None) -> None:
        """[samples, ...]. If these are only the extremes, `count` is how many values they stand for."""
        rows = values.reshape(len(values), -1)
        lows, highs = rows.min(axis=1), rows.max(axis=1)
        below, above = rows[lows < -self._low.threshold], rows[highs > self._high.threshold]
        self._low.add(-below[below < -self._low.threshold], -lows)
        self._high.add(above[above > self._high.threshold], highs)
        self._samples += len(rows)
        self._count += count or int(np.count_nonzero(rows))  # zero is stored exactly

    @property
    def extremes(self) -> tuple[float, float]:
        """Widened to hold zero."""
        return -self._low.peak, self._high.peak

    def best_range(self, steps: int, may_clip: bool = True) -> tuple[float, float]:
        noise = self._count / (12 * steps**2)
        # One sample in n passes the peak of n others, and losing one is not worth blurring all the rest.
        margin = (self._low.peak + self._high.peak) * max(self._samples**-0.5, min(10 / self._samples, 1))
        low = self._low.best_end(self._high.peak, noise, may_clip, margin)
        high = self._high.best_end(self._low.peak, noise, may_clip, margin)
        if self._count < _FEWEST_FOR_A_TAIL:  # a side may not have shown itself at all
            low, high = max(low, self._low.peak + margin / 2), max(high, self._high.peak + margin / 2)
        return -low, high
