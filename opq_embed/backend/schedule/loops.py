"""A group as the steps of a loop."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from opq_embed.backend.arena import whole_words
from opq_embed.backend.assembly import Assembly, Draft
from opq_embed.backend.fragments import strictest_lead
from opq_embed.backend.schedule.groups import Group
from opq_embed.backend.schedule.layouts import Chosen
from opq_embed.backend.schedule.moves import Moves, add_move
from opq_embed.backend.schedule.skew import calls_on_rows
from opq_embed.backend.schedule.stages import Option, Stage, Stages
from opq_embed.backend.titles import title_of
from opq_embed.ir.program import SAME_START, Call, Function, Place, Step
from opq_embed.ir.twins import Memory, twin
from opq_embed.ir.twins import Step as Fields


def draft_of(stages: Stages, groups: Sequence[Group], moves: Moves, chosen: Chosen) -> Draft:
    assembly = Assembly(stages.whole, stages.roots)
    for group in groups:
        if (first := stages[group.span.start].node.name) in moves:
            add_move(assembly, first, moves[first])
        options = [chosen[stages[index].node.name] for index in group.span]
        if group.paces:
            LoopWriter(assembly, stages, group).add(options)
        else:
            stage = stages[group.span.start]
            assembly.add_whole(stage.node, stage.fragment(options[0]))
    return assembly.finish()


class LoopWriter:
    """A ring is a linear buffer that only its own band needs. Between bands, its kept rows lie elsewhere.

    So rings share their memory, and every band but the first and last finds its rows at the same address.
    """

    def __init__(self, assembly: Assembly, stages: Stages, group: Group) -> None:
        self._assembly, self._group = assembly, group
        self._paces = {stages[index]: pace for index, pace in zip(group.span, group.paces, strict=True)}
        self._writers = {stage.output: stage for stage in self._paces}
        spans = [pace.bands(stage.rows) for stage, pace in self._paces.items()]
        self._bands = range(min(span.start for span in spans), max(span.stop for span in spans))
        self._transient: set[str] = set()
        self._steps_of: dict[Stage, list[Step]] = {}

    def add(self, options: Sequence[Option]) -> None:
        steps: list[Step] = []
        for stage, option in zip(self._paces, options, strict=True):
            self._steps_of[stage] = self._steps(stage, option)
            steps += self._steps_of[stage] + self._carry(stage)
        self._assembly.add_loop(steps, len(self._bands), self._transient, list(self._leads()))

    def _rows(self, stage: Stage, band: int) -> tuple[int, int]:
        height, ahead = self._paces[stage]
        stop = ahead + band * height
        return min(max(stop - height, 0), stage.rows), min(max(stop, 0), stage.rows)

    def _place(self, tensor: str, offset: int, band: int) -> Place:
        """Of a byte of the tensor."""
        if (ring := self._group.rings.get(tensor)) is None:
            return self._assembly.place(tensor).moved(offset)
        writer = self._writers[tensor]
        height, ahead = self._paces[writer]
        buffer = self._assembly.allocate(f"ring {tensor}", "tensor", sum(ring))
        self._transient.add(buffer.buffer)
        return buffer.moved(offset - (ahead + band * height) * writer.pitch + sum(ring))

    def _steps(self, stage: Stage, option: Option) -> list[Step]:
        by_position: list[list[Call]] = []
        known: dict[Hashable, list[Call]] = {}
        for band in self._paces[stage].bands(stage.rows):
            rows = self._rows(stage, band)
            places = {read.name: self._place(read.root, read.of(*rows)[0], band) for read in stage.reads}
            places[stage.output] = self._place(stage.output, rows[0] * stage.pitch, band)
            if (key := (stage.likeness(rows), *places.values())) not in known:
                known[key], transient = calls_on_rows(self._assembly, stage, option, rows, places)
                self._transient |= transient
            calls = known[key]
            by_position += [[] for _ in calls[len(by_position) :]]
            for step, call in zip(by_position, calls, strict=False):
                step.append(replace(call, band=band - self._bands.start))
        return [Step(tuple(calls), title_of(stage.node, stage.whole)) for calls in by_position]

    def _carry(self, stage: Stage) -> list[Step]:
        ring = self._group.rings.get(stage.output)
        if not ring or not ring.kept:
            return []
        kept = self._assembly.allocate(f"kept {stage.output}", "tensor", ring.kept)
        fields = {"ring": Place(f"ring {stage.output}"), "kept": kept}
        fields |= {"kept_bytes": ring.kept, "new_bytes": ring.new}  # type: ignore[dict-item]
        kernel = Function("opq_carry", "schedule/carry.h")
        calls = (Call(stage.node.name, kernel, fields, band=band) for band in range(len(self._bands)))
        return [Step(tuple(calls), "carry rows from band to band")]

    def _leads(self) -> Iterator[tuple[str, str, int]]:
        """A whole output may trail a whole input: no band's writes may reach what is yet to be read."""
        order = list(self._paces)
        reads = [(stage, read) for stage in order for read in stage.reads if read.root not in self._writers]
        for writer in order:
            if writer.output in self._group.rings or writer.collects:
                continue
            output, leads = self._assembly.place(writer.output).buffer, dict[str, int]()
            for reader, read in reads:
                source = self._assembly.place(read.root).buffer
                own = self._kernel_lead(writer, output, source) if reader is writer else None
                has_run = own is not None or order.index(reader) < order.index(writer)
                leads[source] = max(leads.get(source, 0), own or 0)
                for band in self._paces[writer].bands(writer.rows):
                    start = self._rows(reader, band + has_run)[0]
                    if start < reader.rows:
                        written = whole_words(self._rows(writer, band)[1] * writer.pitch)
                        leads[source] = max(leads[source], written - read.of(start, start + 1)[0])
            yield from ((output, source, lead) for source, lead in leads.items())

    def _kernel_lead(self, stage: Stage, output: str, source: str) -> int | None:
        """Within any one band, if the stage's first call does all its reading and says so."""
        first, *others = self._steps_of[stage]
        if any(source in call.buffers for step in others for call in step.calls):
            return None
        lead = strictest_lead([call.leads.get((output, source)) for call in first.calls])
        return None if lead == SAME_START else lead


@twin("opq_carry")
def _carry(step: Fields, memory: Memory) -> None:
    memory.write(step.ring, memory.view(step.kept, "uint8", step.kept_bytes))
    memory.write(step.kept, memory.view(step.ring.moved(step.new_bytes), "uint8", step.kept_bytes))
