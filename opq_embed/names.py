"""The name that a library's files and symbols carry."""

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


def default_name(stem: str) -> str:
    name = identifier(identifier(stem)[:MAX_LENGTH])
    return f"{name}_net" if name.lower() in _TAKEN else name


def check_name(name: str) -> str:
    """The name itself: one that the user chose is never changed behind their back."""
    usable = default_name(str(name))
    if usable == name:
        return name
    if str(name).lower() in _TAKEN:
        raise InputError(f"--name {name!r} would clash with a file that other code uses; try {usable!r}")
    raise InputError(
        f"--name {name!r} must be a C identifier that is no keyword: a letter, then up to {MAX_LENGTH - 1} "
        f"letters, digits and single underscores between them; try {usable!r}"
    )
