"""One node, lowered on its own, so that its calls can be put anywhere and any number of times."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from opq_embed.backend.arena import whole_words
from opq_embed.backend.kernels import Entry, best_offer
from opq_embed.backend.offers import Layer
from opq_embed.ir.graph import UNLIMITED, Node, Shape, Tensor, WeightedOp
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import SAME_START, Call, Kind, Place
from opq_embed.ops.unary import clamp_in_place

AMPLE_ROOM = 1 << 20


@dataclass(frozen=True, eq=False)
class Fragment:
    calls: list[Call]
    places: dict[str, Place]  # of the node's tensors. An output may lie in an input's buffer
    buffers: dict[str, tuple[Kind, int]]  # the others that it uses, with their sizes

    @property
    def scratch(self) -> int:
        return sum(whole_words(size) for kind, size in self.buffers.values() if kind == "scratch")

    def moved(self, bases: Mapping[str, Place]) -> list[Call]:
        """The calls, with each buffer starting at its base."""
        return [
            replace(
                call,
                fields=_moved(call.fields, bases),
                results=tuple(replace(each, place=_moved(each.place, bases)) for each in call.results),
                overlaps=_moved_overlaps(call, bases),
            )
            for call in self.calls
        ]


def alone(
    whole: Lowering,
    node: Node,
    room: int,
    shapes: Mapping[str, Shape] | None = None,
    skews: Mapping[str, int] | None = None,
) -> Lowering:
    """For the one node. `shapes` replace the graph's, and `skews` say how far past a word an input starts."""
    graph = whole.graph
    if shapes:
        cut = {name: replace(graph.tensors[name], shape=shape) for name, shape in shapes.items()}
        graph = replace(graph, tensors=cast(dict[str, Tensor], ChainMap(cut, graph.tensors)))
    lowering = Lowering(graph, whole.plan, whole.core, {node.name: room}, parent=whole)
    for name in node.inputs:
        if graph.tensors[name].constant is None and name not in lowering.places:
            lowering.places[name] = lowering.place(name).moved((skews or {}).get(name, 0))
    return lowering


def lower_node(node: Node, lowering: Lowering, entry: Entry | None = None) -> Fragment:
    """`lowering` comes from `alone`. A layer with weights takes the kernel `entry`, or else the fastest."""
    if isinstance(node.op, WeightedOp):
        layer = Layer(node, lowering)
        ((entry and entry.offer(layer)) or best_offer(layer)).lower()
    else:
        node.op.lower(node, lowering)
    for name in node.outputs:
        enforce_limits(node, name, lowering)
    places = {name: lowering.place(name) for name in (*lowering.places, *node.outputs)}
    named = {place.buffer for place in places.values()}
    buffers = {
        name: (lowering.kinds[name], size) for name, size in lowering.sizes.items() if name not in named
    }
    return Fragment(lowering.calls, places, buffers)


def enforce_limits(node: Node, tensor: str, lowering: Lowering) -> None:
    """Add a clamp unless the kernel, saturation or the inputs' own limits already apply it."""
    low, high = lowering.graph.tensors[tensor].limits
    if tensor in lowering.clamped or (low, high) == UNLIMITED:
        return
    encoding = lowering.encoding(tensor)
    least, most = encoding.storable
    if node.op.moves_values:
        sources = [lowering.graph.tensors[name].limits for name in node.inputs]
        least = max(least, min(limits[0] for limits in sources))
        most = min(most, max(limits[1] for limits in sources))
    slack = 0.0 if encoding.is_float else 0.501 * encoding.scale
    if least < low - slack or most > high + slack:
        clamp_in_place(node, tensor, lowering)


def _moved(value: Any, bases: Mapping[str, Place]) -> Any:
    if isinstance(value, Place):
        return bases[value.buffer].moved(value.offset) if value.buffer in bases else value
    if isinstance(value, dict):
        return {key: _moved(item, bases) for key, item in value.items()}
    return [_moved(item, bases) for item in value] if isinstance(value, list) else value


def _moved_overlaps(call: Call, bases: Mapping[str, Place]) -> tuple[tuple[str, str, int], ...]:
    """Two inputs may come to lie in one buffer, and then the stricter one decides."""
    if not call.overlaps:
        return ()
    written = call.overlaps[0][0]
    target, allowed = bases[written], {source: lead for _, source, lead in call.overlaps}
    leads: dict[str, list[int | None]] = {}
    for name in call.buffers:
        if name != written and name in bases:
            lead, distance = allowed.get(name), target.offset - bases[name].offset
            if lead == SAME_START:
                lead = None if distance else lead
            elif lead is not None:
                lead = max(lead + distance, 0)
            leads.setdefault(bases[name].buffer, []).append(lead)
    strictest = {buffer: strictest_lead(each) for buffer, each in leads.items()}
    return tuple((target.buffer, buffer, lead) for buffer, lead in strictest.items() if lead is not None)


def strictest_lead(leads: list[int | None]) -> int | None:
    """One that meets them all. None means that the buffers may not overlap."""
    known = [lead for lead in leads if lead is not None]
    if len(known) < len(leads) or (SAME_START in known and max(known) > 0):
        return None
    return SAME_START if SAME_START in known else max(known)
