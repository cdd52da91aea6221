"""What a schedule really takes: its tensors placed in the arena, and the gaps given to kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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

    def guess(self, rooms: dict[str, int]) -> Draft:
        """With the kernels that suit those rooms for scratch."""
        return self.draft(
            {name: each[fastest_within(each, np.array(rooms[name]))] for name, each in self.options.items()}
        )

    def layouts(self, draft: Draft, size: int) -> list[Layout]:
        """For an arena of that size."""
        buffers, tries = draft.program.buffers, max(PLACED_BUFFERS // (len(draft.program.buffers) + 20), 3)
        placements = [*arena.placements(buffers, draft.leads)]
        placements += arena.two_ended_placements(buffers, draft.leads, size, tries) if size > 0 else []
        return [Layout(self, draft, placed) for placed in placements]


class Layout:
    """An outline with its tensors placed. A larger arena then only gives more scratch."""

    def __init__(self, outline: Outline, draft: Draft, placed: arena.Buffers) -> None:
        self.outline, self.draft, self.stack = outline, draft, draft.program.stack_bytes
        steps, buffers = draft.program.steps, draft.program.buffers
        self.tensors = {
            name: replace(each, offset=placed[name].offset)
            for name, each in buffers.items()
            if each.kind != "scratch"
        }
        self._free: dict[str, list[tuple[int, int]]] = {name: [] for name in outline.options}
        self.needs = np.zeros(len(steps), np.int64)  # of arena, at each step
        for index, live in enumerate(arena.live_by_step(buffers | self.tensors, len(steps))):
            layer = steps[index].calls[0].layer
            widest, reached = arena.free_space(buffer for buffer in live if buffer.kind != "scratch")
            if layer in self._free and any(buffer.kind == "scratch" for buffer in live):
                self._free[layer].append((widest, reached))
                scratch = outline.options[layer][0].scratch
                reached += scratch if widest < scratch else 0
            self.needs[index] = reached + arena.OVERREAD_BYTES
        self.least = int(self.needs.max(initial=arena.size_of(self.tensors)))

    def cycles(self, sizes: np.ndarray) -> np.ndarray:
        """For arenas of each of those sizes."""
        total = np.where(sizes < self.least, np.inf, self.outline.overhead)
        for name in self.outline.options:
            total += self._cycles(name, sizes)
        return total

    def cycles_by_step(self, size: int) -> list[float]:
        """Each node's are at its first step."""
        cycles = {name: float(self._cycles(name, np.array(size))) for name in self.outline.options}
        return [cycles.pop(step.calls[0].layer, 0) for step in self.draft.program.steps]

    def _cycles(self, name: str, sizes: np.ndarray) -> np.ndarray:
        return np.array([option.cycles for option in self.outline.options[name]])[self._choices(name, sizes)]

    def program(self, size: int) -> Program:
        """The fastest in an arena of that size. It may need more, if that choice changed a kernel's lead."""
        options = self.outline.options
        draft = self.outline.draft(
            {name: options[name][self._choices(name, np.array(size))] for name in options}
        )
        return draft.placed(arena.place(draft.program.buffers, draft.leads, self.tensors))

    def _choices(self, name: str, sizes: np.ndarray) -> np.ndarray:
        rooms = np.zeros_like(sizes)
        if free := self._free[name]:
            tops = sizes - arena.OVERREAD_BYTES
            rooms = np.min([np.maximum(tops - reached, widest) for widest, reached in free], axis=0)
        return fastest_within(self.outline.options[name], rooms)
