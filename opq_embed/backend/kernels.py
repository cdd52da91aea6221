"""The table of kernels for layers with weights, and the one choice among them."""

from __future__ import annotations

from dataclasses import dataclass

from opq_embed.backend.conv.dsp import offer_dsp_conv, offer_dsp_conv_in_bytes
from opq_embed.backend.conv.general import offer_float_conv, offer_general_conv
from opq_embed.backend.conv.helium import offer_helium_conv
from opq_embed.backend.conv.scalar import offer_scalar_conv
from opq_embed.backend.conv.winograd import offer_winograd_conv
from opq_embed.backend.dense.fixed import offer_dense, offer_long_dense
from opq_embed.backend.dense.floating import offer_float_dense
from opq_embed.backend.depthwise.fast import offer_fast_depthwise
from opq_embed.backend.depthwise.general import offer_float_depthwise, offer_general_depthwise
from opq_embed.backend.depthwise.rolling import offer_rolling_depthwise
from opq_embed.backend.depthwise.single import offer_single_depthwise
from opq_embed.backend.embedding import offer_embedding
from opq_embed.backend.offers import Kernel, Layer, Offer
from opq_embed.backend.recurrent.layers import offer_recurrent
from opq_embed.ir.graph import Op
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.embedding import Embedding
from opq_embed.ops.recurrent import Gru, Lstm, Rnn

_EVERY_FAMILY = ("dsp", "scalar", "helium")


@dataclass(frozen=True)
class Entry:
    operator: type[Op]
    arithmetic: str
    offer: Kernel
    families: tuple[str, ...] = _EVERY_FAMILY
    is_general: bool = False  # it takes any layer, rounds in its own way, and serves only if no other will


KERNELS = (
    Entry(Conv, "fixed", offer_dense),
    Entry(Conv, "fixed", offer_dsp_conv, families=("dsp",)),
    Entry(Conv, "fixed", offer_dsp_conv_in_bytes, families=("dsp",)),
    Entry(Conv, "fixed", offer_winograd_conv, families=("dsp",)),
    Entry(Conv, "fixed", offer_scalar_conv, families=("scalar",)),
    Entry(Conv, "fixed", offer_helium_conv, families=("helium",)),
    Entry(Conv, "fixed", offer_long_dense, is_general=True),
    Entry(Conv, "fixed", offer_general_conv, is_general=True),
    Entry(Conv, "float", offer_float_dense),
    Entry(Conv, "float", offer_float_conv, is_general=True),
    Entry(Depthwise, "fixed", offer_fast_depthwise),
    Entry(Depthwise, "fixed", offer_rolling_depthwise, families=("scalar",)),
    Entry(Depthwise, "fixed", offer_single_depthwise, families=("dsp", "scalar")),
    Entry(Depthwise, "fixed", offer_general_depthwise, is_general=True),
    Entry(Depthwise, "float", offer_float_depthwise, is_general=True),
    Entry(Lstm, "fixed", offer_recurrent, is_general=True),
    Entry(Lstm, "float", offer_recurrent, is_general=True),
    Entry(Gru, "fixed", offer_recurrent, is_general=True),
    Entry(Gru, "float", offer_recurrent, is_general=True),
    Entry(Rnn, "fixed", offer_recurrent, is_general=True),
    Entry(Rnn, "float", offer_recurrent, is_general=True),
    Entry(Embedding, "fixed", offer_embedding, is_general=True),
    Entry(Embedding, "float", offer_embedding, is_general=True),
)


def entries_for(layer: Layer) -> list[Entry]:
    lowering = layer.lowering
    return [
        entry
        for entry in KERNELS
        if isinstance(layer.node.op, entry.operator)
        and entry.arithmetic == lowering.plan.arithmetic
        and lowering.core.family in entry.families
    ]


def ranked_offers(layer: Layer) -> list[tuple[Entry, Offer]]:
    """The fastest on the core first. General kernels are asked only if every other declines."""
    for is_general in (False, True):
        entries = [entry for entry in entries_for(layer) if entry.is_general == is_general]
        if offers := [(entry, offer) for entry in entries if (offer := entry.offer(layer))]:
            break
    return sorted(offers, key=lambda each: each[1].cycles)


def best_offer(layer: Layer) -> Offer:
    return ranked_offers(layer)[0][1]
