"""Just enough of a plotting library: axes and marks as inline SVG, styled by the page."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from xml.etree import ElementTree

from markupsafe import Markup

from opq_embed.report.terminal import printable

Scale = Callable[[float], float]


def linear_scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (value - low) / ((high - low) or 1) * (end - start)


def round_ticks(low: float, high: float, most: int = 6) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, and whole numbers."""
    rough = max((high - low) / most, 1)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Drawing:
    """`style` is a CSS class, and `tip` shows under the pointer. All text is escaped."""

    def __init__(self, width: float, height: float, label: str) -> None:
        attributes = {"viewBox": f"0 0 {width:g} {height:g}", "role": "img", "aria-label": printable(label)}
        self._root = ElementTree.Element("svg", attributes)

    def _add(self, tag: str, style: str, tip: str = "", **attributes: float | str) -> ElementTree.Element:
        texts = {
            key: value if isinstance(value, str) else f"{value:.1f}" for key, value in attributes.items()
        }
        element = ElementTree.SubElement(self._root, tag, {"class": style} | texts)
        if tip:
            ElementTree.SubElement(element, "title").text = printable(tip)
        return element

    def box(self, left: float, top: float, right: float, bottom: float, style: str, tip: str = "") -> None:
        self._add(
            "rect", style, tip, x=left, y=top, width=max(right - left, 0.5), height=max(bottom - top, 0.5)
        )

    def dot(self, x: float, y: float, style: str, tip: str = "") -> None:
        self._add("circle", style, tip, cx=x, cy=y, r=5)

    def lines(self, strokes: Iterable[Iterable[tuple[float, float]]], style: str) -> None:
        paths = ("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in stroke) for stroke in strokes)
        self._add("path", style, d="".join(paths))

    def text(self, x: float, y: float, text: str, style: str = "start") -> None:
        self._add("text", style, x=x, y=y).text = printable(text)

    def markup(self) -> Markup:
        return Markup(ElementTree.tostring(self._root, encoding="unicode"))
