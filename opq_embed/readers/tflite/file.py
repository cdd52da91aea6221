"""A TFLite flatbuffer as plain data."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, activation_encoding, dequantized, finite
from opq_embed.readers.ports import Port
from opq_embed.readers.tflite import sparse
from opq_embed.readers.translation import MALFORMED, SourceNode, Unknown


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if not name.startswith("_")}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = {code: name.lower() for code, name in _names(tflite.TensorType).items()}
_TYPES |= {19: "int2", 20: "uint4"}  # newer than the `tflite` package
TRANSPOSED_WITH_BIAS = "custom 'Convolution2DTransposeBias'"  # MediaPipe's, with a C struct for options
_CUSTOM_OPTIONS = {  # LiteRT reads each as an integer
    "custom 'AudioSpectrogram'": "window_size stride magnitude_squared",
    "custom 'Mfcc'": (
        "lower_frequency_limit upper_frequency_limit filterbank_channel_count dct_coefficient_count"
    ),
}
_PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}
_ENUMERATED_OPTIONS = {
    "padding": _names(tflite.Padding),
    "fused_activation_function": _names(tflite.ActivationFunctionType),
    "weights_format": _names(tflite.FullyConnectedOptionsWeightsFormat),
    "mode": _names(tflite.MirrorPadMode),
    **dict.fromkeys(("output_type", "out_type", "in_data_type", "out_data_type"), _TYPES),
    "quantized_bias_type": _TYPES,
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
    sparsity: Any = None  # its table in the file
    obstacle: str = ""  # why its values cannot be understood, if so

    def check(self) -> None:
        if self.obstacle:
            raise InputError(f"tensor '{self.name}' {self.obstacle}")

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
        self.check()
        if not re.fullmatch(r"b?float\d+|u?int\d+|bool", self.type):
            raise InputError(f"tensor '{self.name}' has the type {self.type}, which is not supported")
        if self.type in ("bfloat16", *_PACKED_BITS):
            import ml_dtypes  # noqa: F401  (slow to import; it teaches numpy these names)
        return np.dtype(self.type)

    def constant(self) -> Constant:
        capacity.check_shape(self.shape)
        places = sparse.positions(self.sparsity, self.shape) if self.sparsity else None
        count = math.prod(self.shape) if places is None else len(places)
        bits = _PACKED_BITS.get(self.type, 8 * self.dtype.itemsize)
        if 8 * self.data.size < count * bits:
            raise InputError(f"tensor '{self.name}' has too few bytes for its shape {list(self.shape)}")
        if bits < 8:
            topmost = self.data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
            values = (topmost.view(np.uint8 if self.type[0] == "u" else np.int8) >> (8 - bits)).ravel()
        else:
            values = self.data[: count * self.dtype.itemsize].view(self.dtype)
        if places is not None:
            stored, values = values[:count], np.zeros(math.prod(self.shape), values.dtype)
            values[places] = stored
        values = values[: math.prod(self.shape)].reshape(self.shape)
        if "float" in self.type:
            return values.astype(np.float32)
        return dequantized(values, *self._parameters(values.ndim)) if self.scales.size else values

    def holding(self, values: Constant) -> Constant:
        """What a constant becomes when an operator stores it in this tensor."""
        if not self.scales.size or "int" not in self.type:
            return values
        import ml_dtypes

        (scales, zeros), limits = self._parameters(values.ndim), ml_dtypes.iinfo(self.dtype)
        steps = (finite(values) / scales).astype(np.float64)
        stored = np.clip(np.trunc(steps + np.copysign(0.5, steps)) + zeros, limits.min, limits.max)
        return dequantized(np.asarray(stored, "int8" if limits.bits < 8 else self.dtype), scales, zeros)

    def _parameters(self, rank: int) -> tuple[Constant, Constant]:
        """The scales and zero points, made to broadcast."""
        shape = [1] * rank
        if self.scales.size > 1:
            # Old converters gave a depthwise layer's bias the axis of its weights.
            shape[self.quantized_axis if rank > 1 else 0] = -1
        return self.scales.reshape(shape), self.zeros.reshape(shape) if self.zeros.size else np.zeros(())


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
class Signature:
    """An entry point."""

    subgraph: int = 0
    input_names: dict[int, str] = field(default_factory=dict)  # by tensor
    output_names: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class File:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]

    def signature(self, name: str | None) -> Signature:
        if name is None and len(self.signatures) <= 1:
            return next(iter(self.signatures.values()), Signature())
        if chosen := self.signatures.get("serving_default" if name is None else name):
            return chosen
        if not self.signatures:
            raise InputError("the model has no signatures. Drop --signature.")
        cause = "has several signatures" if name is None else f"has no signature {name!r}"
        known = ", ".join(map(repr, self.signatures))
        raise InputError(f"the model {cause}. Choose with --signature among {known}.")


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
        if (version := self.model.Version()) != 3:
            raise InputError(f"its schema has version {version}, and only 3 is read. Convert it again.")
        subgraphs = [self.subgraph(*each) for each in enumerate(self.tables(self.model, "Subgraphs"))]
        if not subgraphs:
            raise ValueError("no subgraph")
        signatures = {
            _text(table.SignatureKey()): self.signature(table)
            for table in self.tables(self.model, "SignatureDefs")
        }
        if any(each.subgraph >= len(subgraphs) for each in signatures.values()):
            raise IndexError("a signature's subgraph")
        return File(subgraphs, signatures)

    def signature(self, table: Any) -> Signature:
        inputs, outputs = (
            {entry.TensorIndex(): _text(entry.Name()) for entry in self.tables(table, side)}
            for side in ("Inputs", "Outputs")
        )
        return Signature(table.SubgraphIndex(), inputs, outputs)

    def tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, f"{field}Length")()
        if 4 * count > len(self.data):
            raise ValueError("a vector is longer than the file")
        self.room -= count
        if self.room < 0:
            raise InputError(f"the model is past the limit of {capacity.NODES:,} nodes. Use a smaller one.")
        return [getattr(owner, field)(index) for index in range(count)]

    def subgraph(self, number: int, table: Any) -> Subgraph:
        tensors = [self.tensor(each) for each in self.tables(table, "Tensors")]
        operators = [
            self.operator(each, tensors, f"{index} of subgraph {number}" if number else str(index))
            for index, each in enumerate(self.tables(table, "Operators"))
        ]
        return Subgraph(
            tensors, operators, _indices(table, "Inputs", tensors), _indices(table, "Outputs", tensors)
        )

    def tensor(self, table: Any) -> FileTensor:
        quantization, obstacle = table.Quantization(), _obstacle(table)
        if quantization and not _vector(quantization, "Scale").any():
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
            sparsity=table.Sparsity(),
            obstacle=obstacle,
        )

    def buffer(self, index: int) -> np.ndarray:
        if index >= self.model.BuffersLength():
            raise IndexError(index)
        table = self.model.Buffers(index)
        if table.Offset() > 1:  # the bytes follow the flatbuffer
            return np.frombuffer(self.data, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data")

    def operator(self, table: Any, tensors: list[FileTensor], place: str) -> FileOperator:
        if table.OpcodeIndex() >= self.model.OperatorCodesLength():
            raise IndexError(table.OpcodeIndex())
        code = self.model.OperatorCodes(table.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        operator = _OPERATORS.get(number, f"builtin {number}")
        if operator == "CUSTOM":
            operator = f"custom {_text(code.CustomCode())!r}"
        inputs, outputs = _indices(table, "Inputs", tensors, -1), _indices(table, "Outputs", tensors)
        name = tensors[outputs[0]].name.split(";")[0] if outputs else ""
        options = _options(table) | {f"field_{index}": "set" for index in _newer_fields(table)}
        if operator == TRANSPOSED_WITH_BIAS:
            padding, options["stride_w"], options["stride_h"] = (
                _vector(table, "CustomOptions")[:12].view("<i4").tolist()
            )
            options["padding"] = {1: "SAME", 2: "VALID"}.get(padding, Unknown(padding))
        for key in _CUSTOM_OPTIONS.get(operator, "").split():
            given = flexbuffers.GetRoot(_vector(table, "CustomOptions").tobytes()).AsMap[key]
            options[key] = int(given.AsFloat) if given.IsFloat else given.AsInt
        if table.BuiltinOptions2Type() == tflite.BuiltinOptions2.StableHLOCompositeOptions:
            composite = tflite.StableHLOCompositeOptions()
            composite.Init(table.BuiltinOptions2().Bytes, table.BuiltinOptions2().Pos)
            options["decomposition_subgraph_index"] = composite.DecompositionSubgraphIndex()
        elif table.BuiltinOptions2Type():
            options["options_type"] = Unknown(table.BuiltinOptions2Type())
        return FileOperator(SourceNode(name, operator, options, len(outputs), place=place), inputs, outputs)


def _obstacle(tensor: Any) -> str:
    quantization = tensor.Quantization()
    if tensor.Type() not in _TYPES:
        return f"has the unknown type number {tensor.Type()}"
    if quantization and quantization.DetailsType():
        return "is block-quantized. Convert without that option"
    if _newer_fields(tensor) or (quantization and _newer_fields(quantization)):
        return "has a field that is newer than this reader, such as a buffer outside the file"
    return ""


def _newer_fields(table: Any) -> list[int]:
    """The numbers of those that are set, but are not in the `tflite` package's schema."""
    known = _field_count(type(table).__name__)
    return [index for index in range(known, known + 8) if table._tab.Offset(4 + 2 * index)]


@cache
def _field_count(table: str) -> int:
    """Deprecated fields included. The package only tells it to a builder."""
    counts: list[int] = []
    getattr(tflite, f"{table}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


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
        return {"options_type": Unknown(kind)}
    reader = getattr(tflite, _OPTIONS[kind])()
    reader.Init(table.Bytes, table.Pos)
    fields, options = _fields(_OPTIONS[kind]), {}
    for name, method in fields.items():
        is_vector = hasattr(reader, f"{method}Length")
        value = _vector(reader, method)[: capacity.NODES].tolist() if is_vector else getattr(reader, method)()
        names = _ENUMERATED_OPTIONS.get(name)
        options[name] = names.get(value, Unknown(value)) if names else value
    return options | {f"option_{index}": "set" for index in _newer_fields(reader)}


@cache
def _fields(table: str) -> dict[str, str]:
    helpers = re.compile(r"_|Init$|GetRootAs|.*(AsNumpy|Length|IsNone|BufferHasIdentifier)$")
    methods = [name for name in vars(getattr(tflite, table)) if not helpers.match(name)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", method).lower(): method for method in methods}
