"""What both readers share: tables of operators, and one message for all that they refuse."""

from __future__ import annotations

import contextlib
import inspect
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.graph import Graph
from opq_embed.ops.unary import Unary
from opq_embed.readers import capacity, refusals
from opq_embed.readers.constants import Constant
from opq_embed.readers.cutting import Frontier
from opq_embed.readers.loops import Loop
from opq_embed.readers.refusals import Refusal
from opq_embed.readers.values import Activation, Network, TooLarge, Value

# What numpy and the parsers raise when a file's numbers contradict each other.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error)

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Unknown:
    """A value of an enumeration that is newer than we are. Nothing accepts one."""

    number: int

    def __str__(self) -> str:
        return f"number {self.number}"


@dataclass(frozen=True)
class SourceNode:
    name: str  # as the file has it
    operator: str
    attributes: dict[str, Any]
    outputs: int
    opset: int = 0
    place: str = ""  # in the file: its number, after those of the nodes or the subgraph that it is in


class Lost(Enum):
    """What is still known of a value that follows from a refused node."""

    CONSTANT = auto()
    AT_RUN_TIME = auto()


def is_lost(values: Iterable[Any]) -> bool:
    return any(isinstance(x, Lost) for x in values)


def at_run_time(x: Any) -> bool:
    return isinstance(x, Activation) or x is Lost.AT_RUN_TIME


class Reported(InputError):
    """A node fails only because of one in its body, which has been refused already."""


