"""A TFLite flatbuffer as plain data."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tflite

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, activation_encoding, dequantized
from opq_embed.readers.translation import MALFORMED, Port, SourceNode


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
_ENUMERATED_OPTIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(("output_type", "out_type", "in_data_type", "out_data_type"), _TYPES),
}


@dataclass(frozen=True)
class FileTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # -1 marks a dynamic axis
    scales: np.ndarray
    zeros: np.ndarray
    quantized_axis: int
    data: np.ndarray  # bytes
    is_variable: bool
    is_packed_specially: bool  # sparse, or quantized by a custom scheme

    @property
    def port(self) -> Port:
        return Port(self.name, [extent if extent >= 0 else "" for extent in self.signature or self.shape])

    @property
    def is_plain_integer(self) -> bool:
        """Its stored numbers are its real values."""
        return "float" not in self.type and bool((self.scales == 1).all()) and not self.zeros.any()

    @property
    def encoding(self) -> Encoding | None:
        if not self.scales.size or "int" not in self.type:
            return None
        return activation_encoding(self.dtype, self.scales, self.zeros)

    @property
    def dtype(self) -> np.dtype:
        if not re.fullmatch(r"b?float\d+|u?int\d+|bool", self.type):
            raise InputError(f"tensor '{self.name}' has the type {self.type}, which is not supported")
        if self.type in ("bfloat16", "int4"):
            import ml_dtypes  # noqa: F401  (slow to import; it teaches numpy these names)
        return np.dtype(self.type)

    def constant(self) -> Constant:
        capacity.check_shape(self.shape)
        if self.is_packed_specially:
            raise InputError(
                f"tensor '{self.name}' is sparse or block-quantized. Convert without that option"
            )
        count = math.prod(self.shape)
        if self.data.size < (count / 2 if self.type == "int4" else count * self.dtype.itemsize):
            raise InputError(f"tensor '{self.name}' has too few bytes for its shape {list(self.shape)}")
        if self.type == "int4":
            values = (np.stack([self.data << 4, self.data], -1).view(np.int8) >> 4).ravel()
        else:
            values = self.data[: count * self.dtype.itemsize].view(self.dtype)
        values = values[:count].reshape(self.shape)
        if "float" in self.type:
            return values.astype(np.float32)
        if not self.scales.size:
            return values
        shape = [1] * values.ndim
        if self.scales.size > 1:
            # Old converters gave a depthwise layer's bias the axis of its weights.
            shape[self.quantized_axis if values.ndim > 1 else 0] = -1
        zeros = self.zeros.reshape(shape) if self.zeros.size else np.zeros(())
        return dequantized(values, self.scales.reshape(shape), zeros)


@dataclass(frozen=True)
class FileOperator:
    node: SourceNode
    inputs: list[int]  # -1 for one that is left out
    outputs: list[int]


@dataclass(frozen=True)
class Subgraph:
    tensors: list[FileTensor]
    operators: list[FileOperator]
    inputs: list[int]
    outputs: list[int]


@dataclass(frozen=True)
class File:
    subgraphs: list[Subgraph]
    output_names: dict[int, str]  # from the signature, as the tensors' own say little


def parse(data: bytes) -> File:
    if data[4:8] != b"TFL3":
        raise InputError(
            "this is not a TFLite model: it lacks the mark 'TFL3'. Convert or download it again."
        )
    try:
        return _Parser(data).file()
    except InputError:
        raise
    except MALFORMED:
        raise InputError("the TFLite model is truncated or corrupt. Convert or download it again.") from None


class _Parser:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model = tflite.Model.GetRootAs(data, 0)
        self.room = 16 * capacity.NODES  # for tables, which a corrupt file can share to seem to hold billions

    def file(self) -> File:
        subgraphs = [self.subgraph(each) for each in self.tables(self.model, "Subgraphs")]
        if not subgraphs:
            raise ValueError("no subgraph")
        output_names = {
            entry.TensorIndex(): _text(entry.Name())
            for signature in self.tables(self.model, "SignatureDefs")
            if signature.SubgraphIndex() == 0
            for entry in self.tables(signature, "Outputs")
        }
        return File(subgraphs, output_names)

    def tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, f"{field}Length")()
        if 4 * count > len(self.data):
            raise ValueError("a vector is longer than the file")
        self.room -= count
        if self.room < 0:
            raise InputError(f"the model is past the limit of {capacity.NODES:,} nodes. Use a smaller one.")
        return [getattr(owner, field)(index) for index in range(count)]

    def subgraph(self, table: Any) -> Subgraph:
        tensors = [self.tensor(each) for each in self.tables(table, "Tensors")]
        operators = [self.operator(each, tensors) for each in self.tables(table, "Operators")]
        return Subgraph(
            tensors, operators, _indices(table, "Inputs", tensors), _indices(table, "Outputs", tensors)
        )

    def tensor(self, table: Any) -> FileTensor:
        quantization = table.Quantization()
        if quantization and not quantization.DetailsType() and not _vector(quantization, "Scale").any():
            quantization = None  # old converters wrote a scale of 0 for "none"
        return FileTensor(
            name=_text(table.Name()),
            type=_TYPES.get(table.Type(), f"number {table.Type()}"),
            shape=tuple(_vector(table, "Shape")[:64].tolist()),
            signature=tuple(_vector(table, "ShapeSignature")[:64].tolist()),
            scales=_vector(quantization, "Scale"),
            zeros=_vector(quantization, "ZeroPoint"),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            data=self.buffer(table.Buffer()),
            is_variable=table.IsVariable(),
            is_packed_specially=bool(table.Sparsity() or (quantization and quantization.DetailsType())),
        )

    def buffer(self, index: int) -> np.ndarray:
        if index >= self.model.BuffersLength():
            raise IndexError(index)
        table = self.model.Buffers(index)
        if table.Offset() > 1:  # the bytes follow the flatbuffer
            return np.frombuffer(self.data, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data")

    def operator(self, table: Any, tensors: list[FileTensor]) -> FileOperator:
        if table.OpcodeIndex() >= self.model.OperatorCodesLength():
            raise IndexError(table.OpcodeIndex())
        code = self.model.OperatorCodes(table.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        operator = _OPERATORS.get(number, f"builtin {number}")
        if operator == "CUSTOM":
            operator = f"custom {_text(code.CustomCode())!r}"
        inputs, outputs = _indices(table, "Inputs", tensors, -1), _indices(table, "Outputs", tensors)
        name = tensors[outputs[0]].name.split(";")[0] if outputs else ""
        return FileOperator(
            SourceNode(name or operator, operator, _options(table), len(outputs)), inputs, outputs
        )


def _text(data: bytes | None) -> str:
    return (data or b"")[:1000].decode(errors="replace")


def _vector(table: Any, field: str) -> np.ndarray:
    present = table is not None and getattr(table, f"{field}Length")()
    return getattr(table, f"{field}AsNumpy")() if present else np.zeros(0, np.uint8)


def _indices(table: Any, field: str, tensors: list[FileTensor], least: int = 0) -> list[int]:
    indices = _vector(table, field)
    if len(indices) > capacity.NODES or not all(least <= index < len(tensors) for index in indices.tolist()):
        raise IndexError(field)
    return indices.tolist()


def _options(operator: Any) -> dict[str, Any]:
    """Every option, under the schema's names. One that is newer than the schema is named by its number."""
    table, kind = operator.BuiltinOptions(), operator.BuiltinOptionsType()
    if table is None or not kind:
        return {}
    if kind not in _OPTIONS:
        return {"options_type": kind}
    reader = getattr(tflite, _OPTIONS[kind])()
    reader.Init(table.Bytes, table.Pos)
    fields, options = _fields(_OPTIONS[kind]), {}
    for name, method in fields.items():
        is_vector = hasattr(reader, f"{method}Length")
        value = _vector(reader, method)[:64].tolist() if is_vector else getattr(reader, method)()
        options[name] = _ENUMERATED_OPTIONS[name].get(value, value) if name in _ENUMERATED_OPTIONS else value
    newer = [index for index in range(len(fields), len(fields) + 8) if table.Offset(4 + 2 * index)]
    return options | {f"option_{index}": "set" for index in newer}


@cache
def _fields(table: str) -> dict[str, str]:
    helpers = re.compile(r"_|Init$|GetRootAs|.*(AsNumpy|Length|IsNone|BufferHasIdentifier)$")
    methods = [name for name in vars(getattr(tflite, table)) if not helpers.match(name)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", method).lower(): method for method in methods}
