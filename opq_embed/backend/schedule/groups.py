"""Stages that take turns on bands of rows: which rows each computes when, and what it leaves in a ring."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from opq_embed.backend.schedule.stages import Stages
from opq_embed.ir.arith import round_up

MOST_STAGES = 40  # in a group, which keeps the search linear in the graph
MOST_BANDS = 256


class Pace(NamedTuple):
    """In band b, a stage computes the `height` rows that end at `ahead + b * height`, if they exist."""

    height: int
    ahead: int

    def bands(self, rows: int) -> range:
        return range(-self.ahead // self.height + 1, -((self.ahead - rows) // self.height) + 1)


class Ring(NamedTuple):
    """The part of a tensor that a band sees: bytes that earlier bands made, and then the new ones."""

    kept: int
    new: int


@dataclass(frozen=True, eq=False)
class Group:
    """Without paces, it is one stage that runs whole."""

    span: range  # of stages
    paces: tuple[Pace, ...]
    rings: dict[str, Ring]  # any other tensor is held whole
    live: np.ndarray  # roughly the bytes of tensors, while each stage runs


class Groups:
    def __init__(self, stages: Stages) -> None:
        self.stages = stages
        changes = np.zeros(len(stages) + 2, np.int64)
        for name, size in stages.sizes.items():
            changes[stages.born[name] + 1] += size
            changes[stages.dies[name] + 1] -= size
        self.before = changes.cumsum().tolist()  # the bytes that are live between each stage and the last
        self._rates = self._find_rates()

    def whole(self, index: int) -> Group:
        stages, stage = self.stages, self.stages[index]
        made = sum(stages.sizes.get(name, 0) for name in stage.node.outputs)
        dying = {
            read.root: stages.sizes[read.root] for read in stage.reads if stages.dies[read.root] == index
        }
        live = self.before[index] + made - _shared(stage.excess_leads(), made, dying)
        return Group(range(index, index + 1), (), {}, np.array([live]))

    def heights(self, index: int) -> list[int]:
        """To try for the last stage of a group. Those that split its rows evenly waste least."""
        stage = self.stages[index]
        counts = [*range(2, 9), 10, 12, 16, 24, 32, 48, 64, 128, MOST_BANDS]
        heights = {round_up(-(-stage.rows // count), stage.granule) for count in counts}
        # The first stages run ahead, so a few rows more may spare them a band.
        heights |= {round_up(-(-(stage.rows + 4) // count), stage.granule) for count in range(2, 6)}
        return sorted(height for height in heights if height < stage.rows)

    def ending_at(self, last: int, height: int) -> Iterator[Group]:
        """Ever longer groups. Each stage runs as late as its readers allow."""
        stages = self.stages
        paces: list[Pace] = []
        rings: dict[str, Ring] = {}
        reads: dict[str, list[tuple[int, int, int | None]]] = {}  # by tensor: low, high and advance in band 0
        transient, lasting, written = np.zeros(last + 1, np.int64), 0, 0
        for index in range(last, max(last - MOST_STAGES, -1), -1):
            stage, name = stages[index], stages[index].output
            own, rest = divmod(height * self._rates[index], self._rates[last])
            wanted = reads.get(name, [])
            if not stage.sweep or stage.sweep.span:
                return
            if rest or own % stage.granule or stage.rows > MOST_BANDS * own:
                return
            new = own * stage.pitch
            if any(advance != new for _, _, advance in wanted):
                return
            ahead = round_up(
                max((-(-high // stage.pitch) for _, high, _ in wanted), default=0), stage.granule
            )
            paces.insert(0, Pace(own, ahead))
            if wanted and (dies := stages.dies[name]) <= last:
                kept = round_up(max(ahead * stage.pitch - new - min(low for low, _, _ in wanted), 0), 4)
                rings[name], lasting = Ring(kept, new), lasting + kept
                transient[index : dies + 1] += kept + new
                if target := rings.get(stages[dies].output):
                    transient[dies] -= self._saved(dies, name, rings, target)
            else:
                lasting += stages.sizes[name] * (5 if stage.collects else 1)
                written = max(written, stages.sizes[name])
            for read in stage.reads:
                low, high = read.reach.of(ahead - own, ahead) if read.reach else (0, 0)
                reads.setdefault(read.root, []).append(
                    (low, high, own * read.reach.step if read.reach else None)
                )
            if index < last:
                live = transient[index:] + (
                    self.before[index] + lasting - self._trailed(index, last, written)
                )
                yield Group(range(index, last + 1), tuple(paces), dict(rings), live)

    def in_phase(self, group: Group) -> Group:
        """The same, started so that its first stage has a full first band, if that makes for fewer calls."""
        stages = [self.stages[index] for index in group.span]
        parts = math.gcd(
            *(pace.height // stage.granule for stage, pace in zip(stages, group.paces, strict=True))
        )
        delay = -(-group.paces[0].ahead * parts // group.paces[0].height)
        later = tuple(Pace(height, ahead - delay * height // parts) for height, ahead in group.paces)

        def calls(paces: tuple[Pace, ...]) -> int:
            return sum(len(pace.bands(stage.rows)) for stage, pace in zip(stages, paces, strict=True))

        return replace(group, paces=min(group.paces, later, key=calls))

    def _saved(self, index: int, name: str, rings: dict[str, Ring], target: Ring) -> int:
        """By a stage that writes over the ring `name`, unless it already does so over another."""
        leads = self.stages[index].excess_leads(target.new // self.stages[index].pitch)
        others = [root for root in leads if root != name and root in rings]
        if any(self.stages.dies[root] == index for root in others):
            return 0
        return _shared(leads, target.new, {name: sum(rings[name])})

    def _trailed(self, first: int, last: int, size: int) -> int:
        """The bytes that a group's output of that size shares with an input that the group uses up."""
        stages = self.stages
        freed = [  # only one plane, if channels are first
            min(stages[first].rows * read.reach.step, stages.sizes[read.root])
            for read in stages[first].reads
            if stages.dies[read.root] <= last and read.reach
        ]
        return min(size, max(freed, default=0))

    def _find_rates(self) -> list[int]:
        """Each stage's rows for a unit of the input, so that readers keep up with writers."""
        stages, by_tensor, rates = self.stages, {}, []  # type: ignore[var-annotated]
        for stage in stages.all:
            swept = [(stages.born[read.root], read) for read in stage.reads if read.reach]
            rates.append(Fraction(stage.rows))
            if swept and (read := max(swept)[1]).root in by_tensor:
                rates[-1] = by_tensor[read.root] / read.reach.step  # type: ignore[union-attr]
            if stage.sweep and not stage.collects:
                by_tensor[stage.output] = rates[-1] * stage.pitch
        unit = int(np.lcm.reduce([1, *(rate.denominator for rate in rates)], dtype=object))
        return [int(rate * unit) for rate in rates]


def _shared(leads: dict[str, int], made: int, dying: dict[str, int]) -> int:
    """The bytes of an output of size `made` that can lie over one of the inputs, of the sizes in `dying`."""
    return max([0, *(min(made, size) - leads[root] for root, size in dying.items() if root in leads)])
