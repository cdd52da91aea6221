"""Format 1, which stored the whole program. It is read as plain dicts, for what format 2 would have kept."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from opq_embed.emit.model import NamedArray
from opq_embed.folder import store
from opq_embed.folder.contract import Call, Constant, ModelContract, Port, Result, Step
from opq_embed.folder.schema import RECORDS

_PROGRAM = ("Program", "Buffer", "Port", "Call", "Region", "Place", "Constant", "Function", "Implied")


def read(file: Path, name: str) -> dict[str, Any]:
    """The parts of a folder. It has no answers: `verify` finds them."""
    parts = store.load(file, plain=_PROGRAM)
    if "tensors" in parts:
        tensors = [RECORDS["PackedTensor"].build(tensor) for tensor in parts["tensors"]]
        return {"contract": RECORDS["TensorContract"].build(parts | {"tensors": tensors}), "answers": None}
    contract = _contract(parts.pop("program"), file.with_name(f"{name}_self_test.c"))
    return parts | {"contract": contract, "answers": None}


def _contract(program: dict[str, Any], self_test: Path) -> ModelContract:
    def result(place: dict[str, Any], type: str, count: int) -> Result:
        return Result(
            offset=program["buffers"][place["buffer"]]["offset"] + place["offset"], type=type, count=count
        )

    def ports(side: str) -> tuple[Port, ...]:
        return tuple(Port(port["name"], port["shape"], port["encoding"]) for port in program[side])

    calls = program["calls"]
    return ModelContract(
        arithmetic=program["arithmetic"],
        family=program["kernels"],
        arena_bytes=program["arena_bytes"],
        has_state=bool(program["reset_calls"]),
        inputs=ports("inputs"),
        outputs=ports("outputs"),
        steps=tuple(Step(call["layer"], call["kernel"]["name"], call["macs"]) for call in calls),
        calls=tuple(
            Call(step, tuple(result(**each) for each in call["results"])) for step, call in enumerate(calls)
        ),
        constants=_constants([*calls, *program["reset_calls"]], self_test),
    )


def _constants(calls: list[dict[str, Any]], self_test: Path) -> tuple[Constant, ...]:
    """Only the C has their symbols. The self-test declares each distinct array, in the order of first use."""
    distinct: dict[tuple[str, bytes], tuple[str, np.ndarray]] = {}
    for call in calls:
        for values in _arrays(call["fields"]):
            distinct.setdefault((values.dtype.name, values.tobytes()), (call["layer"], values))
    text = self_test.read_text("utf-8", "replace") if self_test.is_file() else ""  # only `verify` needs it
    symbols = re.findall(r"extern const \w+ (\w+)\[", text)
    named = zip(symbols, distinct.values(), strict=False)
    return tuple(Constant.of(NamedArray(symbol, layer, values)) for symbol, (layer, values) in named)


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict) and value.keys() == {"role", "values"}:
        yield value["values"]
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays(item)
