"""A graph's nodes as the schedule sees them: what they read and write, and what their kernels cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from opq_embed.backend.arena import whole_words
from opq_embed.backend.fragments import AMPLE_ROOM, Fragment, alone, lower_node
from opq_embed.backend.kernels import Entry, entries_for, ranked_offers
from opq_embed.backend.offers import Layer
from opq_embed.backend.schedule.rows import SuppliedRows
from opq_embed.backend.schedule.running_pool import running_sweep
from opq_embed.backend.schedule.sweeps import Cut, Reach, Sweep, sweep_of
from opq_embed.ir.graph import Node, WeightedOp
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import SAME_START, in_arena
from opq_embed.ops.axes import Axis
from opq_embed.ops.copying import strided_copy

Rows = tuple[int, int] | None  # from start to stop; None for the whole node


class Read(NamedTuple):
    """An input, in bytes of the tensor that owns its memory."""

    name: str
    root: str
    start: int
    stop: int
    reach: Reach | None  # None if every row needs it all
    span: Callable[[int, int], tuple[int, int]] | None = None  # as in `Sweep`, in elements
    element_bytes: int = 1

    def of(self, start: int, stop: int) -> tuple[int, int]:
        """What those rows read, without padding."""
        if self.span:
            low, high = self.span(start, stop)
            return self.start + low * self.element_bytes, self.start + high * self.element_bytes
        low, high = self.reach.of(start, stop) if self.reach else (self.start, self.stop)
        return min(max(low, self.start), self.stop), min(max(high, self.start), self.stop)


class Option(NamedTuple):
    """One way to run a node, or a band of it."""

    scratch: int
    cycles: float
    room: int  # that makes its kernel choose it
    entry: Entry | None = None


@dataclass(eq=False)
class Stage:
    node: Node
    whole: Lowering
    roots: dict[str, tuple[str, int]]  # of the model's views: the tensor that each lies in, and the offset
    _fragments: dict[Hashable, Fragment] = field(default_factory=dict)
    _leads: dict[int | None, dict[str, int]] = field(default_factory=dict)
    _options: dict[Hashable, list[Option]] = field(default_factory=dict)

    @cached_property
    def plain(self) -> Fragment:
        """Whole, and at its fastest."""
        return self.fragment(self.options()[-1])

    @cached_property
    def sweep(self) -> Sweep | None:
        node, graph = self.node, self.whole.graph
        if isinstance(node.op, SuppliedRows):
            return node.op.sweep(node, graph)
        sweep = sweep_of(node, graph)
        if sweep is None or self.views:
            return running_sweep(node, graph, self.plain)
        if isinstance(node.op, WeightedOp):
            return sweep
        # An operator may take another kernel for a small tensor, and that may round in another way.
        middle = sweep.rows // 2
        row = self._lower(sweep.cut(middle, middle + 1), {}, Option(0, 0, 0))
        kernels = [{call.kernel.name for call in each.calls} for each in (row, self.plain)]
        return sweep if kernels[0] <= kernels[1] else None

    @cached_property
    def views(self) -> dict[str, tuple[str, int]]:
        """The outputs that lie in an input, each with that input and the offset."""
        if isinstance(self.node.op, WeightedOp):
            return {}
        places = self.plain.places
        owners = {places[name].buffer: name for name in self.node.inputs if name in places}
        outputs = {name: places[name] for name in self.node.outputs}
        return {name: (owners[at.buffer], at.offset) for name, at in outputs.items() if at.buffer in owners}

    @cached_property
    def reads(self) -> list[Read]:
        reads, reaches = [], self.sweep.reaches if self.sweep else {}
        for name in dict.fromkeys(self.node.inputs):
            if self.whole.graph.tensors[name].constant is None:
                (root, start), size = self.roots.get(name, (name, 0)), self.whole.element_bytes(name)
                if reach := reaches.get(name):
                    reach = Reach(start + reach.first * size, reach.step * size, reach.length * size)
                span = self.sweep.span if self.sweep else None
                reads.append(Read(name, root, start, start + self.whole.nbytes(name), reach, span, size))
        return reads

    @property
    def output(self) -> str:
        return self.node.outputs[0]

    @cached_property
    def rows(self) -> int:
        return self.sweep.rows if self.sweep else 1

    @cached_property
    def collects(self) -> bool:
        return self.sweep is not None and self.sweep.collects

    @cached_property
    def pitch(self) -> int:
        """The bytes of a row of its output."""
        return 0 if self.collects else self.whole.nbytes(self.output) // self.rows

    @cached_property
    def granule(self) -> int:
        """A band's height must be a multiple of this, so that rings and kernels can move whole words."""
        return 4 // math.gcd(4, self.pitch, *(read.reach.step for read in self.reads if read.reach))

    def excess_leads(self, height: int | None = None) -> dict[str, int]:
        """By the input that its output may overlap: the lead, less what the output's growth accounts for."""
        # A kernel that goes channel by channel has a lead of one tile, which a band makes smaller.
        height = height if self.node.op.is_channelwise and not self.collects else None
        if height not in self._leads:
            rows = self.inner_rows(height) if height else None
            fragment = self.fragment(options[-1], rows) if (options := self.options(rows)) else self.plain
            leads = {source: lead for call in fragment.calls[:1] for _, source, lead in call.overlaps}
            made = (rows[1] - rows[0]) * self.pitch if rows else self.whole.nbytes(self.output)
            self._leads[height] = {}
            for read in self.reads:
                low, high = read.of(*rows) if rows else (read.start, read.stop)
                lead = leads.get(fragment.places[read.name].buffer)
                if lead is not None and not (rows and lead == SAME_START):  # a short band starts elsewhere
                    self._leads[height][read.root] = max(lead - max(made - (high - low), 0), 0)
        return self._leads[height]

    def inner_rows(self, height: int) -> Rows:
        """A band in the middle."""
        start = max(self.rows - height, 0) // 2 // self.granule * self.granule
        return start, min(start + height, self.rows)

    def options(self, rows: Rows = None, any_kernel: bool = False) -> list[Option]:
        """From the least scratch to the fastest. Unless `any_kernel`, those that take the whole node."""
        key = self.likeness(rows), any_kernel
        if key not in self._options:
            best: list[Option] = []
            for option in sorted(self._all_options(rows, any_kernel), key=lambda each: each[:2]):
                if not best or option.cycles < best[-1].cycles:
                    best.append(option)
            self._options[key] = best
        return self._options[key]

    def fragment(self, option: Option, rows: Rows = None, skews: dict[str, int] | None = None) -> Fragment:
        skews = {name: skew for name, skew in (skews or {}).items() if skew}
        key = self.likeness(rows), option.room, option.entry, *skews.items()
        if key not in self._fragments:
            self._fragments[key] = self._lower(self._cut(rows), skews, option)
        return self._fragments[key]

    @cached_property
    def entries(self) -> list[Entry]:
        """Those that give the fastest one's bits. On a single vector, each kernel rounds in its own way."""
        ranked = [entry for entry, _ in ranked_offers(self._layer(None, AMPLE_ROOM))]
        return ranked[:1] if self.whole.weight_uses[self.node.name] == 1 else ranked

    def _all_options(self, rows: Rows, any_kernel: bool) -> Iterator[Option]:
        if not isinstance(self.node.op, WeightedOp):
            fragment, costs = self.fragment(Option(0, 0, 0), rows), self.whole.core.costs["schedule"]
            share = 1 if rows is None else (rows[1] - rows[0]) / self.rows
            work = share * _plain_cycles(self.node, self.whole)
            yield Option(fragment.scratch, work + costs["call"] * len(fragment.calls), 0)
            return
        layer, entries = self._layer(rows, AMPLE_ROOM), self.entries
        offers = [] if any_kernel else [(entry, offer) for entry in entries if (offer := entry.offer(layer))]
        if not offers:  # a kernel may leave a band's shape to another, with the same bits
            entries = [entry for entry in entries_for(layer) if entry.is_general == entries[0].is_general]
            offers = [(entry, offer) for entry in entries if (offer := entry.offer(layer))]
        for entry, offer in offers:
            if offer.trades:
                yield from (Option(whole_words(size), cycles, size, entry) for size, cycles in offer.trades)
                continue
            rooms, tight = {AMPLE_ROOM: offer.cycles}, entry.offer(self._layer(rows, 0))
            if tight and tight.cycles != offer.cycles:
                rooms[0] = tight.cycles
            for room, cycles in rooms.items():
                option = Option(0, cycles, room, entry)
                yield option._replace(scratch=self.fragment(option, rows).scratch)

    def likeness(self, rows: Rows) -> Hashable:
        """Bands that have the same are lowered alike."""
        if rows is None or isinstance(self.node.op, SuppliedRows) or (self.sweep and self.sweep.span):
            return rows
        edges = [(*read.reach.of(*rows), *read.of(*rows)) for read in self.reads if read.reach]
        padding = tuple((first - low, high - last) for low, high, first, last in edges)
        return rows[1] - rows[0], padding, self.collects and (rows[0] == 0, rows[1] == self.rows)

    def _cut(self, rows: Rows) -> Cut:
        return self.sweep.cut(*rows) if rows and self.sweep else Cut(self.node.op, {})

    def _layer(self, rows: Rows, room: int) -> Layer:
        op, shapes = self._cut(rows)
        return Layer(replace(self.node, op=op), alone(self.whole, self.node, room, shapes))

    def _lower(self, cut: Cut, skews: dict[str, int], option: Option) -> Fragment:
        node = replace(self.node, op=cut.op)
        lowering = alone(self.whole, node, option.room, cut.shapes, skews)
        fragment = lower_node(node, lowering, option.entry)
        if not cut.shapes or fragment.calls:
            return fragment
        # A few rows of a view may be one run of bytes, where all of them are not.
        source, encoding = lowering.places.pop(self.output), lowering.encoding(self.output)
        target, run = lowering.place(self.output), [Axis(lowering.graph.tensors[self.output].size)]
        lowering.call(node, *strided_copy(node.name, in_arena(source), encoding, target, encoding, run))
        return Fragment(lowering.calls, lowering.places, {})


