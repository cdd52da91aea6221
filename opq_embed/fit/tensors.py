"""Quantize a source's tensors one at a time."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opq_embed.errors import InputError
from opq_embed.fit.tensor_budget import fit_flash
from opq_embed.ir.tensors import UNQUANTIZED, PackedTensor
from opq_embed.options import Options
from opq_embed.progress import Progress, quietly
from opq_embed.quant.tensor import quantize_tensor
from opq_embed.readers.tensors import SourceTensor, TensorSource, read_tensors

DEFAULT_BITS = 8
_Packed = tuple[PackedTensor, dict[str, Any]]  # and its row of the summary


@dataclass(frozen=True)
class FittedTensors:
    packed: list[PackedTensor]
    rows: list[dict[str, Any]]  # of the summary
    notes: list[str]


def fit_tensors(
    source: TensorSource,
    options: Options,
    linked_bytes: Callable[[list[PackedTensor]], int],
    progress: Progress = quietly,
) -> FittedTensors:
    """`linked_bytes` measures the flash of some tensors' C, and is called only for a budget."""
    for option in ("fidelity", "stream"):
        if getattr(options, option):
            raise InputError(f"--{option} needs a model to run, and these are tensors; drop it")
    tensors = read_tensors(source)
    weights = [tensor for tensor in tensors if tensor.is_weights]
    options.check_pins([tensor.name for tensor in weights])

    @functools.cache  # a budget tries some tensors at the same width again
    def pack(index: int, bits: int) -> _Packed:
        return _pack(tensors[index], bits, options)

    def pack_all(widths: dict[str, int]) -> list[PackedTensor]:
        steps = progress(list(enumerate(tensors)), "Quantizing")
        return [pack(index, widths.get(tensor.name, UNQUANTIZED))[0] for index, tensor in steps]

    if options.flash is None:
        packed = pack_all({tensor.name: options.width(tensor.name) or DEFAULT_BITS for tensor in weights})
    else:
        packed = fit_flash(tensors, options, linked_bytes, pack_all, progress)
    rows = [pack(index, each.bits)[1] for index, each in enumerate(packed)]
    return FittedTensors(packed, rows, _notes(tensors, options))


def _pack(tensor: SourceTensor, bits: int, options: Options) -> _Packed:
    values = tensor.read()
    row: dict[str, Any] = {
        "name": tensor.name,
        "shape": list(values.shape),
        "weights": values.size,
        "bits": bits,
    }
    if bits == UNQUANTIZED:
        packed = PackedTensor.unquantized(tensor.name, values)
        return packed, row | {"method": None, "alpha": None, "bytes": packed.nbytes, "weight_error": 0.0}
    quantized = quantize_tensor(values, options.recipe(tensor.name, bits))
    packed = PackedTensor.quantized(tensor.name, quantized)
    error = math.sqrt(quantized.relative_squared_error(values))
    return packed, row | {
        "method": quantized.recipe.method,
        "alpha": quantized.alpha,
        "bytes": packed.nbytes,
        "weight_error": error,
    }


def _notes(tensors: list[SourceTensor], options: Options) -> list[str]:
    notes = []
    if not any(tensor.is_weights for tensor in tensors):
        notes.append(
            "Nothing was quantized: that takes real weights with at least two axes."
            " To quantize a vector, reshape it to [1, n]."
        )
    elif options.bits is None and options.flash is None:
        notes.append(
            f"Weights have {DEFAULT_BITS} bits by default. --bits or --flash gives fewer, and"
            " `opq-embed analyze` shows what each width costs."
        )
    if indices := [each.name for each in tensors if each.is_indices and len(each.shape) > 1]:
        notes.append(
            f"Booleans and wide integers, as in {indices[0]!r}, are taken for masks and indices and"
            " stay exact. Convert them to floats to quantize them."
        )
    return notes
