"""What a schedule really takes: its tensors placed in the arena, and the gaps given to kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.backend import arena
from opq_embed.backend.assembly import Draft
from opq_embed.backend.schedule.stages import Option
from opq_embed.ir.program import Program

PLACED_BUFFERS = 1500  # for each schedule, which bounds the tries of a large one

Options = dict[str, list[Option]]  # by node
Chosen = dict[str, Option]


def fastest_within(options: Sequence[Option], rooms: np.ndarray) -> np.ndarray:
    """The index of an option for each room: the first where none fits."""
    return np.maximum(np.searchsorted([option.scratch for option in options], rooms, "right") - 1, 0)


@dataclass(frozen=True, eq=False)
class Outline:
    """A schedule, but for its kernels' scratch."""

    options: Options
    overhead: float  # the cycles that are no node's
    flash_cost: float  # its extra code, in cycles
    draft: Callable[[Chosen], Draft]
    least_stack: int = 0  # of any schedule; one that takes more has that much less arena

    def layouts(self, rooms: dict[str, int], size: int) -> list[Layout]:
        """`rooms` is a guess at what each node will get in an arena of that size."""
        chosen = {
            name: each[fastest_within(each, np.array(rooms[name]))] for name, each in self.options.items()
        }
        draft = self.draft(chosen)
        size -= draft.program.stack_bytes - self.least_stack
        buffers, tries = draft.program.buffers, max(PLACED_BUFFERS // (len(draft.program.buffers) + 20), 3)
        placements = [*arena.placements(buffers, draft.leads)]
        placements += arena.two_ended_placements(buffers, draft.leads, size, tries) if size > 0 else []
        return [Layout(self, draft.program, placed) for placed in placements]


class Layout:
    """An outline with its tensors placed. A larger arena then only gives more scratch."""

    def __init__(self, outline: Outline, program: Program, placed: arena.Buffers) -> None:
        self.outline, self.stack = outline, program.stack_bytes
        self._tensors = {name: buffer for name, buffer in placed.items() if buffer.kind != "scratch"}
        self._free: dict[str, list[tuple[int, int]]] = {name: [] for name in outline.options}
        for step, live in zip(program.steps, arena.live_by_step(placed, len(program.steps)), strict=True):
            if step.calls[0].layer in self._free and any(buffer.kind == "scratch" for buffer in live):
                tensors = (buffer for buffer in live if buffer.kind != "scratch")
                self._free[step.calls[0].layer].append(arena.free_space(tensors))
        needs = [
            reached + options[0].scratch + arena.OVERREAD_BYTES
            for name, options in outline.options.items()
            for widest, reached in self._free[name]
            if widest < options[0].scratch
        ]
        self.least = max([arena.size_of(self._tensors), *needs])  # of arena

    def cycles(self, sizes: np.ndarray) -> np.ndarray:
        """For arenas of each of those sizes."""
        total = np.where(sizes < self.least, np.inf, self.outline.overhead)
        for name, options in self.outline.options.items():
            total += np.array([option.cycles for option in options])[self._choices(name, sizes)]
        return total

    def program(self, size: int) -> Program:
        """The fastest in an arena of that size. It may need more, if that choice changed a kernel's lead."""
        options = self.outline.options
        draft = self.outline.draft(
            {name: options[name][self._choices(name, np.array(size))] for name in options}
        )
        return draft.placed(arena.place(draft.program.buffers, draft.leads, self._tensors))

    def _choices(self, name: str, sizes: np.ndarray) -> np.ndarray:
        rooms = np.zeros_like(sizes)
        if free := self._free[name]:
            tops = sizes - arena.OVERREAD_BYTES
            rooms = np.min([np.maximum(tops - reached, widest) for widest, reached in free], axis=0)
        return fastest_within(self.outline.options[name], rooms)
