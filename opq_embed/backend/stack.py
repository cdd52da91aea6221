"""The most stack that a run takes at -O2, from the figures of costs.toml."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from opq_embed.ir.core import Core
from opq_embed.ir.program import Function, Step


def stack_bytes(steps: Sequence[Step], has_loops: bool, core: Core) -> int:
    """A kernel that needs more than the usual has a figure under the name of its header or folder."""
    figures = core.costs["stack"]
    calls = {id(call.fields): call for step in steps for call in step.calls}.values()
    headers = {each.header for call in calls for each in (call.kernel, *call.find(Function))}
    names = {part for header in headers for part in PurePosixPath(header).with_suffix("").parts}
    deepest = max(figures[name] for name in ("usual", *(names & figures.keys())))
    return int(deepest + has_loops * figures["loop"])
