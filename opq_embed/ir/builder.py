"""Put a graph together node by node, with unique names and inferred shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, Graph, Limits, Node, Op, State, Tensor


class Names:
    """Hands out each name once: `conv`, then `conv_2`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._tries[wanted] += 1
            name = f"{wanted}_{self._tries[wanted] + 1}"
        self._taken.add(name)
        return name


class Builder:
    """Methods return the names of the tensors that they make."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.inputs: list[str] = []
        self.classes: tuple[str, ...] = ()
        self.tensor_names = Names()
        self._node_names = Names()
        self._states: dict[str, State] = {}

    def input(
        self,
        name: str,
        shape: Sequence[int],
        limits: Limits = UNLIMITED,
        encoding: Encoding | None = None,
        is_whole: bool = False,
    ) -> str:
        self.inputs.append(self._tensor(name, Tensor(_plain(shape), limits, encoding, is_whole=is_whole)))
        return self.inputs[-1]

    def constant(self, array: Any, name: str = "constant") -> str:
        values = np.array(array, np.float32, order="C")
        return self._tensor(name, Tensor(values.shape, constant=values))

    def state(
        self, name: str, initial: np.ndarray, limits: Limits = UNLIMITED, encoding: Encoding | None = None
    ) -> str:
        """A tensor that holds what `assign` gave it in the last run."""
        read = self._tensor(name, Tensor(initial.shape, limits, encoding))
        self._states[read] = State(read, read, np.array(initial, np.float32, order="C"))
        return read

    def assign(self, state: str, tensor: str) -> None:
        self._states[state] = State(state, tensor, self._states[state].initial)

    def add(
        self,
        op: Op,
        *inputs: str,
        name: str | None = None,
        limits: Limits = UNLIMITED,
        encoding: Encoding | None = None,
        output: str | None = None,
    ) -> Any:
        """One name, or a tuple if the operator has several outputs. The keywords describe the first.

        It is named after the node unless `output` is given, which must come from `tensor_names`.
        """
        name = self._node_names.claim(name or type(op).__name__.lower())
        first, *others = op.shapes(*(self.tensors[each].shape for each in inputs))
        output = output or self.tensor_names.claim(name)
        self.tensors[output] = Tensor(_plain(first), limits, encoding)
        outputs = (output, *(self._tensor(name, Tensor(_plain(shape))) for shape in others))
        self.nodes.append(Node(name, op, inputs, outputs))
        return outputs if others else output

    def finish(self, outputs: str | Sequence[str]) -> Graph:
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        states = tuple(self._states.values())
        return Graph(dict(self.tensors), tuple(self.nodes), tuple(self.inputs), names, states, self.classes)

    def _tensor(self, wanted: str, tensor: Tensor) -> str:
        name = self.tensor_names.claim(wanted)
        self.tensors[name] = tensor
        return name


def _plain(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(int(extent) for extent in shape)
