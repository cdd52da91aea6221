"""What each output of a model means, as far as its graph tells."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from opq_embed.fit.encodings import SIGMOID, passes_values
from opq_embed.ir.graph import Graph, Node
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.conv import Conv
from opq_embed.ops.pool import Pool
from opq_embed.ops.softmax import Softmax


class Meaning(Enum):
    CLASSES = auto()  # logits along the last axis, before a softmax or an argmax
    DETECTIONS = auto()  # logits before a sigmoid
    SCORES = auto()  # a vector from a last linear layer: logits, for all that the graph says
    VALUES = auto()


@dataclass(frozen=True)
class Head:
    output: str
    meaning: Meaning
    judged: str  # the logits, or else the output itself
    tail: tuple[str, ...] = ()  # the tensors from there to the output
    is_label: bool = False  # the output is a class, and no score


def heads_of(graph: Graph) -> list[Head]:
    writers = {name: node for node in graph.nodes for name in node.outputs}
    return [_head(graph, writers, output) for output in graph.outputs]


def _head(graph: Graph, writers: dict[str, Node], output: str) -> Head:
    head, name = Head(output, Meaning.VALUES, output), output
    tail: list[str] = []
    while (node := writers.get(name)) and len(node.inputs) == 1:
        tail.append(name)
        name = node.inputs[0]
        if isinstance(node.op, ArgMax):
            head = Head(output, Meaning.CLASSES, name, tuple(tail), is_label=True)
        elif isinstance(node.op, Softmax) or node.op == SIGMOID:
            is_ranked = head.is_label or isinstance(node.op, Softmax)
            return Head(
                output, Meaning.CLASSES if is_ranked else Meaning.DETECTIONS, name, tuple(tail), head.is_label
            )
        elif not passes_values(node):
            break
    shape = graph.tensors[output].shape
    is_vector = 1 < graph.tensors[output].size == max(shape, default=1)
    is_linear = node and isinstance(node.op, Conv | Pool)
    is_copy = any(graph.tensors[each].size == graph.tensors[output].size for each in graph.inputs)
    if head.meaning is Meaning.VALUES and is_vector and is_linear and not is_copy:
        return Head(output, Meaning.SCORES, output)
    return head
