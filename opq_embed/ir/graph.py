"""The float graph: what a model means, with static shapes and no trace of its file format."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from opq_embed.ir.bounds import Bounds, hull
from opq_embed.ir.encoding import Encoding
from opq_embed.quant.matrix import QuantizedMatrix

if TYPE_CHECKING:
    from opq_embed.ir.lowering import Lowering

Shape = tuple[int, ...]
Interval = tuple[float, float]
Limits = Interval  # a tensor's clamp
UNLIMITED: Limits = (-math.inf, math.inf)
fact: Any = property  # for a fact of `Op` that depends on the operator's fields


@dataclass(frozen=True, eq=False)
class Tensor:
    """Row-major real values.

    Whatever computes a tensor clamps it to `limits`. That is all a fused ReLU is, and it is how a
    quantized source's ranges survive in every arithmetic.
    """

    shape: Shape
    limits: Limits = UNLIMITED
    source_encoding: Encoding | None = None  # of a quantized source; uint8 is shifted to int8
    constant: np.ndarray | None = None  # float32
    is_whole: bool = False  # an input whose type in the source is bool, int32 or int64

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return (1, *self.shape)[-1]


class Meaning(Enum):
    """What values are to the judge, if a model ends in them."""

    VALUES = auto()
    SCORES = auto()  # from a last linear layer: logits, for all that the graph says
    DETECTIONS = auto()  # each a probability of its own, from a logit
    CLASSES = auto()  # from logits along the last axis, which compete


class Op:
    """An operator. Subclasses are frozen dataclasses, one to a file in `ops`.

    It must give its shapes, meaning and lowering. The rest are facts that passes and fitting ask for. Each
    default is safe, and tests/ops/test_facts.py checks by sampling all that an operator claims.
    """

    is_elementwise = False  # each output value comes from the one input value at its flat position
    is_channelwise = False  # each output channel comes from that channel of the inputs; see `narrowed`
    is_pixelwise = False  # each output pixel comes from that pixel of the inputs
    sums_channels = False  # a `LinearOp` whose every row meets every input channel
    is_identity = False
    moves_values = False  # outputs only repeat inputs or zero, so they are best given one encoding
    commutes_with_scale = False  # a positive factor on an input channel comes out on the same values
    keeps_whole = False  # whole inputs give whole outputs, so tokens can be exact on their way through it
    builds_state = False  # it feeds its results back, step after step
    saturation = math.inf  # past inputs of this size, an int8 output no longer changes
    output_range: Interval | None = None  # to be stored whole, whatever the samples reach
    meaning = Meaning.VALUES
    gives_labels = False  # the output is a class, and no score

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        """The shape of each output."""
        raise NotImplementedError

    def run(self, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        """The float32 meaning, before limits. Every array has an extra leading axis of samples."""
        raise NotImplementedError

    def lower(self, node: Node, lowering: Lowering) -> None:
        """Add the kernel calls that compute the node, for any encodings of its tensors."""
        raise NotImplementedError

    @property
    def passes_values(self) -> bool:
        return self.moves_values or self.is_identity

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        """Of the first output, which has `channels`. An operator that brings in zeros must say so here."""
        return hull(*inputs) if self.passes_values else hull(UNLIMITED)

    def narrowed(self, live: np.ndarray, output: Shape) -> Op:
        """For only the `live` channels of its output. One that holds anything for each must drop the rest."""
        return self

    def with_border(
        self, before: tuple[int, int], after: tuple[int, int], value: float, span: Interval
    ) -> Op | None:
        """The same on an image within `span` as this one on the image padded by `value`, if it can be."""
        return None

    def required_encodings(self, *inputs: Shape) -> dict[int, Encoding | str]:
        """What fixed point needs: an encoding or just a type, by position among inputs then outputs."""
        return {}


class WeightedOp(Op):
    """An operator that multiplies by a matrix: the only thing that gets quantized to few bits.

    The back end's table of kernels lowers it.
    """

    weights: np.ndarray  # float32 [rows, columns]
    bias: np.ndarray  # float32 [rows]
    source_weights: QuantizedMatrix | None  # the same weights, as a quantized source stored them

    def patches(self, *inputs: np.ndarray) -> np.ndarray:
        """The vectors that the rows meet: [1, n, columns] if all rows share them, else [rows, n, columns]."""
        raise NotImplementedError

    def uses(self, *inputs: Shape) -> int:
        """How often one run multiplies by each weight."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Node:
    name: str  # unique in the graph; the user's text
    op: Op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class State:
    """A value kept between runs: `read` holds what `write` was at the end of the last run."""

    read: str
    write: str
    initial: np.ndarray


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: dict[str, Tensor]
    nodes: tuple[Node, ...]  # in running order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    states: tuple[State, ...] = field(default=())
    classes: tuple[str, ...] = ()  # their names in order, if the source has them

    def shapes(self, names: Sequence[str]) -> list[Shape]:
        return [self.tensors[name].shape for name in names]

    @cached_property
    def layers(self) -> dict[str, WeightedOp]:
        """The nodes with weights, by name and in running order."""
        return {node.name: node.op for node in self.nodes if isinstance(node.op, WeightedOp)}

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """The tensors that a run is given."""
        return *self.inputs, *(state.read for state in self.states)

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The tensors that outlast a run."""
        return *self.outputs, *(state.write for state in self.states)

    @cached_property
    def writers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {name: [] for name in self.tensors}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                readers[name].append(node)
        return readers

    def last_used_by(self, node: Node) -> set[str]:
        """The tensors of a node that no later node reads."""
        return {name for name in node.inputs + node.outputs if (self.readers[name] or [node])[-1] is node}

    def weight_uses(self) -> dict[str, int]:
        """By node: how often a run multiplies by each of its weights."""
        inputs = {node.name: node.inputs for node in self.nodes}
        return {name: op.uses(*self.shapes(inputs[name])) for name, op in self.layers.items()}
