"""The choice among schedules. Estimates pick a few, and their real layouts decide."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from opq_embed.backend.arena import OVERREAD_BYTES
from opq_embed.backend.schedule.layouts import Layout
from opq_embed.ir.program import Program

MOST_SLOWDOWN = 1.038  # of the default against the fastest: 4%, less a little as the cycles are estimates
# Within that, a share of the cycles must save this many times its share of the RAM.
LEAST_RETURN = 2
DOUBT = 1.04  # an estimate's size may be this much too high
TRIES = 4  # schedules that are laid out


class Point(NamedTuple):
    ram: int  # arena and stack
    cycles: float


class Estimate(NamedTuple):
    size: int  # of tensors and scratch
    cycles: float
    flash_cost: float
    schedule: Hashable  # the same for estimates that differ only in scratch
    layouts: Callable[[int], list[Layout]]  # for an arena of that size


class Choice:
    def __init__(self, estimates: Sequence[Estimate], stack: int) -> None:
        """The estimates come smallest first. `stack` is the least that any schedule takes."""
        self._estimates, self._stack = estimates, stack
        self._layouts = functools.cache(lambda estimate, size: estimate.layouts(size))

    def curve(self) -> list[Point]:
        """Each takes more RAM than the one before, and fewer cycles."""
        points: list[Point] = []
        for each in self._estimates:
            if not points or each.cycles < points[-1].cycles:
                points.append(Point(each.size + OVERREAD_BYTES + self._stack, each.cycles))
        return points

    def leanest(self) -> tuple[Program, Point]:
        """The default."""
        slowest = MOST_SLOWDOWN * min(each.cycles for each in self._estimates) + 1

        def demerits(sizes: np.ndarray | int, cycles: np.ndarray | float, flash_cost: float) -> np.ndarray:
            excess = np.maximum(cycles / slowest - 1, 0)
            return (
                LEAST_RETURN * np.log(cycles + flash_cost + 1) + np.log(sizes + self._stack) + 1000 * excess
            )

        trials = []
        for layout in self._tried(sorted(self._estimates, key=lambda each: float(demerits(*each[:3])))):
            sizes = np.geomspace(layout.least, 2 * max(layout.least, self._estimates[-1].size), 600).round()
            scores = demerits(
                sizes + layout.stack - self._stack, layout.cycles(sizes), layout.outline.flash_cost
            )
            trials.append((scores.min(), int(sizes[scores.argmin()]), layout))
        _, size, layout = min(trials, key=lambda trial: trial[0])
        return self._built(layout, size)

    def fastest_within(self, ram: int) -> tuple[Program, Point]:
        """Or, if none fits, the smallest."""
        size = ram - self._stack
        pending = self._estimates[: sum(each.size < size * DOUBT for each in self._estimates) + 1][::-1]
        while pending:
            layouts = [layout for layout in self._tried(pending, size) if layout.least + layout.stack <= ram]
            layouts.sort(
                key=lambda each: each.cycles(np.array([ram - each.stack]))[0] + each.outline.flash_cost
            )
            for layout in layouts[:TRIES]:
                built = self._built(layout, ram - layout.stack)
                if (excess := built[1].ram - ram) > 0:  # a faster kernel took more stack, or a longer lead
                    built = self._built(layout, max(ram - layout.stack - excess, layout.least))
                if built[1].ram <= ram:
                    return built
            tried = list(dict.fromkeys(each.schedule for each in pending))[:TRIES]
            pending = [each for each in pending if each.schedule not in tried]
        smallest = min(self._tried(self._estimates), key=lambda layout: layout.least + layout.stack)
        return self._built(smallest, smallest.least)

    def _built(self, layout: Layout, size: int) -> tuple[Program, Point]:
        program = layout.program(size)
        return program, Point(
            program.arena_bytes + program.stack_bytes, float(layout.cycles(np.array([size]))[0])
        )

    def _tried(self, estimates: Iterable[Estimate], size: int | None = None) -> list[Layout]:
        """The layouts of the first few schedules among them, for one size of arena or each for its own."""
        firsts: dict[Hashable, Estimate] = {}
        for each in estimates:
            firsts.setdefault(each.schedule, each)
        tried = list(firsts.values())[:TRIES]
        return [
            layout for each in tried for layout in self._layouts(each, size or each.size + OVERREAD_BYTES)
        ]
