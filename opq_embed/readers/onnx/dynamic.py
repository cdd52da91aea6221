"""onnxruntime's dynamic quantization, read as the float layers that it stands for.

An activation is divided by a scale that is found at run time, goes through an integer layer, and is
multiplied by that scale again. The scale cancels, so each of these values is held without it, and may be used
in no other way.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import layers
from opq_embed.readers.onnx.types import reads
from opq_embed.readers.translation import Operator, SourceNode
from opq_embed.readers.values import Activation, Value


@dataclass(frozen=True, eq=False)
class Dynamic:
    role: Literal["codes", "scale", "zero", "sums"]
    origin: object  # the same for all that share one scale
    value: Any  # with a scale of 1


@reads("DynamicQuantizeLinear", label="quantize")
def dynamic_quantize(x: Value, /) -> list[Any]:
    """Before ConvInteger or MatMulInteger, as onnxruntime's quantizer writes it. The input is not rounded."""
    origin = object()
    return [Dynamic("codes", origin, x), Dynamic("scale", origin, np.ones(())), Dynamic("zero", origin, None)]


def follow(known: Operator, node: SourceNode, inputs: list[Any]) -> list[Any]:
    """The results of a node that has a `Dynamic` input."""
    held = {x.role: x for x in inputs if isinstance(x, Dynamic)}
    roles = [
        x.role if isinstance(x, Dynamic) else "constant" if isinstance(x, np.ndarray) else "" for x in inputs
    ]
    values = [x.value if isinstance(x, Dynamic) else x for x in inputs]
    if len({x.origin for x in held.values()}) == 1:
        match node.operator, roles if node.operator != "Mul" else sorted(roles):
            case "ConvInteger" | "MatMulInteger", ["codes", "constant", "zero", *_]:
                (y,) = known(node, values)
                sums = replace(y, integers=None) if isinstance(y, Activation) else y
                return [Dynamic("sums", held["codes"].origin, sums)]
            case "com.microsoft.QAttention", ["codes", _, _, "scale", _, _, "zero", *_]:
                return known(node, values)
            case "com.microsoft.MatMulIntegerToFloat", ["codes", "constant", "scale", "constant", "zero", *_]:
                return known(node, values)
            case "Cast", ["sums"] if node.attributes["to"] == 1:
                return inputs
            case "Mul", ["constant", "scale"]:
                return [replace(held["scale"], value=layers.binary("multiply", *values))]
            case "Mul", ["scale", "sums"]:
                return [layers.binary("multiply", *values)]
    raise InputError(
        "it uses the results of DynamicQuantizeLinear in a way that onnxruntime's quantizer does not"
    )
