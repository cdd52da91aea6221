"""Read a TFLite model: its tensors, variables and control flow."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import opq_embed.readers.tflite.indexing
import opq_embed.readers.tflite.lists
import opq_embed.readers.tflite.moves
import opq_embed.readers.tflite.sound  # noqa: F401  (they fill OPERATORS)
from opq_embed.errors import InputError
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Limits
from opq_embed.readers import cutting, formulas, layers
from opq_embed.readers.branches import branch
from opq_embed.readers.constants import activation_encoding, finite, real
from opq_embed.readers.loops import Loop
from opq_embed.readers.moves import expand
from opq_embed.readers.ports import Choices, fixed_inputs, fixed_shapes, scalar
from opq_embed.readers.tflite.dilations import with_dilations
from opq_embed.readers.tflite.file import File, FileOperator, FileTensor, Subgraph, parse
from opq_embed.readers.tflite.formulas import Complex
from opq_embed.readers.tflite.layers import INPUTS_OF_BIAS, OPERATORS
from opq_embed.readers.tflite.recurrent import STATE_INPUTS
from opq_embed.readers.translation import (
    MALFORMED,
    Lost,
    Operator,
    SourceNode,
    Translation,
    at_run_time,
    is_lost,
)
from opq_embed.readers.values import Activation, Value, reshape

Values = dict[int, Any]  # by tensor: a value, a variable's name, or `Lost` after a refusal
# On whole numbers, they give the same values as on floats.
_KEEP_WHOLE = {"ABS", "ADD", "CUMSUM", "MAXIMUM", "MINIMUM", "MUL", "NEG", "ONE_HOT", "REDUCE_MAX"}
_KEEP_WHOLE |= {"REDUCE_MIN", "SELECT", "SELECT_V2", "SIGN", "SUB", "SUM"}
_KEEP_WHOLE |= {"BUCKETIZE", "DIV", "FLOOR_DIV", "FLOOR_MOD"}
_NEVER_HYBRID = {"CAST", "DEQUANTIZE", "IF", "STABLEHLO_COMPOSITE", "WHILE"}
# What makes their results whole, where a type says that they are.
_ROUNDINGS = {"DIV": "truncate", **dict.fromkeys(("BUCKETIZE", "CUMSUM", "SUM"), "round")}


def read(path: Path, choices: Choices) -> Graph:
    file = parse(path.read_bytes())
    return _Reader(replace(file, subgraphs=[*map(with_dilations, file.subgraphs)]), choices).read()


def _handles(subgraph: Subgraph) -> list[str]:
    """What to call each tensor on a command line. Converters give many a long name, or the same one."""
    counts = Counter(tensor.name for tensor in subgraph.tensors)
    return [
        each.name
        if counts[each.name] == 1 and re.fullmatch(r"[\w/:.]{1,60}", each.name)
        else f"tensor{index}"
        for index, each in enumerate(subgraph.tensors)
    ]


def _cut(subgraph: Subgraph, names: Sequence[str]) -> Subgraph:
    places = {tensor.name: index for index, tensor in enumerate(subgraph.tensors)}
    places |= {name: index for index, name in enumerate(_handles(subgraph))}
    cutting.check_names(names, places)
    outputs = [places[name] for name in names]
    needed, kept = set(outputs), []
    for operator in reversed(subgraph.operators):
        if not operator.outputs or needed.intersection(operator.outputs):  # one with none sets a variable
            needed.update(operator.inputs)
            kept.append(operator)
    return replace(subgraph, operators=kept[::-1], outputs=outputs)


def _storage(encoding: Encoding | None) -> tuple[Limits, Encoding | None]:
    return encoding.storable if encoding else UNLIMITED, encoding


def _cast(x: Value, source: FileTensor, result: FileTensor) -> Value:
    if "float" not in source.type and not source.is_plain_integer:
        raise InputError("it casts the stored integers of a quantized tensor, which is not supported")
    if isinstance(x, np.ndarray):
        return real(x).astype(result.dtype)
    if result.type == "bool":
        return formulas.compare("not_equal", x, 0)
    if result.type in ("int32", "int64"):
        return x if source.is_plain_integer else layers.unary(x, "truncate")
    if result.type in ("int8", "uint8", "int16") and result.is_plain_integer:
        whole = activation_encoding(result.dtype, np.ones(1), np.zeros(1))
        return layers.quantized(x if source.is_plain_integer else layers.unary(x, "truncate"), whole)
    if "float" not in result.type:
        raise InputError(f"a cast to {result.type} is not supported")
    return x


def _stored(y: Activation, tensor: FileTensor, operator: str) -> Value:
    if operator == "QUANTIZE" and tensor.type == "int32":  # it holds any input
        return y
    if tensor.type in ("int2", "int4", "uint4") and tensor.scales.size == tensor.zeros.size == 1:
        # With so few steps, the rounding is part of what the model means.
        scale, zero, count = tensor.scales.item(), tensor.zeros.item(), 1 << int(tensor.type[-1])
        low = (0 if tensor.type[0] == "u" else -count // 2) - zero
        steps = layers.clamp(layers.binary("multiply", y, 1 / scale), low, low + count - 1)
        return layers.binary("multiply", layers.unary(steps, "round"), scale)
    return layers.quantized(y, encoding) if (encoding := tensor.encoding) else y


def _check_computed_types(operator: str, results: Sequence[Value], outputs: Sequence[FileTensor]) -> None:
    for y, tensor in zip(results, outputs, strict=False):
        is_exact = tensor.type == "bool" or (tensor.type in ("int32", "int64") and operator in _KEEP_WHOLE)
        if isinstance(y, Activation) and "float" not in tensor.type and not (tensor.scales.size or is_exact):
            raise InputError(f"it computes in {tensor.type} with no scale, which is not supported")


def _translated(known: Operator, node: SourceNode, inputs: list[Any]) -> list[Any]:
    if not any(isinstance(x, Complex) for x in inputs) or node.operator in ("COMPLEX_ABS", "REAL", "IMAG"):
        return known(node, inputs)
    if not known.moves and node.operator != "SHAPE":
        raise InputError("it computes on complex numbers, which is not supported")
    parts = [known(node, [x[index] if isinstance(x, Complex) else x for x in inputs]) for index in (0, 1)]
    return [Complex(*both) for both in zip(*parts, strict=True)] if known.moves else parts[0]


def _is_hybrid(operator: FileOperator, subgraph: Subgraph) -> bool:
    """Whether it computes floats straight from any integer weights, which are then symmetric."""
    is_float = any(subgraph.tensors[index].type == "float32" for index in operator.outputs)
    return is_float and operator.node.operator not in _NEVER_HYBRID


def _spans_window(operator: FileOperator, subgraph: Subgraph, values: Values) -> bool:
    """Whether it is a fused recurrent layer that takes several steps in one run."""
    if "time_major" not in operator.node.attributes:
        return False
    x = values.get(operator.inputs[0])
    shape = x.shape if isinstance(x, Value) else subgraph.tensors[operator.inputs[0]].shape
    return shape[0 if operator.node.attributes["time_major"] else 1] > 1


def _with_cell_range(node: SourceNode, subgraph: Subgraph, operator: FileOperator) -> SourceNode:
    """A quantized LSTM's cell also saturates."""
    if "cell_clip" not in node.attributes or node.operator not in STATE_INPUTS:
        return node
    encoding = subgraph.tensors[operator.inputs[STATE_INPUTS[node.operator][-1]]].encoding
    limits = [node.attributes["cell_clip"], encoding.storable[1] if encoding else 0]
    least = min((limit for limit in limits if limit > 0), default=0.0)
    return replace(node, attributes=node.attributes | {"cell_clip": least})


