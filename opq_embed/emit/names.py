"""The name that a library's files and symbols carry."""

import re
from importlib import resources
from pathlib import Path

from opq_embed.emit.c_text import identifier
from opq_embed.errors import InputError

MAX_LENGTH = 64
# With -I DIR, these would hide a header of the C library, a framework or our runtime. main.c is the user's.
_TAKEN = frozenset(
    """alloca arduino arm_acle arm_mve assert complex ctype endian errno fcntl features fenv float inttypes io
    limits locale main malloc math memory newlib opq opq_board picolibc process pthread reent sched sdkconfig
    setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time
    uchar unistd wchar wctype windows""".split()  # noqa: SIM905
)


# How the library's own symbols go on after the name.
_ENDINGS = (
    r"_(run|reset|(in|out)put\d|tensors|tensor_t|(dequantize|row|matvec|range|encode|decode)(_int)?|levels)"
)


def _is_taken(name: str) -> bool:
    if name.lower() in _TAKEN:
        return True
    kernels = Path(str(resources.files("opq_embed.c_runtime"))).rglob("*.h")
    symbol = re.compile(rf"\b{name}{_ENDINGS}\b")
    return name.startswith("opq_") and any(symbol.search(path.read_text("utf-8")) for path in kernels)


def default_name(stem: str) -> str:
    name = identifier(identifier(stem)[:MAX_LENGTH])
    return f"{name}_net" if _is_taken(name) else name


def check_name(name: str) -> str:
    """The name itself: one that the user chose is never changed behind their back."""
    usable = default_name(str(name))
    if usable == name:
        return name
    if usable == f"{name}_net":
        raise InputError(
            f"--name {name!r} would clash with a file or function that other code uses; try {usable!r}"
        )
    raise InputError(
        f"--name {name!r} must be a C identifier that is no keyword: a letter, then up to {MAX_LENGTH - 1} "
        f"letters, digits and single underscores between them; try {usable!r}"
    )
