"""What an output of classes or detections loses."""

from collections.abc import Iterator

import numpy as np

from opq_embed.fit import policy
from opq_embed.fit.heads import Head
from opq_embed.fit.measures import TINY, Measure, by_sample, noise_shares, spread
from opq_embed.ir.execute import Values, clamped
from opq_embed.ir.graph import Graph, Meaning
from opq_embed.ops.softmax import Softmax


class Logits:
    def __init__(self, graph: Graph, head: Head, seen: Values, asked: float | None) -> None:
        self.graph, self.head, self.allowed = graph, head, asked or policy.ALLOWED_LOSS
        y = self._informative(seen)
        self._centre, variance = spread(y)
        self._signal = float(variance.mean()) or float(np.square(y).mean()) + TINY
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
        noise = by_sample(noise_shares(wanted, given, self._centre, self._signal))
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
            lost = by_sample(_on_boundary(errors[..., self._rare]))
            allowed = policy.WORST_CHANNEL * self.allowed
            strictness = allowed / policy.RARE_AIM if self.has_rare_classes else 1
            yield Measure(f"the rare classes of {name}", lost, allowed, strictness=strictness)
        if self.head.tail:
            finished = self._finished(rough)
            errors = rough[self.head.output] - finished[self.head.output]
            lost = errors != 0 if self.head.is_label else np.square(errors) / self._tail_signal
            yield Measure(f"the steps from its logits to {name}", by_sample(lost), self.allowed)
            if ranking := self.head.ranking:
                lost = _given_up(finished[ranking.inputs[0]], rough[ranking.outputs[0]])
                yield Measure(f"the ranks of {name}", by_sample(lost), self.allowed)

    def _finished(self, rough: Values) -> Values:
        """The tail as these logits would give it in float. It keeps the ranks, which are judged apart."""
        logits = rough[self.head.judged]
        tensors, values = self.graph.tensors, {self.head.judged: logits}
        for node in self.head.tail:
            if node is self.head.ranking:
                values[node.outputs[0]] = rough[node.outputs[0]]
                continue
            inputs = [
                values[name]
                if (x := tensors[name].constant) is None
                else np.broadcast_to(x, (len(logits), *x.shape))
                for name in node.inputs
            ]
            values[node.outputs[0]] = clamped(tensors[node.outputs[0]], node.op.run(*inputs)[0])
        return values

    def _decision_losses(self, wanted: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.head.meaning is Meaning.DETECTIONS:
            wanted, given = (np.stack([logits, np.zeros_like(logits)], axis=-1) for logits in (wanted, given))
        wanted, given = (logits.reshape(len(logits), -1, logits.shape[-1]) for logits in (wanted, given))
        p, q = (Softmax().run(logits / policy.TEMPERATURE)[0] for logits in (wanted, given))
        lost = policy.TEMPERATURE * np.clip(1 - np.square(np.sqrt(p * q).sum(axis=-1)), 0, 1)
        leaders = np.take_along_axis(given - wanted, wanted.argsort(axis=-1)[..., -2:], axis=-1)
        on_boundary = _on_boundary(np.ptp(leaders, axis=-1))
        return np.fmin(lost, 1).mean(axis=1), on_boundary.mean(axis=1) / lost.shape[1]


def _given_up(scores: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The most by which a place's score is not the one that belongs there. Ties cost nothing."""
    best = np.sort(scores)[..., ::-1][..., : positions.shape[-1]]
    return np.abs(best - np.take_along_axis(scores, positions.astype(int), axis=-1)).max(axis=-1)


def _on_boundary(errors: np.ndarray) -> np.ndarray:
    """What an error in the lead of one class over another loses, where the two were level."""
    return np.fmin((1 - 1 / np.cosh(errors / 2)) / 2, 1)
