"""The float graph: what a model means, with static shapes and no trace of its file format."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.quant.matrix import QuantizedMatrix

if TYPE_CHECKING:
    from opq_embed.ir.lowering import Lowering

Shape = tuple[int, ...]
Limits = tuple[float, float]
UNLIMITED: Limits = (-math.inf, math.inf)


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

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Op:
    """An operator. Subclasses are frozen dataclasses, one to a file in `ops`."""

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
    def moves_values(self) -> bool:
        """Outputs only repeat input values, so sharing one encoding is both exact and fastest."""
        return False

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

    def shapes(self, names: Sequence[str]) -> list[Shape]:
        return [self.tensors[name].shape for name in names]

    def weight_uses(self) -> dict[str, int]:
        """By node: how often a run multiplies by each of its weights."""
        return {
            node.name: node.op.uses(*self.shapes(node.inputs))
            for node in self.nodes
            if isinstance(node.op, WeightedOp)
        }
