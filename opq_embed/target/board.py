"""Boards, and the cores and QEMU machines behind them, read from TOML."""

from __future__ import annotations

import difflib
import os
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from opq_embed.errors import InputError
from opq_embed.ir.core import support_table
from opq_embed.sizes import parse_size

BOARDS = Path(str(resources.files("opq_embed.boards")))
SUPPORT = BOARDS / "support"
DEFAULT_BOARD = "cortex-m4f"  # stands in wherever a core is needed and none was named
MAX_FILE_BYTES = 1 << 20

_REQUIRED_KEYS = ("core", "flash", "ram")
_FLASH_LIMITS = {
    "flash_wait": 10_000,
    "flash_line": 1024,
    "cache": 1 << 20,
    "data_cache": 1 << 20,
    "cache_ways": 1024,
}
_OPTIONAL_KEYS = ("description", "flags", "machine", "toolchain", "source", *_FLASH_LIMITS)


@dataclass(frozen=True)
class Board:
    name: str
    core: str
    flash: int
    ram: int
    flags: tuple[str, ...]
    machine: str
    toolchain: str = ""  # a prefix such as "arm-none-eabi-"; empty for the usual ones
    description: str = ""
    source: str = ""  # of the figures
    flash_wait: int = 0  # cycles, for each line of flash that is not in a cache
    flash_line: int = 0  # bytes
    cache: int = 0  # bytes
    data_cache: int = 0  # bytes; with none, constants share `cache` with the code
    cache_ways: int = 0  # with none, a line may go anywhere

    @property
    def architecture(self) -> str:
        return cores()[self.core]["architecture"]

    @property
    def kernels(self) -> str:
        return cores()[self.core]["kernels"]

    @property
    def timing(self) -> str:
        """The name of its cycle model; empty if there is none."""
        return cores()[self.core].get("timing", "")


def cores() -> dict[str, dict[str, Any]]:
    return support_table("cores")


def machines() -> dict[str, dict[str, Any]]:
    return support_table("machines")


def board_names() -> list[str]:
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def find_board(board: Board | str | os.PathLike[str]) -> Board:
    """A built-in board by its name, or the user's by the path of its file."""
    if isinstance(board, Board):
        return board
    if isinstance(board, str) and board.lower() in board_names():
        return _read_board(BOARDS / f"{board.lower()}.toml")
    path = Path(board)
    if path.suffix or len(path.parts) > 1 or path.is_file():
        return _read_board(path)
    raise InputError(f"unknown board {_suggest(str(board), board_names())}, or the path of a board file")


def _read_board(path: Path) -> Board:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError("it is over 1 MB, too large for a board file")
        return _parse_board(path.stem, tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: cannot read the board file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the board file is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path}: not valid TOML: {error}; a line reads like flash = "512K"') from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_board(name: str, table: dict[str, Any]) -> Board:
    for key in table:
        if key not in _REQUIRED_KEYS + _OPTIONAL_KEYS:
            raise InputError(f"unknown key {_suggest(key, _REQUIRED_KEYS + _OPTIONAL_KEYS)}")
    if missing := [key for key in _REQUIRED_KEYS if key not in table]:
        raise InputError(f"a board needs core, flash and ram; it lacks {', '.join(missing)}")
    core = _choice(table, "core", cores())
    defaults = cores()[core]
    table = {"machine": defaults["machine"], "flags": defaults["flags"]} | table
    suitable = [key for key, each in machines().items() if each["architecture"] == defaults["architecture"]]
    return Board(
        name=name,
        core=core,
        flash=_size(table, "flash"),
        ram=_size(table, "ram"),
        flags=_flags(table["flags"]),
        machine=_choice(table, "machine", suitable),
        toolchain=_text(table, "toolchain"),
        description=_text(table, "description"),
        source=_text(table, "source"),
        **_flash_timing(table),
    )


def _flash_timing(table: dict[str, Any]) -> dict[str, int]:
    given = {key: 0 if table[key] == 0 else _size(table, key) for key in _FLASH_LIMITS if key in table}
    for key, value in given.items():
        if value > _FLASH_LIMITS[key]:
            raise InputError(f"{key} is at most {_FLASH_LIMITS[key]:,}, not {value:,}")
    if any(given.values()) and not ("flash_wait" in given and given.get("flash_line")):
        raise InputError(
            "to price the flash, give both flash_wait (cycles) and flash_line (bytes read at once)"
        )
    return given


def _text(table: dict[str, Any], key: str) -> str:
    value = table.get(key, "")
    if not isinstance(value, str):
        raise InputError(f"{key} must be text in quotes, not {value!r}")
    return value.strip()


def _choice(table: dict[str, Any], key: str, choices: Iterable[str]) -> str:
    value = _text(table, key).lower()
    if value not in choices:
        raise InputError(f"unknown {key} {_suggest(value, choices)}")
    return value


def _size(table: dict[str, Any], key: str) -> int:
    try:
        return parse_size(str(table[key]))
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _flags(value: object) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(flag, str) for flag in value):
        return tuple(value)
    if not isinstance(value, str):
        raise InputError(f'flags must be a list such as ["-mthumb", "-mcpu=cortex-m4"], not {value!r}')
    try:
        return tuple(shlex.split(value))
    except ValueError as error:
        raise InputError(f"flags: {error}") from None


def _suggest(wrong: str, choices: Iterable[str]) -> str:
    known = list(choices)
    close = difflib.get_close_matches(wrong.lower(), known, 1)
    return f"{wrong!r}{f' (did you mean {close[0]!r}?)' if close else ''}; use one of {', '.join(known)}"
