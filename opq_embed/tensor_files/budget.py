"""The widths of least error whose linked code and constants fit a flash budget."""

import heapq
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from opq_embed import footprint
from opq_embed.board import Board
from opq_embed.emit.tensor_functions import Kind
from opq_embed.emit.tensors import write_tensors
from opq_embed.errors import CheckError
from opq_embed.fit.progress import Progress
from opq_embed.harness import Library
from opq_embed.options import WIDTHS, Options
from opq_embed.quant.tensor import quantize_tensor, stored_bytes
from opq_embed.readers.tensors import SourceTensor
from opq_embed.tensor_format import UNQUANTIZED, PackedTensor

_SAMPLE = 1 << 16  # weights of a tensor that its error at each width is judged on
Choices = dict[str, dict[int, tuple[int, float]]]  # by tensor and width: bytes and relative squared error


def fit_flash(
    tensors: list[SourceTensor],
    options: Options,
    board: Board,
    pack_all: Callable[[dict[str, int]], list[PackedTensor]],
    progress: Progress,
) -> list[PackedTensor]:
    """Every tensor counts alike: the sum of their relative squared errors is minimised."""
    assert options.flash is not None

    def linked(packed: Sequence[PackedTensor], kinds: Sequence[Kind] = ()) -> int:
        with tempfile.TemporaryDirectory(prefix="opq-embed-") as scratch:
            write_tensors(Path(scratch), "net", packed, options.arithmetic, kinds)
            return footprint.measure(Library(Path(scratch), "net"), None, board).flash

    weights = [tensor for tensor in tensors if tensor.is_weights]
    choices = {tensor.name: _choices(tensor, options) for tensor in progress(weights, "Trying each width")}

    def kind(name: str, bits: int) -> Kind:
        return Kind(bits, bits != UNQUANTIZED and options.recipe(name, bits).method == "affine")

    # Each width in use brings its own functions, which outweigh what it saves on small tensors.
    kinds = {(name, bits): kind(name, bits) for name in choices for bits in choices[name]}
    stub = [PackedTensor.unquantized("stub", np.zeros(1, np.float32))]
    bare = linked(stub)
    code = {
        each: linked(stub, [each]) - bare
        for each in progress(list(set(kinds.values())), "Measuring the code")
    }

    def estimate(widths: dict[str, int]) -> int:
        used = {kinds[pair] for pair in widths.items()}
        return sum(choices[name][bits][0] for name, bits in widths.items()) + sum(code[each] for each in used)

    smallest = min((_narrowest(choices, bits) for bits in WIDTHS), key=estimate)
    least = linked(pack_all(smallest))
    if least > options.flash:
        raise CheckError(
            f"these tensors need at least {least:,} bytes of flash on {board.name}, and the budget is"
            f" {options.flash:,}. Raise --flash, leave tensors out, or keep one --arithmetic"
        )
    code_bytes = {bits: sum(size for each, size in code.items() if each.bits == bits) for bits in WIDTHS}
    room = options.flash - least + estimate(smallest)
    while mixes := [mix for mix in _mixes(choices, room, estimate, code_bytes) if estimate(mix) <= room]:
        widths = min(mixes, key=lambda mix: sum(choices[name][bits][1] for name, bits in mix.items()))
        excess = linked(packed := pack_all(widths)) - options.flash
        if excess <= 0:
            return packed
        room = estimate(widths) - excess  # alignment and shared tables make the estimate inexact
    return pack_all(smallest)


def _choices(tensor: SourceTensor, options: Options) -> dict[int, tuple[int, float]]:
    if (pinned := options.width(tensor.name)) == UNQUANTIZED:
        return {UNQUANTIZED: (4 * tensor.stored.size, 0.0)}
    matrix = tensor.read().reshape(tensor.shape[0], -1)
    sample = matrix[:: math.ceil(matrix.size / _SAMPLE)]
    recipes = [options.recipe(tensor.name, bits) for bits in ([pinned] if pinned else WIDTHS)]
    return {
        recipe.bits: (
            stored_bytes(matrix.shape, recipe),
            quantize_tensor(sample, recipe).relative_squared_error(sample),
        )
        for recipe in recipes
    }


def _narrowest(choices: Choices, bits: int) -> dict[str, int]:
    """Every tensor that is not pinned at one width."""
    return {name: bits if bits in widths else min(widths) for name, widths in choices.items()}


def _mixes(
    choices: Choices, room: int, estimate: Callable[[dict[str, int]], int], code_bytes: dict[int, int]
) -> Iterator[dict[str, int]]:
    """For each set of up to four widths, widen whichever tensor gains most for its bytes while room is left."""
    for allowed in itertools.chain(*(itertools.combinations(WIDTHS, count) for count in range(1, 5))):
        widths = _narrowest(choices, allowed[0])
        if (left := room - estimate(widths)) < 0:
            continue
        left -= sum(code_bytes[bits] for bits in allowed[1:])
        following = dict(itertools.pairwise(allowed))
        steps = [step for name in choices for step in _step(choices, name, widths[name], following)]
        heapq.heapify(steps)
        while steps:
            _, extra, name, bits = heapq.heappop(steps)
            if extra <= left:
                widths[name], left = bits, left - extra
                for step in _step(choices, name, bits, following):
                    heapq.heappush(steps, step)
        yield widths


def _step(
    choices: Choices, name: str, bits: int, following: dict[int, int]
) -> list[tuple[float, int, str, int]]:
    """The change in error for each extra byte, the bytes, the tensor and its next width; or nothing."""
    if following.get(bits) not in choices[name]:
        return []
    (size, error), (wider_size, wider_error) = choices[name][bits], choices[name][following[bits]]
    extra = max(wider_size - size, 1)
    return [((wider_error - error) / extra, extra, name, following[bits])] if wider_error < error else []
