"""Every convolution, depthwise and dense kernel: its twin against floats, and its C against its twin."""

from dataclasses import replace

import numpy as np
import pytest
from builds import BOARDS, STRICT
from hypothesis import given, settings
from hypothesis import strategies as st
from product_cases import Case, build, window

from opq_embed.lower import lower
from opq_embed.ops.products.layout import Layout
from opq_embed.plan import LayerWeights
from opq_embed.quant.methods import Recipe
from opq_embed.reference import Reference
from opq_embed.verify import SANITIZERS, check_program

SAME = window((3, 3), before=(1, 1))
WIDTHS = range(2, 9)
FAMILIES = ["dsp", "scalar", "helium"]

CONV_SHAPES = [
    Case((1, 5, 7, 3), 10, SAME),
    Case((1, 6, 6, 8), 8, SAME),
    Case((1, 9, 4, 1), 5, window((5, 2), (2, 2), before=(2, 0), after=(2, 1))),
    Case((1, 7, 7, 4), 1, window((3, 3), (2, 1), (2, 2), (2, 1))),
    Case((1, 1, 20, 5), 3, window((1, 4), (1, 3), (1, 3), (0, 5))),
    Case((1, 12, 1, 20), 9, window((5, 1), before=(4, 0), after=(0, 0))),
    Case((2, 3, 3, 2), 4, window((2, 2), before=(3, 3))),
    Case((1, 6, 6, 16), 7, window((1, 1), (2, 2))),
    Case((3, 37), 37),
    Case((1, 5, 5, 8), 16),
    Case((2, 1100), 6),
    Case((1, 3, 3, 5), 6, window((3, 3))),
    Case((1, 1, 1, 6), 6, SAME),
    Case((1, 37), 13),
    Case((1, 1), 2),
]
DEPTHWISE_SHAPES = [
    Case((1, 7, 5, 3), None, SAME),
    Case((1, 5, 8, 10), None, window((3, 3), (2, 2), before=(1, 1))),
    Case((1, 8, 6, 8), None, window((3, 3), (2, 2), after=(1, 1))),
    Case((1, 4, 9, 2), None, window((3, 3), (2, 1))),
    Case((2, 3, 3, 17), None, SAME),
    Case((1, 2, 2, 4), None, SAME),
    Case((1, 40, 30, 2), None, window((5, 5), before=(2, 2))),
    Case((1, 19, 1, 9), None, window((10, 1))),
    Case((1, 6, 13, 5), None, window((2, 3), (1, 2), (3, 2), (4, 1))),
    Case((1, 2, 3, 4), None),
]
KINDS = [Case((1, 4, 5, 12), 11, SAME), Case((1, 150), 21), Case((1, 5, 6, 9), None, SAME)]
GENERAL_RECIPES = [
    Recipe(8, "paper"),
    Recipe(3, "affine"),
    Recipe(4, group_size=8),
    Recipe(3, "affine", group_size=4),
]

WINOGRAD_SHAPES = [
    Case((1, 6, 8, 8), 8, SAME),
    Case((1, 5, 7, 12), 4, SAME),
    Case((2, 6, 11, 16), 12, window((3, 3))),
    Case((1, 33, 1, 24), 8, window((3, 1), before=(1, 0), after=(0, 0))),
    Case((1, 9, 2, 8), 40, window((5, 3), before=(6, 1))),
    Case((1, 4, 4, 64), 8, SAME, extreme=True),
]

SUITES = {
    "shapes": ("fixed", CONV_SHAPES + DEPTHWISE_SHAPES + WINOGRAD_SHAPES),
    "widths": (
        "fixed",
        [
            replace(case, recipe=Recipe(bits, alpha=alpha), extreme=extreme)
            for case in KINDS
            for bits in WIDTHS
            for alpha, extreme in ((0.8, False), (1.0, False), (1.0, True))
        ]
        + [replace(case, recipe=Recipe(bits), linear=True) for case in KINDS[:2] for bits in (2, 3, 4)],
    ),
    "general": (
        "fixed",
        [replace(case, types=("int16", "int16")) for case in CONV_SHAPES[::2] + DEPTHWISE_SHAPES[::2]]
        + [replace(case, types=types) for case in KINDS for types in (("int8", "int16"), ("int16", "int8"))]
        + [replace(case, recipe=recipe) for case in KINDS for recipe in GENERAL_RECIPES]
        + [
            replace(case, recipe=Recipe(8, "paper"), types=("int16", "int16"), extreme=True) for case in KINDS
        ],
    ),
    "float": (
        "float",
        CONV_SHAPES
        + DEPTHWISE_SHAPES
        + [replace(case, recipe=recipe) for case in KINDS for recipe in (None, *GENERAL_RECIPES)]
        + [replace(KINDS[1], recipe=Recipe(bits)) for bits in WIDTHS],
    ),
}


def assert_close_to_floats(program, inputs, expected):
    for port, stored, real in zip(
        program.outputs, Reference(program, len(inputs[0])).run(inputs), expected, strict=True
    ):
        # Rounding is half a step; the rest is the multipliers' 16 bits and the biases' rounding.
        steps = {"int8": 1.0, "int16": 65536 / 2000, "float32": 1e-5 * np.abs(real).max()}[port.encoding.type]
        assert np.abs(port.encoding.decode(stored) - real).max() <= steps * port.encoding.scale, port.name


