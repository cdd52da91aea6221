"""Buffers collide only as their kernels allow."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.backend import arena
from opq_embed.backend.lower import lower
from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import SAME_START, Buffer
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv


@given(
    st.lists(
        st.tuples(st.integers(1, 40), st.integers(1, 3), st.none() | st.integers(SAME_START, 60)),
        min_size=2,
        max_size=12,
    )
)
def test_live_buffers_overlap_only_as_allowed(steps):
    buffers = {
        f"t{i}": Buffer(0, 4 * words, i, i + life, "tensor") for i, (words, life, _) in enumerate(steps)
    }
    leads = {(f"t{i}", f"t{i - 1}"): lead for i, (*_, lead) in enumerate(steps) if i and lead is not None}
    leads = {(out, x): lead for (out, x), lead in leads.items() if buffers[x].last == buffers[out].first}
    placed = arena.place(buffers, leads)
    for (first, a), (second, b) in itertools.combinations(placed.items(), 2):
        assert a.offset % 4 == 0 <= a.offset
        if a.last >= b.first and a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            lead = leads[second, first]
            assert a.last == b.first
            assert a.offset == b.offset if lead == SAME_START else a.offset - b.offset >= lead


def test_a_window_past_its_16_bit_fields_is_refused():
    builder, window = Builder(), Window((1, 2), stride=(1, 70_000))
    op = Conv(np.ones((1, 2), np.float32), np.zeros(1, np.float32), window)
    graph = builder.finish(builder.add(op, builder.input("x", (1, 1, 80_000, 1)), name="far"))
    with pytest.raises(InputError, match="layer 'far': its stride x is 70,000"):
        lower(graph, Plan("float", {}, {}))
