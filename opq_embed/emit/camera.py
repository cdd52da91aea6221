"""The header's helper that takes a camera's bytes as they are, with no arithmetic in floating point."""

from dataclasses import replace

import numpy as np

from opq_embed.emit.c_text import render
from opq_embed.ir.program import Program
from opq_embed.readers.recorded.pixels import Pixels


def camera_helper(name: str, pixels: Pixels, program: Program) -> str:
    encoding = program.inputs[0].encoding
    if program.takes_rows:
        pixels = replace(pixels, height=1, is_planar=False)
    elif program.feed:  # a hop is no picture
        return ""
    tables: list[list[float]] = []
    channels: list[tuple[int | None, int]] = []  # the index of a table, or else what is added to a byte
    for stored in encoding.encode(pixels.levels).tolist():
        if not encoding.is_float and stored == list(range(stored[0], stored[0] + 256)):
            channels.append((None, stored[0]))
        else:
            tables += [] if stored in tables else [stored]
            channels.append((tables.index(stored), 0))

    def interleaved(channel: int) -> str:
        return "i" if pixels.channels == 1 else f"{pixels.channels}u * i + {channel}u"

    context = {
        "pixels": pixels,
        "by_rows": program.takes_rows,
        "tables": np.array(tables, encoding.type),
        "channels": channels,
        "interleaved": interleaved,
    }
    return render(name, {"": "camera/helper.h"}, context)[""]
