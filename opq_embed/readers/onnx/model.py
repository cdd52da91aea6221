"""Read an ONNX model: its ports, types, quantization and control flow."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import opq_embed.readers.onnx.fused
import opq_embed.readers.onnx.indexing
import opq_embed.readers.onnx.layers
import opq_embed.readers.onnx.moves
import opq_embed.readers.onnx.trees  # noqa: F401  (they fill OPERATORS)
from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph
from opq_embed.readers import cutting, layers, moves
from opq_embed.readers.branches import branch
from opq_embed.readers.constants import QUANTIZED, Constant, activation_encoding
from opq_embed.readers.loops import Loop
from opq_embed.readers.onnx import classical, dynamic, qlinear
from opq_embed.readers.onnx import file as onnx_file
from opq_embed.readers.onnx.folding import FOLDED, fold
from opq_embed.readers.onnx.formulas import GIVE_TRUTHS, is_byte_table
from opq_embed.readers.onnx.types import INDEX, OPERATORS, is_whole, quantization
from opq_embed.readers.ports import Choices, Port, fixed_inputs, fixed_shapes, scalar
from opq_embed.readers.translation import (
    MALFORMED,
    Lost,
    Operator,
    Reported,
    SourceNode,
    Translation,
    at_run_time,
    is_lost,
)
from opq_embed.readers.values import Activation, Value

Scope = MutableMapping[str, Any]  # a value, a sequence as a tuple of them, `Dynamic` or `Lost`

_STANDARD = ("", "ai.onnx")
_DOMAINS = {
    **dict.fromkeys(("ArrayFeatureExtractor", "Scaler", "ZipMap", *classical.NAMES), ("ai.onnx.ml",)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (*_STANDARD, "com.microsoft")),  # its 16-bit form
}
_ACCEPT_INTEGERS = {
    "ArgMax",
    "ArgMin",
    "ArrayFeatureExtractor",
    "Cast",
    "CastLike",
    "DequantizeLinear",
    "Scaler",
    "Shape",
    "Size",
    *classical.NAMES,
    *qlinear.NAMES,
}
# They give whole numbers if this input holds them, and the same values as they would for floats.
_KEEP_WHOLE = dict.fromkeys(("Abs", "Add", "Clip", "Concat", "CumSum", "Div", "Gather", "Max", "Min"), 0)
_KEEP_WHOLE |= dict.fromkeys(("Mul", "Neg", "Pad", "ReduceMax", "ReduceMin", "ReduceSum", "Sign", "Sub"), 0)
_KEEP_WHOLE |= {"Attention": 0, "GatherElements": 0, "GatherND": 0, "Mod": 0, "OneHot": 2, "Where": 1}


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
        self.passed_over: set[str] = set()  # the places of nodes

    def read(self, choices: Choices) -> Graph:
        graph = self.model.graph
        names = [each.name for each in (*graph.input, *graph.output, *graph.initializer)]
        names += [
            text for node in graph.node for text in (node.name, node.op_type, *node.input, *node.output)
        ]
        if not all(isinstance(name, str) for name in names):  # protobuf gives bytes for bad UTF-8
            raise InputError("the model's names are corrupt. Export or download it again.")
        scope = self.initializers(graph)
        if choices.cut_at:
            computed = (y for node in graph.node for y in node.output if y)
            cutting.check_names(choices.cut_at, {*scope, *(x.name for x in graph.input), *computed})
            del graph.output[:]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in choices.cut_at)
        inputs = [each for each in graph.input if each.name not in scope]
        ports = [_port(each) for each in inputs]
        shapes = fixed_shapes(ports, choices.dimensions)
        self.shapes = dict(zip([port.name for port in ports], shapes, strict=True))
        fixed = fixed_inputs(ports, shapes, choices.constants)
        for each, shape in zip(inputs, shapes, strict=True):
            make = partial(self.input, each, scope, fixed.get(each.name))
            scope[each.name] = self.translation.input(each.name, shape, make)
            if math.prod(shape) == 1 and each.name not in fixed:
                self.translation.scalar_inputs.append(each.name)
        output_names = [self.network.builder.tensor_names.claim(each.name) for each in graph.output]
        outputs = self.run(graph, scope)
        self.translation.frontier.end_at(each.name for each in graph.output)
        self.translation.check()
        if graph.node and all(node.op_type.endswith("uantizeLinear") for node in graph.node):
            raise InputError(
                f"its {graph.node[0].op_type} leads to no layer, so there is nothing to compile."
            )
        return self.translation.finish(dict(zip(output_names, outputs, strict=True)))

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
        type = onnx_file.element_type(port.type.tensor_type.elem_type)
        if fixed is not None:
            return scalar(fixed, type, shape)
        if onnx_file.is_float(type):
            return self.network.activation(builder.input(port.name, shape))
        if type.name in ("bool", "int32", "int64"):
            x = self.network.activation(builder.input(port.name, shape, is_whole=True))
            return replace(x, integers=INDEX)
        if type.name not in ("int8", "uint8", "int16", "uint16"):
            raise InputError(f"its type is {type.name}, but must be float, bool or a usual integer")
        # Like a TFLite model's, a quantized input stands for the real values that it is turned into.
        encoding = activation_encoding(type, np.ones(1), np.zeros(1))
        for parameters in self.dequantizations(port.name, scope)[:1]:
            encoding = quantization(type, *parameters)
        x = self.network.activation(builder.input(port.name, shape, encoding.storable, encoding))
        return replace(x, integers=(type, encoding))

    def dequantizations(self, name: str, scope: Scope) -> list[list[Constant]]:
        """The scale and zero point of each DequantizeLinear that a tensor reaches by being moved."""
        reached, found = {name}, []
        for node in self.model.graph.node:
            if node.input and node.input[0] in reached:
                parameters = [x for each in node.input[1:] if isinstance(x := scope.get(each), np.ndarray)]
                if node.op_type == "DequantizeLinear" and len(parameters) == len(node.input) - 1:
                    found.append(parameters)
                elif node.op_type.startswith(("QLinear", "QGemm")) and all(node.input[1:3]):
                    found.append(parameters[:2])
                elif node.op_type in OPERATORS and OPERATORS[node.op_type].moves:
                    reached.update(node.output)
        return found

    def run(self, graph: onnx.GraphProto, scope: Scope, within: str = "") -> list[Any]:
        for index, node in _needed_nodes(graph):
            is_standard = node.domain in _DOMAINS.get(node.op_type, _STANDARD)
            operator = node.op_type if is_standard else f"{node.domain}.{node.op_type}"
            name = node.name or next(filter(None, node.output), "")
            source = SourceNode(name, operator, {}, len(node.output), self.opset, f"{within}{index}")
            is_read = self.translation.attempt(source, partial(self.step, node, source, scope))
            if not is_read:
                self.pass_over(node, source, scope)
            if not within:
                reads = [name for name in _reads(node) if not isinstance(scope.get(name), np.ndarray)]
                self.translation.frontier.follow(operator, reads, node.output, not is_read)
        if missing := [each.name for each in graph.output if each.name not in scope]:
            raise InputError(f"output {missing[0]!r} is never computed. Export the model again.")
        return [scope[each.name] for each in graph.output]

    def pass_over(self, node: onnx.NodeProto, source: SourceNode, scope: Scope) -> None:
        """Look into a node that was not translated, and past it, for further obstacles."""
        is_static = source.operator in ("Shape", "Size") or not any(
            at_run_time(x) or isinstance(x, tuple | dynamic.Dynamic) for x in map(scope.get, _reads(node))
        )
        for name in node.output:
            scope[name] = Lost.CONSTANT if is_static else self.translation.stand_in(self.inferred_shape(name))
        if source.place not in self.passed_over:
            self.passed_over.add(source.place)
            given = [x if at_run_time(x) else Lost.CONSTANT for x in map(scope.get, node.input)]
            for graph in onnx_file.subgraphs(node):
                local = {
                    port.name: x
                    for port, x in zip(
                        graph.input, itertools.chain(given, itertools.repeat(Lost.CONSTANT)), strict=False
                    )
                }
                with contextlib.suppress(*MALFORMED):
                    self.run(graph, ChainMap(local, self.initializers(graph), scope), f"{source.place}.")

    def step(self, node: onnx.NodeProto, source: SourceNode, scope: Scope) -> None:
        if missing := [name for name in node.input if name and name not in scope]:
            raise InputError(f"its input {missing[0]!r} is not computed before it")
        inputs = [scope[name] if name else None for name in node.input]
        is_static = all(x is None or x is Lost.CONSTANT or isinstance(x, np.ndarray) for x in inputs)
        known = None if source.operator in FOLDED and is_static else OPERATORS.get(source.operator)
        if known:
            source = replace(source, attributes=onnx_file.attributes(node))
            known.check(source, inputs)
        elif source.operator not in FOLDED:
            raise InputError("the operator is not supported")
        elif not is_static:
            raise InputError("the operator is supported only on constants and shapes")
        if is_lost(inputs):
            return self.pass_over(node, source, scope)
        if known:
            self.network.begin(_label(node) or self.translation.numbered(known.label), known.moves)
            results = self.translate(known, node, source, inputs, scope)
        else:
            results = self.fold(node, inputs)
        made = {name: y for name, y in zip(node.output, results, strict=False) if y is not None}
        if extra := [name for name in node.output if name not in made and name in self.read_names]:
            raise InputError(f"its output {extra[0]!r} is not supported")
        self.translation.count_constants(results, inputs)
        scope.update(made)

    def fold(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        has_codes = node.op_type == "Cast" and inputs[0].dtype == QUANTIZED
        if has_codes and onnx_file.is_float(onnx_file.element_type(onnx_file.attributes(node)["to"])):
            return inputs
        return fold(node, {name: x for name, x in zip(node.input, inputs, strict=True) if name}, self.opset)

    def translate(
        self, known: Operator, node: onnx.NodeProto, source: SourceNode, inputs: list[Any], scope: Scope
    ) -> list[Any]:
        if source.operator == "If":

            def side(truth: bool) -> list[Any]:
                graph = source.attributes["then_branch" if truth else "else_branch"]
                return self.run(graph, ChainMap(self.initializers(graph), scope), f"{source.place}.")

            return branch(inputs[0], side)
        if source.operator == "Loop":
            return self.loop(node, inputs, scope, f"{source.place}.")
        if any(isinstance(x, dynamic.Dynamic) for x in inputs):
            return dynamic.follow(known, source, inputs)
        return _typed(known(source, inputs), inputs, known.moves, source.operator)

    def loop(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope, within: str) -> list[Value]:
        """Carries the step, the condition, the loop's own values, its scan outputs, and what it captures."""
        (body,), (count, condition, *own) = onnx_file.subgraphs(node), inputs
        scans, constants = len(body.output) - 1 - len(own), self.initializers(body)
        captured = {
            name: x
            for name in _reads(node)[len(inputs) :]
            if isinstance(x := scope.get(name), Activation | tuple)
        }
        names, first_scan = [each.name for each in body.input], 2 + len(own)

        def step(carried: list[Any]) -> list[Any]:
            stacks, outer = carried[first_scan:][:scans], carried[first_scan + scans :]
            local = dict(zip([*names, *captured], carried[:first_scan] + outer, strict=True))
            results: list[Any] = self.run(body, ChainMap(local, constants, scope), within)
            if is_lost(results):
                raise Reported
            rows = [moves.unsqueeze(y, 0) for y in results[first_scan - 1 :]]
            stacks = [moves.concatenate(both, 0) for both in zip(stacks, rows, strict=True)]
            return [np.asarray(carried[0] + 1), *results[: first_scan - 1], *stacks, *outer]

        def continues(carried: list[Any]) -> Any:
            if count is not None and carried[0] >= count:
                return np.array(False)
            return np.array(True) if condition is None else carried[1]

        start = [np.array(0, np.int64), np.array(True) if condition is None else condition, *own]
        start += [*[np.zeros(0, np.float32)] * scans, *captured.values()]
        booleans = [
            first_scan + scans + index
            for index, name in enumerate(captured)
            if name in self.types and self.types[name].elem_type == onnx.TensorProto.BOOL
        ]
        return self.translation.loop(Loop(continues, step, booleans), start)[2 : first_scan + scans]

    @cached_property
    def read_names(self) -> set[str]:
        graph = self.model.graph
        return {*(each.name for each in graph.output), *(x for node in graph.node for x in _reads(node))} - {
            ""
        }

    def inferred_shape(self, name: str) -> list[int] | None:
        """Of a float tensor, to carry on with after a refusal."""
        type = self.types.get(name)
        is_known = type and type.elem_type == onnx.TensorProto.FLOAT and type.HasField("shape")
        return [axis.dim_value for axis in type.shape.dim] if type and is_known else None

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto.Tensor]:
        """By ONNX's own inference."""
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
        return {each.name: each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output)}


