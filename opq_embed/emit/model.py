"""A model's program as C."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from opq_embed.backend.schedule.rows import SUPPLY
from opq_embed.emit.bands import Changes, Members, changes, condition
from opq_embed.emit.c_text import LINE_WIDTH, identifier, literal, render, runtime_header, runtime_source
from opq_embed.emit.conditions import ABSENT, without
from opq_embed.ir.program import Call, Constant, Fields, Function, Implied, Place, Program, Step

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
class PrintedStep:
    """A struct and its call. A step of a loop has several, if its bands differ in their kernel."""

    index: int  # of the program's step
    name: str
    layer: str
    title: str
    type: str
    initializer: str
    function: str
    takes_fill: bool
    condition: str  # on the band
    changes: Changes


class Origin(NamedTuple):
    """What a library was made from."""

    version: str
    sha256: str  # of the source
    options: str
    is_for_one_family: bool  # so that other cores' assembly can be left out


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
    words = [
        _word(name, int(value)) for name, value in zip(names[free:], function.variant, strict=True) if value
    ]
    suffix = "_".join(words) or ("plain" if fixed else "shared")
    name = f"{function.name}_{suffix}" if prototype[1] == "OPQ_INLINE" or fixed else function.name
    return Instance(function, name, declared[:free], names[:free] + fixed)


def _word(parameter: str, value: int) -> str:
    """For a variant's name, which leaves out the parameters that are zero."""
    if value == 1 and re.match(r"(is|has|in)_", parameter):
        return parameter.removeprefix("is_")
    return f"{parameter}{value}".replace("-", "m")


class ModelPrinter:
    """Names a program's constants and functions as it prints its steps."""

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self.constants: dict[tuple[str, bytes], NamedArray] = {}
        self.instances: dict[Function, Instance] = {SUPPLY: self._supply()} if program.takes_rows else {}
        self.names: set[str] = set()
        self._symbols: dict[Constant, str] = {}
        bands = {index: loop.bands for loop in program.loops for index in loop.steps}
        self.steps = [
            printed
            for index, step in enumerate(program.steps)
            for printed in self._printed(step, "step", index, bands.get(index, 1))
        ]
        resets = [Step((call,), "reset") for call in program.reset_calls]
        self.resets = [each for i, step in enumerate(resets) for each in self._printed(step, "reset", i, 1)]
        self.arrays = list(self.constants.values())

    def _supply(self) -> Instance:
        """The template defines it, as it has the model's own types."""
        return Instance(SUPPLY, SUPPLY.name, [f"const {SUPPLY.name}_t *step"], [])

    def _printed(self, step: Step, label: str, index: int, bands: int) -> Iterator[PrintedStep]:
        layer = step.calls[0].layer
        stem = f"{self.name}_{label}{index}_{identifier(layer)[-32:].strip('_').lower()}"
        leaves = {call: dict(_leaves(call.fields)) for call in step.calls}

        def form(numbered: tuple[int, Call]) -> tuple[Any, ...]:
            position, call = numbered
            return call.band - position, call.kernel, list(leaves[call])

        for number, (_, run) in enumerate(groupby(enumerate(step.calls), form)):
            calls = [call for _, call in run]
            kernel = self.instance(calls[0].kernel)
            by_band = {
                call.band: {path: self.value(value, stem, layer) for path, value in leaves[call].items()}
                for call in calls
            }
            varied = changes(
                by_band, {path for path, value in leaves[calls[0]].items() if isinstance(value, Place)}
            )
            yield PrintedStep(
                index=index,
                name=f"{stem}_{number + 1}" if number else stem,
                layer=layer,
                title=step.title,
                type=re.findall(r"\w+_t\b", kernel.parameters[0])[0],
                initializer=_initializer(calls[0].fields, varied.usual),
                function=kernel.name,
                takes_fill=kernel.function == SUPPLY,
                condition=condition(range(calls[0].band, calls[-1].band + 1), range(bands)),
                changes=varied,
            )

    def instance(self, function: Function) -> Instance:
        if function not in self.instances:
            self.instances[function] = instantiate(function)
        return self.instances[function]

    def value(self, value: Any, step: str, layer: str) -> int | str:
        match value:
            case None:
                return "NULL"
            case Place():
                return self.program.address(value)
            case Function():
                return self.instance(value).name
            case Constant():
                return self._symbols.get(value) or self._symbols.setdefault(
                    value, self._store(value, step, layer)
                )
        is_pattern = isinstance(value, int | np.integer) and value >= 2**31
        return f"0x{value:08X}u" if is_pattern else literal(value)

    def _store(self, constant: Constant, step: str, layer: str) -> str:
        content = constant.values.dtype.name, constant.values.tobytes()
        if content not in self.constants:
            name = f"{step}_{constant.role}"
            name += str(len(self.names)) if name in self.names else ""
            self.names.add(name)
            self.constants[content] = NamedArray(name, layer, constant.values)
        return self.constants[content].symbol

    def files(self, helpers: str = "", origin: Origin | None = None) -> dict[str, str]:
        """The text of each file of the library, by file name. `helpers` is C that ends the header."""
        program = self.program
        loops = {index: loop for loop in program.loops for index in loop.steps}
        headers = [function.header for function in self.instances]
        runtime = runtime_source(["core/base.h", *["schedule/words.h"] * bool(loops), *headers])
        if origin and origin.is_for_one_family:
            runtime = without(runtime, ABSENT[program.kernels])
        context = {
            "program": program,
            "helpers": helpers,
            "ports": [("input", index, port) for index, port in enumerate(program.inputs)]
            + [("output", index, port) for index, port in enumerate(program.outputs)],
            "steps": self.steps,
            "blocks": [
                (loop, list(run)) for loop, run in groupby(self.steps, lambda step: loops.get(step.index))
            ],
            "resets": self.resets,
            "constants": self.arrays,
            "wrappers": [instance for instance in self.instances.values() if instance.is_wrapped],
            "origin": origin,
            "runtime": runtime,
        }
        endings = (".h", ".c", "_weights.h", "_kernels.h")
        return render(self.name, {self.name + end: f"model/model{end}" for end in endings}, context)


