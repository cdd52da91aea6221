"""The values that flow through a source model while it is read.

A value is a constant (a numpy array of its own type) or an `Activation`. Transposing or reshaping an
activation only changes how its tensor is seen. Data moves when an operator needs another order, so
the layout changes around a channels-first convolution cancel without ever becoming nodes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Limits, Node, Op, Shape, Tensor, WeightedOp
from opq_embed.ops.concat import Concat
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.pad import Pad
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.take import Take
from opq_embed.ops.view import View
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, finite, real


class Network:
    """A graph under construction, kept within the limits."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.label = ""  # what the nodes of the current source operator are called
        self._moves = self._is_named = False
        self.producers: dict[str, Node] = {}
        # For tensors that were computed a quicker way, which may miss a whole number by a rounding.
        self.exact_forms: dict[str, Callable[[], Value]] = {}
        self._labels: dict[str, str] = {}  # of the operator that made each tensor
        self._rearranged: dict[tuple[str, Shape, Shape | None], str] = {}
        self._weights = self._multiplications = self._elements = 0

    def begin(self, label: str, moves: bool = False) -> None:
        """Start on a source operator, which may be one that only moves values."""
        self.label, self._moves, self._is_named = label, moves, False

    def name_for(self, op: Op, role: str) -> str:
        """The node that does the operator's own work gets its label, and the others a suffix."""
        is_helper = self._is_named or (isinstance(op, View | Take | Pad | Concat) and not self._moves)
        if role or is_helper:
            return self.label + (role or f".{getattr(op, 'function', type(op).__name__).lower()}")
        self._is_named = True
        return self.label

    def activation(self, tensor: str) -> Activation:
        shape = self.builder.tensors[tensor].shape
        capacity.check_shape(shape, capacity.ACTIVATION_ELEMENTS)
        if 0 in shape:
            raise InputError(f"a tensor of shape {list(shape)} is empty")
        return Activation(self, tensor, shape, tuple(range(len(shape))))

    def add(self, op: Op, inputs: Sequence[str], name: str, **first_output: Any) -> list[Activation]:
        self.builder.add(op, *inputs, name=name, **first_output)
        node = self.builder.nodes[-1]
        self.producers |= dict.fromkeys(node.outputs, node)
        self._labels |= dict.fromkeys(node.outputs, self.label)
        results = [self.activation(tensor) for tensor in node.outputs]
        self._elements += sum(result.size for result in results)
        if isinstance(op, WeightedOp):
            self._weights += op.weights.size
            self._multiplications += op.weights.size * op.uses(
                *(self.builder.tensors[x].shape for x in inputs)
            )
        elif isinstance(op, MatMul):
            self._multiplications += results[0].size * op.depth
        self._check_totals()
        return results

    def tensor(self, x: Value) -> str:
        """A tensor with the value's own shape and order."""
        if not isinstance(x, Activation):
            self._weights += x.size
            self._check_totals()
            finite(np.where(np.isneginf(real(x)), 0, real(x)))  # a mask may hold -inf
            return self.builder.constant(real(x), f"{self.label}.constant")
        if x.is_in_order and x.shape == x.stored.shape:
            return x.tensor
        key = x.tensor, x.shape, None if x.is_in_order else x.strides
        if key not in self._rearranged:
            op = Reshape(x.shape) if x.is_in_order else View(x.shape, x.strides)
            name = f"{self._labels.get(x.tensor, x.tensor)}.{'reshape' if x.is_in_order else 'transpose'}"
            self._rearranged[key] = self.add(op, [x.tensor], name)[0].tensor
        return self._rearranged[key]

    def _check_totals(self) -> None:
        for count, limit, what in (
            (len(self.builder.nodes), 4 * capacity.NODES, "steps"),
            (self._weights, capacity.CONSTANT_ELEMENTS, "weights"),
            (self._elements, capacity.ALL_ACTIVATION_ELEMENTS, "activations"),
            (self._multiplications, capacity.MULTIPLICATIONS, "multiplications a run"),
        ):
            if count > limit:
                raise TooLarge(f"the model is past the limit of {limit:,} {what}. Use a smaller one.")


class TooLarge(InputError):
    """The whole model is at fault rather than a node, so reading stops at once."""


@dataclass(frozen=True)
class Activation:
    network: Network
    tensor: str
    shape: Shape  # as the source sees it
    order: tuple[int, ...]  # its axes as the tensor stores them, outermost first
    integers: tuple[np.dtype, Encoding] | None = (
        None  # where ONNX sees stored integers, not these real values
    )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> Tensor:
        return self.network.builder.tensors[self.tensor]

    @property
    def strides(self) -> Shape:
        extents = [self.shape[axis] for axis in self.order]
        return tuple(math.prod(extents[self.order.index(axis) + 1 :]) for axis in range(self.ndim))

    @property
    def is_in_order(self) -> bool:
        long_axes = [axis for axis in self.order if self.shape[axis] > 1]
        return long_axes == sorted(long_axes)


