"""Every convolution, depthwise and dense kernel: its twin against floats, and its C against its twin."""

from dataclasses import replace

import numpy as np
import pytest
from builds import BOARDS, STRICT
from hypothesis import given, settings
from hypothesis import strategies as st
from product_cases import (
    CONV_ENDINGS,
    CONV_SHAPES,
    EVERY_KERNEL,
    KINDS,
    MIXED_TYPES,
    STRIP_SHAPES,
    SUITES,
    WIDTHS,
    WINOGRAD_SHAPES,
    Case,
    build,
    window,
)

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.backend.weights.layout import Layout
from opq_embed.ir.core import support_table
from opq_embed.ir.plan import LayerWeights
from opq_embed.quant.methods import Recipe
from opq_embed.run.compare import SANITIZERS, check_program

ONE_CORE_A_FAMILY = ["cortex-m4f", "cortex-m0plus", "cortex-m55"]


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


@pytest.mark.parametrize("core", ONE_CORE_A_FAMILY)
def test_twins_follow_floats_and_the_host_follows_twins(suite, core):
    name, graph, plan, inputs, expected = suite
    program = lower(graph, plan, core)
    assert_close_to_floats(program, inputs, expected)
    if (
        name in ("shapes", "widths", "conv") or core == "cortex-m4f"
    ):  # the general kernels are the same in every core
        assert check_program(program, inputs=inputs, flags=SANITIZERS)


@pytest.mark.parametrize("name", BOARDS)
def test_cores_follow_twins(suite, need_board, name):
    _, graph, plan, inputs, _ = suite
    assert check_program(lower(graph, plan, need_board(name).core), name, inputs)


@pytest.mark.parametrize("core", ONE_CORE_A_FAMILY)
@pytest.mark.parametrize("name", ["cortex-m0plus", "cortex-m4f"])
def test_any_family_runs_on_any_core(need_board, name, core):
    need_board(name)
    graph, plan, inputs, _ = build(KINDS)
    assert check_program(lower(graph, plan, core), name, inputs, flags=["-O0"])


@pytest.mark.parametrize("core", ONE_CORE_A_FAMILY)
def test_ordinary_layers_get_the_fast_kernels(core):
    cases = [replace(case, recipe=Recipe(bits)) for case in KINDS for bits in WIDTHS]
    cases += [replace(case, types=types) for case in CONV_SHAPES for types in MIXED_TYPES]
    graph, plan, _, _ = build(cases + CONV_ENDINGS)
    assert not [call.layer for call in lower(graph, plan, core).calls if "general" in call.kernel.name]


def test_windows_of_three_by_three_take_fewer_products_with_dsp(need_board, monkeypatch):
    def multiplies(cases):
        graph, plan, inputs, _ = build(cases)
        program = lower(graph, plan, "cortex-m4f")
        assert {call.fields["multiply"].name for call in program.calls} == {"opq_winograd_multiply"}
        return program, inputs

    multiplies(WINOGRAD_SHAPES[:1])
    # Shapes that it serves badly must still be right.
    for kernel in ("three_rows", "three_rows_in_bytes"):
        monkeypatch.setitem(support_table("costs")["m4"][kernel], "mac", 100)
    program, inputs = multiplies(WINOGRAD_SHAPES)
    assert check_program(program, inputs=inputs, flags=SANITIZERS)
    need_board("cortex-m4f")
    assert check_program(program, "cortex-m4f", inputs)


def test_a_panel_of_bytes_gives_the_same_bits_with_dsp(need_board, need_tool, monkeypatch):
    # Every entry into the unrolled loop, and tiles of three rows and of four.
    lengths = [
        Case((1, 1, 7, 4 * words), 7, window((1, 1)), Recipe(bits))
        for words in range(2, 7)
        for bits in (3, 8)
    ]
    graph, plan, inputs, _ = build(lengths + CONV_SHAPES)
    usual = lower(graph, plan)
    monkeypatch.setattr("opq_embed.backend.conv.dsp.LEAST_SAVING", 0)
    for kernel in ("three_rows_in_bytes", "four_rows_in_bytes"):
        monkeypatch.setitem(support_table("costs")["m4"][kernel], "mac", 0)
    program = lower(graph, plan)
    assert all(call.fields.get("reads_bytes") for call in program.calls[: len(lengths)])
    found, expected = (Reference(each, len(inputs[0])).run(inputs) for each in (program, usual))
    assert all(np.array_equal(a, b) for a, b in zip(found, expected, strict=True))
    assert check_program(program, inputs=inputs, flags=SANITIZERS)
    need_board("cortex-m4f")
    for compiler in (None, need_tool("clang")):
        assert check_program(program, "cortex-m4f", inputs, STRICT, compiler)


