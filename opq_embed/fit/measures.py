"""What one output loses on each sample, and how much of that is allowed.

Two kinds of loss are measured:

- the share of the output's variance that is noise. A classifier is measured on its logits, where every sample
  tells;
- for classes and detections, one minus the squared overlap of the two distributions, (Σ√(pq))². When small,
  that is half their Kullback-Leibler divergence: the top-1 that a calibrated two-class model expects to lose.
"""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.heads import Head
from opq_embed.ir.execute import Values, clamped
from opq_embed.ir.graph import Graph, Meaning
from opq_embed.ops.softmax import Softmax

_TOTAL_LOSS = 1e6
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Measure:
    what: str
    losses: np.ndarray  # [samples], or [samples, channels]
    allowed: float | np.ndarray  # for the mean over the samples
    _: KW_ONLY
    strictness: float = 1.0  # the search aims at this many times less
    is_fidelity: bool = False  # a share of the output, so that one minus it is a fidelity
    minds_each_sample: bool = False
    on_boundary: np.ndarray | float = 0.0  # what each sample would lose if it lay on a decision boundary


class Logits:
    def __init__(self, graph: Graph, head: Head, seen: Values, asked: float | None) -> None:
        self.graph, self.head, self.allowed = graph, head, asked or policy.ALLOWED_LOSS
        y = self._informative(seen)
        self._centre, variance = _spread(y)
        self._signal = float(variance.mean()) or float(np.square(y).mean()) + _TINY
        self._tail_signal = max(float(seen[head.output].var(axis=0).mean()), self.allowed**2)
        # The classes that few samples show, or none.
        columns = y.shape[-1]
        if head.meaning is Meaning.DETECTIONS:
            shares = np.mean(y.reshape(-1, columns) > 0, axis=0)
        else:
            shares = np.bincount(y.argmax(axis=-1).ravel(), minlength=columns) * columns / y[..., 0].size / 2
        self._rare = np.flatnonzero(shares < policy.RARE_CLASS)
        # Noise moves every boundary towards the rarer side. With too few samples, any class may be missing.
        is_shown = y[..., 0].size >= policy.FEWEST_SAMPLES * columns and not asked
        self.has_rare_classes = is_shown and len(self._rare) > 0

    def _informative(self, values: Values) -> np.ndarray:
        y = values[self.head.judged].astype(np.float64)
        y = y.reshape(len(y), -1) if self.head.meaning is Meaning.SCORES or y.ndim == 1 else y
        # A softmax is blind to a shift of all its inputs.
        return y if self.head.meaning is Meaning.DETECTIONS else y - y.mean(axis=-1, keepdims=True)

    def measures(self, exact: Values, rough: Values) -> Iterator[Measure]:
        name, wanted, given = repr(self.head.output), self._informative(exact), self._informative(rough)
        noise = _by_sample(_noise(wanted, given, self._centre, self._signal))
        yield Measure(f"the logits of {name}", noise, self.allowed, is_fidelity=True, minds_each_sample=True)
        lost, on_boundary = self._decision_losses(wanted, given)
        yield Measure(
            f"the decisions of {name}",
            lost,
            self.allowed,
            is_fidelity=True,
            minds_each_sample=True,
            on_boundary=on_boundary,
        )
        if len(self._rare):  # any sample's error in such a logit stands for one on that class's boundary
            errors = given - wanted
            if self.head.meaning is not Meaning.DETECTIONS:
                errors -= np.take_along_axis(errors, wanted.argmax(axis=-1)[..., None], axis=-1)
            lost = _by_sample(_on_boundary(errors[..., self._rare]))
            allowed = policy.WORST_CHANNEL * self.allowed
            strictness = allowed / policy.RARE_AIM if self.has_rare_classes else 1
            yield Measure(f"the rare classes of {name}", lost, allowed, strictness=strictness)
        if self.head.tail:
            errors = rough[self.head.output] - self._finished(rough[self.head.judged])
            lost = errors != 0 if self.head.is_label else np.square(errors) / self._tail_signal
            yield Measure(f"the steps from its logits to {name}", _by_sample(lost), self.allowed)

    def _finished(self, logits: np.ndarray) -> np.ndarray:
        """The output that these logits would give in float."""
        tensors, values = self.graph.tensors, {self.head.judged: logits}
        for node in self.head.tail:
            inputs = [
                values[name]
                if (x := tensors[name].constant) is None
                else np.broadcast_to(x, (len(logits), *x.shape))
                for name in node.inputs
            ]
            values[node.outputs[0]] = clamped(tensors[node.outputs[0]], node.op.run(*inputs)[0])
        return values[self.head.output]

    def _decision_losses(self, wanted: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.head.meaning is Meaning.DETECTIONS:
            wanted, given = (np.stack([logits, np.zeros_like(logits)], axis=-1) for logits in (wanted, given))
        wanted, given = (logits.reshape(len(logits), -1, logits.shape[-1]) for logits in (wanted, given))
        p, q = (Softmax().run(logits / policy.TEMPERATURE)[0] for logits in (wanted, given))
        lost = policy.TEMPERATURE * np.clip(1 - np.square(np.sqrt(p * q).sum(axis=-1)), 0, 1)
        leaders = np.take_along_axis(given - wanted, wanted.argsort(axis=-1)[..., -2:], axis=-1)
        on_boundary = _on_boundary(np.ptp(leaders, axis=-1))
        return np.fmin(lost, 1).mean(axis=1), on_boundary.mean(axis=1) / lost.shape[1]


def _on_boundary(errors: np.ndarray) -> np.ndarray:
    """What an error in the lead of one class over another loses, where the two were level."""
    return np.fmin((1 - 1 / np.cosh(errors / 2)) / 2, 1)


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
        self._centre, variances = _spread(y)
        self._variance = variance = _floored(y, variances.mean(axis=0))
        distances = ((name, self._distance(y, evidence.seen[name])) for name in graph.inputs)
        copied, residual = next(
            ((name, each) for name, each in distances if each is not None), ("", variance)
        )
        # A filter is there for how it differs from its input, and a skip connection for what is added to it.
        learnt = (y - self._by_channel(evidence.unweighted[head.output])).var(axis=0).mean(axis=0)
        varying = np.fmin(np.where(learnt > 0, learnt, variance), variance)
        self._signal = np.maximum(np.fmin(residual, varying), 1e-10 * variance)
        self._base, self.strictness = asked or policy.ALLOWED_LOSS, 1.0
        self._allowed: np.ndarray | float = self._base
        self._own_error = None if asked else self._distance(y, evidence.targets)
        is_map, self._least = y[0].size > policy.MAP_VALUES, np.full(len(variance), np.inf)
        if not (asked or is_map or head.is_bounded):
            # Where positive values span decades, as a count's or a price's do, the small ones matter too.
            low, middle = np.quantile(y, (0.1, 0.5), axis=(0, 1))
            self._least = np.where((y.min(axis=(0, 1)) > 0) & (middle**2 < variance), low**2, np.inf)
        if self._own_error is not None:
            assert evidence.targets is not None
            errors = np.square(y - self._by_channel(evidence.targets))
            self._own_relative_error = np.mean(errors / self._squared_sizes(y), axis=(0, 1)) + _TINY
        self._worst_channel: np.ndarray | float = policy.WORST_CHANNEL
        self.reconstructed: str | None = None  # the input, for an autoencoder
        if asked or self._own_error is not None:
            return
        if copied and _has_bottleneck(graph, copied, head.output):
            # Its score adds up the channels' errors. Each alone is held only to what a regressor's is.
            self.reconstructed = copied
            self._signal = np.full_like(variance, min(residual.mean(), varying.mean()))
            self._worst_channel *= policy.OWN_ERROR_SHARE * residual / (self._base * self._signal)
            self._score = _spread(_by_sample(np.square(y - self._by_channel(evidence.seen[copied]))))
            return
        share = (
            policy.MAP_LOSS
            if is_map
            else self._base
            if head.is_bounded or self._is_alarm(y, evidence.unusual)
            else policy.REGRESSOR_LOSS
        )
        self._allowed = np.minimum(
            share * variance / self._signal, self._base if is_map else max(share, policy.SKIP_LOSS)
        )
        self.strictness = 1.0 if is_map else share / policy.REGRESSOR_AIM

    def _squared_sizes(self, y: np.ndarray) -> np.ndarray:
        """Infinite for the channels that do not span decades."""
        return np.maximum(np.square(y), self._least)

    def _distance(self, y: np.ndarray, other: np.ndarray | None) -> np.ndarray | None:
        """The usual mean square, if the output follows `other` more closely than chance would have it."""
        if other is None or other.size != y.size:
            return None
        other = self._by_channel(other)
        centre, variances = _spread(y - other)
        squares = (np.square(centre) + variances).mean(axis=0)
        by_chance = (y.var(axis=0) + other.var(axis=0)).mean(axis=0) + _TINY
        return np.maximum(squares, 1e-10 * by_chance) if np.mean(squares / by_chance) < 0.75 else None

    def _by_channel(self, y: np.ndarray) -> np.ndarray:
        """[samples, positions, channels]"""
        y = np.moveaxis(y.reshape(-1, *self._shape, 1).astype(np.float64), self._axis, -1)
        return y.reshape(len(y), -1, y.shape[-1])

    def _is_alarm(self, y: np.ndarray, unusual: Values) -> bool:
        """Its samples' variance is then only that of its noise floor."""
        if self.head.output not in unusual:
            return False
        reach = np.nanmax(np.abs(self._by_channel(unusual[self.head.output]) - self._centre), initial=0)
        return bool(reach > policy.ALARM_GAIN * np.abs(y - self._centre).max())

    def measures(self, exact: Values, rough: Values) -> Iterator[Measure]:
        name = f"output {self.head.output!r}"
        wanted, given = (self._by_channel(each[self.head.output]) for each in (exact, rough))
        signal = np.minimum(self._signal, self._squared_sizes(wanted))
        noise = _noise(wanted, given, self._centre, signal, signal / self._variance).mean(axis=1)
        yield Measure(name, noise.mean(axis=1), self._base, is_fidelity=True)
        shares = noise / self._allowed
        if self._own_error is not None:  # which counts a large value's error in full
            own = np.minimum(self._own_error, self._own_relative_error * self._squared_sizes(wanted))
            added = np.fmin((np.square(given - wanted) / own).mean(axis=1), _TOTAL_LOSS)
            shares = np.maximum(shares, added / policy.OWN_ERROR_SHARE)
        yield Measure(name, shares.mean(axis=1), 1, strictness=self.strictness, minds_each_sample=True)
        yield Measure(name, shares, self._worst_channel, strictness=self.strictness)
        if self.reconstructed:
            x, (centre, variance) = self._by_channel(exact[self.reconstructed]), self._score
            right, scored = (_by_sample(np.square(each - x)) for each in (wanted, given))
            lost = _noise(right, scored, centre, variance + _TINY)
            yield Measure(f"the reconstruction error of {name}", lost, policy.SCORE_LOSS)


def _has_bottleneck(graph: Graph, source: str, output: str) -> bool:
    """Then the model is an autoencoder, whose own error is its distance from its input."""
    wide = {source}
    for node in graph.nodes:
        if wide.intersection(node.inputs):
            wide.update(
                name for name in node.outputs if graph.tensors[name].size >= graph.tensors[output].size
            )
    return output not in wide


def _by_sample(losses: np.ndarray) -> np.ndarray:
    return losses.reshape(len(losses), -1).mean(axis=1)


def _noise(
    wanted: np.ndarray,
    given: np.ndarray,
    centre: np.ndarray,
    signal: np.ndarray | float,
    weight: np.ndarray | float = 1,
) -> np.ndarray:
    """As a share of the signal or, for a value more than four deviations out, of its own size."""
    return np.fmin(
        np.square(given - wanted) / np.maximum(signal, np.square(wanted - centre) / 16 * weight), _TOTAL_LOSS
    )


def _spread(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and variance over the samples. A few loud ones must not excuse noise on all the rest."""
    variance, loudness = y.var(axis=0), _by_sample(np.square(y - np.median(y, axis=0)))
    usual = y[np.argsort(loudness, kind="stable")[: max(len(y) - math.ceil(len(y) / 50), 1)]]
    if 2 * usual.var(axis=0).mean() > variance.mean():
        return y.mean(axis=0), variance
    return usual.mean(axis=0), np.maximum(2 * usual.var(axis=0), 1e-4 * variance)


def _floored(y: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """A channel that mostly rests, as behind a ReLU, is judged on the scale of the others."""
    rests = np.median(np.abs(y - np.median(y, axis=0)), axis=(0, 1)) == 0
    sizes = np.square(y).mean(axis=(0, 1))
    typical = np.median(variance[~rests]) if not rests.all() else variance.mean() or sizes.mean()
    return np.maximum(variance, np.where(rests, typical, 1e-10 * sizes)) + _TINY  # the last is float32's own


def _channel_axis(y: np.ndarray) -> int:
    """Of the axes longer than one, the first or the last: whichever holds more different sizes."""
    variance, axes = (
        y.var(axis=0, keepdims=True, dtype=np.float64),
        [axis for axis in range(1, y.ndim) if y.shape[axis] > 1],
    )

    def unevenness(axis: int) -> float:
        return float(np.log(_by_sample(np.moveaxis(variance, axis, 0)) + _TINY).std())

    return max((axes[-1], axes[0]), key=unevenness) if axes else -1
