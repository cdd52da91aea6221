"""What makes a folder of C a project: build files, an example and a README."""

import math
import re
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from opq_embed.emit.c_text import render
from opq_embed.ir.sample_format import SampleFormat

# By layout: each file's path, in which {name} is the library's, and its template.
_EVERY_LAYOUT = {
    "CMakeLists.txt": "CMakeLists.txt",
    "{name}.mk": "fragment.mk",
    "README.md": "README.md",
    "{example}/main.c": "main.c",
    "{example}/Makefile": "Makefile",
}
_ARDUINO = {
    "library.properties": "library.properties",
    "library.json": "library.json",
    "examples/{name}_example/{name}_example.ino": "sketch.ino",
}
_LAYOUTS = {
    "plain": {},
    "zephyr": {
        "zephyr/module.yml": "zephyr_module.yml",
        "zephyr/CMakeLists.txt": "zephyr_CMakeLists.txt",
        "zephyr/Kconfig": "zephyr_Kconfig",
    },
    "esp-idf": {"idf_component.yml": "idf_component.yml"},
    "arduino": _ARDUINO,
    "platformio": _ARDUINO,
}
LAYOUTS = tuple(_LAYOUTS)
_CMAKE_OWN_TARGETS = ("all", "clean", "edit_cache", "help", "install", "package", "rebuild_cache", "test")


def project_files(name: str, layout: str) -> dict[str, str]:
    """The template of each file, by its path."""
    files = _EVERY_LAYOUT | _LAYOUTS[layout]
    places = {"name": name, "example": _example_folder(layout)}
    return {path.format(**places): f"project/{template}" for path, template in files.items()}


def _example_folder(layout: str) -> str:
    """Arduino's tools would take `example` for the folder of sketches, and never see `examples`."""
    return "extras/example" if _LAYOUTS[layout] is _ARDUINO else "example"


def render_project(name: str, layout: str, headers: Iterable[str], **facts: Any) -> dict[str, str]:
    """`facts` are the board, the summary and the model's contract, which is None for tensors."""
    format = SampleFormat.of(facts["summary"].get("sample_format", {}))
    context = facts | {
        "target": f"{name}_library" if name in _CMAKE_OWN_TARGETS else name,
        "layout": layout,
        "scales_pixels": format.scales_pixels,
        "classes": format.classes,
        "example": _example_folder(layout),
        "headers": sorted(headers),
        "markdown": _markdown,
        "tensor": min(
            map(_with_columns, facts["summary"].get("tensors", [])), key=itemgetter("columns"), default=None
        ),
    }
    return render(name, project_files(name, layout), context)


def _with_columns(tensor: dict[str, Any]) -> dict[str, Any]:
    return tensor | {"columns": math.prod(tensor["shape"][1:])}


def _markdown(text: str) -> str:
    """Text that stays text, and on one line of a table."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"[\\`*\[\]<>|&!~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", printable)
