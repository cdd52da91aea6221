"""What an output of values loses."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.heads import Head
from opq_embed.fit.measures import TINY, TOTAL_LOSS, Measure, by_sample, noise_shares, spread
from opq_embed.ir.execute import Values
from opq_embed.ir.graph import Graph


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the float model gives, to judge its outputs by."""

    seen: Values  # on the samples, with the inputs
    unweighted: Values  # on the same, with every weight zero
    unusual: Values  # on made-up inputs beyond them, if there are any
    targets: np.ndarray | None


class Quantities:
    """Each channel is judged on its own scale. `asked` is a loss that replaces the defaults."""

    def __init__(self, graph: Graph, head: Head, evidence: Evidence, asked: float | None) -> None:
        self.head, self._shape = head, graph.tensors[head.output].shape
        self._axis = _channel_axis(evidence.seen[head.output])
        y = self._by_channel(evidence.seen[head.output])
        self._centre, variances = spread(y)
        self._variance = variance = _floored(y, variances.mean(axis=0))
        inputs = ((name, self._followed(y, evidence.seen[name])) for name in graph.inputs)
        copied, x = next(((name, x) for name, x in inputs if x is not None), ("", y))
        residual = _distance(y, x) if copied else variance
        # A filter is there for how it differs from its input, and a skip connection for what is added to it.
        learnt = (y - self._by_channel(evidence.unweighted[head.output])).var(axis=0).mean(axis=0)
        varying = np.fmin(np.where(learnt > 0, learnt, variance), variance)
        self._signal = np.maximum(np.fmin(residual, varying), 1e-10 * variance)
        self._base, self.strictness = asked or policy.ALLOWED_LOSS, 1.0
        self._allowed: np.ndarray | float = self._base
        targets = None if asked else self._followed(y, evidence.targets)
        is_map, self._least = y[0].size > policy.MAP_VALUES, np.full(len(variance), np.inf)
        if not (asked or is_map or head.is_bounded):
            self._least = _squared_floors(y, variance, targets)
        self._own_error = None if targets is None else _distance(y, targets)
        if targets is not None:
            self._own_relative_error = (
                np.mean(np.square(y - targets) / self._squared_sizes(y), axis=(0, 1)) + TINY
            )
        self._worst_channel: np.ndarray | float = policy.WORST_CHANNEL
        self._contrast: float | None = None  # the variance of the channels about their common value
        self.reconstructed: str | None = None  # the input, for an autoencoder
        if asked or self._own_error is not None:
            return
        if copied and _has_bottleneck(graph, copied, head.output):
            # Its score adds up the channels' errors. Each alone is held only to what a regressor's is.
            self.reconstructed = copied
            self._signal = np.full_like(variance, min(residual.mean(), varying.mean()))
            self._worst_channel *= policy.OWN_ERROR_SHARE * residual / (self._base * self._signal)
            self._score = spread(by_sample(np.square(y - x)))
            return
        share = (
            policy.MAP_LOSS
            if is_map
            else self._base
            if head.is_bounded or self._is_alarm(y, evidence.unusual)
            else policy.REGRESSOR_LOSS
        )
        self._allowed = np.minimum(share * variance / self._signal, self._base) if is_map else share
        contrast = float(_contrasts(y).var(axis=0).mean())
        if not is_map and contrast > policy.LEAST_VALUE**2 * variance.mean():  # or else they are copies
            self._contrast = contrast
        self.strictness = 1.0 if is_map else share / policy.REGRESSOR_AIM

    def _squared_sizes(self, y: np.ndarray) -> np.ndarray:
        """Infinite for the channels that do not span decades."""
        return np.maximum(np.square(y), self._least)

    def _followed(self, y: np.ndarray, other: np.ndarray | None) -> np.ndarray | None:
        """`other` by channel, if the output follows it more closely than chance would have it."""
        if other is None or other.size != y.size:
            return None
        other = self._by_channel(other)
        return other if np.mean(_distance(y, other) / _by_chance(y, other)) < 0.75 else None

    def _by_channel(self, y: np.ndarray) -> np.ndarray:
        """[samples, positions, channels]"""
        y = np.moveaxis(y.reshape(-1, *self._shape, 1).astype(np.float64), self._axis, -1)
        return y.reshape(len(y), -1, y.shape[-1])

    def _is_alarm(self, y: np.ndarray, unusual: Values) -> bool:
        """Its samples' variance is then only that of its noise floor.

        It goes off one way. A regressor whose large weights cancel is thrown as far, but both ways.
        """
        if self.head.output not in unusual:
            return False
        moves = self._by_channel(unusual[self.head.output]) - self._centre
        back, reach = sorted(np.nanmax(sign * moves, initial=0) for sign in (-1, 1))
        return bool(reach > policy.ALARM_GAIN * max(np.abs(y - self._centre).max(), back))

    def measures(self, exact: Values, rough: Values) -> Iterator[Measure]:
        name = f"output {self.head.output!r}"
        wanted, given = (self._by_channel(each[self.head.output]) for each in (exact, rough))
        signal = np.minimum(self._signal, self._squared_sizes(wanted))
        noise = noise_shares(wanted, given, self._centre, signal, signal / self._variance).mean(axis=1)
        yield Measure(name, noise.mean(axis=1), self._base, is_fidelity=True)
        shares = noise / self._allowed
        if self._own_error is not None:  # which counts a large value's error in full
            own = np.minimum(self._own_error, self._own_relative_error * self._squared_sizes(wanted))
            added = np.fmin((np.square(given - wanted) / own).mean(axis=1), TOTAL_LOSS)
            shares = np.maximum(shares, added / policy.OWN_ERROR_SHARE)
        yield Measure(name, shares.mean(axis=1), 1, strictness=self.strictness, minds_each_sample=True)
        yield Measure(name, shares, self._worst_channel, strictness=self.strictness)
        if self._contrast:  # an agent's values of its actions differ far less than they vary
            lost = by_sample(
                noise_shares(_contrasts(wanted), _contrasts(given), _contrasts(self._centre), self._contrast)
            )
            strictness = self.strictness * policy.REGRESSOR_AIM / policy.REGRESSOR_LOSS
            yield Measure(f"the differences within {name}", lost, self._allowed, strictness=strictness)
        if self.reconstructed:
            x, (centre, variance) = self._by_channel(exact[self.reconstructed]), self._score
            right, scored = (by_sample(np.square(each - x)) for each in (wanted, given))
            lost = noise_shares(right, scored, centre, variance + TINY)
            yield Measure(f"the reconstruction error of {name}", lost, policy.SCORE_LOSS)


