"""The self-contained HTML report."""

from __future__ import annotations

import html
from typing import Any

from opq_embed.graph import Graph
from opq_embed.plan import Plan
from opq_embed.program import Program
from opq_embed.report.tables import headline


def render_report(name: str, summary: dict[str, Any], graph: Graph, plan: Plan, program: Program) -> str:
    return f"<!doctype html><title>{html.escape(name)}</title><p>{html.escape(headline(summary))}"
