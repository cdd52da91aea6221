"""How much of a model's output a change loses. Fidelity is one minus that.

Two losses are measured, and the worst over all outputs counts:

- the share of the output's variance that is noise. A classifier is measured on its logits, where every sample
  tells;
- for classes and detections, one minus the squared overlap of the two distributions, (Σ√(pq))². When small,
  that is half their Kullback-Leibler divergence: the top-1 that a calibrated two-class model expects to lose.
"""

import numpy as np

from opq_embed.fit.heads import Head, heads_of
from opq_embed.fit.simulate import Runs, Simulation
from opq_embed.ir.execute import Values
from opq_embed.ir.graph import Graph, Meaning
from opq_embed.ops.softmax import Softmax
from opq_embed.progress import Progress, quietly

# Few samples lie near a decision boundary. Softer probabilities let more of them speak for it.
_TEMPERATURE = 2.0
_WIDEST_LOGITS = 8.0  # standard deviation
_TOTAL_LOSS = 1e6
_QUIETEST_CHANNEL = 1e-4  # of the mean variance: a channel below it is not judged on its own scale


class Judge:
    """Knows how the float model's outputs vary over some runs."""

    def __init__(self, graph: Graph, runs: Runs, judges_state: bool = False) -> None:
        self.graph = graph
        heads = {head.judged: head for head in heads_of(graph)}
        if judges_state:  # runs of one step never show what an error in the state does
            heads = {
                each.write: Head(each.write, Meaning.VALUES, each.write) for each in graph.states
            } | heads
        self.heads = list(heads.values())
        self.watched = list(dict.fromkeys([*heads, *graph.inputs]))
        values = Simulation(graph).run(runs, self.watched)
        self._signals = [self._signal(head, values) for head in self.heads]

    def _signal(self, head: Head, values: Values) -> np.ndarray:
        """The power that noise is set against, for each channel."""
        y = _informative(head, values[head.judged].astype(np.float64))
        variance = y.var(axis=0)
        if head.meaning is Meaning.VALUES:
            for x in (values[name] for name in self.graph.inputs if values[name].size == y.size):
                # An autoencoder or a filter is there for how its output differs from its input.
                residual = np.square(y - x.reshape(y.shape)).mean(axis=0)
                if 1e-4 * variance.mean() < residual.mean() < variance.mean():
                    variance = residual
        channels = variance.reshape(-1, y.shape[-1] if y.ndim > 1 else 1).mean(axis=0)
        pooled = channels.mean() if channels.mean() > 1e-12 * np.square(y).mean() else np.square(y).mean()
        is_pooled = head.meaning in (Meaning.CLASSES, Meaning.DETECTIONS) or pooled != channels.mean()
        return (
            np.maximum(channels, pooled * _QUIETEST_CHANNEL) + 1e-300
            if not is_pooled
            else np.array(pooled + 1e-300)
        )

    def terms(self, exact: Values, rough: Values) -> np.ndarray:
        """[samples, measures, 2]: each loss, then what it would be for a sample on a decision boundary."""
        terms = []
        for head, signal in zip(self.heads, self._signals, strict=True):
            wanted, given = (
                _informative(head, values[head.judged].astype(np.float64)) for values in (exact, rough)
            )
            noise = np.fmin(np.square(given - wanted) / signal, _TOTAL_LOSS)
            terms.append([noise.reshape(len(noise), -1).mean(axis=1), np.zeros(len(noise))])
            if head.meaning is not Meaning.VALUES:
                # Scores that spread far wider than logits do are some other quantity.
                scale = (
                    min(1, _WIDEST_LOGITS / np.sqrt(signal.mean())) if head.meaning is Meaning.SCORES else 1
                )
                terms.append(_decision_losses(head, wanted * scale, given * scale))
        return np.moveaxis(np.array(terms), -1, 0)

    def measure(
        self, runs: Runs, simulations: list[Simulation], progress: Progress = quietly, label: str = ""
    ) -> list[np.ndarray]:
        """The terms of each simulation. They share one run of the float model."""
        graph, exact = self.graph, Simulation(self.graph)
        used = [name for name, readers in graph.readers.items() if readers] + [*graph.writers, *self.watched]
        terms: list[list[np.ndarray]] = [[] for _ in simulations]
        for part in progress(runs.split(self.graph), label):
            is_step = len(part.steps) == 1
            traced = list(exact.trace(part, used if is_step else self.watched))
            for simulation, found in zip(simulations, terms, strict=True):
                rough = (
                    [simulation.rerun(traced[0], self.watched)]
                    if is_step
                    else simulation.trace(part, self.watched)
                )
                found += map(self.terms, traced, rough)
        return [np.concatenate(each) for each in terms]


def mean_loss(terms: np.ndarray) -> float:
    return float(terms[..., 0].mean(axis=0).max())


def likely_worst_loss(terms: np.ndarray) -> float:
    """Fewer samples buy fewer savings: add a standard error, and one more sample on a decision boundary."""
    losses, count = terms[..., 0], len(terms)
    doubt = losses.std(axis=0) / np.sqrt(max(count - 1, 1)) + terms[..., 1].mean(axis=0) / count
    return float((losses.mean(axis=0) + doubt).max())


def _informative(head: Head, values: np.ndarray) -> np.ndarray:
    """A softmax is blind to a shift of all its inputs."""
    if head.meaning is Meaning.CLASSES:
        return values - values.mean(axis=-1, keepdims=True)
    return values.reshape(len(values), -1) if head.meaning is Meaning.SCORES else values


def _decision_losses(head: Head, wanted: np.ndarray, given: np.ndarray) -> list[np.ndarray]:
    if head.meaning is Meaning.DETECTIONS:
        wanted, given = (np.stack([logits, np.zeros_like(logits)], axis=-1) for logits in (wanted, given))
    wanted, given = (logits.reshape(len(logits), -1, logits.shape[-1]) for logits in (wanted, given))
    p, q = (Softmax().run(logits / _TEMPERATURE)[0] for logits in (wanted, given))
    lost = _TEMPERATURE * np.clip(1 - np.square(np.sqrt(p * q).sum(axis=-1)), 0, 1)
    leaders = np.take_along_axis(given - wanted, wanted.argsort(axis=-1)[..., -2:], axis=-1)
    on_boundary = (1 - 1 / np.cosh(np.ptp(leaders, axis=-1) / 2)) / 2
    return [np.fmin(lost, 1).mean(axis=1), np.fmin(on_boundary, 1).mean(axis=1) / lost.shape[1]]