@pytest.mark.parametrize("name", ["cortex-m0plus", "rv32imc", "cortex-m55"])
def test_neighbouring_patches_share_their_columns(need_board, monkeypatch, name):
    monkeypatch.setattr("opq_embed.backend.conv.strips.SLACK", 100)  # shapes that it serves badly too
    graph, plan, inputs, expected = build(STRIP_SHAPES)
    program = lower(graph, plan, name)
    assert {call.fields["multiply"].name for call in program.calls} == {"opq_multiply_strips"}
    assert_close_to_floats(program, inputs, expected)
    assert check_program(program, inputs=inputs, flags=SANITIZERS)
    need_board(name)
    assert check_program(program, name, inputs, STRICT)


@pytest.mark.parametrize("name", ["shapes", "conv"])
def test_families_give_the_same_bits(name):
    graph, plan, inputs, _ = build(SUITES[name][1])
    first, *others = (
        Reference(lower(graph, plan, core), len(inputs[0])).run(inputs) for core in ONE_CORE_A_FAMILY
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
    assert_close_to_floats(program, inputs, [np.clip(real, *program.outputs[0].encoding.storable)])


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
@given(st.lists(random_cases(), min_size=12, max_size=12), st.sampled_from(ONE_CORE_A_FAMILY))
def test_random_layers(cases, core):
    graph, plan, inputs, expected = build(cases)
    program = lower(graph, plan, core)
    assert_close_to_floats(program, inputs, expected)
    assert check_program(program, inputs=inputs, flags=SANITIZERS)


@given(
    st.sampled_from(
        [
            Layout(4, (2, 0, 3, 1), parts=2),
            Layout(3, (0, 2, 1, 3, 4, 6, 5, 7), block=24),
            Layout(4, tuple(range(8)), block=128, lanes=16, bands=((0, 2), (1, 3))),
            Layout(8, (0,), lanes=2, lane_bytes=2, cancels=True),
            Layout(4, tuple(range(16)), block=128, lanes=8, lane_bytes=2, dealt=2),
        ]
    ),
    st.sampled_from(WIDTHS),
    pairs(1, 40),
)
def test_layouts_lose_no_code(layout, bits, shape):
    codes = np.random.default_rng(0).integers(0, 2**bits, shape, np.uint8)
    unpacked = layout.unpack(layout.pack(codes, bits), bits, -(-shape[1] // layout.block_columns), shape[1])
    assert np.array_equal(unpacked[: shape[0], : shape[1]], codes)


@pytest.mark.parametrize(("compiler", "level"), [(None, "-O0"), (None, "-Os"), ("clang", "-O2")])
@pytest.mark.parametrize("name", BOARDS)
def test_other_builds_are_silent_and_give_the_same_bits(need_board, need_tool, name, compiler, level):
    graph, plan, inputs, _ = build(EVERY_KERNEL)
    program = lower(graph, plan, need_board(name).core)
    assert check_program(program, name, inputs, [level, *STRICT], compiler and need_tool(compiler))


@pytest.mark.parametrize("name", BOARDS)
def test_biases_take_16_bits_if_they_all_fit(need_board, name):
    shapes = [((1, 4, 5, 8), 11, window((1, 1))), ((1, 5, 6, 9), None, window((3, 3)))]
    graph, plan, inputs, expected = build(
        [Case(*shape, Recipe(3), faint=faint) for shape in shapes for faint in (False, True)]
    )
    program = lower(graph, plan, need_board(name).core)
    assert [call.fields["weights"]["biases"].values.itemsize for call in program.calls] == [2, 4, 2, 4]
    assert_close_to_floats(program, inputs, expected)
    assert check_program(program, name, inputs)


def test_a_high_gain_keeps_int16_inputs_on_a_fast_kernel():
    graph, plan, inputs, _ = build([Case((4, 576), 16, types=("int16", "int16"))])
    source = graph.nodes[0].inputs[0]
    for factor in (4, 16, 64):
        louder = replace(plan.encodings[source], scale=plan.encodings[source].scale * factor)
        program = lower(graph, replace(plan, encodings=plan.encodings | {source: louder}), "cortex-m4f")
        assert program.calls[0].kernel.name == "opq_fast_conv"
    assert check_program(program, inputs=inputs, flags=SANITIZERS)
