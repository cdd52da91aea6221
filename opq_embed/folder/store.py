"""Records and arrays in a file: a zip of one JSON document and .npy arrays, with no pickle.

The same value always gives the same bytes, and equal arrays are stored once.
"""

from __future__ import annotations

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Container
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.errors import InputError
from opq_embed.folder.schema import RECORDS, stored_name

FORMAT_VERSION = 2  # docs/format.md says when it rises
_DOCUMENT = "value.json"


def check_version(path: Path, version: object) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: it has format version {version}, and this opq-embed reads up to {FORMAT_VERSION}; "
            "upgrade opq-embed, or compile the model again"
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


def load(path: Path, plain: Container[str] = ()) -> Any:
    """Records whose names are in `plain` come back as dicts."""
    try:
        with zipfile.ZipFile(path) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            check_version(path, document["format"])
            return _decode(document["value"], archive, plain)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}; compile the model again") from None
    except (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: the file is damaged ({error}); compile the model again") from None


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)  # dated 1980
    entry.create_system = 3  # the same on Windows
    return entry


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
    name = stored_name(type(value))
    fields = RECORDS[name].fields.items()
    return {name: {stored: _encode(getattr(value, field), arrays) for stored, field in fields}}


def _decode(value: Any, archive: zipfile.ZipFile, plain: Container[str]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, plain) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "scalar":
            return np.dtype(content[0]).type(_decode(content[1], archive, plain))
        case "float":
            return float(content)
        case "array":
            return np.load(io.BytesIO(archive.read(f"{content}.npy")), allow_pickle=False)
        case "tuple":
            return tuple(_decode(content, archive, plain))
        case "dict":
            return dict(_decode(content, archive, plain))
    attributes = {name: _decode(item, archive, plain) for name, item in dict(content).items()}
    return attributes if tag in plain else RECORDS[tag].build(attributes)
