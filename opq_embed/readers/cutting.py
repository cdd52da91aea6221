"""Ending a model early: at the tensors that the user names, or at those to suggest after a refusal."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Sequence

from opq_embed.errors import InputError

# The cut goes before these, or a detector's loop over its classes would give an output for each.
_PICKS = re.compile("gather|(strided_)?slice|split(_v)?|(un)?squeeze|unpack|cast|greater.*", re.IGNORECASE)


def check_names(wanted: Sequence[str], known: Collection[str]) -> None:
    for name in wanted:
        if name not in known:
            similar = ", ".join(map(repr, difflib.get_close_matches(name, known, cutoff=0)))
            raise InputError(f"--cut-at names {name!r}, which is no tensor of it. The nearest are {similar}.")


class Frontier:
    """The last tensors that do not depend on a refused node."""

    def __init__(self) -> None:
        self.tensors: dict[str, None] = {}  # in order, each once
        self._behind: set[str] = set()
        self._wholes: dict[str, str] = {}  # what each computed tensor is a part of, or else itself

    def follow(
        self, operator: str, reads: Collection[str], writes: Collection[str], is_refused: bool
    ) -> None:
        """Call for each node in turn. `reads` leaves out the constants that the firmware has no use for."""
        if is_refused or self._behind.intersection(reads):
            self.end_at(reads)
            self._behind.update(writes)
            return
        wholes = {self._wholes.get(name) for name in reads}
        whole = wholes.pop() if len(wholes) == 1 and _PICKS.fullmatch(operator) else None
        self._wholes |= {name: whole or name for name in writes}

    def offer(self, name: str) -> None:
        """A constant, which no node computes."""
        self._wholes[name] = name

    def end_at(self, names: Iterable[str]) -> None:
        self.tensors |= dict.fromkeys(self._wholes[name] for name in names if name in self._wholes)
