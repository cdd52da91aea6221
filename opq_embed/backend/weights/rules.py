"""What the fast integer kernels need of a layer's weights."""

from dataclasses import dataclass

from opq_embed.ir.graph import WeightedOp
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.recurrent import Recurrent

# Two weights share a multiply on cores without SIMD, for as long as their sums fit 16 bits. With Arm DSP,
# levels within 31 give three rows from two multiplies.
SMALL_LEVEL_LIMITS = {2: 9, 3: 15, 4: 25, 5: 31, 6: 31}
# With this many uses of each weight, the speed of decoding it no longer matters.
MANY_USES = 256


@dataclass(frozen=True)
class LevelRule:
    limit: int  # the largest magnitude of a level in use
    linear: bool  # whether levels must be evenly spaced, so that decoding needs no table


def level_rule(op: WeightedOp, uses: int, bits: int) -> LevelRule:
    if isinstance(op, Depthwise):
        return LevelRule(SMALL_LEVEL_LIMITS.get(bits, 127), linear=bits > 5)
    if not isinstance(op, Conv | Recurrent):
        return LevelRule(127, linear=bits > 6)
    if uses == 1 or isinstance(op, Recurrent):  # the dense micro-kernels
        return LevelRule(63 if bits <= 4 else 127, linear=bits > 4)
    return LevelRule(SMALL_LEVEL_LIMITS.get(bits, 127), linear=bits > 5 or (bits > 4 and uses < MANY_USES))
