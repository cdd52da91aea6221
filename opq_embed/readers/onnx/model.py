"""Read an ONNX model: its ports, types, quantization and control flow."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import opq_embed.readers.onnx.layers
import opq_embed.readers.onnx.moves  # noqa: F401  (they fill OPERATORS)
from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph
from opq_embed.readers import moves
from opq_embed.readers.constants import QUANTIZED, Constant, activation_encoding
from opq_embed.readers.loops import Loop
from opq_embed.readers.onnx import file as onnx_file
from opq_embed.readers.onnx.folding import FOLDED, fold
from opq_embed.readers.onnx.types import OPERATORS, quantization
from opq_embed.readers.ports import Choices, Port, fixed_inputs, fixed_shapes, scalar
from opq_embed.readers.translation import MALFORMED, SourceNode, Translation
from opq_embed.readers.values import Activation, Value

Scope = MutableMapping[str, Value | None]  # None follows from a refused node

_STANDARD = ("", "ai.onnx")
_DOMAINS = {
    **dict.fromkeys(("ArrayFeatureExtractor", "Scaler", "ZipMap"), ("ai.onnx.ml",)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (*_STANDARD, "com.microsoft")),  # its 16-bit form
}
_ACCEPT_INTEGERS = {
    "ArrayFeatureExtractor",
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "Scaler",
    "Shape",
    "Size",
}


def read(path: Path, choices: Choices) -> Graph:
    if choices.signature is not None:
        raise InputError("only TFLite models have signatures. Drop --signature.")
    return _Reader(onnx_file.load(path)).read(choices)


class _Reader:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.opset = onnx_file.opset(model)
        self.translation = Translation()
        self.network = self.translation.network
        self.shapes: dict[str, list[int]] = {}  # of the inputs
        self.from_shapes: set[str] = set()  # constants, even if a refusal leaves them unknown

    def read(self, choices: Choices) -> Graph:
        graph = self.model.graph
        names = [each.name for each in (*graph.input, *graph.output, *graph.initializer)]
        names += [
            text for node in graph.node for text in (node.name, node.op_type, *node.input, *node.output)
        ]
        if not all(isinstance(name, str) for name in names):  # protobuf gives bytes for bad UTF-8
            raise InputError("the model's names are corrupt. Export or download it again.")
        scope = self.initializers(graph)
        inputs = [each for each in graph.input if each.name not in scope]
        ports = [_port(each) for each in inputs]
        shapes = fixed_shapes(ports, choices.dimensions)
        self.shapes = dict(zip([port.name for port in ports], shapes, strict=True))
        fixed = fixed_inputs(ports, shapes, choices.constants)
        scope.update({each.name: self.input(each, scope, fixed.get(each.name)) for each in inputs})
        output_names = [self.network.builder.tensor_names.claim(each.name) for each in graph.output]
        outputs = self.run(graph, scope)
        self.translation.check()
        if graph.node and all(node.op_type.endswith("uantizeLinear") for node in graph.node):
            raise InputError(
                f"its {graph.node[0].op_type} leads to no layer, so there is nothing to compile."
            )
        results = {name: x for name, x in zip(output_names, outputs, strict=True) if x is not None}
        return self.translation.finish(results)

    @staticmethod
    def initializers(graph: onnx.GraphProto) -> Scope:
        if graph.sparse_initializer:
            raise InputError("sparse initializers are not supported. Export the weights as dense tensors.")
        scope: Scope = {}
        for tensor in graph.initializer:
            try:
                scope[tensor.name] = onnx_file.array(tensor)
            except MALFORMED as error:
                cause = (
                    error if isinstance(error, InputError) else "its data is corrupt. Export the model again"
                )
                raise InputError(f"tensor {tensor.name!r}: {cause}.") from None
        return scope

    def input(self, port: onnx.ValueInfoProto, scope: Scope, fixed: float | None) -> Value:
        builder, shape = self.network.builder, self.shapes[port.name]
        try:
            type = onnx_file.element_type(port.type.tensor_type.elem_type)
            if fixed is not None:
                return scalar(fixed, type, shape)
            if onnx_file.is_float(type):
                return self.network.activation(builder.input(port.name, shape))
            if type.name not in ("int8", "uint8", "int16", "uint16"):
                raise InputError(f"its type is {type.name}, but must be float or an 8 or 16-bit integer")
            # Like a TFLite model's, a quantized input stands for the real values that it is turned into.
            encoding = activation_encoding(type, np.ones(1), np.zeros(1))
            for parameters in self.dequantizations(port.name, scope)[:1]:
                encoding = quantization(type, *parameters)
            x = self.network.activation(builder.input(port.name, shape, encoding.storable, encoding))
            return replace(x, integers=(type, encoding))
        except MALFORMED as error:
            cause = error if isinstance(error, InputError) else "its type is corrupt"
            raise InputError(f"input {port.name!r}: {cause}.") from None

    def dequantizations(self, name: str, scope: Scope) -> list[list[Constant]]:
        """The scale and zero point of each DequantizeLinear that a tensor reaches by being moved."""
        reached, found = {name}, []
        for node in self.model.graph.node:
            if node.input and node.input[0] in reached:
                parameters = [x for each in node.input[1:] if isinstance(x := scope.get(each), np.ndarray)]
                if node.op_type == "DequantizeLinear" and len(parameters) == len(node.input) - 1:
                    found.append(parameters)
                elif node.op_type in OPERATORS and OPERATORS[node.op_type].moves:
                    reached.update(node.output)
        return found

    def run(self, graph: onnx.GraphProto, scope: Scope) -> list[Value | None]:
        for node in _needed_nodes(graph):
            is_standard = node.domain in _DOMAINS.get(node.op_type, _STANDARD)
            operator = node.op_type if is_standard else f"{node.domain}.{node.op_type}"
            source = SourceNode(
                node.name or "".join(node.output[:1]), operator, {}, len(node.output), self.opset
            )
            if not self.translation.attempt(source, partial(self.step, node, source, scope)):
                scope.update(
                    {name: self.translation.stand_in(self.inferred.get(name)) for name in node.output}
                )
        if missing := [each.name for each in graph.output if each.name not in scope]:
            raise InputError(f"output {missing[0]!r} is never computed. Export the model again.")
        return [scope[each.name] for each in graph.output]

    def step(self, node: onnx.NodeProto, source: SourceNode, scope: Scope) -> None:
        if missing := [name for name in node.input if name and name not in scope]:
            raise InputError(f"its input {missing[0]!r} is not computed before it")
        given = {name: scope[name] for name in node.input if name}
        constants = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        is_known = all(x is not None for x in given.values())
        known = OPERATORS.get(source.operator)
        results: Sequence[Value | None]
        is_static = all(name in constants or name in self.from_shapes for name in given)
        if is_static or source.operator in ("Shape", "Size"):
            self.from_shapes.update(node.output)
        if (
            source.operator in FOLDED
            and is_static
            and not any(isinstance(x, Activation) for x in given.values())
        ):
            is_idle_cast = (
                source.operator == "Cast" and is_known and constants[node.input[0]].dtype == QUANTIZED
            )
            if is_idle_cast and onnx_file.is_float(onnx_file.element_type(onnx_file.attributes(node)["to"])):
                results = [constants[node.input[0]]]
            else:
                results = fold(node, constants, self.opset) if is_known else [None] * len(node.output)
        elif known is None:
            only = "supported only on constants and shapes" if source.operator in FOLDED else "not supported"
            raise InputError(f"the operator is {only}")
        else:
            source = replace(source, attributes=onnx_file.attributes(node))
            inputs = [given.get(name) for name in node.input]
            known.check(source, inputs)
            self.network.begin(_label(node) or self.translation.numbered(known.label), known.moves)
            if not is_known:
                results = [None] * len(node.output)
            elif source.operator == "If":
                branch: Any = known(source, inputs)[0]
                results = self.run(branch, ChainMap(self.initializers(branch), scope))
            elif source.operator == "Loop":
                results = self.loop(node, inputs, scope)
            else:
                results = _typed(known(source, inputs), inputs, known.moves, source.operator)
        if extra := [name for name in node.output[len(results) :] if name in self.read_names]:
            raise InputError(f"its output {extra[0]!r} is not supported")
        self.translation.count_constants(results, constants.values())
        scope.update(zip(node.output, results, strict=False))

    def loop(self, node: onnx.NodeProto, inputs: list[Value | None], scope: Scope) -> list[Value]:
        """Carries the step, the condition, the loop's own values, its scan outputs, and what it captures."""
        (body,), (count, condition, *own) = onnx_file.subgraphs(node), inputs
        scans, constants = len(body.output) - 1 - len(own), self.initializers(body)
        captured = {
            name: x for name in _reads(node)[len(inputs) :] if isinstance(x := scope.get(name), Activation)
        }
        names, first_scan = [each.name for each in body.input], 2 + len(own)

        def step(carried: list[Any]) -> list[Any]:
            stacks, outer = carried[first_scan:][:scans], carried[first_scan + scans :]
            local = dict(zip([*names, *captured], carried[:first_scan] + outer, strict=True))
            results: list[Any] = self.run(body, ChainMap(local, constants, scope))
            if any(y is None for y in results):
                raise InputError("its body cannot be compiled")
            rows = [moves.unsqueeze(y, 0) for y in results[first_scan - 1 :]]
            stacks = [moves.concatenate(both, 0) for both in zip(stacks, rows, strict=True)]
            return [np.asarray(carried[0] + 1), *results[: first_scan - 1], *stacks, *outer]

        def continues(carried: list[Any]) -> Any:
            if count is not None and carried[0] >= count:
                return np.array(False)
            return np.array(True) if condition is None else carried[1]

        start = [np.array(0, np.int64), np.array(True) if condition is None else condition, *own]
        start += [*[np.zeros(0, np.float32)] * scans, *captured.values()]
        return self.translation.loop(Loop(continues, step), start)[2 : first_scan + scans]

    @cached_property
    def read_names(self) -> set[str]:
        graph = self.model.graph
        return {*(each.name for each in graph.output), *(x for node in graph.node for x in _reads(node))} - {
            ""
        }

    @cached_property
    def inferred(self) -> dict[str, list[int]]:
        """The shapes of float tensors by ONNX's own inference, to carry on with after a refusal."""
        for port in self.model.graph.input:
            for axis, extent in zip(
                port.type.tensor_type.shape.dim, self.shapes.get(port.name, ()), strict=False
            ):
                axis.dim_value = extent
        imported = {each.domain for each in self.model.opset_import}
        for domain in {node.domain for node in self.model.graph.node} - imported:
            self.model.opset_import.add(domain=str(domain), version=1)
        try:
            graph = onnx.shape_inference.infer_shapes(self.model).graph
        except (*onnx_file.ONNX_FAULTS, *MALFORMED):
            return {}
        types = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
        return {
            name: [axis.dim_value for axis in type.shape.dim]
            for name, type in types.items()
            if type.elem_type == onnx.TensorProto.FLOAT and type.HasField("shape")
        }


