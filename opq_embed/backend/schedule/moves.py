"""A layout spliced from the best parts of others, with a move of the one live tensor at each seam.

An output that overwrites its input starts lower, so a chain of layers drifts down the arena and parts its
free bytes. No placement may suit the whole chain, where one suits each stretch.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opq_embed.backend import arena
from opq_embed.backend.assembly import Assembly
from opq_embed.backend.schedule.layouts import Layout
from opq_embed.ir.program import Call, Function, Place, Program
from opq_embed.ir.twins import Memory, Step, twin

MOVE_BYTES = 60  # of flash

Moves = dict[str, str]  # the buffer that moves before each of some nodes


class Splice(NamedTuple):
    moves: Moves
    tensors: arena.Buffers  # with their offsets
    cycles: float  # of the moves


def splice(layouts: Sequence[Layout], size: int, costs: Mapping[str, float], cycles_a_byte: float) -> Splice:
    """The fastest in an arena of that size, or else in the least that will do. The layouts share a draft."""
    program = layouts[0].draft.program
    seams = _seams(program, layouts[0].outline.options)
    stretches = [range(*ends) for ends in pairwise([0, *seams, len(program.steps)])]
    needs = np.array([[each.needs[steps].max(initial=0) for each in layouts] for steps in stretches])
    size = max(size, needs.min(axis=1).max())
    by_step = np.array([each.cycles_by_step(size) for each in layouts])
    times = np.where(needs > size, np.inf, [by_step[:, steps].sum(axis=1) for steps in stretches])

    totals, sources, prices = times[0], [], []
    for name, time in zip(seams.values(), times[1:], strict=True):
        offsets, length = (
            np.array([each.tensors[name].offset for each in layouts]),
            program.buffers[name].size,
        )
        up = offsets - offsets[:, None]  # from the row's layout to the column's
        parts = np.where(up > 0, np.ceil(length / np.maximum(up, 1)), 1)
        prices.append((up != 0) * (length * costs["carried_byte"] + parts * costs["call"]))
        ways = totals[:, None] + prices[-1] + (up != 0) * MOVE_BYTES * cycles_a_byte
        sources.append(ways.argmin(axis=0))
        totals = ways.min(axis=0) + time
    path = [int(totals.argmin())]
    for source in reversed(sources):
        path.insert(0, int(source[path[0]]))

    starts, moves, cycles = np.array([*seams]), Moves(), 0.0
    tensors = {
        name: layouts[path[np.searchsorted(starts, buffer.first, "right")]].tensors[name]
        for name, buffer in layouts[0].tensors.items()
    }
    for (index, name), price, (before, after) in zip(seams.items(), prices, pairwise(path), strict=True):
        if price[before, after]:
            moves[program.steps[index].calls[0].layer] = name
            tensors[_moved(name)] = layouts[after].tensors[name]
            cycles += price[before, after]
    return Splice(moves, tensors, cycles)


def _seams(program: Program, nodes: Container[str]) -> dict[int, str]:
    """The steps that start a node or a loop with one tensor live, and its buffer. Each moves once at most."""
    inner = {index for loop in program.loops for index in loop.steps[1:]}
    seams: dict[str, int] = {}
    crossing: list[list[str]] = [[] for _ in program.steps]
    for name, buffer in program.buffers.items():
        for index in range(max(buffer.first + 1, 1), min(buffer.last + 1, len(crossing))):
            crossing[index].append(name)
    for index, (before, layer) in enumerate(pairwise(step.calls[0].layer for step in program.steps), 1):
        starts_group = layer != before and layer in nodes and index not in inner
        if starts_group and len(live := crossing[index]) == 1 and program.buffers[live[0]].kind == "tensor":
            seams.setdefault(live[0], index)
    return {index: name for name, index in seams.items()}


def _moved(buffer: str) -> str:
    return f"moved {buffer}"


def add_move(assembly: Assembly, layer: str, buffer: str) -> None:
    size, places = arena.whole_words(assembly.lowering.sizes[buffer]), assembly.lowering.places
    target = assembly.allocate(_moved(buffer), "tensor", size)
    places |= {name: replace(at, buffer=target.buffer) for name, at in places.items() if at.buffer == buffer}
    fields, anywhere = (
        {"source": Place(buffer), "target": target, "bytes": size},
        (target.buffer, buffer, -size),
    )
    call = Call(layer, Function("opq_move", "schedule/move.h"), fields, overlaps=(anywhere,))
    assembly.add([call], "move a tensor to make room")


@twin("opq_move")
def _move(step: Step, memory: Memory) -> None:
    memory.write(step.target, memory.view(step.source, "uint8", step.bytes))
