"""Place every buffer in one arena."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from opq_embed.ir.arith import round_up
from opq_embed.ir.program import SAME_START, Buffer

OVERREAD_BYTES = 32  # kernels that load whole words or vectors may read, and ignore, this much past a tensor

Buffers = dict[str, Buffer]
Leads = dict[tuple[str, str], int]  # by the output and input that may overlap, as in `Call.overlaps`

_ORDERS: list[Callable[[Buffer], tuple[int, ...]]] = [
    lambda buffer: (buffer.kind == "scratch", -buffer.last, -buffer.first),
    lambda buffer: (buffer.kind == "scratch", -buffer.size, -buffer.first),
    lambda buffer: (buffer.kind == "scratch", buffer.first, -buffer.last),
    lambda buffer: (buffer.kind == "scratch", buffer.size * (buffer.first - buffer.last - 1)),
    lambda buffer: (
        buffer.kind == "scratch",
        min(buffer.first - buffer.last, -2),
        -buffer.last,
        -buffer.size,
    ),
    lambda buffer: (buffer.kind == "scratch", min(buffer.first - buffer.last, -2), -buffer.size),
    lambda buffer: (-buffer.size, -buffer.first),
]


def whole_words(size: int) -> int:
    return round_up(size, 4)


def size_of(buffers: Buffers) -> int:
    return max((buffer.offset + buffer.size for buffer in buffers.values()), default=0) + OVERREAD_BYTES


def live_by_step(buffers: Buffers, steps: int) -> list[list[Buffer]]:
    live: list[list[Buffer]] = [[] for _ in range(steps)]
    for buffer in buffers.values():
        for index in range(max(buffer.first, 0), min(buffer.last + 1, steps)):
            live[index].append(buffer)
    return live


def free_space(buffers: Iterable[Buffer]) -> tuple[int, int]:
    """The widest free stretch between the buffers, and where the last one ends."""
    widest = reached = 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.offset):
        widest, reached = max(widest, buffer.offset - reached), max(reached, buffer.offset + buffer.size)
    return widest, reached


def place(buffers: Buffers, leads: Leads, wished: Buffers | None = None) -> Buffers:
    """The lowest of `placements`."""
    return min(placements(buffers, leads, wished), key=size_of)


def placements(buffers: Buffers, leads: Leads, wished: Buffers | None = None) -> Iterator[Buffers]:
    """A few greedy ones. In one, the buffers in `wished` keep the offsets that they have there, if free."""
    neighbours = _neighbours(buffers)

    def greedy(names: list[str], joins: bool, wishes: Buffers) -> Buffers:
        placed: Buffers = {}
        for name in names:
            others = {other: placed[other] for other in neighbours[name] if other in placed}
            wish = [wishes[name].offset] if name in wishes else []
            wish += _joins(name, others, leads) if joins else []
            offset = _lowest(_barred(name, buffers[name].size, others, leads), wish)
            placed[name] = replace(buffers[name], offset=offset)
        return {name: placed[name] for name in buffers}

    if wished:
        yield greedy(
            sorted(buffers, key=lambda name: (name not in wished, -buffers[name].size)), False, wished
        )
    for order in _ORDERS:
        names = sorted(buffers, key=lambda name: order(buffers[name]))
        yield greedy(names, True, {})
        yield greedy(names, False, {})


def two_ended_placements(buffers: Buffers, leads: Leads, size: int, count: int) -> Iterator[Buffers]:
    """Tensors hug either end of an arena of that size, and leave the middle for scratch, which is not placed.

    They go last to first, so that each output can make room for an input that it overlaps.
    """
    tensors = {name: buffer for name, buffer in buffers.items() if buffer.kind != "scratch"}
    neighbours, top, chance = _neighbours(tensors), (size - OVERREAD_BYTES) // 4 * 4, random.Random(0)
    ceiling = Buffer(top, 0, 0, 0, "tensor")
    for turn in range(count):
        long_life, joining = (3, 6, len(buffers))[turn % 3], (1, 0.8, 0.5)[turn // 3 % 3]
        lasting = {name for name, each in tensors.items() if each.last - each.first >= long_life}
        ranks = {name: (name in lasting, each.last, each.size) for name, each in tensors.items()}
        placed: Buffers = {}
        for name in sorted(tensors, key=ranks.__getitem__, reverse=True):
            buffer, others = (
                tensors[name],
                {each: placed[each] for each in neighbours[name] if each in placed},
            )
            barred, highest = _barred(name, buffer.size, others, leads), top - buffer.size
            mirrored = [(highest - high, highest - low) for low, high in barred]
            ends = [_lowest(barred, []), highest - _lowest(mirrored, [])]
            if turn % 2:
                chance.shuffle(ends)
            elif name not in lasting:
                around = [ceiling, *(each for each in others.values() if each.first <= buffer.first)]
                gaps = {at: free_space([*around, replace(buffer, offset=at)]) for at in ends}
                ends.sort(key=gaps.__getitem__, reverse=True)  # for the scratch of the layer that writes it
            joins = [offset for offset in _joins(name, others, leads) if chance.random() < joining]
            wishes = [offset for offset in (*joins, *ends) if offset <= highest]
            placed[name] = replace(buffer, offset=_lowest(barred, wishes))
        yield buffers | placed


def _neighbours(buffers: Buffers) -> dict[str, list[str]]:
    """For each buffer, those that are live at the same time."""
    neighbours: dict[str, list[str]] = {name: [] for name in buffers}
    live: list[str] = []
    for name in sorted(buffers, key=lambda name: buffers[name].first):
        live = [other for other in live if buffers[other].last >= buffers[name].first]
        for other in live:
            neighbours[name].append(other)
            neighbours[other].append(name)
        live.append(name)
    return neighbours


def _barred(name: str, size: int, others: Buffers, leads: Leads) -> list[tuple[int, int]]:
    """Open intervals of offsets."""
    barred = []
    for other_name, other in others.items():
        low, high = other.offset - size, other.offset + other.size
        as_output, as_input = leads.get((name, other_name)), leads.get((other_name, name))
        if SAME_START in (as_output, as_input):
            barred += [(low, other.offset), (other.offset, high)]
        elif as_output is not None:
            barred.append((max(low, other.offset - whole_words(as_output)), high))
        elif as_input is not None:
            barred.append((low, min(high, other.offset + whole_words(as_input))))
        else:
            barred.append((low, high))
    return barred


def _joins(name: str, others: Buffers, leads: Leads) -> list[int]:
    """The offsets at which an input overlaps each of its outputs most, which leaves wider gaps."""
    outputs = [(other, leads[each, name]) for each, other in others.items() if (each, name) in leads]
    return [other.offset + whole_words(max(lead, 0)) for other, lead in outputs if lead < other.size]


def _lowest(barred: list[tuple[int, int]], wishes: list[int]) -> int:
    """The first of the wishes that is free, or else the lowest free offset."""
    for offset in wishes:
        if offset >= 0 and not any(low < offset < high for low, high in barred):
            return offset
    offset = 0
    for low, high in sorted(barred):
        if low < offset < high:
            offset = high
    return offset
