"""From a graph and its plan to a program."""

import numpy as np

from opq_embed.backend import arena
from opq_embed.backend.kernels import best_offer
from opq_embed.backend.offers import Layer
from opq_embed.errors import CheckError
from opq_embed.ir.core import DEFAULT_CORE, find_core
from opq_embed.ir.graph import UNLIMITED, Graph, Node, WeightedOp
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import Call, Constant, Fields, Place, Port, Program, in_arena
from opq_embed.ops.unary import Unary, clamp_in_place
from opq_embed.ops.view import copy_tensor

# Larger tiles are faster. They get the RAM that overlapping buffers saves, and this much more.
SCRATCH_ALLOWANCE = 1536


def lower(graph: Graph, plan: Plan, core_name: str = DEFAULT_CORE, ram: int | None = None) -> Program:
    """The fastest program in about the RAM that separate buffers would need, and in no more than `ram`."""
    core = find_core(core_name)
    modest = _program(Lowering(graph, plan, core))
    budget = max(_separate_peak(modest) + SCRATCH_ALLOWANCE, modest.arena_bytes)
    is_short_of_ram = ram is not None and modest.arena_bytes > ram
    if ram is not None and is_short_of_ram:
        modest = _program(
            Lowering(graph, plan, core, {node.name: 0 for node in graph.nodes}, is_short_of_ram)
        )
        if modest.arena_bytes > ram:
            raise CheckError(
                f"the model needs {modest.arena_bytes:,} bytes of RAM and {max(ram, 0):,} are free; "
                f"{_peak(modest)} sets the peak. Use a smaller input there, or a board with more RAM"
            )
    top = (budget if ram is None else min(budget, ram)) - arena.OVERREAD_BYTES
    tensors = _tensors(modest)
    room: dict[str, int] = {}
    for call, live in zip(modest.calls, arena.live_by_call(tensors, len(modest.calls)), strict=True):
        gap = max(arena.gaps(live, top)) // 4 * 4
        room[call.layer] = min(gap, room.get(call.layer, gap))
    roomy = _program(Lowering(graph, plan, core, room, is_short_of_ram), tensors)
    return roomy if ram is None or roomy.arena_bytes <= ram else modest


def _program(lowering: Lowering, settled: arena.Buffers | None = None) -> Program:
    graph = lowering.graph
    inputs = [_port(lowering, name, lowering.place(name)) for name in graph.inputs]
    resets = []
    for state in graph.states:
        lowering.places[state.read] = lowering.allocate("state", lowering.nbytes(state.read))
        initial = np.broadcast_to(state.initial, lowering.shape(state.read))
        values = Constant("initial", lowering.encoding(state.read).encode(initial).ravel())
        source = {"constant": values, "offset": 0}
        resets.append(_copy(lowering, state.read, source, state.read, lowering.place(state.read)))
    for name in graph.inputs:
        _enforce_limits(Node(name, Unary("identity"), (name,), (name,)), name, lowering, is_input=True)
    for node in graph.nodes:
        if isinstance(node.op, WeightedOp):
            best_offer(Layer(node, lowering)).lower()
        else:
            node.op.lower(node, lowering)
        for name in node.outputs:
            _enforce_limits(node, name, lowering)
    outputs = [_port(lowering, name, _detached(lowering, name)) for name in graph.outputs]
    updates = [(state, _detached(lowering, state.write)) for state in graph.states]
    for state, place in updates:
        source = in_arena(place)
        lowering.calls.append(_copy(lowering, state.write, source, state.read, lowering.place(state.read)))

    ports = ([port.place.buffer for port in side] for side in (inputs, outputs))
    buffers = arena.place(
        arena.lifetimes(lowering.calls, lowering.sizes, lowering.kinds, *ports), lowering.calls, settled
    )
    return Program(
        arithmetic=lowering.plan.arithmetic,
        kernels=lowering.core.family,
        arena_bytes=arena.extent(buffers) + arena.OVERREAD_BYTES,
        buffers=buffers,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        calls=tuple(lowering.calls),
        reset_calls=tuple(resets),
    )


def _port(lowering: Lowering, tensor: str, place: Place) -> Port:
    return Port(tensor, lowering.shape(tensor), lowering.encoding(tensor), place)


def _copy(lowering: Lowering, tensor: str, source: Fields, like: str, target: Place) -> Call:
    """Copy `tensor` from `source` to `target`, in the encoding of the tensor `like`."""
    count, encoding = lowering.graph.tensors[tensor].size, lowering.encoding(like)
    return copy_tensor(tensor, source, lowering.encoding(tensor), target, encoding, count)


def _detached(lowering: Lowering, tensor: str) -> Place:
    """A place in the arena where the tensor outlasts the update of the state."""
    source = lowering.operand(tensor)
    if source["constant"] is None and lowering.kinds[source["offset"].buffer] != "state":
        return source["offset"]
    target = lowering.allocate("tensor", lowering.nbytes(tensor))
    lowering.calls.append(_copy(lowering, tensor, source, tensor, target))
    return target


def _enforce_limits(node: Node, tensor: str, lowering: Lowering, is_input: bool = False) -> None:
    """Add a clamp unless the kernel, saturation or the inputs' own limits already apply it."""
    low, high = lowering.graph.tensors[tensor].limits
    if tensor in lowering.clamped or (low, high) == UNLIMITED:
        return
    encoding = lowering.encoding(tensor)
    least, most = encoding.storable
    if node.op.moves_values and not is_input:
        sources = [lowering.graph.tensors[name].limits for name in node.inputs]
        least = max(least, min(limits[0] for limits in sources))
        most = min(most, max(limits[1] for limits in sources))
    slack = 0.0 if encoding.is_float else 0.501 * encoding.scale
    if least < low - slack or most > high + slack:
        clamp_in_place(node, tensor, lowering)


def _tensors(program: Program) -> arena.Buffers:
    return {name: buffer for name, buffer in program.buffers.items() if buffer.kind != "scratch"}


def _separate_peak(program: Program) -> int:
    """The most bytes of tensors live at once."""
    moments = arena.live_by_call(_tensors(program), len(program.calls))
    return max((sum(buffer.size for buffer in live) for live in moments), default=0)


def _peak(program: Program) -> str:
    moments = arena.live_by_call(program.buffers, len(program.calls))
    free = [sum(arena.gaps(live, program.arena_bytes)) for live in moments]
    return f"layer {program.calls[free.index(min(free))].layer!r}" if free else "its input"
