"""What one output loses on each sample, and how much of that is allowed.

Two kinds of loss are measured:

- the share of the output's variance that is noise. A classifier is measured on its logits, where every sample
  tells;
- for classes and detections, one minus the squared overlap of the two distributions, (Σ√(pq))². When small,
  that is half their Kullback-Leibler divergence: the top-1 that a calibrated two-class model expects to lose.
"""

import math
from dataclasses import KW_ONLY, dataclass

import numpy as np

TOTAL_LOSS = 1e6
TINY = 1e-300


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


def by_sample(losses: np.ndarray) -> np.ndarray:
    return losses.reshape(len(losses), -1).mean(axis=1)


def noise_shares(
    wanted: np.ndarray,
    given: np.ndarray,
    centre: np.ndarray,
    signal: np.ndarray | float,
    weight: np.ndarray | float = 1,
) -> np.ndarray:
    """As a share of the signal or, for a value more than four deviations out, of its own size."""
    return np.fmin(
        np.square(given - wanted) / np.maximum(signal, np.square(wanted - centre) / 16 * weight), TOTAL_LOSS
    )


def spread(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and variance over the samples. A few loud ones must not excuse noise on all the rest."""
    variance, loudness = y.var(axis=0), by_sample(np.square(y - np.median(y, axis=0)))
    usual = y[np.argsort(loudness, kind="stable")[: max(len(y) - math.ceil(len(y) / 50), 1)]]
    if 2 * usual.var(axis=0).mean() > variance.mean():
        return y.mean(axis=0), variance
    return usual.mean(axis=0), np.maximum(2 * usual.var(axis=0), 1e-4 * variance)
