"""The tables and the twin of c_runtime/ops/fourier.h."""

import math

import numpy as np

from opq_embed.ir import arith
from opq_embed.ir.program import Constant
from opq_embed.ir.twins import Step

Pair = tuple[np.ndarray, np.ndarray]  # real and imaginary parts


def radices(pairs: int) -> list[int]:
    """Odd primes, then fours, then at most one two."""
    twos = (pairs & -pairs).bit_length() - 1
    found, rest, factor = [], pairs >> twos, 3
    while rest > 1:
        if rest % factor:
            factor += 2
        else:
            found.append(factor)
            rest //= factor
    return found + [4] * (twos // 2) + [2] * (twos % 2)


def tables(pairs: int, is_float: bool) -> dict[str, Constant]:
    angles = np.concatenate([2 * np.arange(pairs), np.arange(pairs // 2 + 1)]) * math.pi / pairs
    turns = np.column_stack([np.cos(angles), -np.sin(angles)]).ravel()
    turns = turns.round(15).astype(np.float32) if is_float else arith.saturate(np.rint(turns * 2**15), 2)
    passes = [number for radix in radices(pairs) for number in (radix, pairs // radix)]
    return {
        "turns": Constant("turns", turns),
        "radices": Constant("radices", np.array([*passes, 0], np.uint16)),
    }


def integer_gain(pairs: int) -> float:
    """What the integer kernel gives, over the true spectrum. The float one gives twice that spectrum."""
    return math.prod(0.25 if radix % 2 else 0.5 for radix in radices(pairs))


def headroom(pairs: int) -> int:
    """The bits by which any value of the integer kernel may outgrow the pairs that it is given."""
    return math.ceil(
        math.log2(2 * math.prod(max(radix / (4 if radix % 2 else 2), 1) for radix in radices(pairs)))
    )


def fourier(frames: Step, values: np.ndarray) -> Pair:
    """[frames, pairs + 1] from [frames, 2 * pairs], which are int64 or float32."""
    is_float, pairs = values.dtype.kind == "f", frames.pairs
    turned = np.multiply if is_float else arith.multiply_high
    cosines, sines = frames.turns.values.reshape(-1, 2).T

    def rotated(re: np.ndarray, im: np.ndarray, angles: np.ndarray) -> Pair:
        cos, sin = cosines[angles], sines[angles]
        return turned(re, cos) - turned(im, sin), turned(re, sin) + turned(im, cos)

    def unrotated(re: np.ndarray, im: np.ndarray) -> Pair:
        return (re, im) if is_float else (re >> 1, im >> 1)

    def odd_pass(re: np.ndarray, im: np.ndarray, angles: np.ndarray, part: int) -> list[Pair]:
        radix, first = len(re), np.array(unrotated(re[0], im[0]))
        ks = np.arange(1, (radix + 1) // 2).reshape(-1, 1, 1, 1)
        total, even, odd = first, first[:, None], np.zeros_like(first[:, None])
        for term in ks.ravel():
            a, b, turns = (
                np.array([re[term], im[term]]),
                np.array([re[-term], im[-term]]),
                term * ks * part % pairs,
            )
            total = total + unrotated(*(a + b))
            even = even + turned((a + b)[:, None], cosines[turns])
            odd = odd + turned((a - b)[:, None], sines[turns])
        rising = zip(*rotated(even[0] - odd[1], even[1] + odd[0], ks * angles), strict=True)
        falling = zip(*rotated(even[0] + odd[1], even[1] - odd[0], (radix - ks) * angles), strict=True)
        return [unrotated(*total), *rising, *reversed([*falling])]

    re, im, run = values[:, 0::2], values[:, 1::2], 1
    for radix, part in frames.radices.values[:-1].reshape(-1, 2).tolist():
        re, im = (np.moveaxis(each.reshape(len(values), radix, -1, run), 1, 0) for each in (re, im))
        angles = np.arange(0, part, run)[:, None]
        if radix == 4:
            (sum_re, odd_sum_re), (sum_im, odd_sum_im) = re[:2] + re[2:], im[:2] + im[2:]
            (gap_re, odd_gap_re), (gap_im, odd_gap_im) = re[:2] - re[2:], im[:2] - im[2:]
            results = [
                unrotated(sum_re + odd_sum_re, sum_im + odd_sum_im),
                rotated(gap_re + odd_gap_im, gap_im - odd_gap_re, angles),
                rotated(sum_re - odd_sum_re, sum_im - odd_sum_im, 2 * angles),
                rotated(gap_re - odd_gap_im, gap_im + odd_gap_re, 3 * angles),
            ]
            joined = np.stack(results, 3)
        elif radix == 2:
            joined = np.stack(
                [unrotated(re[0] + re[1], im[0] + im[1]), unrotated(re[0] - re[1], im[0] - im[1])], 3
            )
        else:
            joined = np.stack(odd_pass(re, im, angles, part), 3)
        (re, im), run = joined.reshape(2, len(values), pairs), run * radix
    low = np.arange(pairs // 2 + 1)
    even_re, even_im = unrotated(re[:, low] + re[:, -low], im[:, low] - im[:, -low])
    odd_re, odd_im = rotated(im[:, low] + im[:, -low], re[:, -low] - re[:, low], pairs + low)
    bins = np.empty((2, len(values), pairs + 1), values.dtype)
    bins[..., low] = even_re + odd_re, even_im + odd_im
    bins[..., pairs - low] = even_re - odd_re, odd_im - even_im
    return bins[0], bins[1]
