"""How long work says how far it is."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, steps: Sequence[T], label: str) -> Iterable[T]:
        """Yield the steps, and show how many are done."""


def quietly(steps: Sequence[T], label: str) -> Iterable[T]:
    return steps
