"""Files in, graphs and arrays out. No foreign type gets past this package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph
from opq_embed.readers import capacity
from opq_embed.readers.files import check_file, first_bytes
from opq_embed.readers.ports import Choices

MODEL_SUFFIXES = (".onnx", ".tflite")


def read_model(
    path: str | Path,
    dimensions: Mapping[str, int] | None = None,
    *,
    constants: Mapping[str, float] | None = None,
    signature: str | None = None,
    cut_at: Sequence[str] = (),
    stream: bool = False,
) -> Graph:
    """The model as written, to be tidied by `passes.optimize`. The options are those of `compile`."""
    path = check_file(path, capacity.MODEL_FILE_BYTES)
    suffix, contents = path.suffix.lower(), _suffix_by_contents(path)
    if suffix not in MODEL_SUFFIXES:
        raise InputError(f"{path}: a model's name must end in .onnx or .tflite. Rename or export it.")
    if contents not in (None, suffix):
        raise InputError(f"{path}: the contents are those of a {contents} file. Rename it.")
    # Each format's package takes a while to import, so only the one in use is.
    if suffix == ".onnx":
        from opq_embed.readers.onnx.model import read
    else:
        from opq_embed.readers.tflite.model import read
    try:
        return read(
            path, Choices(dimensions or {}, constants or {}, signature, stream, [*dict.fromkeys(cut_at)])
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _suffix_by_contents(path: Path) -> str | None:
    start = first_bytes(path)
    signs = {
        ".tflite": start[4:8] == b"TFL3",
        ".npy": start.startswith(b"\x93NUMPY"),
        ".npz or .zip": start.startswith(b"PK\x03\x04"),
        ".safetensors": start[4:10] == b'\0\0\0\0{"',
        ".onnx": start[0] == 0x08 and start[2:3] in (b"\x12", b"\x3a"),  # its first two protobuf fields
    }
    return next((suffix for suffix, seen in signs.items() if seen), None)
