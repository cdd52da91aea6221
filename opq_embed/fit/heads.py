"""What each output of a model means, as far as its graph tells."""

from dataclasses import dataclass

from opq_embed.ir.graph import Graph, Meaning


@dataclass(frozen=True)
class Head:
    output: str
    meaning: Meaning
    judged: str  # the logits, or else the output itself
    tail: tuple[str, ...] = ()  # the tensors from there to the output
    is_label: bool = False  # the output is a class, and no score


def heads_of(graph: Graph) -> list[Head]:
    return [_head(graph, output) for output in graph.outputs]


def _head(graph: Graph, output: str) -> Head:
    head, name = Head(output, Meaning.VALUES, output), output
    tail: list[str] = []
    while (node := graph.writers.get(name)) and len(node.inputs) == 1:
        tail.append(name)
        name = node.inputs[0]
        if node.op.gives_labels:
            head = Head(output, Meaning.CLASSES, name, tuple(tail), is_label=True)
        elif node.op.meaning in (Meaning.CLASSES, Meaning.DETECTIONS):
            meaning = Meaning.CLASSES if head.is_label else node.op.meaning
            return Head(output, meaning, name, tuple(tail), is_label=head.is_label)
        elif not node.op.passes_values:
            break
    shape = graph.tensors[output].shape
    is_vector = 1 < graph.tensors[output].size == max(shape, default=1)
    is_linear = node and node.op.meaning is Meaning.SCORES
    is_copy = any(graph.tensors[each].size == graph.tensors[output].size for each in graph.inputs)
    if head.meaning is Meaning.VALUES and is_vector and is_linear and not is_copy:
        return Head(output, Meaning.SCORES, output)
    return head
