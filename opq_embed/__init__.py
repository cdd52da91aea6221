"""Compile neural networks to small, fast, bit-exact C for microcontrollers."""

import importlib
from typing import TYPE_CHECKING, Any

from opq_embed.errors import CheckError, InputError, OpqError, ToolError

if TYPE_CHECKING:
    from opq_embed.api import compile, load
    from opq_embed.quant.paper import OPQuantizer
    from opq_embed.quant.tensor import quantize
    from opq_embed.run.model import Model
    from opq_embed.run.tensors import Tensors

__version__ = "0.1.0"
__all__ = [
    "CheckError",
    "InputError",
    "Model",
    "OPQuantizer",
    "OpqError",
    "Tensors",
    "ToolError",
    "compile",
    "load",
    "quantize",
]

# Imported on first use, so that the command line starts without numpy.
_HOMES = {
    "compile": "api",
    "load": "api",
    "Model": "run.model",
    "OPQuantizer": "quant.paper",
    "quantize": "quant.tensor",
    "Tensors": "run.tensors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
