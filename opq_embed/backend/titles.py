"""A layer in a few words, such as "conv 3x3, 8x8x1 to 8x8x16, 2 bits"."""

import re

from opq_embed.ir.graph import Node, Shape
from opq_embed.ir.lowering import Lowering


def title_of(node: Node, lowering: Lowering) -> str:
    op, graph = node.op, lowering.graph
    kind = re.sub(r"(?<=.)(?=[A-Z])", " ", type(op).__name__).lower()
    if function := getattr(op, "function", "").replace("_", " "):
        kind = function if kind in ("unary", "binary") else f"{function} {kind}"
    if kind == "conv" and lowering.weight_uses[node.name] == 1:
        kind = "dense"
    elif window := getattr(op, "window", None):
        kind += " {}x{}".format(*window.size)
        kind += " stride {}x{}".format(*window.stride) if max(window.stride) > 1 else ""
    sides = (" and ".join(map(_shape, graph.shapes(names))) for names in (node.inputs, node.outputs))
    weights = lowering.plan.weights.get(node.name)
    return f"{kind}, {' to '.join(filter(None, sides))}" + (
        f", {weights.matrix.bits} bits" if weights else ""
    )


def _shape(shape: Shape) -> str:
    return re.sub(r"^(1x)+", "", "x".join(map(str, shape or (1,))))
