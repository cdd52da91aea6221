"""What the user settles about a model before it is read: its entry point, axes, inputs and outputs."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers.constants import Constant

_NAMES_TIME = re.compile("seq|time|len|frame|step", re.IGNORECASE)


@dataclass(frozen=True)
class Choices:
    dimensions: Mapping[str, int] = field(default_factory=dict)  # by an axis's name, or as INPUT:AXIS
    constants: Mapping[str, float] = field(default_factory=dict)  # by the name of a scalar input
    signature: str | None = None
    stream: bool = False  # a fused layer over a whole window keeps its state too
    cut_at: Sequence[str] = ()  # the tensors that take the place of the outputs


@dataclass(frozen=True)
class Port:
    """A model's input. An axis is its extent, or if dynamic, its name (which may be empty)."""

    name: str
    axes: Sequence[int | str]
    alias: str = ""  # its name in a signature


def fixed_inputs(
    ports: Sequence[Port], shapes: Sequence[Sequence[int]], constants: Mapping[str, float]
) -> dict[str, float]:
    """The value given to each port, by its own name."""
    scalars = [port for port, shape in zip(ports, shapes, strict=True) if math.prod(shape) == 1]
    names = {name: port.name for port in scalars for name in (port.alias, port.name) if name}
    for name, value in constants.items():
        if name not in names:
            known = ", ".join(port.alias or port.name for port in scalars)
            choices = f"Its scalar inputs are {known}." if known else "It has none: drop --constant."
            raise InputError(f"the model has no scalar input {name!r}. {choices}")
        if not isinstance(value, Real | np.bool_) or not abs(value) <= np.finfo(np.float32).max.item():
            raise InputError(f"--constant gives {name!r} the value {value!r}. Give it a finite number.")
    values = {names[name]: value for name, value in constants.items()}
    if len(values) < len(constants):
        raise InputError("--constant names one input twice. Keep one.")
    return values


def scalar(value: float, type: np.dtype, shape: Sequence[int]) -> Constant:
    """A fixed input's value, if its type can hold it."""
    if type.kind in "biu":
        low, high = (0, 1) if type.kind == "b" else (np.iinfo(type).min, np.iinfo(type).max)
        if value != int(value) or not low <= int(value) <= high:
            raise InputError(f"its type is {type.name}, which cannot hold the --constant {value}")
    return np.full(shape, value, type)


def fixed_shapes(ports: Sequence[Port], dimensions: Mapping[str, int]) -> list[list[int]]:
    """The batch is 1 unless given; any other dynamic axis must be given."""
    dynamic = {
        f"{port.name}:{index}": axis
        for port in ports
        for index, axis in enumerate(port.axes)
        if isinstance(axis, str)
    }
    known = [*dict.fromkeys(name or place for place, name in dynamic.items())]
    for name, extent in dimensions.items():
        if not name or (name not in dynamic and name not in known):
            choices = f"Its dynamic axes are {', '.join(known)}." if known else "All its shapes are fixed."
            raise InputError(f"the model has no dynamic axis '{name}'. {choices}")
        if extent < 1:
            raise InputError(f"axis '{name}' cannot have the extent {extent}.")

    extents = {name: dimensions[place] for place, name in dynamic.items() if name and place in dimensions}
    extents |= dimensions
    for port in ports:
        named = [index for index, axis in enumerate(port.axes) if "batch" in str(axis).lower()]
        first = [0] if port.axes and not _NAMES_TIME.search(str(port.axes[0])) else []
        for index in named or first:
            extents.setdefault(dynamic.get(f"{port.name}:{index}") or f"{port.name}:{index}", 1)
    if missing := [name for name in known if name not in extents]:
        example = " ".join(f"--dimension {name}=N" for name in missing)
        raise InputError(f"only the batch may be dynamic, as all memory is planned. Fix the rest: {example}")
    return [
        [
            axis if isinstance(axis, int) else extents.get(f"{port.name}:{index}") or extents[axis]
            for index, axis in enumerate(port.axes)
        ]
        for port in ports
    ]