Value = Activation | Constant


def apply(
    op: Op, *inputs: Value, role: str = "", limits: Limits = UNLIMITED, encoding: Encoding | None = None
) -> list[Value]:
    """Add a node, or if every input is constant, work out its results now."""
    network = next((x.network for x in inputs if isinstance(x, Activation)), None)
    if network is None:
        scratch = Network()  # only to hold the work to the limits
        scratch.add(op, [scratch.tensor(x) for x in inputs], "")
        first, *others = op.run(*(finite(x)[None] for x in inputs if not isinstance(x, Activation)))
        return [np.asarray(y[0]) for y in (np.clip(first, *limits), *others)]
    tensors = [network.tensor(x) for x in inputs]
    return [*network.add(op, tensors, network.name_for(op, role), limits=limits, encoding=encoding)]


def axis_of(axis: Any, rank: int) -> int:
    index = int(np.asarray(axis).item())
    if not -rank <= index < rank:
        raise InputError(f"axis {index} is outside a tensor of {rank} axes")
    return index % rank


def transpose(x: Value, axes: Sequence[int]) -> Value:
    axes = [axis_of(axis, x.ndim) for axis in axes]
    if sorted(axes) != list(range(x.ndim)):
        raise InputError(f"perm={axes} does not list each of {x.ndim} axes once")
    if not isinstance(x, Activation):
        return x.transpose(axes)
    return replace(x, shape=tuple(x.shape[axis] for axis in axes), order=tuple(map(axes.index, x.order)))


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(x.ndim))
    moved = axes.pop(axis_of(source, x.ndim))
    axes.insert(axis_of(destination, x.ndim), moved)
    return transpose(x, axes)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One extent may be -1."""
    wanted = [int(extent) for extent in shape]
    known = math.prod(extent for extent in wanted if extent != -1)
    target = tuple(x.size // max(known, 1) if extent == -1 else extent for extent in wanted)
    if math.prod(target) != x.size or wanted.count(-1) > 1:
        raise InputError(f"shape {list(x.shape)} cannot be reshaped to {wanted}")
    capacity.check_shape(target)
    if not isinstance(x, Activation):
        return x.reshape(target)
    if target == x.shape:
        return x
    order = tuple(range(len(target))) if x.is_in_order else _order_after_reshape(x, target)
    if order is None:
        return reshape(x.network.activation(x.network.tensor(x)), target)
    return replace(x, shape=target, order=order)


def _order_after_reshape(x: Activation, shape: Shape) -> tuple[int, ...] | None:
    """None if the new axes join old ones that are not neighbours in storage."""
    runs: list[tuple[int, int]] = []  # extent and stride of each evenly spaced run, innermost last
    for extent, stride in zip(x.shape, x.strides, strict=True):
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = runs[-1][0] * extent, stride
        elif extent > 1:
            runs.append((extent, stride))
    strides = {}
    for axis in reversed([axis for axis, extent in enumerate(shape) if extent > 1]):
        extent, strides[axis] = runs.pop()
        if extent % shape[axis]:
            return None
        if extent > shape[axis]:
            runs.append((extent // shape[axis], strides[axis] * shape[axis]))
    return tuple(sorted(range(len(shape)), key=lambda axis: -strides.get(axis, x.size)))


@dataclass(frozen=True)
class Frame:
    """An arrangement of axes in which to apply an operator that works in any: the one that moves no data."""

    places: tuple[int, ...]  # of each source axis
    rank: int  # there may be further axes of extent 1

    @classmethod
    def of(cls, *values: Value) -> Frame:
        """That of the largest activation, and of equals, one that has already left the source's order."""
        activations = [x for x in values if isinstance(x, Activation)]
        if not activations:
            return cls(tuple(range(values[0].ndim)), values[0].ndim)
        x = max(activations, key=lambda x: (x.size, not x.is_in_order))
        places, stored = {}, list(enumerate(x.stored.shape))
        for axis in x.order:
            while stored and stored[0][1] == 1 != x.shape[axis]:
                stored.pop(0)
            if not stored or stored[0][1] != x.shape[axis]:
                return cls(tuple(map(x.order.index, range(x.ndim))), x.ndim)
            places[axis] = stored.pop(0)[0]
        return cls(tuple(places[axis] for axis in range(x.ndim)), len(x.stored.shape))

    def spread(self, by_axis: Sequence[Any], filler: Any) -> tuple[Any, ...]:
        """Something given for each source axis, in the frame's order."""
        placed = dict(zip(self.places, by_axis, strict=True))
        return tuple(placed.get(place, filler) for place in range(self.rank))

    def enter(self, x: Value) -> Value:
        return reshape(transpose(x, np.argsort(self.places).tolist()), self.spread(x.shape, 1))

    def leave(self, x: Value) -> Value:
        kept = sorted(self.places)
        return transpose(reshape(x, [x.shape[place] for place in kept]), [*map(kept.index, self.places)])
