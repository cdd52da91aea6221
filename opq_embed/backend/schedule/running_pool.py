"""A global pool that takes its rows as they come: the lowering and twin of schedule/running_pool.h."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opq_embed.backend.fragments import Fragment
from opq_embed.backend.schedule.sweeps import Cut, Reach, Sweep, resized, row_axis
from opq_embed.ir import arith
from opq_embed.ir.graph import Graph, Node, Op
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function
from opq_embed.ir.twins import ELEMENT_TYPES, Memory, Step, twin
from opq_embed.ops import float_math
from opq_embed.ops.pool import Pool


@dataclass(frozen=True, eq=False)
class RunningPool(Op):
    averages: bool
    rule: Fields  # the members that turn totals into outputs
    starts: bool
    finishes: bool

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (y,) = node.inputs, node.outputs
        channels = lowering.shape(x)[-1]
        fields = {
            "x": lowering.place(x),
            "totals": lowering.allocate("state", 4 * channels),
            "y": lowering.place(y),
            "channels": channels,
            "count": lowering.graph.tensors[x].size,
            "starts": int(self.starts),
            "finishes": int(self.finishes),
        }
        variant = self.averages, lowering.element_bytes(x), lowering.element_bytes(y), channels % 4 == 0
        kernel = Function("opq_running_pool", "schedule/running_pool.h", variant)
        if lowering.is_float:
            kernel = Function("opq_running_pool_float", "schedule/running_pool_float.h", variant[:1])
        lowering.call(node, kernel, fields | self.rule, finishes=self.finishes)
        lowering.clamped.add(y)


def running_sweep(node: Node, graph: Graph, whole: Fragment) -> Sweep | None:
    """For a pool over a whole image, if it is one call. It keeps that call's scaling, and so its bits."""
    op = node.op
    if not isinstance(op, Pool) or len(whole.calls) != 1:
        return None
    (x,), fields, window = node.inputs, whole.calls[0].fields, op.window
    shape = graph.tensors[x].shape
    axis = row_axis(shape)
    if (
        axis not in (1, 2)
        or not window.size == window.span == shape[1:3]
        or any(window.before + window.after)
    ):
        return None
    averages, rule = op.function == "average", {}
    if "factors" in fields:
        factor = dict(zip(("multiplier", "shift", "zero"), fields["factors"].values.tolist(), strict=True))
        rule = {"start": -window.taps * fields["x_zero"], "gain": fields["gain"], "factor": factor}
    elif averages:
        rule = {"share": float(np.float32(1) / np.float32(window.taps))}

    def cut(start: int, stop: int) -> Cut:
        running = RunningPool(averages, rule, starts=start == 0, finishes=stop == shape[axis])
        return Cut(running, {x: resized(shape, axis, stop - start)})

    pitch = graph.tensors[x].size // shape[axis]
    return Sweep(shape[axis], {x: Reach(0, pitch, pitch)}, cut, takes_skew=True, collects=True)


@twin("opq_running_pool")
def _running_pool(
    step: Step, memory: Memory, averages: int, x_bytes: int, y_bytes: int, in_fours: int
) -> None:
    x = memory.view(step.x, ELEMENT_TYPES[x_bytes], step.count).reshape(memory.samples, -1, step.channels)
    totals = memory.view(step.totals, np.int32, step.channels)
    if step.starts:
        totals[:] = step.start if averages else np.iinfo(np.int16).min
    totals[:] = totals + x.sum(1) if averages else np.maximum(totals, x.max(1))
    if step.finishes:
        y = arith.apply_factor(step.factor, totals.astype(np.int64) * step.gain) if averages else totals
        memory.write(step.y, arith.saturate(y, y_bytes))


@twin("opq_running_pool_float")
def _running_pool_float(step: Step, memory: Memory, averages: int) -> None:
    x = memory.view(step.x, np.float32, step.count).reshape(memory.samples, -1, step.channels)
    totals = memory.view(step.totals, np.float32, step.channels)
    if step.starts:
        totals[:] = 0 if averages else -np.inf
    for pixel in x.swapaxes(0, 1):
        totals[:] = totals + pixel if averages else float_math.maxf(totals, pixel)
    if step.finishes:
        memory.write(step.y, totals * np.float32(step.share) if averages else totals)