@dataclass(frozen=True)
class Operator:
    """A function whose signature says what is supported.

    Inputs are passed by position, and one annotated `Constant` must be known at compile time.
    Attributes are passed by name, so one that the function does not name is refused, as is a value
    outside a `Literal`. A parameter called `node` receives the `SourceNode`. The docstring is the
    operator's note in the manual.
    """

    function: Callable[..., Any]
    label: str  # for nodes that have no name worth showing
    moves: bool  # it only moves values, whatever their type

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    @cached_property
    def attributes(self) -> list[str]:
        named = (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        return [name for name, each in self.parameters.items() if each.kind in named and name != "node"]

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        annotations = {name: self.parameters[name].annotation for name in self.attributes}
        return {name: get_args(each) for name, each in annotations.items() if get_origin(each) is Literal}

    @cached_property
    def constants(self) -> dict[int, str]:
        """The inputs that must be constant, by position."""
        return {
            position: each.name
            for position, each in enumerate(self.parameters.values())
            if each.annotation in (Constant, Constant | None) and each.kind != each.KEYWORD_ONLY
        }

    def check(self, node: SourceNode, inputs: Sequence[Any]) -> None:
        """What can be told without shapes, which are unknown after a node that was refused."""
        faults = [
            f"{f'{name}={value}'[:60]} is not supported"
            for name, value in node.attributes.items()
            if name not in self.attributes
            or isinstance(value, Unknown)
            or (name in self.choices and value not in self.choices[name])
        ]
        faults += [
            f"its input '{self.constants[position]}' is computed at run time, but must be constant"
            for position, x in enumerate(inputs)
            if position in self.constants and at_run_time(x)
        ]
        if faults:
            raise InputError("; ".join(faults))

    def __call__(self, node: SourceNode, inputs: Sequence[Any]) -> list[Any]:
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        results = self.function(
            *given, **node.attributes, **({"node": node} if "node" in self.parameters else {})
        )
        return results if isinstance(results, list) else [results]


class Operators(dict[str, Operator]):
    def reads(self, *names: str, label: str = "", moves: bool = False) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update({name: Operator(function, label or name.lower(), moves) for name in names})
            return function

        return register


def require(**attributes: tuple[Any, Sequence[Any]]) -> None:
    """Refuse attributes whose allowed values depend on the inputs: `require(num=(num, [len(parts)]))`."""
    wrong = [f"{name}={value}" for name, (value, allowed) in attributes.items() if value not in allowed]
    if wrong:
        raise InputError(f"{', '.join(wrong)} is not supported")


@dataclass
class Translation:
    """Reads on past a refused node, so that the user hears of them all at once."""

    network: Network = field(default_factory=Network)
    refusals: dict[Refusal, None] = field(default_factory=dict)  # in order, each once
    scalar_inputs: list[str] = field(default_factory=list)  # which --constant could fix
    frontier: Frontier = field(default_factory=Frontier)
    _ordinals: Counter[str] = field(default_factory=Counter)
    _attempts: int = 0
    _traced: int = 0  # attempts that left no node behind, as their loop became one layer
    _folded_bytes: int = 0

    def numbered(self, label: str) -> str:
        self._ordinals[label] += 1
        return f"{label}{self._ordinals[label]}"

    def attempt(self, node: SourceNode, translate: Callable[[], Any]) -> bool:
        self._count_attempt()
        try:
            with np.errstate(all="ignore"):
                translate()
        except TooLarge:
            raise
        except Reported:
            return False
        except MALFORMED as error:
            cause = str(error) if isinstance(error, InputError) else f"it is malformed ({str(error)[:200]})"
            self.refusals[Refusal(node.place, node.name, node.operator, cause)] = None
            return False
        return True

    def input(self, name: str, shape: Sequence[int], make: Callable[[], Value]) -> Any:
        """What `make` gives, or if it refuses, a stand-in."""
        made: list[Value] = []
        if not self.attempt(SourceNode(name, "input", {}, 1), lambda: made.append(make())):
            return self.stand_in(shape)
        return made[0]

    def loop(self, loop: Loop, carried: list[Any]) -> list[Any]:
        """The results of a loop: from a recurrent layer if it is one, or else unrolled."""
        attempts, ordinals = self._attempts, self._ordinals.copy()

        def body(values: list[Any]) -> list[Any]:
            self._count_attempt()
            results = loop.body(values)
            if len(self.refusals) > refused or is_lost(results):
                raise Reported
            return results

        def condition(values: list[Any]) -> Any:
            again = loop.condition(values)
            if len(self.refusals) > refused:
                raise Reported
            return again

        checked, refused = replace(loop, condition=condition, body=body), len(self.refusals)
        build = checked.as_layer(carried)
        self._traced += self._attempts - attempts
        self._attempts, self._ordinals = attempts, ordinals
        if build is None:
            return checked.unrolled(carried)
        self.network.begin(self.numbered("recurrent"))
        return build()

    def count_constants(self, results: Iterable[Any], inputs: Iterable[Any] = ()) -> None:
        sources = [x for x in inputs if isinstance(x, np.ndarray)]
        for y in results:
            if isinstance(y, np.ndarray) and not any(np.may_share_memory(y, x) for x in sources):
                self._folded_bytes += y.nbytes
        if self._folded_bytes > capacity.FOLDED_BYTES:
            raise TooLarge(
                f"its constants are past the limit of {capacity.FOLDED_BYTES:,} bytes. Use a smaller model."
            )

    def _count_attempt(self) -> None:
        self._attempts += 1
        if self._attempts > capacity.NODES or self._traced > 8 * capacity.NODES:
            raise TooLarge(f"the model is past the limit of {capacity.NODES:,} nodes. Use a smaller one.")

    def stand_in(self, shape: Sequence[int] | None) -> Activation | Lost:
        """Takes the place of what a refused node would compute at run time, if its shape is known."""
        with contextlib.suppress(InputError):
            if shape is not None:
                return self.network.activation(self.network.builder.input("refused", shape))
        return Lost.AT_RUN_TIME

    def check(self) -> None:
        if self.refusals:
            raise InputError(refusals.message(self.refusals, self.scalar_inputs, self.frontier.tensors))

    def copy(self, x: Value, name: str, output: str | None = None) -> str:
        """A tensor of its own for an output or a state. The passes drop the copy where they can."""
        self.network.begin(name)
        return self.network.add(Unary("identity"), [self.network.tensor(x)], name, output=output)[0].tensor

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        """The outputs' names come from `builder.tensor_names`, claimed before any node could take them."""
        if odd := [name for name, x in outputs.items() if not isinstance(x, Value)]:
            raise InputError(f"output {odd[0]!r} is not a tensor of numbers. Export the model again.")
        if not self.network.builder.inputs or not any(isinstance(x, Activation) for x in outputs.values()):
            raise InputError(
                "no output of the model depends on an input. Export it again, or give --cut-at one that does."
            )
        return self.network.builder.finish([self.copy(x, name, name) for name, x in outputs.items()])
