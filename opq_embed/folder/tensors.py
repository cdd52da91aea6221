"""What the C of a file of tensors must do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from opq_embed.folder.contract import Answers
from opq_embed.ir.tensors import PackedTensor, content_key

# Both shape the stored trace, so they belong to the format.
SAMPLES = 2
_LEAST_CAPACITY = 1 << 14


@dataclass(frozen=True)
class Arithmetic:
    """How the functions of one arithmetic are named and typed."""

    suffix: str
    input: str
    output: str


FLOAT, FIXED = Arithmetic("", "float32", "float32"), Arithmetic("_int", input="int8", output="int32")


@dataclass(frozen=True)
class TensorContract:
    arithmetic: str | None  # None for both
    tensors: list[PackedTensor]

    arena_bytes = 0
    entry_points = ()  # firmware may use any part, so all of it counts

    @property
    def arithmetics(self) -> list[Arithmetic]:
        return {"float": [FLOAT], "fixed": [FIXED], None: [FLOAT, FIXED]}[self.arithmetic]

    @property
    def cases(self) -> list[tuple[Arithmetic, PackedTensor]]:
        """In the order that test programs take them."""
        return [(arithmetic, tensor) for arithmetic in self.arithmetics for tensor in self.tensors]

    @property
    def constant_bytes(self) -> int:
        """Of the arrays in C, where equal ones are stored once."""
        arrays = (array for tensor in self.tensors for array in tensor.arrays.values())
        return sum({content_key(array): array.nbytes for array in arrays}.values())

    @property
    def capacity(self) -> int:
        """The elements of a test program's output buffer: any row and any product fits."""
        return max(_LEAST_CAPACITY, *(max(tensor.rows, tensor.columns) for tensor in self.tensors))

    def answers(self) -> Answers:
        inputs, capacity = [_inputs(*case) for case in self.cases], self.capacity
        cases = zip(self.cases, inputs, strict=True)
        return Answers.record(inputs, (piece for case, x in cases for piece in _pieces(*case, x, capacity)))


def _inputs(arithmetic: Arithmetic, tensor: PackedTensor) -> np.ndarray:
    """Seeded noise, then extremes with the signs of the first row, which strain the sums most."""
    x = np.random.default_rng(tensor.columns).uniform(-128, 127, (SAMPLES, tensor.columns))
    if tensor.rows:
        x[-1] = np.where(tensor.dequantize(slice(1))[0] < 0, 127, -128)
    return (x / 37 if arithmetic is FLOAT else x).astype(arithmetic.input)


def _pieces(
    arithmetic: Arithmetic, tensor: PackedTensor, inputs: np.ndarray, capacity: int
) -> Iterator[Iterable[np.ndarray]]:
    """Every row, then the rows that fit the buffer at once, then each product."""
    dequantize, matvec = (getattr(tensor, name + arithmetic.suffix) for name in ("dequantize", "matvec"))
    yield map(dequantize, tensor.bands())
    yield [dequantize(slice(capacity // max(tensor.columns, 1)))]
    for x in inputs:
        yield [matvec(x, rows) for rows in tensor.bands()]
