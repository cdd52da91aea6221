"""The HTML report: one file, with no scripts and nothing to fetch."""

from __future__ import annotations

from typing import Any

from opq_embed.backend.schedule import Schedule
from opq_embed.emit.c_text import environment
from opq_embed.emit.model import ModelPrinter
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.report import plots, tables
from opq_embed.report.terminal import printable


def render_report(
    printer: ModelPrinter, summary: dict[str, Any], graph: Graph, plan: Plan, schedule: Schedule | None = None
) -> str:
    constant_bytes = sum(each.values.nbytes for each in printer.arrays)
    ops, is_judged = graph.layers, summary["fidelity"] is not None
    histograms = [
        (layer, plots.weights_against_levels(key, ops[key].weights, plan.weights[key].matrix))
        for layer in summary["layers"]
        if (key := layer["name"]) in plan.weights
    ]
    other_bytes = constant_bytes - summary["weight_bytes"]
    template = environment().get_template("report/report.html.j2")
    return template.render(
        name=printer.name,
        summary=summary,
        program=printer.program,
        constant_bytes=constant_bytes,
        tables=tables,
        printable=printable,
        histograms=histograms,
        by_layer=summary["layers"] and plots.by_layer(summary["layers"]),
        trade_off=is_judged and plots.fidelity_against_flash(summary, other_bytes),
        ram=schedule and len(schedule.others) > 1 and plots.cycles_against_ram(schedule),
        arena=plots.arena_over_time(printer.program),
    )
