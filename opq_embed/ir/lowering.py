"""What an operator uses to turn its node into kernel calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from opq_embed.ir.core import Core
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.graph import Graph, Limits, Node, Shape, WeightedOp
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import SAME_START, Call, Constant, Fields, Function, Kind, Place, Region, in_arena

Survey = TypeVar("Survey")


@dataclass
class Lowering:
    graph: Graph
    plan: Plan
    core: Core
    room: dict[str, int] | None = None  # by node: the bytes free for its scratch
    calls: list[Call] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # of every buffer
    kinds: dict[str, Kind] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)  # by tensor
    clamped: set[str] = field(default_factory=set)
    parent: Lowering | None = None
    _surveys: dict[Callable, Any] = field(default_factory=dict)

    @property
    def is_float(self) -> bool:
        return self.plan.arithmetic == "float"

    @property
    def whole(self) -> Lowering:
        """Of the whole model, where this one may see a band of rows. What bears on the bits must ask it."""
        return self.parent or self

    @cached_property
    def weight_uses(self) -> dict[str, int]:
        """In the whole model."""
        return self.parent.weight_uses if self.parent else self.graph.weight_uses()

    def macs(self, node: Node) -> int:
        assert isinstance(node.op, WeightedOp)
        return node.op.uses(*self.graph.shapes(node.inputs)) * node.op.weights.size

    def once(self, survey: Callable[[Lowering], Survey]) -> Survey:
        """What `survey` finds in the whole graph, worked out for the first node that asks."""
        surveys = self.whole._surveys
        if survey not in surveys:
            surveys[survey] = survey(self.whole)
        return surveys[survey]

    def shape(self, tensor: str) -> Shape:
        return self.graph.tensors[tensor].shape

    def encoding(self, tensor: str) -> Encoding:
        if self.is_float:
            return FLOAT
        constant = self.graph.tensors[tensor].constant
        if constant is None or tensor in self.plan.encodings:
            return self.plan.encodings[tensor]
        return Encoding.spanning(float(constant.min()), float(constant.max()), "int16")

    def element_bytes(self, tensor: str) -> int:
        return self.encoding(tensor).dtype.itemsize

    def nbytes(self, tensor: str) -> int:
        return self.graph.tensors[tensor].size * self.element_bytes(tensor)

    def take_clamp(self, tensor: str) -> Limits:
        """The clamp of an output, for a kernel that applies it. Where none asks, a call is added for it."""
        self.clamped.add(tensor)
        return self.graph.tensors[tensor].limits

    def place(self, tensor: str) -> Place:
        """Where a tensor lives. Buffers are word-aligned, and padded to whole words."""
        if tensor not in self.places:
            self.places[tensor] = self.allocate("tensor", self.nbytes(tensor))
        return self.places[tensor]

    def operand(self, tensor: str) -> Fields:
        """An `opq_operand_t`: a tensor in the arena, or a constant in flash."""
        constant = self.graph.tensors[tensor].constant
        if constant is None:
            return in_arena(self.place(tensor))
        return {"constant": Constant("values", self.encoding(tensor).encode(constant).ravel()), "offset": 0}

    def alias(self, tensor: str, source: str, offset: int = 0) -> None:
        """Let `tensor` be the bytes of `source` from `offset`, a multiple of four, with no call."""
        self.places[tensor] = self.place(source).moved(offset)

    def scratch(self, size: int) -> Place:
        """Working memory, live only during the calls that name it."""
        return self.allocate("scratch", size)

    def call(
        self,
        node: Node,
        kernel: Function,
        fields: Fields,
        *,
        leads: dict[str, int] | None = None,
        finishes: bool = True,
        macs: int = 0,
    ) -> None:
        """Add a call; `finishes` is false for all but the last of those that fill one output.

        `leads` names inputs that the first output may overlap, each with the bytes by which the
        output must start earlier. A kernel that reads element i before it writes element i has 0.
        """
        results = tuple(
            Region(self.place(name), self.encoding(name).type, self.graph.tensors[name].size)
            for name in (node.outputs if finishes else ())
        )
        needed: dict[str, int | None] = {}
        for name in node.inputs:
            if self.graph.tensors[name].constant is None:
                # Two inputs may be views of one buffer, and then the stricter one decides.
                place, lead = self.place(name), (leads or {}).get(name)
                if lead == SAME_START and place.offset:
                    lead = None
                known = needed.get(place.buffer, lead)
                needed[place.buffer] = None if lead is None or known is None else max(known, lead)
        output = self.place(node.outputs[0]).buffer
        overlaps = tuple((output, buffer, lead) for buffer, lead in needed.items() if lead is not None)
        self.calls.append(Call(node.name, kernel, fields, results=results, overlaps=overlaps, macs=macs))

    def allocate(self, kind: Kind, size: int) -> Place:
        name = f"{kind}{len(self.sizes)}"
        self.sizes[name], self.kinds[name] = size, kind
        return Place(name)
