"""The order of a graph's branches."""

from dataclasses import replace

from opq_embed.ir.graph import Graph, Node

LEAST_GAIN = 0.9  # for which the source's own order is given up


def leaner_order(graph: Graph) -> Graph:
    """Branches that end small, such as a detector's heads, run first, so that their inputs die sooner."""
    missing = {node: len({name for name in node.inputs if name in graph.writers}) for node in graph.nodes}
    position, ends = {node: index for index, node in enumerate(graph.nodes)}, dict[Node, tuple[int, int]]()
    for node in reversed(graph.nodes):  # where each chain of sole readers ends: its size, and length
        readers = graph.readers[node.outputs[0]]
        goes_on = len(readers) == 1 and missing[readers[0]] == 1
        size, length = ends[readers[0]] if goes_on else (graph.tensors[node.outputs[0]].size, 0)
        ends[node] = size, length + 1
    ready, order = [node for node in graph.nodes if not missing[node]], []
    while ready:
        order.append(node := min(ready, key=lambda each: (ends[each], position[each])))
        ready.remove(node)
        for reader in (reader for name in node.outputs for reader in graph.readers[name]):
            missing[reader] -= 1
            ready += [] if missing[reader] else [reader]
    other = replace(graph, nodes=tuple(order))
    return other if _burden(other) < LEAST_GAIN * _burden(graph) else graph


def _burden(graph: Graph) -> int:
    """How long each tensor is held past other nodes. Large ones count most, as they make the peak."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    return sum(
        graph.tensors[name].size ** 2 * (position[graph.readers[name][-1]] - position[writer] - 1)
        for name, writer in graph.writers.items()
        if graph.readers[name]
    )
