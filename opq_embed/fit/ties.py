"""The steps of an unrolled loop. They are fitted alike, so that what they share is stored once."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable

from opq_embed.ir.graph import Graph


def tied_layers(graph: Graph, settings: Callable[[str], Hashable] = lambda _: None) -> dict[str, list[str]]:
    """For each layer: all those that have its weights and its `settings`, in running order."""
    uses, families, ties = graph.weight_uses(), defaultdict[object, list[str]](list), {}
    for name, op in graph.layers.items():
        values = op.weights.shape, hashlib.sha256(op.weights.tobytes()).digest(), op.source_weights is None
        ties[name] = families[type(op), values, uses[name] > 1, settings(name)]
        ties[name].append(name)
    return ties


def tied_tensors(graph: Graph) -> list[list[str]]:
    """Those that have one role in every step. With one encoding, the steps' tables are the same too."""
    ties = tied_layers(graph)
    roles: dict[str, tuple[Hashable, ...]] = {}  # the way from the nearest tied layer
    tensors: dict[object, list[str]] = defaultdict(list)
    for node in graph.nodes:
        if len(family := ties.get(node.name, ())) > 1:
            role: tuple[Hashable, ...] = tuple(family[:1])
            tensors[role, "input"].append(node.inputs[0])
        elif ways := [roles[name] for name in node.inputs if name in roles and node.name not in ties]:
            role = (*min(ways, key=len), node.op)
        else:
            continue
        result = graph.tensors[node.outputs[0]]
        roles[node.outputs[0]] = role
        tensors[role, result.shape, result.limits].append(node.outputs[0])
    return [names for names in tensors.values() if len(names) > 1]