def _port(port: onnx.ValueInfoProto) -> Port:
    type = port.type.tensor_type
    if not type.HasField("shape"):
        raise InputError(
            f"input {port.name!r} is not a tensor with a known number of axes. Export it with a shape."
        )
    return Port(
        port.name,
        [
            axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else str(axis.dim_param)
            for axis in type.shape.dim
        ],
    )


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = onnx_file.subgraphs(node)
    outputs = [output.name for graph in inner for output in graph.output]
    return [*node.input, *outputs, *(name for graph in inner for each in graph.node for name in _reads(each))]


def _needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that the outputs depend on, each after its inputs: not every exporter sorts them."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    sources = [[producers[name] for name in _reads(node) if name in producers] for node in nodes]
    needed, pending = set(), [producers[each.name] for each in graph.output if each.name in producers]
    while pending:
        if (index := pending.pop()) not in needed:
            needed.add(index)
            pending += sources[index]
    order: dict[int, None] = {}
    entered, pending = set(), sorted(needed, reverse=True)
    while pending:
        if pending[-1] in entered:
            order[pending.pop()] = None
        else:
            entered.add(pending[-1])
            pending += [index for index in sources[pending[-1]] if index not in entered]
    return [nodes[index] for index in order]


def _typed(results: list[Value], inputs: Sequence[Value | None], moves: bool, operator: str) -> list[Value]:
    """Follow integers through the operators that only move them, and refuse to compute on them."""
    kinds = {x.integers for x in inputs if isinstance(x, Activation)}
    if kinds <= {None} or operator in _ACCEPT_INTEGERS:
        return results
    has_constant_data = operator == "Concat" and not all(isinstance(x, Activation) for x in inputs)
    if not (moves or operator in ("Clip", "MaxPool")) or len(kinds) > 1 or has_constant_data:
        raise InputError("it computes on integers, which is not supported. Export in float or QDQ form")
    (integers,) = kinds
    return [replace(y, integers=integers) if isinstance(y, Activation) else y for y in results]


def _label(node: onnx.NodeProto) -> str:
    """PyTorch's name for a layer with weights, or else the telling end of the node's name."""
    for name in node.input[1:2]:
        if node.op_type in ("Conv", "ConvTranspose", "Gemm") and (
            match := re.fullmatch(r"(.{1,48})\.weight", name)
        ):
            return match[1]
    name = node.name.split(";")[0].strip("/").removeprefix("node_")
    while len(name) > 40 and "/" in name:
        name = name.partition("/")[2]
    return name[-48:]
