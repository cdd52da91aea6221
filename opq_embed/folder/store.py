"""Our dataclasses and arrays in a file: a zip of one JSON document and .npy arrays, with no pickle.

The same value always gives the same bytes, and equal arrays are stored once.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import importlib
import io
import json
import math
import pkgutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed import ops
from opq_embed.errors import InputError

# Raise it when a stored class, or the meaning of a kernel's fields, changes.
FORMAT_VERSION = 1
_DOCUMENT = "value.json"
_STORED_MODULES = ("ir.encoding", "ir.window", "quant.matrix", "ir.graph", "ir.plan", "ir.program")


def check_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: it has format version {version}, and this opq-embed reads version {FORMAT_VERSION}; "
            "compile the model again"
        )


def save(path: Path, value: Any) -> None:
    arrays: dict[bytes, tuple[int, np.ndarray]] = {}
    document = {"format": FORMAT_VERSION, "value": _encode(value, arrays)}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_entry(_DOCUMENT), json.dumps(document, allow_nan=False, separators=(",", ":")))
        for index, array in arrays.values():
            content = io.BytesIO()
            np.save(content, array, allow_pickle=False)
            archive.writestr(_entry(f"{index}.npy"), content.getbuffer())


def load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            check_version(path, document["format"])
            return _decode(document["value"], archive)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}; compile the model again") from None
    except (
        zipfile.BadZipFile,
        EOFError,
        LookupError,
        NotImplementedError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path}: the file is damaged ({error}); compile the model again") from None


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # dated 1980
    entry.create_system = 3  # the same on Windows
    return entry


@functools.cache
def _classes() -> dict[str, type]:
    """All that a file can make us construct."""
    names = [*_STORED_MODULES, *(f"ops.{module.name}" for module in pkgutil.iter_modules(ops.__path__))]
    members = [each for name in names for each in vars(importlib.import_module(f"opq_embed.{name}")).values()]
    return {
        each.__name__: each for each in members if isinstance(each, type) and dataclasses.is_dataclass(each)
    }


def _encode(value: Any, arrays: dict[bytes, tuple[int, np.ndarray]]) -> Any:
    """JSON in which every object has one key, the tag of what JSON itself cannot say."""
    match value:
        case np.generic():
            return {"scalar": [value.dtype.name, _encode(value.item(), arrays)]}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | int() | float() | str():
            return value
        case np.ndarray():
            array = np.asarray(value, order="C")
            digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode() + array.tobytes()).digest()
            return {"array": arrays.setdefault(digest, (len(arrays), array))[0]}
        case list():
            return [_encode(item, arrays) for item in value]
        case tuple():
            return {"tuple": _encode(list(value), arrays)}
        case dict():
            return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    kind = _classes().get(type(value).__name__)
    if kind is None or kind is not type(value):
        raise TypeError(f"{type(value).__name__} cannot be stored")
    names = [field.name for field in dataclasses.fields(kind) if field.init]
    return {kind.__name__: {name: _encode(getattr(value, name), arrays) for name in names}}


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "scalar":
            return np.dtype(content[0]).type(_decode(content[1], archive))
        case "float":
            return float(content)
        case "array":
            return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
        case "tuple":
            return tuple(_decode(content, archive))
        case "dict":
            return dict(_decode(content, archive))
    return _classes()[tag](**{name: _decode(item, archive) for name, item in dict(content).items()})