@pytest.fixture(scope="module", params=SUITES)
def suite(request):
    arithmetic, cases = SUITES[request.param]
    return request.param, *build(cases, arithmetic)


@pytest.mark.parametrize("family", FAMILIES)
def test_twins_follow_floats_and_the_host_follows_twins(suite, family):
    name, graph, plan, inputs, expected = suite
    program = lower(graph, plan, family)
    assert_close_to_floats(program, inputs, expected)
    if name in ("shapes", "widths") or family == "dsp":  # the general kernels are the same in every family
        assert check_program(program, inputs=inputs, flags=SANITIZERS)


@pytest.mark.parametrize("name", BOARDS)
def test_cores_follow_twins(suite, need_board, name):
    _, graph, plan, inputs, _ = suite
    assert check_program(lower(graph, plan, need_board(name).kernels), name, inputs)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m4f"])
def test_any_family_runs_on_any_core(need_board, name, family):
    need_board(name)
    graph, plan, inputs, _ = build(KINDS)
    assert check_program(lower(graph, plan, family), name, inputs, flags=["-O0"])


@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_layers_get_the_fast_kernels(family):
    graph, plan, _, _ = build([replace(case, recipe=Recipe(bits)) for case in KINDS for bits in WIDTHS])
    assert not [call.layer for call in lower(graph, plan, family).calls if "general" in call.kernel.name]


def test_windows_three_wide_take_fewer_products_with_dsp():
    graph, plan, _, _ = build(WINOGRAD_SHAPES)
    assert {call.kernel.name for call in lower(graph, plan, "dsp").calls} == {"opq_winograd_conv"}


def test_families_give_the_same_bits():
    graph, plan, inputs, _ = build(SUITES["shapes"][1])
    first, *others = (
        Reference(lower(graph, plan, family), len(inputs[0])).run(inputs) for family in FAMILIES
    )
    for outputs in others:
        assert all(np.array_equal(a, b) for a, b in zip(first, outputs, strict=True))


@pytest.mark.parametrize("case", KINDS)
def test_scales_that_span_many_powers_of_two(case):
    graph, plan, inputs, _ = build([case])
    (node,), layer = graph.nodes, plan.weights["layer0"]
    factors = 2.0 ** -np.linspace(0, 40, len(layer.bias), dtype=np.float32)[:, None]
    matrix = replace(layer.matrix, scales=layer.matrix.scales * factors)
    program = lower(graph, replace(plan, weights={"layer0": LayerWeights(matrix, layer.bias)}))
    real = replace(node.op, weights=matrix.dequantize()).run(program.inputs[0].encoding.decode(inputs[0]))[0]
    assert_close_to_floats(program, inputs, [np.clip(real, *program.outputs[0].encoding.limits)])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def random_cases(draw):
    shape = draw(st.one_of(st.just(window((3, 3))), st.builds(window, pairs(1, 4), dilation=pairs(1, 2))))
    shape = replace(shape, stride=draw(pairs(1, 3)), before=draw(pairs(0, 2)), after=draw(pairs(0, 2)))
    image = [span + draw(st.integers(0, 6)) for span in shape.span]
    rows = draw(st.none() | st.integers(1, 18))
    return Case((1, *image, draw(st.integers(1, 12))), rows, shape, Recipe(draw(st.sampled_from([3, 8]))))


@settings(max_examples=6)
@given(st.lists(random_cases(), min_size=12, max_size=12), st.sampled_from(FAMILIES))
def test_random_layers(cases, family):
    graph, plan, inputs, expected = build(cases)
    program = lower(graph, plan, family)
    assert_close_to_floats(program, inputs, expected)
    assert check_program(program, inputs=inputs, flags=SANITIZERS)


@given(
    st.sampled_from(
        [
            Layout(4, (2, 0, 3, 1)),
            Layout(8, (0,), 32, 2, 2, cancels=True),
            Layout(4, tuple(range(16)), 128, 8, 2, 2),
        ]
    ),
    st.sampled_from(WIDTHS),
    pairs(1, 40),
)
def test_layouts_lose_no_code(layout, bits, shape):
    codes = np.random.default_rng(0).integers(0, 2**bits, shape, np.uint8)
    unpacked = layout.unpack(layout.pack(codes, bits), bits, -(-shape[1] // layout.block_columns))
    assert np.array_equal(unpacked[: shape[0], : shape[1]], codes)


EVERY_KERNEL = [
    *CONV_SHAPES[:5],
    *CONV_SHAPES[8:10],
    WINOGRAD_SHAPES[0],
    *DEPTHWISE_SHAPES[:2],
    *DEPTHWISE_SHAPES[7:9],
    *(
        replace(case, recipe=recipe)
        for case in KINDS
        for recipe in (Recipe(3), Recipe(4, alpha=0.7), Recipe(7))
    ),
    *(replace(case, types=("int16", "int8")) for case in KINDS),
]


@pytest.mark.parametrize(("compiler", "level"), [(None, "-O0"), (None, "-Os"), ("clang", "-O2")])
@pytest.mark.parametrize("name", BOARDS)
def test_other_builds_are_silent_and_give_the_same_bits(need_board, need_tool, name, compiler, level):
    graph, plan, inputs, _ = build(EVERY_KERNEL)
    program = lower(graph, plan, need_board(name).kernels)
    assert check_program(program, name, inputs, [level, *STRICT], compiler and need_tool(compiler))
