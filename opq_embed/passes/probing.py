"""Finding out what a few nodes compute by running them, which is blind to how an exporter spelled it."""

from collections.abc import Callable

import numpy as np

from opq_embed.ir.execute import clamped
from opq_embed.ir.graph import Node
from opq_embed.passes.editor import Editor

MOST_NODES = 32  # of a formula

Accepts = Callable[[Node], bool]


def ancestors(editor: Editor, node: Node, accepts: Accepts) -> list[str]:
    """The tensors that lead to a node through accepted ones, the farthest first."""
    found: dict[str, None] = {}
    pending = list(node.inputs)
    while pending and len(found) < MOST_NODES:
        name = pending.pop(0)
        if name not in found and editor.tensors[name].constant is None:
            found[name] = None
            if (producer := editor.producers.get(name)) and accepts(producer):
                pending += producer.inputs
    return [*found][::-1]


def consequences(editor: Editor, source: str, accepts: Accepts) -> list[Node]:
    """The accepted nodes that follow from one tensor and constants alone, in running order."""
    known = [source]
    nodes: list[Node] = []
    for name in known:
        for node in editor.readers[name]:
            is_ready = all(x in known or editor.tensors[x].constant is not None for x in node.inputs)
            if is_ready and node.outputs[0] not in known and len(nodes) < MOST_NODES and accepts(node):
                known.append(node.outputs[0])
                nodes.append(node)
    return nodes


def run(editor: Editor, nodes: list[Node], source: str, samples: np.ndarray) -> dict[Node, np.ndarray]:
    """Each node's output before its own clamp, in double precision."""
    values, results = {source: samples}, {}
    with np.errstate(all="ignore"):
        for node in nodes:
            constants = (editor.tensors[name].constant for name in node.inputs)
            inputs = [
                values[x] if c is None else c[None] for x, c in zip(node.inputs, constants, strict=True)
            ]
            results[node] = node.op.run(*inputs)[0]
            values[node.outputs[0]] = clamped(editor.tensors[node.outputs[0]], results[node])
    return results


def multiple(found: np.ndarray, wanted: np.ndarray, tolerance: np.ndarray) -> float:
    """The factor by which `found` is `wanted`, within `tolerance` at each place. Or else zero."""
    with np.errstate(all="ignore"):
        factor = float(np.sum(found * wanted / tolerance**2) / np.sum(np.square(wanted / tolerance)))
        return factor if np.all(np.abs(found / factor - wanted) <= tolerance) else 0.0
