"""Quantize a source's tensors one at a time."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opq_embed.errors import CheckError, InputError
from opq_embed.fit.budget import mixes_that_fit
from opq_embed.ir.tensors import UNQUANTIZED, PackedTensor
from opq_embed.options import WIDTHS, Options
from opq_embed.progress import Progress, quietly
from opq_embed.quant.allocation import frontier
from opq_embed.quant.tensor import quantize_tensor, stored_bytes
from opq_embed.readers.tensors import SourceTensor, TensorSource, read_tensors

DEFAULT_BITS = 8
_SAMPLE = 1 << 16  # weights of a tensor that its error at each width is judged on
_MOST_CHOICES = 200  # beyond this many, tensors of like size share a width
_KERNEL_BYTES = {"fixed": 250, "float": 550, None: 700}  # roughly, for each width in use; the link decides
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
    for option in ("fidelity", "stream", "state"):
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
        widths = {tensor.name: options.width(tensor.name) or DEFAULT_BITS for tensor in weights}
    else:
        widths = _widths_within(
            options.flash, weights, options, lambda mix: linked_bytes(pack_all(mix)), progress
        )
    packed = pack_all(widths)
    rows = [pack(index, each.bits)[1] for index, each in enumerate(packed)]
    return FittedTensors(packed, rows, _notes(tensors, options))


def _widths_within(
    flash: int,
    weights: list[SourceTensor],
    options: Options,
    link: Callable[[dict[str, int]], int],
    progress: Progress,
) -> dict[str, int]:
    """Every tensor counts alike: the sum of their relative squared errors is minimised."""
    pinned = {tensor.name: bits for tensor in weights if (bits := options.width(tensor.name))}
    free = sorted((each for each in weights if each.name not in pinned), key=lambda each: each.stored.size)

    def widths(mix: tuple[int, ...]) -> dict[str, int]:
        return pinned | {tensor.name: WIDTHS[index] for tensor, index in zip(free, mix, strict=True)}

    size, narrowest = functools.cache(lambda mix: link(widths(mix))), (0,) * len(free)
    if size(narrowest) > flash:
        raise CheckError(
            f"these tensors need at least {size(narrowest):,} bytes of flash, and the budget is"
            f" {flash:,}. Raise --flash, or leave tensors out"
        )
    if not free:
        return pinned
    trials = np.array([_trials(tensor, options) for tensor in progress(free, "Trying each width")])
    lots = np.arange(len(free)) * min(len(free), _MOST_CHOICES) // len(free)
    costs, errors = np.add.reduceat(trials, np.unique(lots, return_index=True)[1]).transpose(2, 0, 1)
    fee = _KERNEL_BYTES[options.arithmetic]
    mixes = frontier(costs, errors, fee, np.ones(len(costs), bool))
    estimates = {narrowest: costs[:, 0].sum() + fee}
    estimates |= zip(map(tuple, mixes.choices[:, lots].tolist()), mixes.costs, strict=True)

    def best(room: float) -> tuple[int, ...]:
        return next((mix for mix in reversed(estimates) if estimates[mix] <= room), narrowest)

    cost = estimates.__getitem__
    return widths(max(mixes_that_fit(flash, narrowest, cost, best, size), key=cost))


def _trials(tensor: SourceTensor, options: Options) -> list[tuple[int, float]]:
    """The bytes and the relative squared error at each width."""
    matrix = tensor.read().reshape(tensor.shape[0], -1)
    sample = matrix[:: math.ceil(matrix.size / _SAMPLE)]
    recipes = [options.recipe(tensor.name, bits) for bits in WIDTHS]
    return [
        (stored_bytes(matrix.shape, recipe), quantize_tensor(sample, recipe).relative_squared_error(sample))
        for recipe in recipes
    ]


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
