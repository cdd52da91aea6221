"""The right answers that may come with samples: class numbers or names, or a regression's targets."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.execute import run_graph
from opq_embed.ir.graph import Graph, Tensor
from opq_embed.quant.checks import is_real

_MOST_LISTED = 12
_TRIED_SAMPLES, _TRIED_AT_ONCE = 64, 8


class LabelError(Exception):
    """The labels cannot be used. Only `evaluate` needs them, so only there is it an error."""


@dataclass(frozen=True, eq=False)
class Labels:
    numbers: np.ndarray | None  # int64 [samples]
    targets: np.ndarray | None  # [samples, values]; names are none
    classes: tuple[str, ...] | None  # the names that the numbers stand for
    note: str = ""


def read_labels(
    y: np.ndarray, count: int, graph: Graph, classes: tuple[str, ...] | None, place: Callable[[int], str]
) -> Labels:
    """`classes` are the names in the model's order, if the user gave them. `place` says where a sample is."""
    is_text = y.dtype.kind in "USOT"
    if y.size != count and (is_text or y.shape[:1] != (count,)):
        raise LabelError(
            f"'y' has shape {list(y.shape)}, but there are {count} samples. Give one label for each"
        )
    if not (is_text or is_real(y.dtype)):
        raise LabelError(f"'y' holds {y.dtype} values. Give numbers or text")
    if is_text:
        texts = [label_text(each) for each in y.ravel().tolist()]
        if "" in texts:
            raise LabelError(f"{place(texts.index(''))} has no label. Give it one, or remove it")
        return _numbered(texts, _class_counts(graph), classes or _own_classes(graph, texts))
    rows = y.reshape(count, -1)
    if not (sound := np.isfinite(rows).all(axis=1)).all():
        raise LabelError(f"{place(int(sound.argmin()))} has no number for its label. Repair or remove it")
    if rows.shape[1] > 1:
        is_one_hot = ((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all()
        return Labels(rows.argmax(axis=1) if is_one_hot else None, rows, classes)
    values = rows[:, 0].astype(np.float64)
    if not ((values == np.rint(values)).all() and np.abs(values).max() < 2**31):
        return Labels(None, rows, classes)
    texts = list(map(str, values.astype(np.int64).tolist()))
    classes = classes or _own_classes(graph, texts)
    if classes and all(map(str.isdecimal, classes)):  # as where a file counts classes from 1
        return _numbered(texts, set(), classes)
    sizes = [graph.tensors[name].size for name in graph.outputs]
    low, high = int(values.min()), int(values.max())
    if 1 not in sizes and (low < 0 or high >= max(sizes)):  # a single value might be any number
        raise LabelError(
            f"the labels run from {low} to {high}, and the model's classes from 0 to {max(sizes) - 1}. "
            "List the labels in the model's order, as in --classes 1,2,3, or give a target for each output"
        )
    return Labels(values.astype(np.int64), rows, classes)


def check_borne_out(labels: np.ndarray, take: Callable[[np.ndarray], list[np.ndarray]], graph: Graph) -> None:
    """Names may be of sessions or machines, or in another order. Then they must not steer the fit."""
    tried = np.random.default_rng(0).permutation(len(labels))[:_TRIED_SAMPLES]
    right = np.zeros(len(graph.outputs))
    for start in range(0, len(tried), _TRIED_AT_ONCE):
        some = tried[start : start + _TRIED_AT_ONCE]
        for index, y in enumerate(run_graph(graph, take(some))[0]):
            rows = y.reshape(len(some), -1)  # scores, or else one probability, logit or label
            answers = rows.argmax(axis=1) if rows.shape[1] > 1 else np.rint(rows[:, 0]).clip(0)
            is_binary = rows.shape[1] == 1 and labels.max() < 2
            right[index] += np.count_nonzero((answers.clip(0, 1) if is_binary else answers) == labels[some])
    share, by_chance = right.max() / len(tried), 1 / max(len(np.unique(labels)), 2)
    if share < (1 + by_chance) / 2:
        raise LabelError(
            f"the float model agrees with only {share:.0%} of them. If they are its classes in another "
            "order, give --classes"
        )


def label_text(label: object) -> str:
    """macOS names folders with accents apart from their letters."""
    text = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    return unicodedata.normalize("NFC", text).strip()


def check_class_count(classes: Sequence[str], graph: Graph) -> None:
    """Only a vector of scores shows the count. A detector's rows hold its boxes too."""
    counts, scores = _class_counts(graph), _scores(graph)
    if all(each.size == max(each.shape, default=1) for each in scores) and max(len(classes), 2) not in counts:
        raise InputError(
            f"--classes names {len(classes):,} ({_listed(classes)}), and the model has {max(counts):,}. "
            "List all of the model's, in its order"
        )


def _own_classes(graph: Graph, labels: list[str]) -> tuple[str, ...] | None:
    """The source's names, if the labels are among them."""
    return graph.classes if set(labels) <= set(graph.classes) else None


def _scores(graph: Graph) -> list[Tensor]:
    """What each label is chosen by, and the outputs that are no labels."""
    labels: set[str] = set()
    for node in graph.nodes:
        if node.op.gives_labels or (node.op.passes_values and labels.intersection(node.inputs)):
            labels.update(node.outputs)
    choices = [node.inputs[0] for node in graph.nodes if node.op.gives_labels]
    return [graph.tensors[name] for name in (*graph.outputs, *choices) if name not in labels]


def _class_counts(graph: Graph) -> set[int]:
    """How many classes the model may have: a single score tells two apart."""
    return {max(each.size, 2) for each in _scores(graph)}


def _numbered(labels: list[str], counts: set[int], classes: tuple[str, ...] | None) -> Labels:
    names, note = sorted(set(labels)), ""
    if classes is not None:
        numbers = {name.casefold(): at for at, name in enumerate(classes)} | {
            n: at for at, n in enumerate(classes)
        }
        numbers = {name: numbers.get(name, numbers.get(name.casefold(), -1)) for name in names}
        if unknown := [name for name in names if numbers[name] < 0]:
            raise LabelError(
                f"the classes are {_listed(classes)}, and not {_listed(unknown)}. Remove those samples, "
                "name the folder right above the classes' own, or list the model's classes with --classes"
            )
    elif all(name.isdecimal() and len(name) < 10 and int(name) < max(counts) for name in names):
        numbers = {name: int(name) for name in names}
    elif len(names) in counts:
        classes, numbers = tuple(names), {name: at for at, name in enumerate(names)}
        note = (
            f"The model's classes are taken to be in alphabetical order: {_listed(names)}. "
            "If they are not, give --classes."
        )
    else:
        raise LabelError(
            f"the labels name {len(names):,} classes ({_listed(names)}), and the model has {max(counts):,}. "
            "List the model's, in its order, with --classes"
        )
    found = np.array([numbers[label] for label in labels], np.int64)
    return Labels(found, None, classes, note)


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*map(repr, names[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)])
