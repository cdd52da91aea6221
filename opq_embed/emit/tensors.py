"""A file's tensors as C, and the tensor type and functions that the stand-alone runtime shares."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.emit.c_text import KEYWORDS, environment, identifier, runtime_source
from opq_embed.ir.tensors import ARRAYS, PackedTensor, content_key

LISTED_ELEMENTS = 1 << 20  # with more than this in all, the large arrays are spelt as strings
_SHORTEST_STRING = 1024  # elements
_LINE_BYTES = 256
_LONGEST_NAME = 200
_COLUMNS, _SAMPLES = 32, 4  # of the self-test
_NOISE_DIVISOR = 4099.0  # products round, so that a fused multiply-add shows; and no sum can overflow
_OWN_NAMES = (
    *(function + suffix for function in ("dequantize", "row", "matvec") for suffix in ("", "_int")),
    *("tensors", "tensor_count", "weights_attribute"),
    *(f"{header}h_included" for header in ("", "kernels_", "weights_", "self_test_")),
    *(f"self_test{status}" for status in ("", "_passed", "_corrupt_constants", "_wrong_answer")),
)
_TEMPLATES = {
    ".h": "tensors/tensors.h.j2",
    ".c": "tensors/tensors.c.j2",
    "_weights.h": "tensors/weights.h.j2",
    "_kernels.h": "tensors/kernels.h.j2",
    "_self_test.h": "self_test/self_test.h.j2",
    "_self_test.c": "self_test/tensors.c.j2",
}
# Our micro-kernels, and what the standard headers may define. With "_2" after it, such a name is free.
_RESERVED_NAME = re.compile(
    r"opq_(look_up|scale|dot|dot_int)_(for|\dbit(_affine)?)|.*_t|(U?INT\w*|SIZE|PTRDIFF|WCHAR|WINT|SIG_ATOMIC)_(MIN|MAX|C)"
)


@dataclass(frozen=True)
class Kind:
    """A layout of codes that has functions of its own."""

    bits: int
    affine: bool = False

    @property
    def label(self) -> str:
        return f"{self.bits}bit{'_affine' if self.affine else ''}"


def function_context(
    name: str, arithmetic: str | None, kinds: Iterable[Kind], headers: Iterable[str] = ()
) -> dict[str, Any]:
    """The templates' variables. An `arithmetic` of None gives the float and the integer functions."""
    floats, integers = arithmetic != "fixed", arithmetic != "float"
    headers = [*["tensors/floating.h"] * floats, *["tensors/product.h"] * integers, *headers]
    # Each output has a type of its own, as its functions serve only the widths that it uses.
    tensor_type = runtime_source(["tensors/type.h"])
    includes, _, typedef = tensor_type.partition("\n\n")
    runtime = runtime_source(headers).replace(f"{includes}\n\n{typedef}\n\n", "")
    return {
        "name": name,
        "NAME": name.upper(),
        "floats": floats,
        "integers": integers,
        "kinds": sorted(set(kinds), key=lambda kind: (kind.bits, not kind.affine)),
        "tensor_type": typedef.replace("opq_tensor_t", f"{name}_tensor_t"),
        "runtime": runtime.replace("opq_tensor_t", f"{name}_tensor_t"),
    }


@dataclass(frozen=True)
class _Array:
    symbol: str
    values: np.ndarray
    is_string: bool


class _Names:
    """Hands out C names that differ from each other and from ours, in upper case too."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {name.upper() for name in (*taken, *KEYWORDS)}
        self._numbers: dict[str, int] = {}

    def claim(self, wanted: str, endings: Sequence[str] = ("",)) -> str:
        name = wanted
        while _RESERVED_NAME.fullmatch(name) or any((name + end).upper() in self._taken for end in endings):
            number = self._numbers[wanted.upper()] = self._numbers.get(wanted.upper(), 1) + 1
            name = f"{wanted}_{number}"
        self._taken.update((name + end).upper() for end in endings)
        return name


def _symbols(names: _Names, prefix: str, tensors: Sequence[PackedTensor]) -> list[str]:
    """A tensor whose name needs no change has the first claim to it."""
    tails = [identifier(f"x_{tensor.name}")[2:][:_LONGEST_NAME] or "tensor" for tensor in tensors]
    order = sorted(range(len(tensors)), key=lambda index: tails[index] != tensors[index].name)
    symbols = {index: names.claim(f"{prefix}_{tails[index]}", ("", "_rows", "_columns")) for index in order}
    return [symbols[index] for index in range(len(tensors))]


def _string_lines(values: np.ndarray) -> Iterator[str]:
    """An array's bytes as string literals, many lines at a time."""
    plain = [32 <= byte < 127 and chr(byte) not in '"\\?' for byte in range(256)]
    spellings = [bytes([byte]) if plain[byte] else b"\\%03o" % byte for byte in range(256)]
    padded = np.frombuffer(b"".join(each.ljust(4, b"\0") for each in spellings), np.uint32)
    opening, closing = np.frombuffer(b'"\0\0\0"\n\0\0', np.uint32)
    data = values.ravel().view(np.uint8)
    for start in range(0, len(data), _LINE_BYTES << 12):
        cells = padded[data[start : start + (_LINE_BYTES << 12)]]
        lines = np.pad(cells, (0, -len(cells) % _LINE_BYTES)).reshape(-1, _LINE_BYTES)
        lines = np.pad(lines, ((0, 0), (1, 1)), constant_values=((0, 0), (opening, closing)))
        yield lines.tobytes().translate(None, b"\0").decode()


