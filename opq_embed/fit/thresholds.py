"""Models that decide by thresholds. Samples seldom lie so near one as to show what rounding would flip."""

from opq_embed.fit.encodings import has_own_ranges
from opq_embed.ir.graph import Graph
from opq_embed.ops.compare import Compare
from opq_embed.ops.pick import Pick
from opq_embed.ops.select import Select


def hangs_on_thresholds(graph: Graph) -> bool:
    """As trees do, and a support-vector machine's votes. Neither has weights to shrink."""
    votes = not graph.layers and any(isinstance(node.op, Compare) for node in graph.nodes)
    return _walks_trees(graph) or (votes and not has_own_ranges(graph))


def _walks_trees(graph: Graph) -> bool:
    """Whether a test chooses the rows to pick."""
    chosen: set[str] = set()
    for node in graph.nodes:
        if isinstance(node.op, Select) or (node.op.passes_values and chosen.intersection(node.inputs)):
            chosen.update(node.outputs)
    return any(isinstance(node.op, Pick) and node.inputs[1] in chosen for node in graph.nodes)
