"""What tensor folders and the stand-alone runtime share: the tensor type and its functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opq_embed.emit.c_text import runtime_source


@dataclass(frozen=True)
class Kind:
    """A layout of codes that has functions of its own."""

    bits: int
    affine: bool = False

    @property
    def label(self) -> str:
        return f"{self.bits}bit{'_affine' if self.affine else ''}"


def function_context(
    name: str, arithmetic: str | None, kinds: Iterable[Kind], headers: Iterable[str] = ()
) -> dict[str, Any]:
    """The templates' variables. An `arithmetic` of None gives the float and the integer functions."""
    floats, integers = arithmetic != "fixed", arithmetic != "float"
    headers = [*["tensors/floating.h"] * floats, *["tensors/integer.h"] * integers, *headers]
    # Each output has a type of its own, as its functions serve only the widths that it uses.
    tensor_type = runtime_source(["tensors/type.h"])
    includes, _, typedef = tensor_type.partition("\n\n")
    runtime = runtime_source(headers).replace(f"{includes}\n\n{typedef}\n\n", "")
    return {
        "name": name,
        "NAME": name.upper(),
        "floats": floats,
        "integers": integers,
        "kinds": sorted(set(kinds), key=lambda kind: (kind.bits, not kind.affine)),
        "tensor_type": typedef.replace("opq_tensor_t", f"{name}_tensor_t"),
        "runtime": runtime.replace("opq_tensor_t", f"{name}_tensor_t"),
    }