def write_tensors(
    folder: Path, name: str, tensors: Sequence[PackedTensor], arithmetic: str | None
) -> list[str]:
    """Write the library's files, without ever holding their text, and return each tensor's C name."""
    kinds = [Kind(each.bits, each.zeros is not None) for each in tensors]
    context = function_context(name, arithmetic, kinds)
    names = _Names([*re.findall(r"\w+", context["runtime"]), *(f"{name}_{own}" for own in _OWN_NAMES)])
    symbols = _symbols(names, name, tensors)

    has_strings = sum(array.size for tensor in tensors for array in tensor.arrays.values()) > LISTED_ELEMENTS
    arrays: dict[tuple[str, bytes], _Array] = {}

    def pointer(wanted: str, values: np.ndarray) -> str:
        content = content_key(values)
        if content not in arrays:
            arrays[content] = _Array(
                names.claim(wanted), values, has_strings and values.size >= _SHORTEST_STRING
            )
        return arrays[content].symbol + (".values" if arrays[content].is_string else "")

    pointers = [
        {member: pointer(f"{symbol}_{member}", values) for member, values in tensor.arrays.items()}
        for tensor, symbol in zip(tensors, symbols, strict=True)
    ]
    context |= _self_test_context(tensors, context["floats"], context["integers"]) | {
        "tensors": [
            (tensor, symbol, symbol.upper()) for tensor, symbol in zip(tensors, symbols, strict=True)
        ],
        "pointers": pointers,
        "arrays": arrays.values(),
        "has_strings": has_strings,
        "string_lines": _string_lines,
    }
    for ending, template in _TEMPLATES.items():
        with (folder / f"{name}{ending}").open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(environment().get_template(template).generate(context))
    return symbols


def _corner(tensor: PackedTensor) -> PackedTensor:
    """The start of the first row."""
    columns = min(tensor.columns, _COLUMNS)
    groups = -(-columns // max(tensor.group_size, 1))
    widths = {"group_scales": groups, "zeros": groups, "values": columns}
    cut = {
        member: array[:1, :width]
        for member, width in widths.items()
        if (array := getattr(tensor, member)) is not None
    }
    scales = None if tensor.scales is None else tensor.scales[:1]
    return replace(
        tensor, shape=(1, columns), group_size=min(tensor.group_size, columns), scales=scales, **cut
    )


def _self_test_context(tensors: Sequence[PackedTensor], floats: bool, integers: bool) -> dict[str, Any]:
    numbers_crc = 0
    for each in tensors:
        numbers = each.rows, each.columns, each.group_size, each.exponent, each.shift, each.bits
        numbers_crc = zlib.crc32(struct.pack("<3Ih3B", *numbers, each.has_one_scale), numbers_crc)
    arrays_crc = numbers_crc
    for each in tensors:
        for array in each.arrays.values():
            arrays_crc = zlib.crc32(np.ascontiguousarray(array).data, arrays_crc)
    answers_crc, first_row = arrays_crc, slice(1)
    for corner in (_corner(each) for each in tensors if each.rows):
        i = np.arange(corner.columns)
        for sample in range(_SAMPLES):
            noise = (i * i * 29 + i * 71 + sample * 53) % 256 - 128
            if floats:
                x = noise.astype(np.float32) / np.float32(_NOISE_DIVISOR)
                answers_crc = zlib.crc32(corner.matvec(x, first_row).tobytes(), answers_crc)
            if integers:
                answers_crc = zlib.crc32(corner.matvec_int(noise, first_row).tobytes(), answers_crc)
    return {
        "numbers_crc": numbers_crc,
        "arrays_crc": arrays_crc,
        "answers_crc": answers_crc,
        "tested_columns": _COLUMNS,
        "tested_samples": _SAMPLES,
        "noise_divisor": _NOISE_DIVISOR,
        "copied_members": ("group_size", *ARRAYS, "exponent", "shift", "bits", "has_one_scale"),
    }
