"""Operators on random shapes, on extreme values and encodings, and at their limits."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from ops_cases import GROUPS, spectrogram, transpose, values
from ops_tester import Bench, Case

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.plan import Plan
from opq_embed.ir.window import Window
from opq_embed.ops import float_math
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import FUNCTIONS, Binary
from opq_embed.ops.embedding import Embedding
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.spectrogram import Logarithm
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.run.compare import SANITIZERS, check_program

arithmetics = st.sampled_from(["fixed", "float"])
seeds = st.integers(0, 1000)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def types(count):
    return st.text("bh", min_size=count, max_size=count)


@st.composite
def pools(draw):
    window = Window(
        draw(pairs(1, 4)), draw(pairs(1, 3)), draw(pairs(1, 2)), draw(pairs(0, 2)), draw(pairs(0, 2))
    )
    if draw(st.booleans()):
        window = replace(window, before=(0, 0), after=(0, 0))
    shape = draw(st.integers(1, 2)), *draw(pairs(1, 8)), draw(st.integers(1, 20))
    assume(min(window.output(*shape[1:3])) > 0)
    counted = tuple(draw(st.integers(0, padding)) for padding in window.before + window.after)
    op = Pool(draw(st.sampled_from(["max", "average"])), window, counted)
    assume(np.isfinite(op.run(np.ones((1, *shape)))[0]).any())
    return Case(op, [shape], draw(types(2) | st.sampled_from(["b=", "h="])))


@st.composite
def views(draw):
    """A transposed slice, with steps of either sign."""
    shape = tuple(draw(st.lists(st.integers(1, 8), min_size=1, max_size=4)))
    whole = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
    part = whole[tuple(draw(st.slices(length) | st.just(slice(None))) for length in shape)]
    assume(part.size)
    part = part.transpose(draw(st.permutations(range(len(shape)))))
    op = View(part.shape, tuple(stride // 8 for stride in part.strides), int(part.flat[0]))
    assert np.array_equal(op.run(whole[None])[0][0], part)
    return Case(op, [shape], draw(types(2) | st.sampled_from(["b=", "h="])))


@st.composite
def broadcasts(draw):
    shapes = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=5)).input_shapes
    return Case(Binary(draw(st.sampled_from(list(FUNCTIONS)))), list(shapes), draw(types(3)), steps=(0.6, 6))


@settings(max_examples=300)
@given(pools() | views() | broadcasts(), arithmetics, seeds)
def test_random_shapes_keep_their_meaning(case, arithmetic, seed):
    Bench([case], arithmetic, seed=seed).check_meaning()


@settings(max_examples=3)
@given(st.lists(pools() | views() | broadcasts(), min_size=25, max_size=25), arithmetics)
def test_random_shapes_give_the_same_bits_in_c(cases, arithmetic):
    bench = Bench(cases, arithmetic)
    assert check_program(bench.tightest_program(), None, bench.inputs, ["-O0"])


@pytest.mark.parametrize("spread, coverage", [(1e-12, 1.0), (80.0, 1e-9), (4.0, 1e9)])
def test_extreme_scales_overflow_nothing(spread, coverage):
    """The reference has 64 bits, so it differs from the C wherever 32 are too few."""
    cases = [
        replace(case, spread=spread, coverage=coverage) for cases in GROUPS.values() for case in cases[::3]
    ]
    bench = Bench(cases, "fixed")
    assert check_program(bench.program, None, bench.inputs, ["-O0", "-ftrapv"])


def test_infinities_zeros_and_nan_give_the_same_bits_in_c():
    bench = Bench([case for cases in GROUPS.values() for case in cases[::3]], "float")
    special = np.array([np.inf, -np.inf, np.nan, 0.0, -0.0, 1e-42, 3e38, -3e38, 88.72, -86.9], np.float32)
    random = np.random.default_rng(0)
    inputs = [
        np.where(random.random(x.shape) < 0.3, random.choice(special, x.shape), x) for x in bench.inputs
    ]
    assert check_program(bench.program, None, inputs, ["-O1"])


@pytest.mark.parametrize(
    "ours, exact, low, high",
    [
        (float_math.expf, np.exp, -86.9, 88.72),
        (float_math.sigmoidf, lambda x: 1 / (1 + np.exp(-x)), -86.9, 100),
        (float_math.tanhf, np.tanh, -12, 12),
        (float_math.tanhf, np.tanh, 1e-20, 0.3),
        (float_math.logf, np.log, 1.000001, 4),
        (float_math.logf, np.log, 2, 1e7),
        (float_math.logf, np.log, 1e-44, 1e-36),
        (float_math.logf, np.log, 1e-6, 0.999),
    ],
)
def test_float_functions_are_accurate(ours, exact, low, high):
    x = np.linspace(low, high, 200_000, dtype=np.float32)
    np.testing.assert_allclose(ours(x), exact(x.astype(np.float64)), rtol=6e-7)


def test_erf_and_sin_are_accurate():
    x = np.linspace(0, 6, 20_000, dtype=np.float32)
    np.testing.assert_allclose(float_math.erfc(x), [math.erfc(each) for each in x], rtol=0, atol=5e-7)
    x = np.linspace(-1000, 1000, 200_000, dtype=np.float32)
    np.testing.assert_allclose(float_math.sinf(x), np.sin(x.astype(np.float64)), rtol=0, atol=5e-7)


def spectrum_in_integers(op, sound, encoding):
    builder = Builder()
    x = builder.input("x", (1, 1, sound.shape[1], 1))
    y = builder.add(op, x)
    program = lower(builder.finish(y), Plan("fixed", {}, {x: Encoding("int16"), y: encoding}))
    assert check_program(program, None, [sound], ["-O0", "-ftrapv"])
    found = encoding.decode(Reference(program, len(sound)).run([sound])[0])
    return found, op.run(sound.reshape(len(sound), 1, 1, -1, 1).astype(np.float64))[0]


@pytest.mark.parametrize("length", [54, 256, 400])
def test_a_spectrum_is_as_exact_for_quiet_sound_and_overflows_for_none(length):
    random, places = np.random.default_rng(0), np.arange(length)
    noises = [random.uniform(-peak, peak, length) for peak in (2, 300, 32767)]
    squares = [32767.5 * np.sign(np.cos(places * turn + 0.1)) - 0.5 for turn in (0, np.pi, np.pi / 2, 0.7)]
    op = replace(
        spectrogram(length, length, 1, power=2, logarithm=Logarithm(1e-3)), taper=np.ones(length, "f")
    )
    found, wanted = spectrum_in_integers(
        op, np.rint([*noises, *squares]).astype(np.int16), Encoding("int16", 2**-9)
    )
    errors, peaks = np.abs(np.exp(found / 2) - np.exp(wanted / 2)), np.exp(wanted / 2).max(-1, keepdims=True)
    assert (errors <= 10 ** (-84 / 20) * peaks + 2**-10 * np.exp(wanted / 2)).all()


def test_no_token_reads_outside_its_table():
    table = values(5, 3)
    bench = Bench([Case(Embedding(table, np.zeros(5, "f")), [(8,)], "hh")], "float")
    tokens = np.array([[4, 5, -1, -6, 3e38, -np.inf, np.nan, 2.9]], np.float32)
    assert np.array_equal(Reference(bench.program).run([tokens])[0][0], table[[4, 4, 4, 0, 4, 0, 0, 2]])
    assert check_program(bench.program, None, [tokens], SANITIZERS)


def test_float_functions_at_their_ends():
    x = np.array([-np.inf, -87, 0, 89, np.inf, np.nan], np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(float_math.expf(x), [0, 0, 1, np.inf, np.inf, np.nan])
        np.testing.assert_array_equal(float_math.sigmoidf(x), [0, 0, 0.5, 1, 1, np.nan])
        np.testing.assert_array_equal(float_math.tanhf(x), [-1, -1, 0, 1, 1, np.nan])


def test_a_mask_of_huge_constants_costs_no_precision():
    builder = Builder()
    x = builder.input("x", (4,))
    y = builder.add(Binary("add"), x, builder.constant([0, -np.inf, 0.5, -1e9]))
    encoding = Encoding("int8", 1 / 32)
    program = lower(builder.finish(y), Plan("fixed", {}, {x: encoding, y: encoding}))
    assert Reference(program).run([np.array([[3, 127, -7, 100]])])[0].tolist() == [[3, -128, 9, -128]]


def test_reshapes_and_aligned_slices_cost_no_call():
    cases = [Case(Reshape((2, 6)), [(12,)], "b="), Case(View((2, 3), (3, 1), 4), [(12,)], "b=")]
    assert Bench(cases, "fixed").program.calls == ()


def test_a_clamped_reshape_leaves_its_source_alone():
    builder = Builder()
    x = builder.input("x", (4,))
    outputs = [builder.add(op, x, limits=(0, 1)) for op in (Reshape((2, 2)), View((4,), (1,)))]
    program = lower(builder.finish([*outputs, builder.add(Unary("identity"), x)]), Plan("float", {}, {}))
    results = Reference(program).run([np.array([[-1, 0.5, 2, 0]])])
    assert [y.ravel().tolist() for y in results] == [[0, 0.5, 1, 0], [0, 0.5, 1, 0], [-1, 0.5, 2, 0]]


def test_element_wise_layers_share_one_buffer():
    builder = Builder()
    y = builder.add(Binary("multiply"), builder.input("x", (100, 10)), builder.constant(values(10)))
    y = builder.add(Softmax(), builder.add(Unary("tanh"), y))
    assert lower(builder.finish(y), Plan("float", {}, {})).arena_bytes < 4100


@pytest.mark.parametrize(
    "case, message",
    [
        (Case(ArgMax(labels=(0, 40000)), [(2,)]), "labels from 0 to 40000"),
        (Case(Pool("average", Window((1, 32769))), [(1, 1, 32769, 1)], "hh"), "32,769 int16 values"),
        (Case(transpose((2,) * 12, range(11, -1, -1)), [(2,) * 12]), "12 separate axes"),
    ],
)
def test_what_is_past_a_limit_is_refused_by_name(case, message):
    with pytest.raises(InputError, match=f"node 'case0'.*{message}"):
        Bench([case], "fixed")


def test_the_largest_average_does_not_overflow():
    bench = Bench([Case(Pool("average", Window((128, 256))), [(1, 128, 256, 1)], "h=")], "fixed")
    bench.inputs = [np.repeat(np.array([[32767], [-32768]], np.int16), 3, 0).repeat(32768, 1)]
    bench.check_meaning()
    assert check_program(bench.program, None, bench.inputs, ["-ftrapv"])
