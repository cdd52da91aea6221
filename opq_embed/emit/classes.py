"""The header's names of the classes."""

from collections.abc import Sequence

from opq_embed.emit.c_text import render


def class_names(name: str, classes: Sequence[str] | None) -> str:
    return render(name, {"": "model/classes.h"}, {"classes": classes})[""] if classes else ""
