"""The step between float ports and integers, for channels of any size and offset."""

import numpy as np
import pytest
from builds import BOARDS, STRICT
from hypothesis import given
from hypothesis import strategies as st

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import FLOAT, Encoding
from opq_embed.ir.plan import Plan
from opq_embed.ops.rescale import Rescale
from opq_embed.run.compare import SANITIZERS, check_program

CHANNELS = 64


def there_and_back(seed, type):
    """The program, its inputs, the standardized values, and each channel's size and centre."""
    random, b = np.random.default_rng(seed), Builder()
    sizes = 10 ** random.uniform(-12, 12, CHANNELS) * random.choice([-1, 1], CHANNELS)
    centres = sizes * 10 ** random.uniform(-2, 3, CHANNELS) * random.choice([-1, 0, 1], CHANNELS)
    x = b.input("x", (3, CHANNELS))
    inner = b.add(Rescale(1 / sizes, -centres / sizes, is_entry=True), x)
    y = b.add(Rescale(sizes, centres, is_entry=False), inner)
    plan = Plan("fixed", {}, {x: FLOAT, inner: Encoding.spanning(-1, 1.5, type), y: FLOAT})
    real = (random.uniform(-2, 2, (8, 3, CHANNELS)) * sizes + centres).astype(np.float32)
    return lower(b.finish([inner, y]), plan), real, (real - centres) / sizes, sizes, centres


@given(st.integers(0, 2**32), st.sampled_from(["int8", "int16"]))
def test_each_channel_is_rounded_to_nearest(seed, type):
    program, real, standard, sizes, centres = there_and_back(seed, type)
    encoding = program.outputs[0].encoding
    stored, back = Reference(program, len(real)).run([real])
    steps = np.clip(standard, *encoding.storable) / encoding.scale + encoding.zero_point
    assert np.abs(stored - steps).max() < 0.7
    exact = (stored.astype(float) - encoding.zero_point) * encoding.scale * sizes + centres
    assert (np.abs(back - exact) <= 2.0**-23 * (np.abs(centres) + 3 * np.abs(sizes))).all()


@pytest.mark.parametrize("type", ["int8", "int16"])
@pytest.mark.parametrize("name", [None, *BOARDS])
def test_the_c_gives_the_same_bits_for_any_float(need_board, name, type):
    need_board(name)
    program, real, *_ = there_and_back(0, type)
    real[0] = np.random.default_rng(1).integers(0, 2**32, real[0].shape, np.uint32).view(np.float32)
    real[1] = np.resize(np.float32([np.inf, -np.inf, np.nan, 0, -0.0, 1e-45, -3e38]), real[1].shape)
    assert check_program(program, name, [real], STRICT if name else SANITIZERS)
