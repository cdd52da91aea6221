"""Memory sizes, as people write them."""

import re
from fractions import Fraction

from opq_embed.errors import InputError

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20}


def parse_size(text: str) -> int:
    """Bytes from `49152`, `0xC000`, `48K` or `1.5 MB`. As in linker scripts, K is 1024."""
    if match := re.fullmatch(
        r"(0x[0-9a-f]{1,9})|(\d{1,10}(?:\.\d{1,9})?)\s*(?:([km])i?)?b?", text.strip().lower()
    ):
        size = Fraction(int(match[1], 16)) if match[1] else Fraction(match[2]) * _UNITS[match[3] or ""]
        if size >= 1 and (match[3] or "." not in text):
            return int(size)
    raise InputError(f"{text!r} is not a size; write bytes, or a number with K or M, as in 48K")


def format_size(size: int) -> str:
    """The shortest exact form that `parse_size` reads."""
    unit = next(unit for unit in reversed(_UNITS) if size % _UNITS[unit] == 0)
    return f"{size // _UNITS[unit]}{unit.upper()}"
