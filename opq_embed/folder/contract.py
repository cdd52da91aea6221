"""What a model's C must do, and not how it does it, so that kernels, structs and code orders may change."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.emit.model import NamedArray
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Feed, Program, Region

HEAD_BYTES = 256 << 10  # of a trace are stored as values, and the rest only as CRCs


@dataclass(frozen=True)
class Port:
    """An input or output of the model."""

    name: str
    shape: tuple[int, ...]
    encoding: Encoding

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Step:
    """A row of the profile. Its layer and kernel are only labels."""

    layer: str
    kernel: str
    macs: int  # of all its calls in one run


@dataclass(frozen=True, kw_only=True)
class Result:
    offset: int  # in the arena
    type: str
    count: int


@dataclass(frozen=True)
class Call:
    """One firing of NAME_AFTER_CALL: the index of the step that ran, and what it left finished."""

    step: int
    results: tuple[Result, ...]


@dataclass(frozen=True, kw_only=True)
class Constant:
    symbol: str
    layer: str
    type: str
    count: int
    crc: int

    @classmethod
    def of(cls, array: NamedArray) -> Constant:
        symbol, layer, values = array
        return cls(symbol=symbol, layer=layer, type=values.dtype.name, count=values.size, crc=crc(values))


@dataclass(frozen=True, kw_only=True)
class ModelContract:
    arithmetic: str
    family: str  # of micro-kernels
    arena_bytes: int
    has_state: bool
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[Step, ...]
    calls: tuple[Call, ...]  # of one run, in order
    constants: tuple[Constant, ...]
    feed: Feed | None = None

    @classmethod
    def of(cls, program: Program, arrays: Iterable[NamedArray] = ()) -> ModelContract:
        def result(region: Region) -> Result:
            return Result(offset=program.address(region.place), type=region.type, count=region.count)

        return cls(
            arithmetic=program.arithmetic,
            family=program.kernels,
            arena_bytes=program.arena_bytes,
            has_state=bool(program.reset_calls),
            inputs=tuple(Port(port.name, port.shape, port.encoding) for port in program.inputs),
            outputs=tuple(Port(port.name, port.shape, port.encoding) for port in program.outputs),
            steps=tuple(
                Step(step.calls[0].layer, step.calls[0].kernel.name, sum(call.macs for call in step.calls))
                for step in program.steps
            ),
            calls=tuple(Call(step, tuple(map(result, call.results))) for step, call in program.order),
            constants=tuple(map(Constant.of, arrays)),
            feed=program.feed,
        )

    @property
    def constant_bytes(self) -> int:
        return sum(each.count * np.dtype(each.type).itemsize for each in self.constants)

    @property
    def takes_rows(self) -> bool:
        return self.feed is not None and self.feed.rows > 0

    def stored_inputs(self, real: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[samples, elements] for one run: rows with their channels last, or a window's last hop."""
        inputs = [port.encoding.encode(values) for port, values in zip(self.inputs, real, strict=True)]
        if self.feed and self.feed.rows:
            inputs[0] = inputs[0].reshape(-1, *self.feed.shape).transpose(0, *(1 + np.array(self.feed.order)))
        elif self.feed and inputs[0].size > len(inputs[0]) * self.inputs[0].size:
            inputs[0] = self.hops_of(inputs[0])[-1]
        return [
            values.reshape(len(values), port.size) for port, values in zip(self.inputs, inputs, strict=True)
        ]

    def hops_of(self, windows: np.ndarray) -> list[np.ndarray]:
        """What to give run after run, so that the last has seen each whole window."""
        assert self.feed
        shape, axis, hop = self.feed.shape, self.feed.axis, self.feed.hop
        steps = np.arange(-(-shape[axis] % hop), shape[axis]).clip(0).reshape(-1, hop)
        windows = windows.reshape(-1, *shape)
        return [windows.take(each, 1 + axis).reshape(len(windows), self.inputs[0].size) for each in steps]

    @property
    def entry_points(self) -> list[str]:
        """The functions that firmware calls, without the library's name."""
        ports = [f"input{index}" for index in range(self.takes_rows, len(self.inputs))]
        ports += [f"output{index}" for index in range(len(self.outputs))]
        return ["run_rows" if self.takes_rows else "run", *ports, *["reset"] * self.has_state]


@dataclass(frozen=True, eq=False)
class Answers:
    """Inputs, and the trace that the reference made of them: a sequence of pieces, each an array."""

    inputs: list[np.ndarray]
    crcs: np.ndarray  # uint32, one for each piece
    head: np.ndarray  # the trace's first bytes

    @classmethod
    def record(
        cls, inputs: Sequence[np.ndarray], pieces: Iterable[Iterable[np.ndarray]], kept: int = HEAD_BYTES
    ) -> Answers:
        """Each piece comes in parts, so that a large one is never held whole."""
        crcs, head = [], bytearray()
        for parts in pieces:
            crcs.append(0)
            for part in parts:
                crcs[-1] = crc(part, crcs[-1])
                head += _bytes(part)[: kept - len(head)].data if len(head) < kept else b""
        return cls(list(inputs), np.array(crcs, np.uint32), np.frombuffer(head, np.uint8))


def crc(values: np.ndarray, start: int = 0) -> int:
    return zlib.crc32(_bytes(values).data, start)


def _bytes(values: np.ndarray) -> np.ndarray:
    """Cores disagree on a NaN's bits, so all NaNs count as one."""
    if values.dtype.kind == "f" and (undefined := np.isnan(values)).any():
        values = np.where(undefined, values.dtype.type(np.nan), values)
    return values.ravel().view(np.uint8)
