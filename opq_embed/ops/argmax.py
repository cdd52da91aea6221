"""The position of the greatest value along the last axis."""

import math
from dataclasses import dataclass

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Meaning, Node, Op, Shape
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Constant, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin


@dataclass(frozen=True)
class ArgMax(Op):
    """Drops the last axis, or with a `count`, holds that many positions along it, the greatest's first."""

    last: bool = False  # which of equal values wins
    labels: tuple[int, ...] | None = None  # reported in place of the positions
    count: int = 0

    meaning = Meaning.CLASSES
    gives_labels = True

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        return (inputs[0][:-1] + (self.count,) * bool(self.count),)

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        results = self.labels or (0, inputs[0][-1] - 1)
        return {1: Encoding("int8" if min(results) >= -128 and max(results) <= 127 else "int16")}

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        (x,) = inputs
        index = _ranked(x, self.last, self.count)
        return ((index if self.labels is None else np.array(self.labels)[index]).astype(np.float32),)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        columns, encoding = lowering.shape(x)[-1], lowering.encoding(y)
        labels = np.array(self.labels or range(columns))
        least, most = (-(2**24), 2**24) if encoding.is_float else (-(2**15), 2**15 - 1)
        if labels.min() < least or labels.max() > most:
            raise InputError(
                f"node {node.name!r} gives labels from {labels.min()} to {labels.max()}, but this arithmetic "
                f"holds whole numbers from {least} to {most}: end the model at its scores"
            )
        stored = encoding.encode(labels)
        is_position = not encoding.is_float and np.array_equal(stored, np.arange(columns))
        fields = {"x": lowering.place(x), "y": lowering.place(y), "rows": math.prod(lowering.shape(x)[:-1])}
        fields |= {"columns": columns, "labels": None if is_position else Constant("labels", stored)}
        variant = lowering.element_bytes(x), lowering.element_bytes(y), self.last, self.count
        lowering.call(node, Function("opq_argmax", "ops/argmax.h", variant), fields)


def _ranked(x: np.ndarray, last: int, count: int) -> np.ndarray:
    if last:
        return x.shape[-1] - 1 - _ranked(x[..., ::-1], False, count)
    if not count:
        return x.argmax(-1)
    # Sorted from the far end, so that NaN leads and the first of equal values wins, as with argmax.
    return x.shape[-1] - 1 - x[..., ::-1].argsort(-1, stable=True)[..., ::-1][..., :count]


@twin("opq_argmax")
def _argmax(step: Step, memory: Memory, x_bytes: int, y_bytes: int, last: int, count: int) -> None:
    x = memory.view(step.x, ELEMENT_TYPES[x_bytes], step.rows * step.columns).reshape(-1, step.columns)
    best = _ranked(x, last, count)
    memory.write(step.y, step.labels.values[best] if step.labels else best.astype(ELEMENT_TYPES[y_bytes]))