def _port(port: onnx.ValueInfoProto) -> Port:
    type = port.type.tensor_type
    if not type.HasField("shape"):
        raise InputError(
            f"input {port.name!r} is not a tensor with a known number of axes. Export it with a shape."
        )
    return Port(
        port.name,
        [
            axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else _axis_name(axis)
            for axis in type.shape.dim
        ],
    )


def _axis_name(axis: onnx.TensorShapeProto.Dimension) -> str:
    """Some exporters call every dynamic axis "?" or "None", which does not make them equal."""
    return "" if axis.dim_param in ("?", "-1", "None") else str(axis.dim_param)


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = onnx_file.subgraphs(node)
    outputs = [output.name for graph in inner for output in graph.output]
    return [*node.input, *outputs, *(name for graph in inner for each in graph.node for name in _reads(each))]


def _needed_nodes(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    """Those that the outputs depend on, numbered, each after its inputs: not every exporter sorts them."""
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
    return [(index, nodes[index]) for index in order]


def _typed(results: list[Value], inputs: Sequence[Value | None], moves: bool, operator: str) -> list[Value]:
    """Follow integers through the operators that move them or keep them whole, and refuse the others."""
    kinds = {x.integers for x in inputs if isinstance(x, Activation)}
    if operator == "Gather" and is_byte_table(inputs[0]):
        return results
    if kinds <= {None, INDEX} and (operator in GIVE_TRUTHS or operator in _KEEP_WHOLE):
        gives_whole = operator in GIVE_TRUTHS or is_whole(inputs[_KEEP_WHOLE[operator]])
        kind = INDEX if gives_whole else None
        if gives_whole and operator in ("CumSum", "ReduceSum"):  # fixed point only comes close
            results = [layers.unary(y, "round") if isinstance(y, Activation) else y for y in results]
        return [replace(y, integers=kind) if isinstance(y, Activation) else y for y in results]
    if operator.startswith("Gather") and isinstance(inputs[1], Activation):
        if inputs[1].integers != INDEX:
            raise InputError("its indices are not int32 or int64")
        kinds -= {INDEX}
    if kinds <= {None} or operator in _ACCEPT_INTEGERS:
        return results
    has_constant_data = operator == "Concat" and not all(isinstance(x, Activation) for x in inputs)
    if not (moves or operator in ("Clip", "MaxPool", "Pad")) or len(kinds) > 1 or has_constant_data:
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
