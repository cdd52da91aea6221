"""A window that slides: the rows that only move are kept from run to run, and the rest computed."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opq_embed.backend.arena import OVERREAD_BYTES
from opq_embed.backend.assembly import Assembly, Draft
from opq_embed.backend.schedule.choice import Estimate
from opq_embed.backend.schedule.inputs import Sight, sight_of
from opq_embed.backend.schedule.layouts import Chosen, Outline
from opq_embed.backend.schedule.skew import calls_on_rows, copy_bytes
from opq_embed.backend.schedule.stages import Option, Stage, Stages
from opq_embed.backend.schedule.sweeps import resized
from opq_embed.backend.schedule.turning import WIDTH_FIRST, can_turn_layers, turned
from opq_embed.backend.titles import title_of
from opq_embed.errors import InputError
from opq_embed.ir.builder import Names
from opq_embed.ir.core import Core
from opq_embed.ir.encoding import FLOAT
from opq_embed.ir.graph import Graph
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import Call, Constant, Feed, Region, in_arena
from opq_embed.ops.axes import Axis, row_major
from opq_embed.ops.copying import strided_copy, words
from opq_embed.ops.linear import SlidingOp

Span = tuple[int, int]


class Steady(NamedTuple):
    """The bytes of a tensor that no end of the window bears on, so that a hop only moves them."""

    start: int
    stop: int
    shift: Fraction  # for one step of the input


class Hops:
    def __init__(self, graph: Graph, plan: Plan, core: Core, hop: int, axis: int | None) -> None:
        sight = sight_of(graph, "--hop")
        self._port, shape = graph.inputs[0], graph.tensors[graph.inputs[0]].shape
        self._order = [each for each in sight.order if shape[each] > 1]
        self.feed = Feed(shape, axis=_time_axis(graph, plan, sight, axis), hop=hop)
        steps = shape[self.feed.axis]
        if graph.states:
            raise InputError(
                "--hop is for a model that takes whole windows, and this one keeps state: drop it"
            )
        if hop > steps:
            raise InputError(f"--hop {hop} is more than the {steps} steps of the window")
        arranged, plan = turned(graph, plan, shape, sight.order)
        if self.feed.axis != self._order[0]:
            height, width, *channels = (shape[each] for each in self._order)
            arranged, plan = turned(arranged, plan, (1, height, width, math.prod(channels)), WIDTH_FIRST)
            self._order[:2] = self._order[1::-1]
        self._window = Names(graph.tensors).claim(f"{self._port} window")
        self._whole = Lowering(*self._with_window(arranged, plan), core)
        self._stages = Stages(self._whole)
        size = self._whole.nbytes(self._window)
        self._steady = {self._window: Steady(0, size, Fraction(size, steps))}
        self._check_strides(self._find_steady())
        self._needed: dict[str, list[Span]] = {}  # by tensor, the bytes that a run reads
        self._rows: dict[Stage, list[Span]] = {}  # that a run computes, unless it computes them all
        self._find_work()

    def estimates(self) -> list[Estimate]:
        """There is one schedule, and more RAM only gives its kernels more scratch."""
        options = {stage.node.name: self._options(stage) for stage in self._stages.all}
        moved = sum(stop - start for start, stop in map(self._kept, self._steady) if stop > start)
        outline = Outline(options, moved * self._whole.core.costs["schedule"]["carried_byte"], 0, self._draft)
        layouts = outline.layouts(outline.guess(dict.fromkeys(options, 0)), size=0)
        layout = min(layouts, key=lambda each: each.least)
        most = max((each[-1].scratch for each in options.values()), default=0)
        sizes = np.linspace(layout.least, layout.least + most, 32).astype(int)
        figures = zip((sizes - OVERREAD_BYTES).tolist(), layout.cycles(sizes).tolist(), strict=True)
        return [Estimate(size, cycles, 0, outline, lambda _: layouts) for size, cycles in figures]

    def _with_window(self, graph: Graph, plan: Plan) -> tuple[Graph, Plan]:
        """The nodes read a tensor that nothing writes, and the input has only a hop's steps."""

        def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(self._window if name == self._port else name for name in names)

        tensor, feed = graph.tensors[self._port], self.feed
        new = replace(tensor, shape=resized(feed.shape, feed.axis, feed.hop))
        nodes = tuple(replace(node, inputs=renamed(node.inputs)) for node in graph.nodes)
        tensors = graph.tensors | {self._window: tensor, self._port: new}
        encodings = plan.encodings and plan.encodings | {self._window: plan.encodings[self._port]}
        return Graph(tensors, nodes, graph.inputs, renamed(graph.outputs)), replace(plan, encodings=encodings)

    def _find_steady(self) -> int:
        """Return the steps that the strides multiply to."""
        multiple = 1
        for stage in self._stages.all:
            reads = [(read, read.reach, self._steady.get(read.root)) for read in stage.reads]
            if not reads or stage.collects:
                continue
            first, stop, shifts = 0, stage.rows, set()
            for read, reach, steady in reads:
                if not reach or not steady:
                    break
                first = max(first, -((reach.first - max(steady.start, read.start)) // reach.step))
                stop = min(stop, (min(steady.stop, read.stop) - reach.first - reach.length) // reach.step + 1)
                shifts.add(steady.shift / reach.step)
            else:
                if len(shifts) == 1 and stop - first > (shift := shifts.pop()) and stop - first > 1:
                    self._steady[stage.output] = Steady(
                        first * stage.pitch, stop * stage.pitch, shift * stage.pitch
                    )
                    multiple = math.lcm(multiple, shift.denominator)
        return multiple

    def _check_strides(self, multiple: int) -> None:
        hop, steps = self.feed.hop, self.feed.shape[self.feed.axis]
        if hop % multiple:
            below = hop // multiple * multiple
            nearest = " or ".join(f"--hop {each}" for each in (below, below + multiple) if 0 < each <= steps)
            raise InputError(
                f"--hop {hop}: the model's strides along time come to {multiple}, which must divide the hop. "
                f"Use {nearest or 'whole windows'}"
            )

    def _old(self, tensor: str) -> Span:
        """Where the last run's bytes come to lie."""
        start, stop, shift = self._steady[tensor]
        return start, stop - int(shift * self.feed.hop)

    def _kept(self, tensor: str) -> Span:
        """Those of them that this run or a later one reads."""
        start, stop = self._old(tensor)
        lows = [low for low, high in self._needed.get(tensor, ()) if low < stop and high > start]
        return max(min(lows, default=stop), start), stop

    def _find_work(self) -> None:
        graph = self._whole.graph
        for name in graph.outputs:
            root, start = self._stages.roots.get(name, (name, 0))
            self._needed.setdefault(root, []).append((start, start + self._whole.nbytes(name)))
        for stage in reversed(self._stages.all):
            if stage.output in self._steady and (old := self._old(stage.output))[0] < old[1]:
                reads_head = any(low < old[0] for low, _ in self._needed.get(stage.output, ()))
                head, tail = (0, old[0] // stage.pitch), (old[1] // stage.pitch, stage.rows)
                self._rows[stage] = [head, tail] if reads_head else [tail]
            for read in stage.reads:
                spans = [read.of(*rows) for rows in self._rows.get(stage, ())] or [(read.start, read.stop)]
                self._needed.setdefault(read.root, []).extend(spans)

    def _options(self, stage: Stage) -> list[Option]:
        """Both ends take one kernel, so that they share its weights."""
        if stage not in self._rows:
            return stage.options()
        *heads, tail = self._rows[stage]
        options = stage.options(tail, any_kernel=not heads)
        extra = sum(stage.options(head)[-1].cycles for head in heads)
        return [option._replace(cycles=option.cycles + extra) for option in options]

    def _draft(self, chosen: Chosen) -> Draft:
        assembly = Assembly(self._whole, self._stages.roots)
        self._take_input(assembly)
        for stage in self._stages.all:
            option = chosen[stage.node.name]
            if stage not in self._rows:
                assembly.add_whole(stage.node, stage.fragment(option))
                continue
            self._slide(assembly, stage.node.name, stage.output, self._rows[stage][0][0] * stage.pitch)
            for rows in self._rows[stage]:
                places = {
                    read.name: assembly.place(read.root).moved(read.of(*rows)[0]) for read in stage.reads
                }
                places[stage.output] = assembly.place(stage.output).moved(rows[0] * stage.pitch)
                calls, _ = calls_on_rows(assembly, stage, option, rows, places, rows[1] < stage.rows)
                assembly.add(calls, title_of(stage.node, self._whole))
        return assembly.finish()

    def _take_input(self, assembly: Assembly) -> None:
        encoding, shape = self._whole.encoding(self._port), self._whole.shape(self._port)
        start = self._old(self._window)[1]
        self._slide(assembly, self._port, self._window, start)
        extents, strides = ([each[axis] for axis in self._order] for each in (shape, row_major(shape)))
        source, target = in_arena(assembly.place(self._port)), assembly.place(self._window).moved(start)
        axes = list(map(Axis, extents, strides, row_major(tuple(extents))))
        copy = strided_copy(self._port, source, encoding, target, encoding, axes)
        taken = Region(target, encoding.type, math.prod(shape))
        assembly.add([Call(self._port, *copy, results=(taken,))], "take the new steps")

    def _slide(self, assembly: Assembly, layer: str, tensor: str, first_written: int) -> None:
        """Give the tensor a buffer for the part that a run touches, and move its kept bytes along."""
        start, stop = self._kept(tensor)
        origin = min([first_written, *(low for low, _ in self._needed.get(tensor, ()))]) // 4 * 4
        size = self._whole.nbytes(tensor) - origin
        buffer = assembly.allocate(f"tensor {tensor}", "state" if start < stop else "tensor", size)
        assembly.lowering.places[tensor] = place = buffer.moved(-origin)
        if start < stop:
            source = place.moved(start + self._steady[tensor].stop - stop)
            assembly.add([copy_bytes(layer, source, place.moved(start), stop - start)], "slide the kept rows")
            encoding = self._whole.encoding(tensor)
            zeros = encoding.encode(np.zeros(4 // encoding.dtype.itemsize)).view(np.uint32)
            filler = {"constant": Constant("zeros", zeros), "offset": 0}
            fill = strided_copy(layer, filler, FLOAT, buffer, FLOAT, [Axis(words(size), first=0)])
            assembly.resets.append(Call(layer, *fill))


def _time_axis(graph: Graph, plan: Plan, sight: Sight, given: int | None) -> int:
    """Of the source's input: the one that its first layer sees as the height or else, if given, the width."""
    shape, image = graph.tensors[graph.inputs[0]].shape, sight.image
    described = f"input {graph.inputs[0]!r}, of shape {list(shape)},"
    long = [axis for axis in sight.order if shape[axis] > 1]
    is_image = len(image) == 4 and sight.layer is not None and isinstance(sight.layer.op, SlidingOp)
    is_plane = is_image and len(long) > 1 and min(image[1:3]) > 1
    if not long:
        raise InputError(f"--hop: {described} has no steps to slide along. Drop it")
    if is_image and image[0] > 1 < max(image[1:3]):
        raise InputError(
            f"--hop takes one window, and {described} is a batch. Export the model with a batch of 1"
        )
    if given is None and is_plane and image[2] >= image[1]:
        raise InputError(
            f"--hop: {described} could have time on axis {long[0]} or {long[1]}. Give --time-axis"
        )
    axis, possible = long[0] if given is None else given + len(shape) * (given < 0), long[: 1 + is_plane]
    if axis not in possible:
        axes = " or ".join(map(str, possible))
        raise InputError(f"--time-axis {given}: {described} can slide only along axis {axes}")
    if axis != long[0] and not can_turn_layers(plan):
        raise InputError(
            f"--time-axis {given}: sliding along the width keeps the bits only in fixed arithmetic, with no "
            "--group-size. Use that, or export the model with time as the height"
        )
    return axis
