"""For each amount of RAM, the division into groups that costs least, by estimates."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from opq_embed.backend.arena import OVERREAD_BYTES
from opq_embed.backend.schedule.choice import Estimate
from opq_embed.backend.schedule.groups import Group, Groups, Pace
from opq_embed.backend.schedule.layouts import Layout, Outline, fastest_within
from opq_embed.backend.schedule.loops import draft_of
from opq_embed.backend.schedule.moves import MOVE_BYTES, splice
from opq_embed.backend.schedule.rows import SuppliedRows
from opq_embed.backend.schedule.stages import Option, Stages

BUDGETS = 64
# Bands cost flash too: code for each stage's first and last band, and for each loop. A share of the
# model's flash counts for this much of the same share of its cycles.
STAGE_BYTES, LOOP_BYTES, KERNEL_BYTES, FLASH_WEIGHT = 80, 100, 6000, 0.2
_ROOMS = np.append(0, np.geomspace(64, 1 << 20, 160))  # for which each stage's cycles are tabulated

Division = tuple[Group, ...]


class Search:
    """The cheapest path through the stages, for many budgets at once. Budgets hold tensors and scratch."""

    def __init__(self, stages: Stages) -> None:
        self.stages, self._groups = stages, Groups(stages)
        fastest = sum(stage.options()[-1].cycles for stage in stages.all) or 1
        weights = sum(
            each.matrix.codes.size * each.matrix.bits / 8 for each in stages.whole.plan.weights.values()
        )
        self._cycles_a_byte = FLASH_WEIGHT * fastest / (weights + KERNEL_BYTES)
        self._table = functools.cache(self._tabulate)
        self._partial_bands = functools.cache(self._price_partial_bands)
        self._least_scratch = functools.cache(self._find_least_scratch)
        self._wholes = [self._groups.whole(index) for index in range(len(stages))]
        self._candidates = [(group, self._need(group)) for group in self._all_groups()]

    def estimates(self) -> list[Estimate]:
        """Smallest first. There are none if rows are asked for and no group can take them."""
        budgets, estimates = self._budgets(), []
        for budget, (division, cost) in zip(budgets.tolist(), self._divisions(budgets), strict=True):
            flash_cost = sum(map(self._flash_cost, division))
            layouts = functools.partial(self._lay_out, division)
            estimates.append(Estimate(budget, cost - flash_cost, flash_cost, division, layouts))
        return estimates

    def _lay_out(self, division: Division, size: int) -> list[Layout]:
        options, rooms = {}, {}
        for group in division:
            for (index, pace), live in zip(paces_of(group), group.live.tolist(), strict=True):
                name = self.stages[index].node.name
                options[name], rooms[name] = self._options(index, pace), size - OVERREAD_BYTES - live
        overhead, flash_cost = (sum(map(cost, division)) for cost in (self._overhead, self._flash_cost))
        outline = Outline(
            options, overhead, flash_cost, functools.partial(draft_of, self.stages, division, {})
        )
        draft, costs = outline.guess(rooms), self.stages.whole.core.costs
        size -= draft.program.stack_bytes - int(costs["stack"]["usual"])
        layouts = outline.layouts(draft, size)
        moves, tensors, cycles = splice(layouts, size, costs["schedule"], self._cycles_a_byte)
        outline = Outline(
            options,
            overhead + cycles,
            flash_cost + len(moves) * MOVE_BYTES * self._cycles_a_byte,
            functools.partial(draft_of, self.stages, division, moves),
        )
        return [*layouts, Layout(outline, outline.guess(rooms) if moves else draft, tensors)]

    def _options(self, index: int, pace: Pace | None) -> list[Option]:
        """With the cycles of all the stage's bands."""
        stage = self.stages[index]
        if pace is None:
            return stage.options()
        height, extra = min(pace.height, stage.rows), self._partial_bands(index, pace)
        options = stage.options(stage.inner_rows(height))
        return [each._replace(cycles=each.cycles * stage.rows / height + extra) for each in options]

    def _overhead(self, group: Group) -> float:
        """The cycles of carrying rows, and of the loop."""
        costs, bands = self.stages.whole.core.costs["schedule"], 0
        if group.paces:
            bands = max(len(group.paces[end].bands(self.stages[group.span[end]].rows)) for end in (0, -1))
        kept = [ring.kept for ring in group.rings.values() if ring.kept]
        return bands * (2 * sum(kept) * costs["carried_byte"] + (len(kept) + len(group.span)) * costs["call"])

    def _flash_cost(self, group: Group) -> float:
        """In cycles."""
        return (LOOP_BYTES + STAGE_BYTES * len(group.span)) * self._cycles_a_byte if group.paces else 0

    def _budgets(self) -> np.ndarray:
        """From the least that any division needs, to what the fastest would use. There may be none."""
        least = [0.0, *[np.inf] * len(self.stages)]
        for group, need in self._candidates:
            span = group.span
            least[span.stop] = min(least[span.stop], max(least[span.start], need))
        if least[-1] == np.inf:
            return np.array([], np.int64)
        ample = [
            int(each.live[0]) + self._options(each.span.start, None)[-1].scratch for each in self._wholes
        ]
        return np.unique(
            np.ceil(np.geomspace(max(least[-1], 4), 1.1 * max(4, least[-1], *ample), BUDGETS)).astype(int)
        )

    def _divisions(self, budgets: np.ndarray) -> list[tuple[Division, float]]:
        """For each budget, with its cost in cycles."""
        count = len(self.stages)
        costs = np.full((count + 1, len(budgets)), np.inf)
        costs[0], last = 0, np.zeros(costs.shape, np.int64)
        for number, (group, need) in enumerate(self._candidates):
            paces = paces_of(group)
            tables = np.array([self._table(index, pace and pace.height) for index, pace in paces])
            rooms = np.maximum(_ROOMS.searchsorted(budgets - group.live[:, None], "right") - 1, 0)
            fixed = sum(self._partial_bands(index, pace) for index, pace in paces if pace)
            fixed += self._overhead(group) + self._flash_cost(group)
            total = costs[group.span.start] + tables[np.arange(len(paces))[:, None], rooms].sum(0) + fixed
            is_better = (total < costs[group.span.stop]) & (budgets >= need)
            costs[group.span.stop, is_better], last[group.span.stop, is_better] = total[is_better], number
        found = []
        for column, cost in enumerate(costs[-1]):
            groups, stop = [], count  # type: ignore[var-annotated]
            while stop and cost < np.inf:
                groups.insert(0, self._candidates[last[stop, column]][0])
                stop = groups[0].span.start
            found.append((tuple(groups), float(cost)))
        return found

    def _all_groups(self) -> Iterator[Group]:
        """By their last stage. Bands must save memory, and more than they would with a stage less."""
        stages, held = self.stages, self._groups.before
        peaks = [int(group.live[0]) for group in self._wholes]
        supply = next(
            (i for i, stage in enumerate(stages.all) if isinstance(stage.node.op, SuppliedRows)), -1
        )
        floor = max(held[0], held[-2])  # no division needs less than the ports
        for last, whole in enumerate(self._wholes):
            if last != supply:
                yield whole
            for height in self._groups.heights(last):
                for group in self._groups.ending_at(last, height):
                    first, peak = group.span.start, max(group.live.max(), floor)
                    could_start_later = held[first] >= held[first + 1] and peaks[first] <= peak
                    could_end_sooner = held[last + 1] >= held[last] and peaks[last] <= peak
                    saves = peak < max(peaks[first : last + 1]) and not (
                        could_start_later or could_end_sooner
                    )
                    if supply in group.span:  # the arena may never hold the whole image
                        image = stages[supply].output
                        is_least = (first, last) == (supply, stages.dies[image])
                        ring = group.rings.get(image)
                        saves = (
                            ring is not None
                            and sum(ring) < stages.sizes[image]
                            and (is_least or not could_end_sooner)
                        )
                    if saves:
                        yield self._groups.in_phase(group)

    def _need(self, group: Group) -> float:
        least = (self._least_scratch(index, pace and pace.height) for index, pace in paces_of(group))
        return max(map(sum, zip(group.live.tolist(), least, strict=True)))

    def _find_least_scratch(self, index: int, height: int | None) -> float:
        options = self._options(index, Pace(height, 0) if height else None)
        return options[0].scratch if options else np.inf

    def _tabulate(self, index: int, height: int | None) -> np.ndarray:
        """The cycles in each of the rooms, as if every band were full."""
        stage = self.stages[index]
        options = stage.options(stage.inner_rows(height) if height else None)
        if not options:
            return np.full(len(_ROOMS), np.inf)
        bands = max(stage.rows / height, 1) if height else 1
        return np.array([option.cycles for option in options])[fastest_within(options, _ROOMS)] * bands

    def _price_partial_bands(self, index: int, pace: Pace) -> float:
        """A short band, at the top or bottom, takes as long to set up as a full one."""
        rows, banded = self.stages[index].rows, self._table(index, pace.height)[-1]
        if pace.height >= rows or banded == np.inf:
            return 0
        full = rows / pace.height
        return (len(pace.bands(rows)) - full) * max(banded - self._table(index, None)[-1], 0) / (full - 1)


def paces_of(group: Group) -> list[tuple[int, Pace | None]]:
    return list(zip(group.span, group.paces or (None,), strict=True))
