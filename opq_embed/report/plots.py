"""The plots of the HTML report."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from markupsafe import Markup

from opq_embed.backend.schedule import Schedule
from opq_embed.ir.program import Program
from opq_embed.quant.matrix import QuantizedMatrix
from opq_embed.report.svg import Drawing, Scale, linear_scale, round_ticks

_WIDTH, _HEIGHT = 900, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 880, 24, 280  # of a plot's frame
_ROW = 20
_NAME_LENGTH = 26
_BINS = 64
_LEAST_LOSS = 1e-6


def weights_against_levels(name: str, weights: np.ndarray, matrix: QuantizedMatrix) -> Markup:
    """A histogram of the weights in units of their scales, with a line at each level."""
    scales = matrix.spread(matrix.scales).astype(np.float64)
    zeros = np.zeros(weights.shape) if matrix.zeros is None else matrix.spread(matrix.zeros)
    steps = weights[scales != 0] / scales[scales != 0] + zeros[scales != 0]
    low, high = float(matrix.levels[0]), float(matrix.levels[-1])
    low, high = low - (high - low) / 5, high + (high - low) / 5
    counts, edges = np.histogram(np.clip(steps, low, high), _BINS, (low, high))
    x, y = linear_scale(low, high, 0, 200), linear_scale(0, max(counts.max(), 1), 72, 2)
    drawing = Drawing(200, 80, f"The weights and levels of {name}")
    heights = np.concatenate([[0], np.repeat(counts, 2), [0]])
    drawing.lines([zip(map(x, np.repeat(edges, 2)), map(y, heights), strict=True)], "area")
    top = 0 if matrix.bits <= 5 else 72  # more lines than that would hide the weights
    drawing.lines(([(x(level), top), (x(level), 80)] for level in matrix.levels.tolist()), "level")
    return drawing.markup()


def by_layer(layers: list[dict[str, Any]]) -> Markup:
    """Bars of bytes, of the weights' error and, where it was measured, of the share of the loss."""
    measures = [("bytes", "bytes", "{:,}"), ("weight_error", "weight error", "{:.1%}")]
    if any(layer["loss_share"] is not None for layer in layers):
        measures.append(("loss_share", "share of loss", "{:.0%}"))
    drawing = Drawing(_WIDTH, _ROW * (len(layers) + 1.5), "Bytes and error by layer")
    start = 190
    width = (_WIDTH - start) / len(measures)
    for row, layer in enumerate(layers, 1):
        name = (
            layer["name"] if len(layer["name"]) <= _NAME_LENGTH else "…" + layer["name"][1 - _NAME_LENGTH :]
        )
        drawing.text(start - 10, _ROW * row + 15, name, "end")
    for column, (key, heading, form) in enumerate(measures):
        values, left = [layer[key] or 0 for layer in layers], start + column * width
        x = linear_scale(0, max(values), left, left + width - 70)
        drawing.text(left, 12, heading, "heading")
        for row, (layer, value) in enumerate(zip(layers, values, strict=True), 1):
            tip = f"{layer['name']}, {layer['bits']} bits"
            drawing.box(left, _ROW * row + 4, x(value), _ROW * row + 18, "warm" if column else "cool", tip)
            drawing.text(x(value) + 5, _ROW * row + 15, form.format(value))
    return drawing.markup()


