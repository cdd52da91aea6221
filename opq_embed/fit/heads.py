"""What each output of a model means: as far as its graph tells, and then from its values."""

from dataclasses import dataclass, replace

import numpy as np

from opq_embed.fit import policy
from opq_embed.ir.graph import Graph, Meaning, Node, WeightedOp
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.pick import Pick


@dataclass(frozen=True)
class Head:
    output: str
    meaning: Meaning
    judged: str  # the logits, or else the output itself
    tail: tuple[Node, ...] = ()  # from there to the output, in running order
    is_label: bool = False  # the output is a class, and no score
    is_bounded: bool = False  # it holds probabilities, though they are judged as values

    @property
    def ranking(self) -> Node | None:
        """The step of the tail that gives the positions of the best few scores."""
        return next(
            (x for x in self.tail if isinstance(x.op, ArgMax) and x.op.count and not x.op.labels), None
        )


def heads_of(graph: Graph) -> list[Head]:
    return [_head(graph, output) for output in graph.outputs]


def _head(graph: Graph, output: str) -> Head:
    """Walk back for as long as all comes from one tensor, by way of nothing learnt."""
    head, wanted, tail = Head(output, Meaning.VALUES, output), {output}, list[Node]()
    for node in (node for node in reversed(graph.nodes) if not wanted.isdisjoint(node.outputs)):
        sources = {name for name in node.inputs if graph.tensors[name].constant is None}
        decides = node.op.meaning in (Meaning.CLASSES, Meaning.DETECTIONS)
        if node.op.gives_labels and len(wanted) > 1 and any(isinstance(x.op, Pick) for x in tail):
            decides = False  # its positions pick the best scores themselves
        moves = node.op.passes_values or isinstance(node.op, Pick)
        if isinstance(node.op, WeightedOp) or not (moves or len(sources) == 1):
            break
        if decides and len(wanted) > 1:
            break
        tail.insert(0, node)
        wanted.difference_update(node.outputs)
        wanted.update(sources)
        if decides:
            is_ranked = (head.is_label or node.op.gives_labels) and graph.tensors[node.inputs[0]].channels > 1
            meaning = Meaning.CLASSES if is_ranked else node.op.meaning
            head = Head(output, meaning, node.inputs[0], tuple(tail), head.is_label or node.op.gives_labels)
            if not node.op.gives_labels:
                break
    if head.tail:
        return head
    tensor, writer = graph.tensors[output], graph.writers.get(output)
    while writer and writer.op.passes_values and len(writer.inputs) == 1:
        writer = graph.writers.get(writer.inputs[0])
    is_vector = 1 < tensor.size == max(tensor.shape, default=1)
    is_copy = any(graph.tensors[each].size == tensor.size for each in graph.inputs)
    is_scores = is_vector and not is_copy and writer and writer.op.meaning is Meaning.SCORES
    return replace(head, meaning=Meaning.SCORES) if is_scores else head


def presumed(head: Head, graph: Graph) -> Head:
    """With no samples. Scores from few inputs may well be a controller's or a regressor's values."""
    has_few_inputs = sum(graph.tensors[name].size for name in graph.inputs) <= policy.MAP_VALUES
    return (
        replace(head, meaning=Meaning.VALUES) if head.meaning is Meaning.SCORES and has_few_inputs else head
    )


def settled(head: Head, judged: np.ndarray, labels: np.ndarray | None, has_targets: bool) -> list[Head]:
    """Scores are logits or values, and probabilities may be values too. In doubt, values are safer."""
    rows = judged.reshape(len(judged), -1)
    as_values = Head(head.output, Meaning.VALUES, head.output, is_bounded=bool(head.tail))
    are_classes = labels is not None and _predicts(rows, labels)
    if head.meaning is Meaning.SCORES:
        are_logits = are_classes or (not has_targets and _are_logits(rows))
        return [replace(head, meaning=Meaning.SCORES) if are_logits else as_values]
    if head.is_label or (are_classes and head.meaning is not Meaning.VALUES):
        return [head]
    if head.meaning is Meaning.CLASSES:  # a softmax that never picks a winner gives fractions
        is_confident = np.quantile(_leads(judged), 0.75) > policy.CONFIDENT_LOGIT
    else:  # in a short vector each sigmoid has a meaning of its own, such as a box's coordinates
        sizes = np.median(np.abs(rows), axis=0 if rows.shape[1] <= policy.MAP_VALUES else None)
        is_confident = np.all(sizes > policy.CONFIDENT_LOGIT)
    if head.meaning is not Meaning.VALUES:
        return [head] if is_confident and not has_targets else [head, as_values]
    return [
        replace(head, meaning=Meaning.DETECTIONS)
        if rows.shape[1] == 1 and are_classes and is_confident
        else head
    ]


def _predicts(rows: np.ndarray, labels: np.ndarray) -> bool:
    """Whether these are the scores for these labels, and not some other output beside them."""
    answers = rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0] > 0
    by_guessing = np.unique(labels, return_counts=True)[1].max() / len(labels)
    return bool(np.mean(answers == labels) > by_guessing + (1 - by_guessing) / 4)


def _leads(scores: np.ndarray) -> np.ndarray:
    return np.ptp(np.sort(scores)[..., -2:], axis=-1)


def _are_logits(rows: np.ndarray) -> bool:
    """A classifier gives one score a clear lead, far more often than the same scores do when shuffled."""
    lead = np.median(_leads(rows))
    shuffled = np.random.default_rng(0).permuted(np.tile(rows, (8, 1)), axis=0)
    near_ties, by_chance = (np.mean(_leads(each) < lead / 2) for each in (rows, shuffled))
    doubt = 2 * np.sqrt(by_chance * (1 - by_chance) / len(rows))
    is_plausible = policy.CONFIDENT_LOGIT < lead < 16 * policy.CONFIDENT_LOGIT
    return bool(is_plausible and near_ties < min(by_chance - doubt, 0.8 * by_chance))