def _children(value: Fields | list | tuple, path: str) -> list[tuple[str, str, Any]]:
    """Each member's designator, path and value."""
    if isinstance(value, dict):
        members = [(key, item) for key, item in value.items() if not isinstance(item, Implied)]
        return [(f".{key} = ", f"{path}.{key}", item) for key, item in members]
    return [("", f"{path}[{index}]", item) for index, item in enumerate(value)]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        for _, inner, item in _children(value, path):
            yield from _leaves(item, inner)
    else:
        yield path, value


def _initializer(value: Any, members: Members, path: str = "", indent: str = "    ") -> str:
    """The lines between a struct's braces. Each struct within it starts a line."""
    lines = []
    for is_nested, run in groupby(
        _children(value, path), lambda child: isinstance(child[2], dict | list | tuple)
    ):
        if not is_nested:
            items = [
                f"{designator}{members[inner]},".replace(" ", _UNBROKEN_SPACE) for designator, inner, _ in run
            ]
            wrapped = textwrap.wrap(" ".join(items), LINE_WIDTH - len(indent), break_long_words=False)
            lines += [indent + line.replace(_UNBROKEN_SPACE, " ") for line in wrapped]
            continue
        for designator, inner, item in run:
            body = _initializer(item, members, inner, indent + "    ")
            short = f"{indent}{designator}{{{body.strip().removesuffix(',')}}},"
            fits = "\n" not in body and len(short) <= LINE_WIDTH
            lines.append(short if fits else f"{indent}{designator}{{\n{body}\n{indent}}},")
    return "\n".join(lines)


def render_model(program: Program, name: str) -> dict[str, str]:
    return ModelPrinter(program, name).files()