def fidelity_against_flash(summary: dict[str, Any], other_bytes: int) -> Markup:
    """`other_bytes` are the constants that are not codes. The loss is on a logarithmic axis."""

    def place(size: int, fidelity: float) -> tuple[float, float]:
        return size + other_bytes, -math.log10(max(1 - fidelity, _LEAST_LOSS))

    fits, curve = summary["trade_off"]["measured"], summary["trade_off"]["modelled"]
    sizes, nines = zip(*(place(each["bytes"], each["fidelity"]) for each in (*fits, *curve)), strict=True)
    decades = range(math.floor(min(nines)), math.floor(max(nines)) + 2)
    low, high = 0.9 * min(sizes), 1.05 * max(sizes)
    x, y = linear_scale(low, high, _LEFT, _RIGHT), linear_scale(decades[0], decades[-1], _BOTTOM, _TOP)
    drawing = Drawing(_WIDTH, _HEIGHT, "Fidelity against flash")
    across = {tick: f"{tick:,}" for tick in round_ticks(low, high)}
    _axes(
        drawing,
        x,
        y,
        across,
        {each: f"{1 - 10**-each:.{each}f}" for each in decades},
        "bytes of constants",
        "fidelity",
    )

    def point(size: int, fidelity: float) -> tuple[float, float]:
        across, up = place(size, fidelity)
        return x(across), y(up)

    if curve:
        drawing.lines([[point(each["bytes"], each["fidelity"]) for each in curve]], "curve")
    for each in fits:
        tip = f"{each['bytes'] + other_bytes:,} bytes, fidelity {each['fidelity']:.4f}"
        drawing.dot(*point(each["bytes"], each["fidelity"]), "cool", tip)
    left, top = point(summary["weight_bytes"], summary["fidelity"])
    drawing.dot(left, top, "warm", f"fidelity {summary['fidelity']:.4f}")
    drawing.text(left, top - 11, "this model", "middle")
    return drawing.markup()


def cycles_against_ram(schedule: Schedule) -> Markup:
    """Cycles are a share of the fastest schedule's."""
    fastest = min(each.cycles for each in (*schedule.others, schedule.chosen)) or 1
    points = [(each.ram, 100 * each.cycles / fastest) for each in (*schedule.others, schedule.chosen)]
    widest, slowest = (1.05 * max(each) for each in zip(*points, strict=True))
    x, y = linear_scale(0, widest, _LEFT, _RIGHT), linear_scale(95, slowest, _BOTTOM, _TOP)
    drawing = Drawing(_WIDTH, _HEIGHT, "Cycles against RAM")
    across = {tick: f"{tick:,}" for tick in round_ticks(0, widest)}
    up = {tick: f"{tick}%" for tick in round_ticks(100, slowest)}
    _axes(drawing, x, y, across, up, "bytes of arena and stack", "cycles")
    drawing.lines([[(x(ram), y(share)) for ram, share in points[:-1]]], "curve")
    ram, share = points[-1]
    drawing.dot(x(ram), y(share), "warm", f"{ram:,} bytes, {share:.1f}%")
    drawing.text(x(ram), y(share) - 11, "this model", "middle")
    return drawing.markup()


def arena_over_time(program: Program) -> Markup:
    """Each buffer spans its bytes of the arena and the steps during which it is live."""
    calls = max(len(program.steps), 1)
    x, y = linear_scale(0, calls, _LEFT, _RIGHT), linear_scale(0, program.arena_bytes, _BOTTOM, _TOP)
    drawing = Drawing(_WIDTH, _HEIGHT, "The arena over time")
    across = {tick + 0.5: f"{tick + 1}" for tick in round_ticks(0, calls - 1, 20)}
    _axes(
        drawing,
        x,
        y,
        across,
        {tick: f"{tick:,}" for tick in round_ticks(0, program.arena_bytes)},
        "step",
        "bytes",
    )
    for buffer in program.buffers.values():
        first, last = (min(max(each, 0), calls - 1) for each in (buffer.first, buffer.last))
        layers = " to ".join(
            dict.fromkeys(program.steps[each].calls[0].layer for each in (first, last) if program.steps)
        )
        tip = f"{buffer.size:,} bytes of {buffer.kind}: {layers}"
        drawing.box(x(first), y(buffer.offset + buffer.size), x(last + 1), y(buffer.offset), buffer.kind, tip)
    return drawing.markup()


def _axes(
    drawing: Drawing,
    x: Scale,
    y: Scale,
    across: dict[float, str],
    up: dict[float, str],
    bottom: str,
    side: str,
) -> None:
    drawing.lines(([(_LEFT, y(tick)), (_RIGHT, y(tick))] for tick in up), "grid")
    drawing.lines(([(x(tick), _BOTTOM), (x(tick), _BOTTOM + 5)] for tick in across), "grid")
    for tick, label in up.items():
        drawing.text(_LEFT - 8, y(tick) + 4, label, "end")
    for tick, label in across.items():
        drawing.text(x(tick), _BOTTOM + 20, label, "middle")
    drawing.text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, bottom, "heading middle")
    drawing.text(_LEFT - 8, 11, side, "heading end")
