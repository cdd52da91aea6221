"""When each row of each layer is computed, and so how much RAM a run takes. docs/memory.md explains it.

No schedule changes a bit of the outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from opq_embed.backend.arena import live_by_step
from opq_embed.backend.schedule.choice import Choice, Point
from opq_embed.backend.schedule.hops import Hops
from opq_embed.backend.schedule.order import leaner_order
from opq_embed.backend.schedule.rows import taking_rows
from opq_embed.backend.schedule.search import Search
from opq_embed.backend.schedule.stages import Stages
from opq_embed.backend.schedule.stand_in import TABLE_BYTES, stand_in
from opq_embed.errors import CheckError, InputError
from opq_embed.ir.core import DEFAULT_CORE, Core, find_core
from opq_embed.ir.graph import Graph
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import IMAGE, Feed, Place, Port, Program

# A stand-in's schedule is no proof, so it refuses a model only if it misses by more than this.
STAND_IN_MARGIN = 1.03


@dataclass(frozen=True)
class Request:
    """Sizes are of the arena and the stack together."""

    ram: int | None = None  # asks for the fastest schedule that fits
    rows: bool = False
    hop: int | None = None
    time_axis: int | None = None
    board_ram: int | None = None  # only a limit

    def __post_init__(self) -> None:
        if self.ram is not None and self.ram < 1:
            raise InputError(f"--ram takes a positive size such as 48K, not {self.ram!r}")
        if self.hop is not None and self.hop < 1:
            raise InputError(f"--hop takes the number of new steps in each run, 1 or more, not {self.hop!r}")
        if self.rows and self.hop:
            raise InputError("--rows and --hop each say how the input arrives: give only one")
        if self.time_axis is not None and not self.hop:
            raise InputError("--time-axis says what --hop slides along: give both, or drop it")

    @property
    def limit(self) -> int | None:
        return min(filter(None, (self.ram, self.board_ram)), default=None)


@dataclass(frozen=True, eq=False)
class Schedule:
    """Its cycles are modelled."""

    program: Program
    chosen: Point
    others: list[Point]

    def figures(self, graph: Graph, plan: Plan, core_name: str) -> dict[str, float | None]:
        """For the summary. `slowdown` is against the fastest schedule, and `hop_share` of a whole window."""
        feed, cycles, hop_share = self.program.feed, self.chosen.cycles + 1, None
        if feed and feed.hop:
            stages = Stages(Lowering(graph, plan, find_core(core_name))).all
            hop_share = round(cycles / (sum(stage.options()[-1].cycles for stage in stages) + 1), 3)
        return {
            "stack": self.program.stack_bytes,
            "slowdown": round(max(cycles / (self.others[-1].cycles + 1), 1), 3),
            "least_ram": min(self.others[0].ram, self.chosen.ram),
            "hop_share": hop_share,
        }


def schedule(
    graph: Graph, plan: Plan, core_name: str = DEFAULT_CORE, request: Request | None = None
) -> Schedule:
    request = request or Request()
    (choice, feed), limit = _choice(graph, plan, find_core(core_name), request), request.limit
    found = None if request.ram else choice.leanest()
    if limit and (found is None or found[1].ram > limit):
        found = choice.fastest_within(limit)
    assert found
    program, point = found
    if limit and point.ram > limit:
        raise _too_large(program, f"{point.ram:,}", request)
    inputs = program.inputs
    if feed and request.rows:
        encoding = Lowering(graph, plan, find_core(core_name)).encoding(graph.inputs[0])
        inputs = Port(graph.inputs[0], feed.shape, encoding, Place(IMAGE)), *inputs
    # A schedule may have made an output from a tensor of its own.
    outputs = tuple(
        replace(port, name=name) for port, name in zip(program.outputs, graph.outputs, strict=True)
    )
    return Schedule(replace(program, inputs=inputs, outputs=outputs, feed=feed), point, choice.curve())


def check_before_fitting(graph: Graph, arithmetic: str | None, core_name: str, request: Request) -> None:
    """Refuse what no plan could schedule. Fitting may take minutes, and this takes a second."""
    core, limit = find_core(core_name), request.limit
    largest = max((tensor.size for tensor in graph.tensors.values() if tensor.constant is None), default=0)
    is_tight = limit is not None and largest * (16 if arithmetic == "float" else 4) + 4096 > limit
    if not (is_tight or request.rows or request.hop) or not (model := stand_in(graph, arithmetic, core_name)):
        return
    choice, _ = _choice(*model, core, request)
    if limit and is_tight and choice.curve()[0].ram > limit:
        program, point = choice.fastest_within(limit)
        if point.ram - TABLE_BYTES > limit * STAND_IN_MARGIN:
            raise _too_large(program, f"about {point.ram:,}", request)


def _choice(graph: Graph, plan: Plan, core: Core, request: Request) -> tuple[Choice, Feed | None]:
    stack, feed = int(core.costs["stack"]["usual"]), None
    if request.hop:
        hops = Hops(graph, plan, core, request.hop, request.time_axis)
        return Choice(hops.estimates(), stack), hops.feed
    graph, image = leaner_order(graph), graph.inputs[:1]
    if request.rows:
        graph, plan, feed = taking_rows(graph, plan)
    stages = Stages(Lowering(graph, plan, core))
    if not (estimates := Search(stages).estimates()):
        readers = [stage.node.name for stage in stages.all if any(read.root in image for read in stage.reads)]
        needs = f"node {readers[-1]!r} needs" if readers else "its outputs need"
        raise InputError(
            f"--rows: {needs} all of input {image[0]!r} at once, so rows would save nothing. Drop it"
        )
    return Choice(estimates, stack), feed


def _too_large(program: Program, needed: str, request: Request) -> CheckError:
    live = [sum(buffer.size for buffer in each) for each in live_by_step(program.buffers, len(program.steps))]
    peak = f"layer {program.steps[live.index(max(live))].calls[0].layer!r}" if live else "its input"
    limit, remedy = "the board has", "a board with more RAM"
    if request.ram == request.limit:
        limit, remedy = "--ram allows", "a larger --ram"
    return CheckError(
        f"the model needs {needed} bytes of RAM, with its stack, and {limit} {request.limit:,}; "
        f"{peak} sets the peak. Use {', '.join(_savings(program, request))}, or {remedy}"
    )


def _savings(program: Program, request: Request) -> Iterator[str]:
    is_image = not (request.rows or request.hop) and any(len(port.shape) == 4 for port in program.inputs[:1])
    if is_image and 4 * program.inputs[0].size > program.arena_bytes:
        yield "--rows"
    results = (each for call in program.calls for each in call.results)
    if program.arithmetic == "float":
        yield "--arithmetic fixed with samples"
    elif any(each.type == "int16" and 8 * each.count > program.arena_bytes for each in results):
        yield "a lower --fidelity to spare int16 tensors"
    yield "a smaller input"
