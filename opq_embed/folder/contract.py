"""What a model's C must do, and not how it does it, so that kernels, structs and code orders may change."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opq_embed.emit.model import NamedArray
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.program import Program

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

    @classmethod
    def of(cls, program: Program, arrays: Iterable[NamedArray] = ()) -> ModelContract:
        results = [
            tuple(Result(offset=program.address(r.place), type=r.type, count=r.count) for r in call.results)
            for call in program.calls
        ]
        return cls(
            arithmetic=program.arithmetic,
            family=program.kernels,
            arena_bytes=program.arena_bytes,
            has_state=bool(program.reset_calls),
            inputs=tuple(Port(port.name, port.shape, port.encoding) for port in program.inputs),
            outputs=tuple(Port(port.name, port.shape, port.encoding) for port in program.outputs),
            steps=tuple(Step(call.layer, call.kernel.name, call.macs) for call in program.calls),
            calls=tuple(Call(step, each) for step, each in enumerate(results)),
            constants=tuple(map(Constant.of, arrays)),
        )

    @property
    def constant_bytes(self) -> int:
        return sum(each.count * np.dtype(each.type).itemsize for each in self.constants)

    @property
    def entry_points(self) -> list[str]:
        """The functions that firmware calls, without the library's name."""
        ports = [f"input{index}" for index in range(len(self.inputs))]
        ports += [f"output{index}" for index in range(len(self.outputs))]
        return ["run", *ports, *["reset"] * self.has_state]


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