def _plain_cycles(node: Node, lowering: Lowering) -> float:
    """Roughly, for a node without weights."""
    if hasattr(node.op, "cycles"):
        return node.op.cycles(*lowering.graph.shapes(node.inputs))
    sizes = [lowering.graph.tensors[name].size for name in (*node.inputs, *node.outputs)]
    return (
        max(*sizes, sizes[-1] * getattr(getattr(node.op, "window", None), "taps", 1))
        * lowering.core.costs["schedule"]["element"]
    )


class Stages:
    """The nodes that make calls, in running order, and for how long each tensor is needed."""

    def __init__(self, whole: Lowering) -> None:
        self.whole, graph = whole, whole.graph
        self.roots: dict[str, tuple[str, int]] = {}
        self.all: list[Stage] = []
        for node in graph.nodes:
            stage = Stage(node, whole, self.roots)
            for name, (source, offset) in stage.views.items():
                root, start = self.roots.get(source, (source, 0))
                self.roots[name] = root, start + offset
            if len(stage.views) < len(node.outputs) or stage.plain.calls:
                self.all.append(stage)
        self.born = dict.fromkeys(graph.sources, -1)
        for index, stage in enumerate(self.all):
            self.born |= {name: index for name in stage.node.outputs if name not in self.roots}
        self.dies = self.born | {read.root: i for i, stage in enumerate(self.all) for read in stage.reads}
        for name in (*graph.results, *(state.read for state in graph.states)):
            if (root := self.roots.get(name, (name, 0))[0]) in self.born:
                self.dies[root] = len(self.all)
        self.sizes = {name: whole_words(whole.nbytes(name)) for name in self.born}

    def __len__(self) -> int:
        return len(self.all)

    def __getitem__(self, index: int) -> Stage:
        return self.all[index]
