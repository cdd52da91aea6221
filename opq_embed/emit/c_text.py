"""Numbers, names and runtime headers as C text."""

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from numpy.typing import DTypeLike

LINE_WIDTH = 110
KEYWORDS = frozenset(
    """alignas alignof and asm auto bool break case catch char class const constexpr continue default delete
    do double else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new not nullptr operator or private protected public register restrict return short signed
    sizeof static struct switch template this throw true try typedef typename union unsigned using virtual
    void volatile while xor""".split()  # noqa: SIM905
)
_QUOTED_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_INCLUDE_GUARD = re.compile(r"^#ifndef (OPQ_\w+_H)\n#define \1\n(.*)#endif\s*\Z", re.MULTILINE | re.DOTALL)


def identifier(text: str) -> str:
    """A name that is valid in C and C++. Different texts may give the same name."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9]+", "_", ascii_text).strip("_") or "unnamed"
    return f"n_{name}" if name[0].isdigit() or name in KEYWORDS else name


def comment(text: str) -> str:
    """Text that cannot end a block comment, open one, continue a line or form a trigraph."""
    printable = text.encode("unicode_escape").decode().replace("\\", "%")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


def c_string(text: str) -> str:
    """A literal of the text's UTF-8, in plain ASCII and with no trigraph."""
    data = text.encode(errors="replace")
    return '"' + re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), data).decode() + '"'


def literal(number: float | np.number) -> str:
    """An integer, or the shortest float constant that reads back as the same float32."""
    if isinstance(number, int | np.integer):
        return "INT32_MIN" if number == -(2**31) else str(int(number))
    if math.isinf(number):
        return "OPQ_INFINITY" if number > 0 else "-OPQ_INFINITY"
    return f"{np.float32(number)!s}f"


def c_type(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    return "float" if name == "float32" else f"{name}_t"


def array_body(values: np.ndarray) -> str:
    """The indented lines between an array's braces: unsigned values in hexadecimal."""
    flat = values.ravel()
    if flat.dtype.kind == "u":
        return _hexadecimal_lines(flat)
    items = [f"{literal(value)}," for value in (flat if flat.dtype.kind == "f" else flat.tolist())]
    across = (LINE_WIDTH - 3) // (max(map(len, items), default=1) + 1)
    return "\n".join("    " + " ".join(items[at : at + across]) for at in range(0, len(items), across))


def _hexadecimal_lines(flat: np.ndarray) -> str:
    """Laid out in numpy, because codes run to many megabytes."""
    digits = 2 * flat.itemsize
    across = {2: 16, 4: 12}.get(digits, 8)
    lines = -(-len(flat) // across)
    text = np.full((lines, 3 + across * (digits + 4) + 1), ord(" "), np.uint8)
    cells = np.empty((lines * across, digits + 4), np.uint8)
    cells[:] = np.frombuffer(b" 0x" + b"0" * digits + b",", np.uint8)
    hexadecimal = flat.astype(flat.dtype.newbyteorder(">")).tobytes().hex().encode()
    cells[: len(flat), 3:-1] = np.frombuffer(hexadecimal, np.uint8).reshape(-1, digits)
    cells[len(flat) :] = ord(" ")
    text[:, 3:-1], text[:, -1] = cells.reshape(lines, text.shape[1] - 4), ord("\n")
    return text.tobytes().decode().rstrip()


@functools.cache
def runtime_header(path: str) -> str:
    return resources.files("opq_embed.c_runtime").joinpath(path).read_text(encoding="utf-8")


def runtime_source(headers: Iterable[str]) -> str:
    """Headers of `c_runtime` joined into one text, each once and after those that it includes."""
    texts: dict[str, str] = {}

    def add(path: str) -> None:
        if path not in texts:
            text = runtime_header(path)
            for included in _QUOTED_INCLUDE.findall(text):
                add(included)
            texts[path] = _INCLUDE_GUARD.sub(r"\2", _QUOTED_INCLUDE.sub("", text)).strip()

    for header in headers:
        add(header)
    return re.sub(r"\n{3,}", "\n\n", "\n\n".join(texts.values()))


def _template(name: str) -> str:
    return resources.files("opq_embed.templates").joinpath(name).read_text(encoding="utf-8")


@functools.cache
def environment() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters.update(
        identifier=identifier,
        comment=comment,
        c_string=c_string,
        literal=literal,
        c_type=c_type,
        array_body=array_body,
    )
    return jinja


def render(name: str, templates: Mapping[str, str], context: Mapping[str, Any]) -> dict[str, str]:
    """The text of each file of the library `name`, from the template that stands under its path."""
    values = {"name": name, "NAME": name.upper(), **context}
    return {path: environment().get_template(f"{each}.j2").render(values) for path, each in templates.items()}
