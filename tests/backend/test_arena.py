"""The planner: buffers never collide, overlap saves RAM, and a board's limit is kept or explained."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.backend import arena
from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.errors import CheckError, InputError
from opq_embed.fit import fit
from opq_embed.ir.builder import Builder
from opq_embed.ir.plan import Plan
from opq_embed.ir.program import SAME_START, Buffer, Call, Function
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.options import Options
from opq_embed.readers.samples import read_samples
from opq_embed.run.compare import SANITIZERS, check_program

IMAGE = (1, 24, 24, 16)
IMAGE_BYTES = 24 * 24 * 16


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
    calls = [
        Call(
            "",
            Function("", ""),
            {},
            overlaps=tuple((*pair, lead) for pair, lead in leads.items() if pair[0] == name),
        )
        for name in buffers
    ]
    placed = arena.place(buffers, calls)
    for (first, a), (second, b) in itertools.combinations(placed.items(), 2):
        assert a.offset % 4 == 0 <= a.offset
        if a.last >= b.first and a.offset < b.offset + b.size and b.offset < a.offset + a.size:
            lead = leads[second, first]
            assert a.last == b.first
            assert a.offset == b.offset if lead == SAME_START else a.offset - b.offset >= lead


@pytest.fixture(scope="module")
def chain():
    random, builder, same = np.random.default_rng(0), Builder(), Window((3, 3), before=(1, 1), after=(1, 1))

    def parameters(rows, columns):
        return random.normal(size=(rows, columns)).astype(np.float32), np.zeros(rows, np.float32)

    x = builder.add(Conv(*parameters(16, 144), same), builder.input("x", IMAGE))
    x = builder.add(Depthwise(*parameters(16, 9), same), x)
    graph = builder.finish(builder.add(Conv(*parameters(24, 16)), x, name="widest"))
    fitted = fit(graph, read_samples(random.normal(size=(10, *IMAGE)), graph), Options(bits=4), None)
    return fitted.graph, fitted.plan


@pytest.mark.parametrize("core", ["cortex-m4f", "cortex-m0plus", "cortex-m55"])
def test_short_ram_costs_no_bits(chain, core):
    ram = 2 * IMAGE_BYTES - 4  # less than any layer's input and output
    roomy, tight = lower(*chain, core), lower(*chain, core, ram)
    assert tight.arena_bytes <= ram
    inputs = [np.random.default_rng(1).integers(-128, 128, (2, *IMAGE), np.int8)]
    assert np.array_equal(*(Reference(program, 2).run(inputs)[0] for program in (roomy, tight)))
    assert check_program(tight, inputs=inputs, flags=SANITIZERS)


def test_too_little_ram_names_the_peak(chain):
    with pytest.raises(CheckError, match=r"9,216 are free; layer 'widest' sets the peak"):
        lower(*chain, "cortex-m4f", IMAGE_BYTES)


def test_a_window_past_its_16_bit_fields_is_refused():
    builder, window = Builder(), Window((1, 2), stride=(1, 70_000))
    op = Conv(np.ones((1, 2), np.float32), np.zeros(1, np.float32), window)
    graph = builder.finish(builder.add(op, builder.input("x", (1, 1, 80_000, 1)), name="far"))
    with pytest.raises(InputError, match="layer 'far': its stride x is 70,000"):
        lower(graph, Plan("float", {}, {}))
