"""A model's program as C."""

import re
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opq_embed.emit.c_text import LINE_WIDTH, identifier, literal, render, runtime_header, runtime_source
from opq_embed.ir.program import Call, Constant, Fields, Function, Implied, Place, Program

_UNBROKEN_SPACE = "\0"


@dataclass(frozen=True)
class Instance:
    """A runtime function as a model calls it: through a wrapper, if it is inlined or has a variant."""

    function: Function
    name: str
    parameters: list[str]
    arguments: list[str]

    @property
    def is_wrapped(self) -> bool:
        return self.name != self.function.name


@dataclass(frozen=True)
class Step:
    name: str
    layer: str
    type: str
    initializer: str
    function: str


class NamedArray(NamedTuple):
    """A constant of the weights header."""

    symbol: str
    layer: str  # the first that uses it
    values: np.ndarray


def instantiate(function: Function) -> Instance:
    """Read the function's prototype, so that its parameters are written down once."""
    pattern = rf"^(OPQ_INLINE|OPQ_FUNCTION) void\s+{function.name}\(([^)]*)\)"
    prototype = re.search(pattern, runtime_header(function.header), re.MULTILINE)
    if prototype is None:
        raise LookupError(f"{function.header} does not define {function.name}")
    declared = [" ".join(parameter.split()) for parameter in prototype[2].split(",")]
    names = [re.findall(r"\w+", parameter)[-1] for parameter in declared]
    free = len(declared) - len(function.variant)
    fixed = [f"/* {name} */ {int(value)}" for name, value in zip(names[free:], function.variant, strict=True)]
    suffix = "_".join(str(int(value)).replace("-", "m") for value in function.variant) or "shared"
    name = f"{function.name}_{suffix}" if prototype[1] == "OPQ_INLINE" or fixed else function.name
    return Instance(function, name, declared[:free], names[:free] + fixed)


class ModelPrinter:
    """Names a program's constants and functions as it prints its steps."""

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self.constants: dict[tuple[str, bytes], NamedArray] = {}
        self.instances: dict[Function, Instance] = {}
        self.names: set[str] = set()
        self.steps = [self.step(call, f"step{index}") for index, call in enumerate(program.calls)]
        self.resets = [self.step(call, f"reset{index}") for index, call in enumerate(program.reset_calls)]
        self.arrays = list(self.constants.values())

    def step(self, call: Call, label: str) -> Step:
        kernel, self.layer = self.instance(call.kernel), call.layer
        name = f"{self.name}_{label}_{identifier(call.layer)[-32:].strip('_').lower()}"
        members = self.members(call.fields, name)
        lines = textwrap.fill(
            members, LINE_WIDTH, initial_indent="    ", subsequent_indent="    ", break_long_words=False
        )
        struct = re.findall(r"\w+_t\b", kernel.parameters[0])[0]
        return Step(name, call.layer, struct, lines.replace(_UNBROKEN_SPACE, " "), kernel.name)

    def instance(self, function: Function) -> Instance:
        if function not in self.instances:
            self.instances[function] = instantiate(function)
        return self.instances[function]

    def members(self, fields: Fields, step: str) -> str:
        return ", ".join(
            f".{key}{_UNBROKEN_SPACE}={_UNBROKEN_SPACE}{self.value(value, step)}"
            for key, value in fields.items()
            if not isinstance(value, Implied)
        )

    def value(self, value: Any, step: str) -> str:
        match value:
            case None:
                return "NULL"
            case Place():
                return str(self.program.address(value))
            case Function():
                return self.instance(value).name
            case Constant():
                return self.constant(value, step)
            case dict():
                return "{" + self.members(value, step) + "}"
            case list() | tuple():
                return "{" + ", ".join(self.value(item, step) for item in value) + "}"
        return literal(value)

    def constant(self, constant: Constant, step: str) -> str:
        content = constant.values.dtype.name, constant.values.tobytes()
        if content not in self.constants:
            name = f"{step}_{constant.role}"
            name += str(len(self.names)) if name in self.names else ""
            self.names.add(name)
            self.constants[content] = NamedArray(name, self.layer, constant.values)
        return self.constants[content].symbol

    def files(self, helpers: str = "") -> dict[str, str]:
        """The text of each file of the library, by file name. `helpers` is C that ends the header."""
        program = self.program
        context = {
            "program": program,
            "helpers": helpers,
            "ports": [("input", index, port) for index, port in enumerate(program.inputs)]
            + [("output", index, port) for index, port in enumerate(program.outputs)],
            "steps": self.steps,
            "resets": self.resets,
            "constants": self.arrays,
            "wrappers": [instance for instance in self.instances.values() if instance.is_wrapped],
            "runtime": runtime_source(["core/base.h", *(function.header for function in self.instances)]),
        }
        endings = (".h", ".c", "_weights.h", "_kernels.h")
        return render(self.name, {self.name + end: f"model/model{end}" for end in endings}, context)


def render_model(program: Program, name: str) -> dict[str, str]:
    return ModelPrinter(program, name).files()
