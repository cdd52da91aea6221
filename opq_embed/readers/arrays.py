"""Open .npy, .npz and .safetensors files lazily: headers first, and each array only when it is asked for."""

from __future__ import annotations

import io
import math
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import safetensors

from opq_embed.errors import InputError
from opq_embed.quant.checks import is_real
from opq_embed.readers.files import check_file

SUFFIXES = (".npy", ".npz", ".safetensors")
MAX_ARRAYS = 20_000
MAX_UNPACKED_BYTES = 16 << 30  # of all the arrays in a .npz file
_LONGEST_HEADER = 10_012  # numpy's own limit, which it applies only after reading what the file claims
_MAPPED_ABOVE = 64 << 20  # bytes; a larger array in a .npz file is unpacked to a temporary file
_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class StoredArray:
    """`load()` gives the values in the file's own type and order. They may be a read-only memory map."""

    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], np.ndarray]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def open_arrays(path: str | Path, only_numbers: bool = True) -> dict[str, StoredArray]:
    """The file's arrays by name, in its order. The array of a .npy file is named after the file.

    Without `only_numbers` text loads too, and a pickle is refused only if it is asked for.
    """
    path = Path(path)
    check_file(path)
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: not a file of arrays. Save them as {', '.join(SUFFIXES)}.")
    with _explained(path):
        if (actual := _format_of(path)) not in (suffix, None):
            raise InputError(
                f"{path}: this is a {actual} file under another name. Rename it to end in {actual}."
            )
        if actual is None:
            raise InputError(f"{path}: this is not a {suffix} file. Check its name, or save it again.")
        arrays = {".npy": _open_npy, ".npz": _open_npz, ".safetensors": _open_safetensors}[suffix](path)
    if not arrays:
        raise InputError(f"{path}: the file holds no arrays. Save it again with some.")
    for name, array in arrays.items() if only_numbers else ():
        _refuse_pickle(path, name, array.dtype)
        if not is_real(array.dtype):
            raise InputError(
                f"{path}: array {name!r} holds {array.dtype} values, not real numbers."
                " Convert it with .astype('float32'), or leave it out."
            )
    return arrays


def _format_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return ".npy"
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return ".npz"
    return ".safetensors" if start[8:] == b"{" else None


@contextmanager
def _explained(path: Path, name: str | None = None) -> Iterator[None]:
    """The parsers raise a dozen kinds of exception on a damaged file, and all mean the same to the user."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        part = "the file" if name is None else f"array {name!r}"
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        if isinstance(error, OSError | MemoryError):
            raise InputError(f"{path}: {part} cannot be read ({cause}).") from error
        raise InputError(
            f"{path}: {part} is damaged or cut short ({cause}). Save or download it again."
        ) from error


def _refuse_pickle(path: Path, name: str, dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{path}: array {name!r} holds pickled Python objects, which are never loaded."
            " Save plain arrays, as in np.savez(file, **arrays), and text with .astype(str)."
        )


def _check_count(path: Path, count: int) -> None:
    if count > MAX_ARRAYS:
        raise InputError(f"{path}: {count:,} arrays are past the limit of {MAX_ARRAYS:,}. Split the file.")


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    offset: int

    @classmethod
    def read(cls, file: IO[bytes], file_bytes: int, path: Path, name: str) -> _Header:
        formats, start = np.lib.format, io.BytesIO(file.read(_LONGEST_HEADER))
        is_first_version = formats.read_magic(start) == (1, 0)
        parse = formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0
        header = cls(*parse(start), start.tell())
        if header.dtype.hasobject:  # whose length the header does not tell
            return header
        if min(header.shape, default=0) < 0:
            raise ValueError(f"its shape is {header.shape}")
        if header.offset + header.data_bytes > file_bytes:
            raise ValueError(
                f"{header.data_bytes:,} bytes of data expected, {file_bytes - header.offset:,} found"
            )
        if header.offset + header.data_bytes < file_bytes:
            raise InputError(
                f"{path}: more data follows array {name!r}, as after repeated np.save calls on one file."
                " Save several arrays with np.savez."
            )
        return header

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def load(self, file: IO[bytes], on_disk: bool) -> np.ndarray:
        if self.data_bytes <= _MAPPED_ABOVE:
            file.seek(self.offset)
            flat = np.frombuffer(file.read(), self.dtype)
        elif on_disk:
            flat = np.asarray(np.memmap(file, self.dtype, "r", self.offset))
        else:
            with tempfile.TemporaryFile() as unpacked:
                shutil.copyfileobj(file, unpacked)
                unpacked.flush()
                return self.load(unpacked, on_disk=True)
        return flat.reshape(self.shape, order="F" if self.fortran_order else "C")


def _open_npy(path: Path) -> dict[str, StoredArray]:
    with path.open("rb") as file:
        header = _Header.read(file, path.stat().st_size, path, path.stem)

    def load() -> np.ndarray:
        _refuse_pickle(path, path.stem, header.dtype)
        with _explained(path), path.open("rb") as file:
            return header.load(file, on_disk=True)

    return {path.stem: StoredArray(header.shape, header.dtype, load)}


def _open_npz(path: Path) -> dict[str, StoredArray]:
    archive = zipfile.ZipFile(path)  # closed with the last array that refers to it

    def load(name: str, member: zipfile.ZipInfo, header: _Header) -> np.ndarray:
        _refuse_pickle(path, name, header.dtype)
        with _explained(path, name), archive.open(member) as file:
            return header.load(file, on_disk=False)

    members = [member for member in archive.infolist() if not member.is_dir()]
    _check_count(path, len(members))
    if (total := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path}: unpacks to {total:,} bytes, past the limit of {MAX_UNPACKED_BYTES >> 30} GiB."
            " Split the file."
        )
    arrays = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        if name == member.filename:
            raise InputError(
                f"{path}: its entry {name!r} is not a numpy array. Save the arrays with np.savez."
            )
        if name in arrays:
            raise InputError(f"{path}: two arrays are called {name!r}. Save it again with distinct names.")
        with _explained(path, name), archive.open(member) as file:
            header = _Header.read(file, member.file_size, path, name)
        arrays[name] = StoredArray(header.shape, header.dtype, partial(load, name, member, header))
    return arrays


def _open_safetensors(path: Path) -> dict[str, StoredArray]:
    opened = [safetensors.safe_open(path, "np")]
    loaded_bytes = 0

    def load(name: str) -> np.ndarray:
        nonlocal loaded_bytes
        with _explained(path, name):
            array = opened[0].get_tensor(name)
            loaded_bytes += array.nbytes
            if loaded_bytes > _MAPPED_ABOVE:  # reopening releases the pages that were mapped
                opened[0], loaded_bytes = safetensors.safe_open(path, "np"), 0
            return array

    names = opened[0].keys()
    _check_count(path, len(names))
    arrays = {}
    for name in names:
        entry = opened[0].get_slice(name)
        if entry.get_dtype() not in _SAFETENSORS_TYPES:
            raise InputError(
                f"{path}: tensor {name!r} has the type {entry.get_dtype()}."
                " Save it as float32, float16 or bfloat16, with any scales applied."
            )
        if entry.get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401  (teaches numpy the type, and is slow to import)
        dtype = np.dtype(_SAFETENSORS_TYPES[entry.get_dtype()])
        arrays[name] = StoredArray(tuple(entry.get_shape()), dtype, partial(load, name))
    return arrays
