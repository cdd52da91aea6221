"""A branch on a condition. If that is known only at run time, both sides are computed and one is chosen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opq_embed.errors import InputError
from opq_embed.readers import formulas
from opq_embed.readers.translation import Reported, is_lost
from opq_embed.readers.values import Activation, Value, reshape


def branch(condition: Value, side: Callable[[bool], list[Any]]) -> list[Any]:
    """`side` reads the branch that is taken for a truth value."""
    if not isinstance(condition, Activation):
        return side(bool(condition.item()))
    if not _depends_on_data(condition):  # --constant would save a whole branch
        raise InputError("its condition is computed at run time from scalar inputs, but must be constant")
    chosen, other = side(True), side(False)
    if is_lost(chosen + other):
        raise Reported
    results = []
    for a, b in zip(chosen, other, strict=True):
        kinds = {x.integers for x in (a, b) if isinstance(x, Activation)}
        if a.shape != b.shape or len(kinds) > 1:
            raise InputError(
                "its condition is computed at run time, and its branches differ in shape or type"
            )
        y = formulas.select(reshape(condition, ()), a, b)
        results.append(replace(y, integers=kinds.pop()) if kinds and isinstance(y, Activation) else y)
    return results


def _depends_on_data(x: Activation) -> bool:
    network, pending, seen = x.network, [x.tensor], set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += network.producers[name].inputs if name in network.producers else ()
    tensors = [network.builder.tensors[name] for name in seen]
    return any(tensor.constant is None and tensor.size > 1 for tensor in tensors)
