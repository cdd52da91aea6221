"""What every quantizer demands of its options and its weights."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from opq_embed.errors import InputError

ALPHA_RANGE = (0.05, 2.0)
LARGEST_WEIGHT = 1e36  # a scale may exceed its group's peak, and level * scale must stay finite


def is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_bits(bits: int) -> None:
    if not is_whole(bits) or not 2 <= bits <= 8:
        raise InputError(f"bits must be a whole number from 2 to 8, not {bits!r}.")


def check_alpha(alpha: float) -> None:
    low, high = ALPHA_RANGE
    if not isinstance(alpha, Real) or not low <= alpha <= high:
        raise InputError(
            f"alpha must be from {low} to {high:g} (1 is linear, 0.5 a square root), not {alpha!r}."
        )


def is_real(dtype: np.dtype) -> bool:
    """Booleans, integers and floats, ml_dtypes' included."""
    return dtype.kind in "biuf" or (
        dtype.names is None and dtype.name.startswith(("bfloat", "float", "int", "uint"))
    )


def real_array(values: ArrayLike, what: str = "the array") -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is not an array of numbers ({error}). Pass a numpy array.") from error
    if not is_real(array.dtype):
        raise InputError(f"{what} holds {array.dtype} values. Weights must be real numbers.")
    return array


def finite_floats(values: ArrayLike, what: str = "the array", largest: float = LARGEST_WEIGHT) -> np.ndarray:
    """Native float32 in C order, copied only if it must be."""
    array = real_array(values, what)
    with np.errstate(over="ignore", invalid="ignore"):
        floats = np.asarray(array, np.float32, order="C")
        if floats.size and not (-largest <= floats.min() and floats.max() <= largest):
            index = np.unravel_index(np.argmin((floats >= -largest) & (floats <= largest)), floats.shape)
            raise InputError(
                f"{what} holds {float(array[index]):g} at index {list(map(int, index))}. Weights must be"
                f" finite and at most {largest:.2g} in magnitude: repair them, or leave this tensor out."
            )
    return floats
