"""The HTML report: one file, with no scripts and nothing to fetch."""

from __future__ import annotations

from typing import Any

from opq_embed.emit.c_text import environment
from opq_embed.emit.model import constants
from opq_embed.fit.simulate import layers_of
from opq_embed.ir.graph import Graph
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import Program
from opq_embed.report import plots, tables


def render_report(name: str, summary: dict[str, Any], graph: Graph, plan: Plan, program: Program) -> str:
    constant_bytes = sum(values.nbytes for values in constants(program, name).values())
    ops, is_judged = layers_of(graph), summary["fidelity"] is not None
    histograms = [
        (layer, plots.weights_against_levels(key, ops[key].weights, plan.weights[key].matrix))
        for layer in summary["layers"]
        if (key := layer["name"]) in plan.weights
    ]
    other_bytes = constant_bytes - summary["weight_bytes"]
    template = environment().get_template("report/report.html.j2")
    return template.render(
        name=name,
        summary=summary,
        program=program,
        constant_bytes=constant_bytes,
        tables=tables,
        histograms=histograms,
        by_layer=summary["layers"] and plots.by_layer(summary["layers"]),
        trade_off=is_judged and plots.fidelity_against_flash(summary, other_bytes),
        arena=plots.arena_over_time(program),
    )
