"""Put fragments together as a program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.backend import arena
from opq_embed.backend.fragments import Fragment, enforce_limits, strictest_lead
from opq_embed.backend.stack import stack_bytes
from opq_embed.backend.titles import title_of
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import (
    IMAGE,
    Buffer,
    Call,
    Constant,
    Fields,
    Kind,
    Loop,
    Place,
    Port,
    Program,
    Step,
    in_arena,
)
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import copy_tensor


@dataclass(frozen=True, eq=False)
class Draft:
    """A program whose buffers have their lifetimes, and no offsets yet."""

    program: Program
    leads: arena.Leads

    def placed(self, buffers: arena.Buffers | None = None) -> Program:
        buffers = buffers or arena.place(self.program.buffers, self.leads)
        return replace(self.program, buffers=buffers, arena_bytes=arena.size_of(buffers))


class Assembly:
    """Add the nodes in running order, whole or in loops, and then `finish`."""

    def __init__(self, whole: Lowering, views: Mapping[str, tuple[str, int]] | None = None) -> None:
        """`views` are known to lie in another tensor, at an offset. Their nodes need not be added."""
        self._views = views or {}
        self.graph = graph = whole.graph
        self.lowering = lowering = Lowering(graph, whole.plan, whole.core)
        self.steps: list[Step] = []
        self.resets: list[Call] = []
        self._loops: list[Loop] = []
        self._lasting: dict[str, list[int]] = {}  # by buffer: steps at which it is live without a call's use
        self._loop_leads: list[tuple[str, str, int, Loop]] = []
        self._inputs = [self._port(name, self.place(name)) for name in graph.inputs]
        for state in graph.states:
            place = self.allocate(f"tensor {state.read}", "state", lowering.nbytes(state.read))
            initial = np.broadcast_to(state.initial, lowering.shape(state.read))
            values = Constant("initial", lowering.encoding(state.read).encode(initial).ravel())
            self.resets.append(self._copy(state.read, {"constant": values, "offset": 0}, state.read, place))
            lowering.places[state.read] = place
        for name in graph.inputs:
            enforce_limits(Node(name, Unary("identity"), (name,), (name,)), name, lowering)
        self.add(lowering.calls, "clamp")

    def allocate(self, name: str, kind: Kind, size: int) -> Place:
        """A buffer that is asked for again gets the larger size."""
        sizes = self.lowering.sizes
        sizes[name], self.lowering.kinds[name] = max(size, sizes.get(name, 0)), kind
        return Place(name)

    def place(self, tensor: str) -> Place:
        """Of a tensor that is held whole."""
        places = self.lowering.places
        if tensor in self._views:
            root, offset = self._views[tensor]
            places[tensor] = self.place(root).moved(offset)
        if tensor not in places:
            places[tensor] = self.allocate(f"tensor {tensor}", "tensor", self.lowering.nbytes(tensor))
        return places[tensor]

    def calls(self, node: Node, fragment: Fragment, places: Mapping[str, Place]) -> list[Call]:
        """The fragment's calls, on the tensors at `places`."""
        bases = {
            name: self.allocate(f"{name} of {node.name}", "scratch" if kind == "scratch" else "tensor", size)
            for name, (kind, size) in fragment.buffers.items()
        }
        for name, place in places.items():
            bases[fragment.places[name].buffer] = place.moved(-fragment.places[name].offset)
        return fragment.moved(bases)

    def add(self, calls: Iterable[Call], title: str) -> None:
        self.steps += [Step((call,), title) for call in calls]

    def add_whole(self, node: Node, fragment: Fragment) -> None:
        places = {name: self.place(name) for name in node.inputs if name in fragment.places}
        sources = {fragment.places[name].buffer: place for name, place in places.items()}
        for name in node.outputs:
            own = fragment.places[name]
            if own.buffer in sources:
                self.lowering.places[name] = sources[own.buffer].moved(own.offset)
            else:
                places[name] = self.place(name)
        self.add(self.calls(node, fragment, places), title_of(node, self.lowering))

    def add_loop(
        self, steps: Sequence[Step], bands: int, transient: set[str], leads: Iterable[tuple[str, str, int]]
    ) -> None:
        """Every buffer but the `transient` lasts from band to band. `leads` hold over the whole loop."""
        loop = Loop(range(len(self.steps), len(self.steps) + len(steps)), bands)
        self.steps += steps
        self._loops.append(loop)
        self._loop_leads += [(*each, loop) for each in leads]
        for name in set().union(*map(_buffers_of, steps)) - transient:
            self._lasting.setdefault(name, []).extend((loop.steps[0], loop.steps[-1]))

    def finish(self) -> Draft:
        graph, lowering = self.graph, self.lowering
        outputs = [self._port(name, self._detached(name)) for name in graph.outputs]
        for state, place in [(state, self._detached(state.write)) for state in graph.states]:
            update = self._copy(state.write, in_arena(place), state.read, self.place(state.read))
            self.add([update], "keep the state")
        buffers = self._lifetimes(outputs)
        program = Program(
            arithmetic=lowering.plan.arithmetic,
            kernels=lowering.core.family,
            arena_bytes=0,
            buffers=buffers,
            inputs=tuple(self._inputs),
            outputs=tuple(outputs),
            steps=tuple(self.steps),
            loops=tuple(self._loops),
            reset_calls=tuple(self.resets),
            stack_bytes=stack_bytes(self.steps, bool(self._loops), lowering.core),
        )
        return Draft(program, self._leads(buffers))

    def _port(self, tensor: str, place: Place) -> Port:
        return Port(tensor, self.lowering.shape(tensor), self.lowering.encoding(tensor), place)

    def _copy(self, tensor: str, source: Fields, like: str, target: Place) -> Call:
        """Copy `tensor` from `source` to `target`, in the encoding of the tensor `like`."""
        encoding = self.lowering.encoding
        return copy_tensor(
            tensor, source, encoding(tensor), target, encoding(like), self.graph.tensors[tensor].size
        )

    def _detached(self, tensor: str) -> Place:
        """A place in the arena where the tensor outlasts the update of the state."""
        is_constant = self.graph.tensors[tensor].constant is not None
        source = self.lowering.operand(tensor) if is_constant else in_arena(self.place(tensor))
        if source["constant"] is None and self.lowering.kinds[source["offset"].buffer] != "state":
            return source["offset"]
        target = self.allocate(f"copy of {tensor}", "tensor", self.lowering.nbytes(tensor))
        self.add([self._copy(tensor, source, tensor, target)], "copy")
        return target

    def _lifetimes(self, outputs: list[Port]) -> arena.Buffers:
        end, uses = len(self.steps), {name: list(steps) for name, steps in self._lasting.items()}
        for ports, moment in ((self._inputs, -1), (outputs, end)):
            for port in ports:
                uses.setdefault(port.place.buffer, []).append(moment)
        for index, step in enumerate(self.steps):
            for name in _buffers_of(step):
                uses.setdefault(name, []).append(index)
        buffers = {}
        for name, size in self.lowering.sizes.items():
            kind = self.lowering.kinds[name]
            if span := [-1, end] if kind == "state" else uses.get(name):
                buffers[name] = Buffer(0, arena.whole_words(size), min(span), max(span), kind)
        return buffers

    def _leads(self, buffers: arena.Buffers) -> arena.Leads:
        """An output may overlap an input that dies as it is born."""
        leads = {
            (output, source): lead
            for output, source, lead, loop in self._loop_leads
            if (buffers[output].first, buffers[source].last) == (loop.steps[0], loop.steps[-1])
        }
        for index, step in enumerate(self.steps):
            allowed = [call.leads for call in step.calls]
            for output, source in allowed[0]:
                lead = strictest_lead([each.get((output, source)) for each in allowed])
                lasts = index in (*self._lasting.get(output, ()), *self._lasting.get(source, ()))
                meets = output != source and buffers[output].first == index == buffers[source].last
                if lead is not None and meets and not lasts:
                    leads[output, source] = lead
        return leads


def _buffers_of(step: Step) -> set[str]:
    unlike = {id(call.fields): call for call in step.calls}  # most bands share theirs
    return {name for call in unlike.values() for name in call.buffers} - {IMAGE}
