"""Which decoder reads a layer's codes, and the layout that it reads."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from opq_embed.backend.weights.layout import Layout
from opq_embed.ir.graph import Node
from opq_embed.ir.lowering import Lowering
from opq_embed.ir.program import Fields, Function
from opq_embed.quant.matrix import QuantizedMatrix

# A decoder for one width saves about nine cycles a weight and costs some 300 bytes. Layers earn
# it once they have one weight for this many of the model's multiplications.
MACS_FOR_EACH_WEIGHT = 2500


class Mode(IntEnum):
    """As in weights/pairs.h, and in the same order the gathers of arch/helium/codes.h."""

    TABLE = 0
    LINEAR = 1
    ANY = 2


@dataclass(frozen=True)
class Decoder:
    bits: int  # 0 where one decoder serves every width
    mode: Mode
    is_helium: bool = False

    @property
    def variant(self) -> tuple[int, int]:
        return self.bits, int(self.mode)

    def layout(self, rows: int, order: tuple[int, ...] = tuple(range(16))) -> Layout:
        if self.is_helium:
            size = 2 if self.mode == Mode.TABLE else 1
            return Layout(rows, order, block=128, lanes=16 // size, lane_bytes=size, dealt=size)
        return (
            Layout(rows, order, lanes=2, lane_bytes=2, cancels=True)
            if self.mode == Mode.LINEAR
            else Layout(rows, order)
        )

    @property
    def table_bytes(self) -> int:
        if self.mode != Mode.TABLE:
            return 0
        return 2 * 4**self.bits + 8 if self.is_helium else 4 * 4**self.bits

    def table_fields(self) -> Fields:
        names = (
            ("opq_fill_byte_pair_table", "arch/helium/codes.h")
            if self.is_helium
            else ("opq_fill_pair_table", "weights/pairs.h")
        )
        return {"fill_table": Function(*names) if self.table_bytes else None}


def is_linear(levels: np.ndarray) -> bool:
    steps = np.diff(levels.astype(np.int32))
    return bool(steps[0] > 0 and (steps == steps[0]).all())


def _fastest(matrix: QuantizedMatrix) -> Decoder:
    if is_linear(matrix.levels):
        return Decoder(matrix.bits, Mode.LINEAR)
    return Decoder(matrix.bits, Mode.TABLE) if matrix.bits <= 4 else Decoder(0, Mode.ANY)


def _need(node: Node, lowering: Lowering) -> tuple[type, bool, Decoder]:
    """Layers with the same need share a function: dense layers and convolutions have different ones."""
    is_dense = lowering.weight_uses[node.name] == 1
    return type(node.op), is_dense, _fastest(lowering.plan.weights[node.name].matrix)


def _earned(lowering: Lowering) -> set[tuple[type, bool, Decoder]]:
    uses, shared = lowering.weight_uses, Counter[tuple[type, bool, Decoder]]()
    sizes = {name: lowering.plan.weights[name].matrix.codes.size for name in uses}
    for node in lowering.graph.nodes:
        if node.name in uses:
            shared[_need(node, lowering)] += sizes[node.name]
    macs = sum(sizes[name] * uses[name] for name in uses)
    return {need for need, weights in shared.items() if weights * MACS_FOR_EACH_WEIGHT >= macs}


def choose_decoder(node: Node, lowering: Lowering, *, has_any: bool = False) -> Decoder:
    """The fastest one if the layers that would share it are large enough to earn it.

    On Helium, only a kernel that `has_any` can do without one for its width.
    """
    need, is_helium = _need(node, lowering), lowering.core.family == "helium"
    if is_helium and not has_any:
        return Decoder(lowering.plan.weights[node.name].matrix.bits, need[-1].mode, is_helium)
    return replace(need[-1] if need in lowering.once(_earned) else Decoder(0, Mode.ANY), is_helium=is_helium)