class _Reader:
    def __init__(self, file: File, choices: Choices) -> None:
        self.file, self.choices = file, choices
        self.translation = Translation()
        self.network = self.translation.network
        self.variables: dict[str, Value] = {}  # what each holds at this point of the run
        self.initial: dict[str, Value] = {}
        self.states: dict[str, str] = {}  # the tensor that brings each variable from the last run
        self.running: list[int] = []  # subgraphs
        self.passed_over: set[int] = set()
        self.handles: list[str] = []  # of the main subgraph's tensors

    def read(self) -> Graph:
        signature = self.file.signature(self.choices.signature)
        main, builder = self.file.subgraphs[signature.subgraph], self.network.builder
        self.handles = _handles(main)
        if self.choices.cut_at:
            main = self.file.subgraphs[signature.subgraph] = _cut(main, self.choices.cut_at)
        names = {index: main.tensors[index].name or f"tensor{index}" for index in main.inputs + main.outputs}
        ports = [
            replace(main.tensors[index].port, name=names[index], alias=signature.input_names.get(index, ""))
            for index in main.inputs
        ]
        shapes = fixed_shapes(ports, self.choices.dimensions)
        fixed = fixed_inputs(ports, shapes, self.choices.constants)
        inputs = [
            self.translation.input(
                port.name,
                shape,
                partial(self.input, main.tensors[index], port.name, shape, fixed.get(port.name)),
            )
            for index, port, shape in zip(main.inputs, ports, shapes, strict=True)
        ]
        self.translation.scalar_inputs = [
            port.alias or port.name
            for port, shape in zip(ports, shapes, strict=True)
            if math.prod(shape) == 1 and port.name not in fixed
        ]
        output_names = [
            builder.tensor_names.claim(signature.output_names.get(index) or names[index])
            for index in main.outputs
        ]
        try:
            outputs = self.run(signature.subgraph, inputs)
        except InputError:
            raise
        except MALFORMED:
            raise InputError("the model's outputs are corrupt. Convert or download it again.") from None
        self.translation.frontier.end_at(self.handles[index] for index in main.outputs)
        self.translation.check()
        for variable, state in self.states.items():
            builder.assign(state, self.translation.copy(self.variables[variable], f"{state}.next"))
        return self.translation.finish(dict(zip(output_names, outputs, strict=True)))

    def input(self, tensor: FileTensor, name: str, shape: Sequence[int], fixed: float | None) -> Value:
        tensor.check()
        encoding = tensor.encoding
        if fixed is not None:
            return tensor.holding(scalar(fixed, np.dtype("float32") if encoding else tensor.dtype, shape))
        if encoding is None and "float" not in tensor.type and tensor.type not in ("bool", "int32", "int64"):
            if tensor.type not in ("int8", "uint8", "int16"):
                raise InputError(f"its type is {tensor.type}, but must be float, bool or a usual integer")
            encoding = activation_encoding(tensor.dtype, np.ones(1), np.zeros(1))
        is_whole = encoding is None and "float" not in tensor.type
        return self.network.activation(
            self.network.builder.input(name, shape, *_storage(encoding), is_whole=is_whole)
        )

    def run(self, index: int, inputs: Sequence[Any]) -> list[Any]:
        if index in self.running or len(self.running) > 8 or not 0 <= index < len(self.file.subgraphs):
            raise InputError(f"subgraph {index} is missing or calls itself")
        subgraph = self.file.subgraphs[index]
        values: Values = dict(zip(subgraph.inputs, inputs, strict=True))
        self.running.append(index)
        try:
            for operator in subgraph.operators:
                step = partial(self.step, subgraph, operator, values)
                if not (is_read := self.translation.attempt(operator.node, step)):
                    self.pass_over(subgraph, operator, values)
                if len(self.running) == 1:
                    self.follow(operator, values, is_read)
        finally:
            self.running.pop()
        return [self.value(subgraph, output, values) for output in subgraph.outputs]

    def follow(self, operator: FileOperator, values: Values, is_read: bool) -> None:
        frontier, given = self.translation.frontier, [index for index in operator.inputs if index >= 0]
        if operator.node.operator == "custom 'TFLite_Detection_PostProcess'":
            for anchors in given[2:]:
                frontier.offer(self.handles[anchors])
        else:
            given = [index for index in given if not isinstance(values.get(index), np.ndarray)]
        reads, writes = ([self.handles[index] for index in each] for each in (given, operator.outputs))
        frontier.follow(operator.node.operator, reads, writes, not is_read)

    def pass_over(self, subgraph: Subgraph, operator: FileOperator, values: Values) -> None:
        """Look into a node that was not translated, and past it, for further obstacles."""
        given = [values.get(index) for index in operator.inputs]
        varies = operator.node.operator != "SHAPE" and any(
            at_run_time(x) or isinstance(x, str) for x in given
        )
        for index in operator.outputs:
            tensor = subgraph.tensors[index]
            is_stale = bool(self.choices.dimensions) and -1 in tensor.signature
            is_shaped = tensor.shape and tensor.type != "variant" and not is_stale
            stand_in = partial(self.translation.stand_in, tensor.shape if is_shaped else None)
            values[index] = stand_in() if varies else Lost.CONSTANT
        for name, index in operator.node.attributes.items():
            if name.endswith("subgraph_index") and 0 <= index < len(self.file.subgraphs):
                count = len(self.file.subgraphs[index].inputs)
                lost = [x if at_run_time(x) else Lost.CONSTANT for x in given[len(given) - count :]]
                if index not in self.passed_over and len(lost) == count:
                    self.passed_over.add(index)
                    with contextlib.suppress(*MALFORMED):
                        self.run(index, lost)

    def value(self, subgraph: Subgraph, index: int, values: Values) -> Any:
        tensor = subgraph.tensors[index]
        if tensor.is_variable:
            return self.read_variable(f"{tensor.name}#{index}", tensor)
        if index not in values:
            if not tensor.data.size and 0 not in tensor.shape:
                raise InputError(f"tensor '{tensor.name}' is used, but has no data and is never computed")
            values[index] = tensor.constant()
            self.translation.count_constants([values[index]])
        return values[index]

    def step(self, subgraph: Subgraph, operator: FileOperator, values: Values) -> None:
        node = operator.node
        known = OPERATORS.get(node.operator)
        if known is None:
            raise InputError("the operator is not supported")
        outputs = [subgraph.tensors[index] for index in operator.outputs]
        for tensor in outputs:
            tensor.check()
        inputs = [self.operand(subgraph, operator, index, values) for index in operator.inputs]
        known.check(node, inputs)
        if is_lost(inputs):
            return self.pass_over(subgraph, operator, values)
        if node.operator in INPUTS_OF_BIAS:
            self.scale_bias(subgraph, operator, inputs)
        self.network.begin(self.translation.numbered(known.label), known.moves)
        results = self.control(operator, inputs, outputs)
        if results is None:
            results = _translated(known, _with_cell_range(node, subgraph, operator), inputs)
            if node.operator == "CAST":
                results = [_cast(results[0], subgraph.tensors[operator.inputs[0]], outputs[0])]
            elif not known.moves and not node.operator.startswith("ARG_"):
                _check_computed_types(node.operator, results, outputs)
                if (rounding := _ROUNDINGS.get(node.operator)) and outputs[0].is_plain_integer:
                    results = [layers.unary(y, rounding) if isinstance(y, Activation) else y for y in results]
        for position in reversed(STATE_INPUTS.get(node.operator, ())):
            index, state = operator.inputs[position], results.pop()
            if isinstance(inputs[position], Activation):
                self.write_variable(f"{subgraph.tensors[index].name}#{index}", state)
        self.translation.count_constants(results, inputs)
        for index, tensor, y in zip(operator.outputs, outputs, results, strict=True):
            if isinstance(y, Activation):
                y = _stored(y, tensor, node.operator)
            values[index] = tensor.holding(y) if isinstance(y, np.ndarray) and not known.moves else y

    def operand(self, subgraph: Subgraph, operator: FileOperator, index: int, values: Values) -> Any:
        if index < 0:
            return None
        tensor = subgraph.tensors[index]
        if tensor.is_variable and not self.choices.stream and _spans_window(operator, subgraph, values):
            return expand(np.zeros((), np.float32), tensor.shape)
        if tensor.data.size and tensor.scales.size and _is_hybrid(operator, subgraph):
            if tensor.zeros.any():
                raise InputError(f"its input is float, but its weights '{tensor.name}' have a zero point")
            if tensor.type == "uint8":  # TensorFlow 1's name for these signed bytes
                return replace(tensor, type="int8").constant()
        return self.value(subgraph, index, values)

    @staticmethod
    def scale_bias(subgraph: Subgraph, operator: FileOperator, inputs: list[Any]) -> None:
        """An integer bias is added to the products as it is, whatever scale the file declares for it."""
        positions = INPUTS_OF_BIAS[operator.node.operator]
        if len(inputs) > positions[-1] and inputs[positions[-1]] is not None:
            x, weights, bias = (subgraph.tensors[operator.inputs[position]] for position in positions)
            if "int" in bias.type:
                if x.scales.size != 1 or not weights.scales.size:
                    raise InputError("its bias is an integer, but its input or weights have no scale")
                scales = x.scales.astype(np.float64) * weights.scales
                inputs[positions[-1]] = replace(bias, scales=scales, zeros=np.zeros(0)).constant()

    def control(
        self, operator: FileOperator, inputs: list[Any], outputs: list[FileTensor]
    ) -> list[Any] | None:
        """The results of an operator that works on variables or subgraphs."""
        options = operator.node.attributes
        match operator.node.operator:
            case "VAR_HANDLE":
                return [b"/".join(filter(None, options.values())).decode(errors="replace") or outputs[0].name]
            case "READ_VARIABLE":
                return [self.read_variable(inputs[0], outputs[0])]
            case "ASSIGN_VARIABLE":
                self.write_variable(*inputs)
                return []
            case "CALL_ONCE":
                self.run(options["init_subgraph_index"], [])
                if any(isinstance(x, Activation) for x in self.variables.values()):
                    raise InputError("it must come first, and give the variables constants")
                self.initial, self.variables = self.initial | self.variables, {}
                return []
            case "IF":
                sides = {True: options["then_subgraph_index"], False: options["else_subgraph_index"]}
                before = dict(self.variables)
                results = branch(inputs[0], lambda truth: self.run(sides[truth], inputs[1:]))
                is_changed = any(x is not before.get(name) for name, x in self.variables.items())
                if is_changed and isinstance(inputs[0], Activation):
                    raise InputError("a branch that is chosen at run time assigns a variable. Use tf.where")
                return results
            case "STABLEHLO_COMPOSITE":
                return self.run(options["decomposition_subgraph_index"], inputs)
            case "WHILE":
                return self.loop(options["cond_subgraph_index"], options["body_subgraph_index"], inputs)
        return None

    def loop(self, condition: int, body: int, carried: list[Any]) -> list[Any]:
        subgraph = self.file.subgraphs[body]
        booleans = [
            place for place, index in enumerate(subgraph.inputs) if subgraph.tensors[index].type == "bool"
        ]
        loop = Loop(lambda values: self.run(condition, values)[0], partial(self.run, body), booleans)
        return self.translation.loop(loop, carried)

    def read_variable(self, variable: str, tensor: FileTensor) -> Value:
        if len(self.running) > 1:
            raise InputError("variables are not supported inside a loop")
        if variable not in self.variables:
            initial = self.initial.get(variable, expand(np.zeros((), np.float32), tensor.shape))
            assert isinstance(initial, np.ndarray)
            name = self.translation.numbered("state")
            self.states[variable] = self.network.builder.state(
                name, finite(initial), *_storage(tensor.encoding)
            )
            self.variables[variable] = self.network.activation(self.states[variable])
        return self.variables[variable]

    def write_variable(self, variable: str, x: Value) -> None:
        if not isinstance(variable, str) or not isinstance(x, Value):
            raise InputError("it does not assign a tensor to a variable")
        if isinstance(x, Activation) and len(self.running) > 1:
            raise InputError("variables are not supported inside a loop")
        if variable in self.states:
            state = self.network.builder.tensors[self.states[variable]]
            x = reshape(x, state.shape)
            x = layers.quantized(x, state.source_encoding) if state.source_encoding else x
        self.variables[variable] = x
