"""The figures that set a model's outputs beside the float model's, for `compile` and `evaluate` alike."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from opq_embed.fit.heads import Head, heads_of
from opq_embed.ir.graph import Graph, Meaning


class _Tally:
    def __init__(self, head: Head, graph: Graph) -> None:
        shape = graph.tensors[head.output].shape
        self.head, self.shape = head, shape
        self.has_classes_last = shape[-1:] == graph.tensors[head.judged].shape[-1:]
        self.is_vector = math.prod(shape) == max(shape, default=1)
        self.holds_best_scores = head.ranking is not None and not head.is_label
        self.values = self.decisions = self.agreed = 0
        self.noise = self.power = self.worst = 0.0
        # By class: its samples, and those that the float model and then the other got right.
        self.labelled = Counter[int]()
        self.correct = Counter[int](), Counter[int]()

    def _decide(self, y: np.ndarray) -> np.ndarray | None:
        """The classes that an output stands for: [samples, decisions]."""
        if self.head.is_label:
            return np.rint(y).reshape(len(y), -1)
        if self.head.meaning is Meaning.DETECTIONS:
            return y.reshape(len(y), -1) >= 0.5
        if self.holds_best_scores:
            return None
        if self.head.meaning is Meaning.VALUES or not (self.is_vector or self.has_classes_last):
            return None
        return y.reshape(len(y), -1, y[0].size if self.is_vector else self.shape[-1]).argmax(axis=-1)

    def add(self, exact: np.ndarray, rough: np.ndarray, labels: np.ndarray | None) -> None:
        error = rough.astype(np.float64) - exact
        self.values += error.size
        self.noise += float(np.square(error).sum())
        self.power += float(np.square(exact, dtype=np.float64).sum())
        self.worst = max(self.worst, float(np.abs(error).max(initial=0)))
        wanted, given = self._decide(exact), self._decide(rough)
        if wanted is not None and given is not None:
            self.decisions += wanted.size
            self.agreed += int((wanted == given).sum())
        if labels is not None:
            answers = [self._answer(y, decided) for y, decided in ((exact, wanted), (rough, given))]
            if answers[0] is not None:
                self.labelled.update(labels.tolist())
                for correct, answer in zip(self.correct, answers, strict=True):
                    correct.update(labels[answer == labels].tolist())

    def _answer(self, y: np.ndarray, decided: np.ndarray | None) -> np.ndarray | None:
        """One class for each sample. Labels say that a vector holds scores, whatever the graph does."""
        if self.holds_best_scores:
            return None
        if decided is not None and (decided.shape[1] == 1 or (self.head.ranking and self.is_vector)):
            return decided[:, 0]
        if self.is_vector and y[0].size > 1:
            return y.reshape(len(y), -1).argmax(axis=1)
        return None

    def figures(self) -> dict[str, Any]:
        top1 = [
            100 * each.total() / self.labelled.total() if self.labelled else None for each in self.correct
        ]
        return {
            "name": self.head.output,
            "agreement": 100 * self.agreed / self.decisions if self.decisions else None,
            "source_top1": top1[0],
            "top1": top1[1],
            "rms_error": math.sqrt(self.noise / max(self.values, 1)),
            "relative_error": math.sqrt(self.noise / self.power) if self.power else None,
            "max_error": self.worst,
        }

    def recalls(self) -> list[dict[str, Any]]:
        return [
            {
                "class": label,
                "samples": count,
                "source_recall": 100 * self.correct[0][label] / count,
                "recall": 100 * self.correct[1][label] / count,
            }
            for label, count in sorted(self.labelled.items())
        ]


class Comparison:
    """Takes a batch at a time. Agreement and top-1 are percentages, and None where they mean nothing."""

    def __init__(self, graph: Graph) -> None:
        self._tallies = [_Tally(head, graph) for head in heads_of(graph)]
        # Beside a label, the greatest score need not be the answer: an SVM's are for pairs of classes.
        labels = [each for each in self._tallies if each.head.is_label and math.prod(each.shape) == 1]
        self._answering = labels or self._tallies

    def add(
        self, exact: Sequence[np.ndarray], rough: Sequence[np.ndarray], labels: np.ndarray | None = None
    ) -> None:
        for tally, wanted, given in zip(self._tallies, exact, rough, strict=True):
            tally.add(wanted, given.reshape(wanted.shape), labels if tally in self._answering else None)

    def figures(self) -> list[dict[str, Any]]:
        return [tally.figures() for tally in self._tallies]

    def recalls(self) -> list[list[dict[str, Any]]]:
        """For each output, a row for each class among the labels."""
        return [tally.recalls() for tally in self._tallies]
