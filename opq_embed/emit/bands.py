"""A step's calls in many bands, as one struct and the few members that change from band to band."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

Members = dict[str, int | str]  # C text or a number, by a path such as "blocks.patches.top"


@dataclass(frozen=True)
class Changes:
    usual: Members
    moving: dict[str, str]  # expressions of `band`
    exceptions: list[tuple[str, Members]]  # each with its condition


def condition(bands: range, among: range) -> str:
    """The test of `band`, which is known to be `among` those. Empty if it always holds."""
    if len(bands) == 1 < len(among):
        return f"band == {bands.start}u"
    tests = [f"band >= {bands.start}u"] if bands.start > among.start else []
    tests += [f"band < {bands.stop}u"] if bands.stop < among.stop else []
    return f"({tests[0]}) && ({tests[1]})" if len(tests) == 2 else "".join(tests)


def changes(by_band: Mapping[int, Members], offsets: set[str]) -> Changes:
    """The bands are consecutive, and have the same members. Those in `offsets` may advance steadily."""
    bands = range(min(by_band), max(by_band) + 1)
    usual: Members = {}
    moving, odd = {}, {band: Members() for band in bands}
    for path in by_band[bands.start]:
        values = [by_band[band][path] for band in bands]
        usual[path] = Counter([values[len(values) // 2], *values]).most_common(1)[0][0]
        expected = [usual[path]] * len(bands)
        if path in offsets and (line := _line(bands, [int(value) for value in values])):
            start, slope = line
            moving[path] = f"{slope}u * band" + (
                f" {'-' if start < 0 else '+'} {abs(start)}u" if start else ""
            )
            expected = [start + slope * band for band in bands]
        for band, value, normal in zip(bands, values, expected, strict=True):
            if value != normal:
                odd[band][path] = value
    runs = [(members, list(run)) for members, run in groupby(bands, odd.__getitem__) if members]
    return Changes(
        usual, moving, [(condition(range(run[0], run[-1] + 1), bands), each) for each, run in runs]
    )


def _line(bands: range, values: list[int]) -> tuple[int, int] | None:
    """The start and slope of a rising line that meets more of the values than any constant does."""
    slopes = [after - before for before, after in zip(values, values[1:], strict=False)]  # noqa: RUF007
    lines = Counter(
        (value - slope * band, slope) for band, value, slope in zip(bands, values, slopes, strict=False)
    )
    line, steps = max(lines.items(), key=lambda each: each[1], default=((0, 0), 0))
    return line if line[1] > 0 and steps > 1 else None
