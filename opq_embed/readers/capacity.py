"""The largest inputs that are accepted. Each is far past what a microcontroller can hold."""

import math
from collections.abc import Sequence

from opq_embed.errors import InputError

MODEL_FILE_BYTES = 256 << 20
NODES = 20_000  # after loops are unrolled
RANK = 8
ACTIVATION_ELEMENTS = 1 << 24  # in one tensor
ALL_ACTIVATION_ELEMENTS = 1 << 30
CONSTANT_ELEMENTS = 1 << 26  # in one tensor, and in all the weights together
FOLDED_BYTES = 2 << 30  # of all the constants that are worked out while reading
MULTIPLICATIONS = 1 << 34  # in one run


def check_shape(shape: Sequence[int], limit: int = CONSTANT_ELEMENTS) -> None:
    """Call before making an array whose shape came from a file."""
    extents = [int(extent) for extent in shape]
    if len(extents) > RANK:
        raise InputError(f"a tensor has {len(extents)} axes, and the limit is {RANK}")
    if min(extents, default=0) < 0:
        raise InputError(f"a tensor has the impossible shape {extents}")
    if math.prod(max(extent, 1) for extent in extents) > limit:
        raise InputError(f"a tensor of shape {extents} is past the limit of {limit:,} elements")
