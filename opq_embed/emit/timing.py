"""The function that times a model's steps on the user's chip. run/timing.py reads what it prints."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING

from opq_embed.emit.c_text import comment, render

if TYPE_CHECKING:
    from opq_embed.folder.contract import ModelContract

_LONGEST_LABEL = 60


def render_timing(name: str, model: ModelContract) -> dict[str, str]:
    context = {"model": model, "build": build_number(model), "label": _label, "by_rows": model.takes_rows}
    return render(name, {f"{name}_timing.{end}": f"timing/timing.{end}" for end in "hc"}, context)


def build_number(model: ModelContract) -> str:
    """Tells one compile's log from another's. Stored folders print it, so its recipe may not change."""
    crcs, steps = [each.crc for each in model.constants], [call.step for call in model.calls]
    return f"{zlib.crc32(' '.join(map(str, [model.arena_bytes, *crcs, *steps])).encode()):08x}"


def _label(layer: str) -> str:
    """Text that stays text inside a string literal."""
    return comment(layer).replace('"', "'")[-_LONGEST_LABEL:]
