"""The widths of least error whose linked code and constants fit a flash budget."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opq_embed.errors import CheckError
from opq_embed.ir.tensors import PackedTensor
from opq_embed.options import WIDTHS, Options
from opq_embed.progress import Progress
from opq_embed.quant.allocation import frontier
from opq_embed.quant.tensor import quantize_tensor, stored_bytes
from opq_embed.readers.tensors import SourceTensor

_SAMPLE = 1 << 16  # weights of a tensor that its error at each width is judged on
_MOST_CHOICES = 200  # beyond this many, tensors of like size share a width
_KERNEL_BYTES = {"fixed": 250, "float": 550, None: 700}  # roughly, for each width in use; the link decides
_LINKS = 6


def fit_flash(
    tensors: list[SourceTensor],
    options: Options,
    linked_bytes: Callable[[list[PackedTensor]], int],
    pack_all: Callable[[dict[str, int]], list[PackedTensor]],
    progress: Progress,
) -> list[PackedTensor]:
    """Every tensor counts alike: the sum of their relative squared errors is minimised."""
    assert options.flash is not None
    weights = [tensor for tensor in tensors if tensor.is_weights]
    pinned = {tensor.name: bits for tensor in weights if (bits := options.width(tensor.name))}
    free = sorted(
        (tensor for tensor in weights if tensor.name not in pinned), key=lambda each: each.stored.size
    )

    def attempt(choices: Sequence[int]) -> tuple[list[PackedTensor], int]:
        packed = pack_all(
            pinned | {tensor.name: WIDTHS[index] for tensor, index in zip(free, choices, strict=True)}
        )
        return packed, linked_bytes(packed)

    best, size = attempt([0] * len(free))
    if size > options.flash:
        raise CheckError(
            f"these tensors need at least {size:,} bytes of flash, and the budget is"
            f" {options.flash:,}. Raise --flash, or leave tensors out"
        )
    if not free:
        return best

    trials = np.array([_trials(tensor, options) for tensor in progress(free, "Trying each width")])
    lots = np.arange(len(free)) * min(len(free), _MOST_CHOICES) // len(free)
    costs, errors = np.add.reduceat(trials, np.unique(lots, return_index=True)[1]).transpose(2, 0, 1)
    fee = _KERNEL_BYTES[options.arithmetic]
    mixes = frontier(costs, errors, fee, np.ones(len(costs), bool))

    # Each link corrects the estimate for code, alignment and shared tables.
    unexplained, fits, too_large = size - costs[:, 0].sum() - fee, -1, len(mixes.costs)
    for links in range(len(mixes.costs)):
        index = min(int(np.searchsorted(mixes.costs, options.flash - unexplained, "right")), too_large) - 1
        if index <= fits or (links >= _LINKS and fits >= 0):
            break
        packed, size = attempt(mixes.choices[index][lots])
        unexplained = size - mixes.costs[index]
        if size <= options.flash:
            best, fits = packed, index
        else:
            too_large = index
    return best


def _trials(tensor: SourceTensor, options: Options) -> list[tuple[int, float]]:
    """The bytes and the relative squared error at each width."""
    matrix = tensor.read().reshape(tensor.shape[0], -1)
    sample = matrix[:: math.ceil(matrix.size / _SAMPLE)]
    recipes = [options.recipe(tensor.name, bits) for bits in WIDTHS]
    return [
        (stored_bytes(matrix.shape, recipe), quantize_tensor(sample, recipe).relative_squared_error(sample))
        for recipe in recipes
    ]
