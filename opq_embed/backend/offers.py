"""What a kernel is asked about a layer with weights, and what it answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from opq_embed.backend.geometry import Geometry
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    lowering: Lowering

    @property
    def source(self) -> Encoding:
        return self.lowering.encoding(self.node.inputs[0])

    @property
    def target(self) -> Encoding:
        return self.lowering.encoding(self.node.outputs[0])

    @property
    def is_int8(self) -> bool:
        return self.source.type == self.target.type == "int8"

    @property
    def channels(self) -> int:
        """Of the output."""
        return self.lowering.shape(self.node.outputs[0])[-1]

    @cached_property
    def geometry(self) -> Geometry:
        op = self.node.op
        assert isinstance(op, Conv | Depthwise)
        shape = self.lowering.shape(self.node.inputs[0])
        return Geometry.of(shape, op.window, is_depthwise=isinstance(op, Depthwise))

    @property
    def share(self) -> float:
        """Of the model's multiplications. A band has its whole layer's."""
        return self.lowering.once(_shares)[self.node.name]

    def cycles(self, kernel: str) -> float:
        """On a kernel of costs.toml whose time goes with the products alone."""
        return self.lowering.macs(self.node) * self.lowering.core.costs[kernel]["mac"]


def _shares(lowering: Lowering) -> dict[str, float]:
    macs = {
        node.name: lowering.macs(node) for node in lowering.graph.nodes if node.name in lowering.weight_uses
    }
    total = sum(macs.values())
    return {name: count / total for name, count in macs.items()}


def convolutions(lowering: Lowering) -> list[Layer]:
    return [Layer(node, lowering) for node in lowering.graph.nodes if isinstance(node.op, Conv)]


@dataclass(frozen=True)
class Offer:
    cycles: float
    lower: Callable[[], None]  # adds the calls; nothing changes until the offer is taken
    trades: tuple[tuple[int, float], ...] = ()  # bytes of scratch and cycles, least scratch first


Kernel = Callable[[Layer], Offer | None]  # None if it cannot compute the layer exactly
