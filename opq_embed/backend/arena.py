"""Place every buffer in one arena."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from opq_embed.ir.arith import round_up
from opq_embed.ir.program import SAME_START, Buffer, Call, Kind, Place

OVERREAD_BYTES = 32  # kernels that load whole words or vectors may read, and ignore, this much past a tensor

Buffers = dict[str, Buffer]


def whole_words(size: int) -> int:
    return round_up(size, 4)


def lifetimes(
    calls: Sequence[Call],
    sizes: dict[str, int],
    kinds: dict[str, Kind],
    inputs: Iterable[str],
    outputs: Iterable[str],
) -> Buffers:
    """The buffers in use, not yet placed."""
    uses: dict[str, list[int]] = {name: [-1] for name in inputs}
    for index, call in enumerate(calls):
        for place in call.find(Place):
            uses.setdefault(place.buffer, []).append(index)
    for name in outputs:
        uses[name].append(len(calls))
    buffers = {}
    for name, size in sizes.items():
        kind = kinds[name]
        span = [-1, len(calls)] if kind == "state" else uses.get(name)
        if span:
            buffers[name] = Buffer(offset=0, size=whole_words(size), first=span[0], last=span[-1], kind=kind)
    return buffers


def extent(buffers: Buffers) -> int:
    return max((buffer.offset + buffer.size for buffer in buffers.values()), default=0)


def live_by_call(buffers: Buffers, calls: int) -> list[list[Buffer]]:
    live: list[list[Buffer]] = [[] for _ in range(calls)]
    for buffer in buffers.values():
        for index in range(max(buffer.first, 0), min(buffer.last + 1, calls)):
            live[index].append(buffer)
    return live


def gaps(buffers: Iterable[Buffer], top: int) -> list[int]:
    """The sizes of the free stretches below `top`."""
    sizes, reached = [], 0
    for buffer in sorted(buffers, key=lambda buffer: buffer.offset):
        sizes.append(max(buffer.offset - reached, 0))
        reached = max(reached, buffer.offset + buffer.size)
    return [*sizes, max(top - reached, 0)]


def place(buffers: Buffers, calls: Sequence[Call], settled: Buffers | None = None) -> Buffers:
    """The lowest of a few greedy placements. Buffers in `settled` keep the offsets that they have there."""
    leads = {
        (output, source): lead
        for index, call in enumerate(calls)
        for output, source, lead in call.overlaps
        if output != source and buffers[output].first == index == buffers[source].last
    }
    neighbours = _neighbours(buffers)
    orders: list[Callable[[Buffer], tuple[int, ...]]] = [
        lambda buffer: (buffer.kind == "scratch", -buffer.last, -buffer.first),
        lambda buffer: (buffer.kind == "scratch", -buffer.size, -buffer.first),
        lambda buffer: (buffer.kind == "scratch", buffer.first, -buffer.last),
        lambda buffer: (buffer.kind == "scratch", buffer.size * (buffer.first - buffer.last - 1)),
        lambda buffer: (-buffer.size, -buffer.first),
    ]
    attempts = []
    for order, joins in [(orders[0], True), *((order, False) for order in orders)]:
        placed = dict(settled or {})
        for name in sorted(buffers, key=lambda name: order(buffers[name])):
            if name not in placed:
                others = {other: placed[other] for other in neighbours[name] if other in placed}
                offset = _offset(name, buffers[name].size, others, leads, joins)
                placed[name] = replace(buffers[name], offset=offset)
        attempts.append({name: placed[name] for name in buffers})
    return min(attempts, key=extent)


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


def _offset(name: str, size: int, others: Buffers, leads: dict[tuple[str, str], int], joins: bool) -> int:
    """The lowest free offset; if `joins`, rather one that overlaps an output, which leaves wider gaps."""
    barred, overlapping = [], []  # open intervals of offsets, and single ones
    for other_name, other in others.items():
        low, high = other.offset - size, other.offset + other.size
        as_output, as_input = leads.get((name, other_name)), leads.get((other_name, name))
        if joins and as_input is not None and as_input < other.size:
            overlapping.append(other.offset + whole_words(max(as_input, 0)))
        if SAME_START in (as_output, as_input):
            barred += [(low, other.offset), (other.offset, high)]
        elif as_output is not None:
            barred.append((max(low, other.offset - whole_words(as_output)), high))
        elif as_input is not None:
            barred.append((low, min(high, other.offset + whole_words(as_input))))
        else:
            barred.append((low, high))
    for offset in overlapping:
        if not any(low < offset < high for low, high in barred):
            return offset
    offset = 0
    for low, high in sorted(barred):
        if low < offset < high:
            offset = high
    return offset
