"""Load an ONNX file and its external data, and turn its protobuf values into numpy ones."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import external_data_helper, helper, numpy_helper

from opq_embed.errors import InputError
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant
from opq_embed.readers.files import check_file
from opq_embed.readers.translation import MALFORMED

OLDEST_OPSET = 7
ONNX_FAULTS = (
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
    RuntimeError,
)


def load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(
            "this is not an ONNX model, or is truncated or corrupt. Export or download it again."
        )
    version, newest = opset(model), onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= version <= newest:
        upgrade = ", or upgrade the onnx package" if version > newest else ""
        raise InputError(
            f"opset {version} is not supported. Export with opset {OLDEST_OPSET} to {newest}{upgrade}."
        )
    if _count_nodes(model) > capacity.NODES:
        raise InputError(f"the model is past the limit of {capacity.NODES:,} nodes. Use a smaller one.")
    try:
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except (*ONNX_FAULTS, *MALFORMED):
        raise InputError("the model's functions are corrupt. Export it again.") from None
    room = capacity.MODEL_FILE_BYTES
    for tensor in _tensors(model.graph):
        if external_data_helper.uses_external_data(tensor):
            room -= _load_external(tensor, path, room)
    return model


def opset(model: onnx.ModelProto) -> int:
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return max(versions, default=onnx.defs.onnx_opset_version())


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _count_nodes(model: onnx.ModelProto) -> float:
    """As they will be once functions are inlined."""
    functions = {(function.domain, function.name): function for function in model.functions}
    counts: dict[tuple[str, str], float] = {}

    def count(nodes: Any, depth: int) -> float:
        total = 0.0
        for node in nodes:
            key = node.domain, node.op_type
            if key in functions and key not in counts:
                counts[key] = np.inf  # if it calls itself
                counts[key] = count(functions[key].node, depth + 1) if depth < 50 else np.inf
            total += counts.get(key, 1) + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
        return total

    return count(model.graph.node, 0)


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for subgraph in subgraphs(node):
            yield from _tensors(subgraph)


def _load_external(tensor: onnx.TensorProto, model: Path, room: int) -> int:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, about = entries.get("location", ""), f"the data of tensor {tensor.name!r}"
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", -1))
        path = model.parent / location
        # A cache such as Hugging Face's links both files to one other folder.
        is_beside = any(
            path.resolve().is_relative_to(each) for each in (model.parent.resolve(), model.resolve().parent)
        )
        if Path(location).is_absolute() or ".." in Path(location).parts or not is_beside:
            raise InputError(
                f"{about} is in {location!r}, outside the model's folder. Save them side by side."
            )
        if not path.exists():
            raise InputError(
                f"{about} is in {location!r}, which is missing. Copy that file next to the model."
            )
        size = check_file(path).stat().st_size
        length = size - offset if length < 0 else length
        if not 0 <= offset <= offset + length <= size:
            raise InputError(
                f"{about} is past the end of {location!r}, which is truncated. Copy that file again."
            )
        if length > room:
            raise InputError(f"its external data is past the limit of {capacity.MODEL_FILE_BYTES:,} bytes.")
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except InputError:
        raise
    except (OSError, RuntimeError, *MALFORMED):
        raise InputError(f"{about} cannot be read from {location!r}. Export the model again.") from None
    tensor.data_location = onnx.TensorProto.DEFAULT
    return length


def element_type(code: int) -> np.dtype:
    if code not in helper.get_all_tensor_dtypes():
        raise InputError(f"the type number {code} is unknown. Upgrading the onnx package may help")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def is_float(type: np.dtype) -> bool:
    """Of 16 bits or more."""
    return type.name in ("float16", "bfloat16", "float32", "float64")


def array(tensor: onnx.TensorProto) -> Constant:
    capacity.check_shape(tensor.dims)
    element_type(tensor.data_type)
    _check_fields(tensor)
    if external_data_helper.uses_external_data(tensor):
        raise InputError(f"tensor {tensor.name!r} has external data in a place where that is not supported")
    return numpy_helper.to_array(tensor)


def _check_fields(*messages: Any) -> None:
    if numbers := [field.field_number for each in messages for field in UnknownFieldSet(each)]:
        raise InputError(f"its field number {numbers[0]} is unknown. Upgrading the onnx package may help")


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    _check_fields(node, *node.attribute)
    return {attribute.name: _plain(helper.get_attribute_value(attribute)) for attribute in node.attribute}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
