"""The program: kernel calls, buffers and constants as plain data, read by the reference and the emitter."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opq_embed.ir.encoding import Encoding

SAME_START = -1
IMAGE = "image"  # the buffer outside the arena from which firmware supplies rows; its offsets count rows
Kind = Literal["tensor", "scratch", "state"]  # of a buffer


@dataclass(frozen=True)
class Place:
    """A byte position in a buffer. In C it is an offset into the arena."""

    buffer: str
    offset: int = 0

    def moved(self, distance: int) -> Place:
        return Place(self.buffer, self.offset + distance)


@dataclass(frozen=True, eq=False)
class Constant:
    """A one-dimensional array in flash. In C it is a pointer; equal arrays are stored once."""

    role: str  # ends the array's C name, as in "codes"
    values: np.ndarray


@dataclass(frozen=True)
class Function:
    """A runtime function, with its trailing parameters fixed at compile time if `variant` has any."""

    name: str
    header: str  # under c_runtime
    variant: tuple[int, ...] = ()


@dataclass(frozen=True)
class Implied:
    """A decision that the C takes from the functions that a step names. Only the twin reads it."""

    value: Any


# The members of a C struct: int, float, None (NULL), Place, Constant, Function, or a list or dict of them.
Fields = dict[str, Any]


def in_arena(place: Place) -> Fields:
    """An `opq_operand_t` that is not a constant."""
    return {"constant": None, "offset": place}


@dataclass(frozen=True, eq=False)
class Region:
    """Elements that a call leaves finished, for `verify` to compare."""

    place: Place
    type: str
    count: int


@dataclass(frozen=True, eq=False)
class Call:
    """In C: `static const NAME_t step = {fields}; NAME(&step, arena, variant...)`."""

    layer: str  # the node that it serves
    kernel: Function
    fields: Fields
    results: tuple[Region, ...] = ()
    # (output buffer, input buffer, lead): if nothing reads the input later, the two may overlap
    # if the output starts at least `lead` bytes before the input (with SAME_START: exactly where it does).
    overlaps: tuple[tuple[str, str, int], ...] = ()
    macs: int = 0
    band: int = 0  # the turn of its loop, if it is in one

    @cached_property
    def buffers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(place.buffer for place in self.find(Place)))

    @property
    def leads(self) -> dict[tuple[str, str], int]:
        """`overlaps`, by output and input."""
        return {(output, source): lead for output, source, lead in self.overlaps}

    def find(self, kind: type) -> Iterator[Any]:
        """Every field value of a type, however deeply nested."""
        pending: list[Any] = [self.fields]
        while pending:
            value = pending.pop()
            if isinstance(value, kind):
                yield value
            elif isinstance(value, (dict, list, tuple)):
                pending.extend(reversed(list(value.values() if isinstance(value, dict) else value)))


@dataclass(frozen=True, eq=False)
class Step:
    """A line of the run: one call or, in a loop, a call in each of some bands."""

    calls: tuple[Call, ...]
    title: str = ""  # what its layer is, for a reader


@dataclass(frozen=True)
class Loop:
    """Steps that take turns, each on a band of rows."""

    steps: range
    bands: int


@dataclass(frozen=True)
class Buffer:
    offset: int  # in the arena
    size: int
    first: int  # the steps during which it is live
    last: int
    kind: Kind


@dataclass(frozen=True)
class Port:
    """An input or output of the model."""

    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    place: Place

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Feed:
    """How input 0 arrives, if not all at once."""

    shape: tuple[int, ...]  # of the whole input, as the source has it
    rows: int = 0  # that a run asks for
    order: tuple[int, ...] = ()  # in which those rows have the shape's axes
    hop: int = 0  # or else the new steps that each run is given
    axis: int = 0  # of time

    @property
    def image(self) -> tuple[int, int, int]:
        """The rows, and each one's pixels and channels."""
        extents = [self.shape[axis] for axis in self.order if self.shape[axis] > 1]
        channels = extents[-1] if len(extents) > 2 else 1
        return self.rows, math.prod(self.shape) // self.rows // channels, channels


@dataclass(frozen=True, eq=False)
class Program:
    arithmetic: str  # "fixed" or "float"
    kernels: str  # the family that the codes are ordered for: "dsp", "scalar" or "helium"
    arena_bytes: int
    buffers: dict[str, Buffer]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[Step, ...]
    loops: tuple[Loop, ...] = ()
    reset_calls: tuple[Call, ...] = ()  # empty for a model without state
    feed: Feed | None = None
    stack_bytes: int = 0  # that a run needs at most

    @cached_property
    def order(self) -> list[tuple[int, Call]]:
        """Every call of a run, with the index of its step."""
        starts = {index: loop.steps.start for loop in self.loops for index in loop.steps}
        calls = [(index, call) for index, step in enumerate(self.steps) for call in step.calls]
        return sorted(calls, key=lambda each: (starts.get(each[0], each[0]), each[1].band))

    @property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for _, call in self.order)

    @property
    def takes_rows(self) -> bool:
        return self.feed is not None and self.feed.rows > 0

    def address(self, place: Place) -> int:
        return place.offset + (0 if place.buffer == IMAGE else self.buffers[place.buffer].offset)
