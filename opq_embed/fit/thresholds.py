"""Models that decide by thresholds. Samples seldom lie so near one as to show what rounding would flip."""

from opq_embed.fit.encodings import has_own_ranges
from opq_embed.ir.graph import Graph
from opq_embed.ops.compare import Compare
from opq_embed.ops.pick import walks_trees


def hangs_on_thresholds(graph: Graph) -> bool:
    """As trees do, and a support-vector machine's votes. Neither has weights to shrink."""
    votes = not graph.layers and any(isinstance(node.op, Compare) for node in graph.nodes)
    return walks_trees(graph) or (votes and not has_own_ranges(graph))
