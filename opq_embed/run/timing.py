"""Reads what NAME_time_steps printed on a chip, out of a terminal's log."""

from __future__ import annotations

import re
from pathlib import Path

from opq_embed.emit.timing import build_number
from opq_embed.errors import CheckError, InputError
from opq_embed.folder.index import ModelFolder
from opq_embed.readers.files import check_file

MAX_LOG_BYTES = 256 << 20


def read_timing(path: str | Path, folder: ModelFolder) -> list[int]:
    """Each step's cycles in the last whole report. Other text may stand between and before its lines."""
    if check_file(path).stat().st_size > MAX_LOG_BYTES:
        raise InputError(f"{path}: it is past the limit of {MAX_LOG_BYTES >> 20} MiB. Keep only its end.")
    text, steps = Path(path).read_text("utf-8", "replace"), len(folder.contract.steps)
    parts = re.split(r"opq-embed timing of (\w+), build (\w+), self-test (\d+) ", text)
    reports = [parts[at : at + 4] for at in range(1, len(parts), 4) if parts[at] == folder.name]
    if not reports:
        remedy = "Save it as UTF-8" if "\0" in text[:64] else f"Save all that {folder.name}_time_steps prints"
        raise InputError(f"{path}: it has no line 'opq-embed timing of {folder.name}'. {remedy}.")
    if not (reports := [each for each in reports if each[1] == build_number(folder.contract)]):
        raise InputError(
            f"{path}: the chip ran another build of {folder.name}. Flash this folder's, and time it."
        )
    for _, _, result, lines in reversed(reports):
        if int(result):
            raise CheckError(
                f"{path}: the self-test gave {result} on the chip; see {folder.name}_self_test.h."
            )
        found = re.findall(r"step (\d{1,9}): (\d{1,10}) cycles, ", lines)
        if [int(step) for step, _ in found] == list(range(steps)):
            if steps and not any(int(cycles) for _, cycles in found):
                raise InputError(
                    f"{path}: every step took 0 cycles. Start the cycle counter first, and have it count up."
                )
            return [int(cycles) for _, cycles in found]
    raise InputError(f"{path}: no report has all {steps} steps, so text was lost. Capture it again.")
