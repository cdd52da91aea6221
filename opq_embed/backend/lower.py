"""From a graph and its plan to a program that runs each layer whole. `schedule` gives the same bits."""

from opq_embed.backend.assembly import Assembly
from opq_embed.backend.fragments import alone, lower_node
from opq_embed.ir.core import DEFAULT_CORE, find_core
from opq_embed.ir.graph import Graph
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import Program


def lower(graph: Graph, plan: Plan, core_name: str = DEFAULT_CORE, room: int = 8192) -> Program:
    """Each layer may take `room` bytes of scratch."""
    whole = Lowering(graph, plan, find_core(core_name))
    assembly = Assembly(whole)
    for node in graph.nodes:
        assembly.add_whole(node, lower_node(node, alone(whole, node, room)))
    return assembly.finish().placed()