def _distance(y: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The usual mean square, for each channel."""
    centre, variances = spread(y - other)
    return np.maximum((np.square(centre) + variances).mean(axis=0), 1e-10 * _by_chance(y, other))


def _by_chance(y: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (y.var(axis=0) + other.var(axis=0)).mean(axis=0) + TINY


def _squared_floors(y: np.ndarray, variance: np.ndarray, targets: np.ndarray | None) -> np.ndarray:
    """Where positive values span decades, as a price's do, all down to a floor matter. Otherwise infinity.

    Targets of zero show that the model's small values only stand for that.
    """
    low, middle = np.quantile(y, (0.1, 0.5), axis=(0, 1))
    least = np.minimum(y, y if targets is None else targets).min(axis=(0, 1))
    floors = np.maximum(low**2, policy.LEAST_VALUE**2 * variance)
    return np.where((least > 0) & (middle**2 < variance), floors, np.inf)


def _has_bottleneck(graph: Graph, source: str, output: str) -> bool:
    """Then the model is an autoencoder, whose own error is its distance from its input."""
    wide = {source}
    for node in graph.nodes:
        if wide.intersection(node.inputs):
            wide.update(
                name for name in node.outputs if graph.tensors[name].size >= graph.tensors[output].size
            )
    return output not in wide


def _contrasts(y: np.ndarray) -> np.ndarray:
    return y - y.mean(axis=-1, keepdims=True)


def _floored(y: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A channel that mostly rests, as behind a ReLU, is judged on the scale of the others."""
    rests = np.median(np.abs(y - np.median(y, axis=0)), axis=(0, 1)) == 0
    sizes = np.square(y).mean(axis=(0, 1))
    typical = np.median(variance[~rests]) if not rests.all() else variance.mean() or sizes.mean()
    return np.maximum(variance, np.where(rests, typical, 1e-10 * sizes)) + TINY  # the last is float32's own


def _channel_axis(y: np.ndarray) -> int:
    """Of the axes longer than one, the first or the last: whichever holds more different sizes."""
    variance, axes = (
        y.var(axis=0, keepdims=True, dtype=np.float64),
        [axis for axis in range(1, y.ndim) if y.shape[axis] > 1],
    )

    def unevenness(axis: int) -> float:
        return float(np.log(by_sample(np.moveaxis(variance, axis, 0)) + TINY).std())

    return max((axes[-1], axes[0]), key=unevenness) if axes else -1
