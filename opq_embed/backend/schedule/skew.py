"""Kernels take and give whole words, so rows that start or end between words go through a copy."""

from __future__ import annotations

from opq_embed.backend.assembly import Assembly
from opq_embed.backend.schedule.stages import Option, Stage
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Call, Place, in_arena
from opq_embed.ops.axes import Axis
from opq_embed.ops.copying import strided_copy

_BYTES = Encoding("int8")


def copy_bytes(layer: str, source: Place, target: Place, count: int) -> Call:
    """First to last, so the target may overlap a source that starts later."""
    return Call(layer, *strided_copy(layer, in_arena(source), _BYTES, target, _BYTES, [Axis(count)]))


def calls_on_rows(
    assembly: Assembly,
    stage: Stage,
    option: Option,
    rows: tuple[int, int],
    places: dict[str, Place],
    spares_next_row: bool = False,
) -> tuple[list[Call], set[str]]:
    """The calls that compute the rows at `places`, and the buffers that only those calls need."""
    name, places, before, after = stage.node.name, dict(places), [], []
    takes_skew = (
        stage.sweep is not None
        and stage.sweep.takes_skew
        and (not option.entry or option.entry in stage.entries)
    )
    transient = set()

    def stand_in(tensor: str, size: int) -> Place:
        places[tensor] = assembly.allocate(f"aligned {tensor} of {name}", "tensor", size)
        transient.add(places[tensor].buffer)
        return places[tensor]

    for read in stage.reads:
        (low, high), source = read.of(*rows), places[read.name]
        if source.offset % 4 and not takes_skew:
            before.append(copy_bytes(name, source, stand_in(read.name, high - low), high - low))
    target, size = places[stage.output], (rows[1] - rows[0]) * stage.pitch
    if target.offset % 4 or (spares_next_row and size % 4):
        after.append(copy_bytes(name, stand_in(stage.output, size), target, size))
    fragment = stage.fragment(option, rows, {read.name: places[read.name].offset % 4 for read in stage.reads})
    transient |= {f"{buffer} of {name}" for buffer, (kind, _) in fragment.buffers.items() if kind != "state"}
    return [*before, *assembly.calls(stage.node, fragment, places), *after], transient
