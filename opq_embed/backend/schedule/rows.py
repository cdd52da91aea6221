"""An image whose rows the firmware supplies on request."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from opq_embed.backend.schedule.inputs import channels_last, first_nodes
from opq_embed.backend.schedule.sweeps import Cut, Sweep, resized, row_axis
from opq_embed.errors import InputError
from opq_embed.ir.builder import Names
from opq_embed.ir.graph import Graph, Node, Op
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import IMAGE, Feed, Function, Place
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.ops.linear import SlidingOp
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.view import View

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


def taking_rows(graph: Graph) -> tuple[Graph, Feed]:
    """The graph with a first node that supplies input 0."""
    turned, order = channels_last(graph, "--rows")
    name, source = graph.inputs[0], graph.tensors[graph.inputs[0]].shape
    shape, nodes = turned.tensors[name].shape, first_nodes(turned)
    if nodes and isinstance(nodes[0].op, Reshape) and len(nodes[0].op.shape) == 4:
        shape = nodes[0].op.shape  # such as a grey image with no axis of channels
    for node in nodes:
        if isinstance(node.op, SlidingOp):
            break
        if (
            isinstance(node.op, View)
            and node.op.axes()[-1].first > math.prod(shape[row_axis(shape) + 1 :]) // 2
        ):
            raise InputError(
                f"--rows: node {node.name!r} changes the layout of input {name!r} only after other work. "
                "Export the model with its channels last, or drop --rows"
            )
    if row_axis(shape) >= len(shape) - 1 or (len(shape) == 4 and shape[0] > 1) or max(shape) == 1:
        raise InputError(f"--rows needs one image, and input {name!r} has shape {list(source)}: drop it")
    rows, tensors = (
        shape[row_axis(shape)],
        turned.tensors | {name: replace(turned.tensors[name], shape=shape)},
    )
    supply = Node(Names(node.name for node in graph.nodes).claim(name), SuppliedRows(0, rows), (), (name,))
    fed = replace(turned, tensors=tensors, nodes=(supply, *turned.nodes), inputs=graph.inputs[1:])
    return fed, Feed(source, order=order, rows=rows)
