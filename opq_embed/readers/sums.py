"""Running sums, products along axes and Einstein's notation, in terms of the graph's own operators."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from opq_embed.errors import InputError
from opq_embed.readers import layers, moves
from opq_embed.readers.values import Value, axis_of, reshape, transpose


def cumulative_sum(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    """Each pass doubles the number of values in every sum."""
    axis = axis_of(axis, x.ndim)

    def shifted(y: Value, steps: int) -> Value:
        margins = np.eye(x.ndim, dtype=int)[axis] * (-steps if reverse else steps)
        return moves.pad(y, margins.tolist(), (-margins).tolist())

    if exclusive:
        x = shifted(x, 1) if x.shape[axis] > 1 else layers.binary("multiply", x, 0)
    for power in range((x.shape[axis] - 1).bit_length()):
        x = layers.binary("add", x, shifted(x, 1 << power))
    return x


def product(x: Value, axes: Iterable[int], keep: bool) -> Value:
    reduced = sorted({axis_of(axis, x.ndim) for axis in axes})
    for axis in reduced:
        while half := x.shape[axis] // 2:
            first, second, odd = moves.split(x, axis, [half, half, x.shape[axis] % 2])
            x = moves.concatenate([layers.binary("multiply", first, second), odd], axis)
    return x if keep else moves.squeeze(x, reduced)


def log_sum_exp(x: Value, axes: Sequence[int], keep: bool) -> Value:
    peak = layers.reduce(x, "max", axes, keep=True)
    total = layers.reduce(layers.unary(layers.binary("subtract", x, peak), "exp"), "sum", axes, keep)
    return layers.binary("add", layers.unary(total, "log"), reshape(peak, total.shape))


def einsum(equation: str, *operands: Value) -> Value:
    """No operand may repeat a letter."""
    terms, result = _letters(equation, [x.ndim for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise InputError(f"equation={equation} is not supported")
    if len(operands) == 1:
        return _arranged(operands[0], terms[0], result)
    if len(operands) > 2:
        later = "".join(terms[2:]) + result
        kept = "".join(dict.fromkeys(letter for letter in terms[0] + terms[1] if letter in later))
        first = einsum(f"{terms[0]},{terms[1]}->{kept}", *operands[:2])
        return einsum(f"{','.join([kept, *terms[2:]])}->{result}", first, *operands[2:])
    if isinstance(operands[0], np.ndarray):
        operands, terms = operands[::-1], terms[::-1]
    (a, b), (left, right) = operands, terms
    summed = "".join(letter for letter in left if letter in right and letter not in result)
    if not summed:
        return layers.binary("multiply", _arranged(a, left, result), _arranged(b, right, result))
    batch = "".join(letter for letter in left if letter in right and letter in result)
    rows, columns = ("".join(each for each in term if each in result and each not in batch) for term in terms)
    a, b = _arranged(a, left, batch + rows + summed), _arranged(b, right, batch + summed + columns)
    row_shape, depth = a.shape[len(batch) : -len(summed)], math.prod(a.shape[-len(summed) :])
    y = layers.matmul(
        reshape(a, (*a.shape[: len(batch)], -1, depth)), reshape(b, (*b.shape[: len(batch)], depth, -1))
    )
    y = reshape(y, (*y.shape[:-2], *row_shape, *b.shape[len(batch + summed) :]))
    return _arranged(y, batch + rows + columns, result)


def _letters(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """With digits for the axes that an ellipsis stands for."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    digits = "76543210"[8 - max(counts) :]
    if not arrow:
        result = "..." + "".join(
            sorted(each for each in re.findall("[a-zA-Z]", given) if given.count(each) == 1)
        )
    terms = [term.replace("...", digits[len(digits) - n :]) for term, n in zip(terms, counts, strict=True)]
    result = result.replace("...", digits)
    if [len(term) for term in terms] != ranks or not set(result) <= set("".join(terms)):
        raise InputError(f"equation={equation} does not fit its inputs")
    return terms, result


def _arranged(x: Value, letters: str, wanted: str) -> Value:
    """Axes that are not wanted are summed, and those that are missing have an extent of 1."""
    if summed := [axis for axis, letter in enumerate(letters) if letter not in wanted]:
        x = layers.reduce(x, "sum", summed, keep=False)
    kept = [letter for letter in letters if letter in wanted]
    x = transpose(x, [kept.index(letter) for letter in wanted if letter in kept])
    return moves.unsqueeze(x, [axis for axis, letter in enumerate(wanted) if letter not in kept])
