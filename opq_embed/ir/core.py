"""A processor core, as lowering sees it: which kernels it runs, and what they cost there."""

from __future__ import annotations

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

DEFAULT_CORE = "cortex-m4f"


@dataclass(frozen=True, eq=False)
class Core:
    family: str  # of micro-kernels: "dsp", "scalar" or "helium"
    costs: Mapping[str, Mapping[str, float]]  # its part of costs.toml


@functools.cache
def support_table(name: str) -> dict[str, dict[str, Any]]:
    """One of the TOML files in boards/support."""
    file = resources.files("opq_embed.boards").joinpath("support", f"{name}.toml")
    return tomllib.loads(file.read_text("utf-8"))


def find_core(name: str) -> Core:
    entry, costs = support_table("cores")[name], support_table("costs")
    return Core(entry["kernels"], costs["any"] | costs[entry["costs"]])
