"""An image whose rows the firmware supplies on request."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opq_embed.backend.schedule.inputs import sight_of
from opq_embed.backend.schedule.sweeps import Cut, Sweep, resized, row_axis
from opq_embed.backend.schedule.turning import turned
from opq_embed.errors import InputError
from opq_embed.ir.builder import Names
from opq_embed.ir.graph import Graph, Node, Op
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import IMAGE, Feed, Function, Place
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.reshape import Reshape

SUPPLY = Function("opq_supply_rows", "schedule/rows.h")


@dataclass(frozen=True)
class SuppliedRows(Op):
    """It stands in the graph where the input did."""

    first: int
    count: int

    def sweep(self, node: Node, graph: Graph) -> Sweep:
        (image,) = node.outputs
        shape = graph.tensors[image].shape

        def cut(start: int, stop: int) -> Cut:
            return Cut(
                SuppliedRows(start, stop - start), {image: resized(shape, row_axis(shape), stop - start)}
            )

        return Sweep(self.count, {}, cut)

    def lower(self, node: Node, lowering: Lowering) -> None:
        (image,) = node.outputs
        fields = {"first": Place(IMAGE, self.first), "count": self.count, "y": lowering.place(image)}
        lowering.call(node, SUPPLY, fields | {"row_bytes": lowering.nbytes(image) // self.count})


@twin(SUPPLY.name)
def _supply_rows(step: Step, memory: Memory) -> None:
    rows = memory.view(Place(IMAGE, step.first.offset * step.row_bytes), "uint8", step.count * step.row_bytes)
    memory.write(step.y, rows)


def taking_rows(graph: Graph, plan: Plan) -> tuple[Graph, Plan, Feed]:
    """With a node that supplies input 0, just before the first that reads it."""
    sight, name = sight_of(graph, "--rows"), graph.inputs[0]
    source = graph.tensors[name].shape
    graph, plan = turned(graph, plan, source, sight.order)
    shape, readers = graph.tensors[name].shape, graph.readers[name]
    if len(readers) == 1 and isinstance(readers[0].op, Reshape) and len(readers[0].op.shape) == 4:
        shape = readers[0].op.shape  # such as a grey image with no axis of channels
    if row_axis(shape) >= len(shape) - 1 or max(shape) == 1 or (len(sight.image) == 4 and sight.image[0] > 1):
        raise InputError(f"--rows needs one image, and input {name!r} has shape {list(source)}: drop it")
    rows, nodes = shape[row_axis(shape)], list(graph.nodes)
    supply = Node(Names(node.name for node in nodes).claim(name), SuppliedRows(0, rows), (), (name,))
    nodes.insert(nodes.index(readers[0]) if readers else 0, supply)
    tensors = graph.tensors | {name: replace(graph.tensors[name], shape=shape)}
    fed = replace(graph, tensors=tensors, nodes=tuple(nodes), inputs=graph.inputs[1:])
    return fed, plan, Feed(source, order=sight.order, rows=rows)
