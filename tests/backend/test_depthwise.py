"""Every variant of the fast depthwise micro-kernels against its twin, in tiles that overlap their input."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from builds import BOARDS
from product_cases import SAME, Case, build, window

from opq_embed.backend import arena
from opq_embed.backend.depthwise import fast, tiles, variants
from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.ir.plan import LayerWeights
from opq_embed.ir.program import SAME_START
from opq_embed.quant.methods import Recipe
from opq_embed.run.compare import SANITIZERS, check_program

WINDOWS = [
    SAME,
    window((3, 3), (2, 2), after=(1, 1)),
    window((5, 5), before=(2, 2)),
    window((2, 7), (1, 2), before=(3, 3)),
    window((1, 10)),
    window((1, 17), (1, 3), before=(0, 5)),
    window((3, 1), before=(1, 0)),
    window((2, 2), (3, 4), before=(0, 7)),
    window((3, 2), dilation=(2, 3), before=(2, 1)),
    window((1, 3), dilation=(1, 4), before=(0, 7), after=(0, 0)),
    window((1, 6), (1, 40), before=(0, 2)),
]
TYPES = [("int8", "int8")] * 3 + [("int16", "int16"), ("int8", "int16"), ("int16", "int8")]


def random_cases(random, count):
    for shape in itertools.islice(itertools.cycle(WINDOWS), count):
        image = [
            span + stride * random.integers(0, most)
            for span, stride, most in zip(shape.span, shape.stride, (4, 16), strict=True)
        ]
        recipe, types = Recipe(random.choice([2, 2, 3, 5, 8]).item()), TYPES[random.integers(len(TYPES))]
        yield Case(
            (1, *map(int, image), int(random.integers(1, 19))), None, shape, recipe, types, linear=True
        )


def overlapped(program):
    """With each output as far over its input as its kernel allows."""
    buffers, top = {}, 0
    leads = [overlap for call in program.calls for overlap in call.overlaps]
    for output, source, lead in leads:
        start = top + arena.whole_words(max(-lead - 1, 0))
        buffers[output] = replace(program.buffers[output], offset=start)
        buffers[source] = replace(program.buffers[source], offset=start + arena.whole_words(max(lead, 0)))
        top = max(each.offset + each.size for each in buffers.values())
    for name, buffer in program.buffers.items():
        if name not in buffers:
            buffers[name], top = replace(buffer, offset=top), top + buffer.size
    return replace(program, buffers=buffers, arena_bytes=top + arena.OVERREAD_BYTES)


def check_random_variants(monkeypatch, board, core, seed, flags=(), compiler=None):
    random = np.random.default_rng(seed)

    def any_variant(layer, weights):
        usable = sorted(variants._variants(layer, weights))
        variant = usable[np.random.default_rng([seed, int(layer.node.name[5:])]).integers(len(usable))]
        return variant, *variants._timed(layer, variant)

    monkeypatch.setattr(fast, "choose_variant", any_variant)
    monkeypatch.setattr(tiles, "PLANE_BYTES", 900)
    graph, plan, inputs, _ = build([*random_cases(random, 33)], seed=seed)
    assert check_program(overlapped(lower(graph, plan, core)), board, inputs, flags, compiler)


@pytest.mark.parametrize("name", BOARDS)
def test_variants_follow_twins_on_their_cores(monkeypatch, need_board, name):
    check_random_variants(monkeypatch, name, need_board(name).core, seed=0)


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m55"])
def test_variants_stay_in_the_arena(monkeypatch, core):
    check_random_variants(monkeypatch, None, core, seed=1, flags=[*SANITIZERS, "-O0"])


@pytest.mark.parametrize(
    ("name", "arithmetic"),
    [("cortex-m4f", "fixed"), ("cortex-m55", "fixed"), (None, "fixed"), (None, "float")],
)
def test_a_plane_that_slides_runs_in_place(monkeypatch, need_board, name, arithmetic):
    monkeypatch.setattr(tiles, "PLANE_BYTES", 260)
    monkeypatch.setattr(tiles, "INPUT_SHARE", 0)
    shapes = [
        SAME,
        window((3, 3), (2, 2), after=(1, 1)),
        window((5, 5), before=(2, 2)),
        window((2, 2), (3, 1)),
        window((3, 3), before=(7, 1), after=(1, 1)),
        window((3, 3), before=(0, 1), after=(7, 1)),
    ]
    graph, plan, inputs, _ = build([Case((1, 23, 5, 19), None, shape) for shape in shapes], arithmetic)
    program = lower(graph, plan, need_board(name).core if name else "cortex-m0plus")
    calls = [call for call in program.calls if "planes" in call.fields]
    assert all(call.fields["planes"]["slides"] for call in calls[:4])
    assert all(call.overlaps[0][2] == SAME_START for call in calls[:4])
    assert check_program(overlapped(program), name, inputs, () if name else SANITIZERS)


@pytest.mark.parametrize("name", ["cortex-m0plus", "rv32imc", "cortex-m55"])
def test_sums_at_the_edge_of_16_bits(monkeypatch, need_board, name):
    """Filters of one sign, from the largest that is narrow to the smallest that is not, on extreme inputs."""

    def narrowest(layer, weights):
        variant = max(variants._variants(layer, weights), key=lambda each: each.narrow)
        return variant, *variants._timed(layer, variant)

    monkeypatch.setattr(fast, "choose_variant", narrowest)
    totals, shapes = [239, 240, 255, 256], [window((1, 9)), window((1, 9), (1, 2))]
    cases = [Case((1, 5, 20, 8), None, shape, Recipe(7), linear=True) for shape in shapes for _ in totals]
    graph, plan, inputs, _ = build(cases)
    weights = {}
    for (label, layer), total in zip(plan.weights.items(), itertools.cycle(totals)):
        levels = np.diff(np.linspace(0, total, 10).round()) * np.resize([1, -1], (8, 1))
        codes = np.searchsorted(layer.matrix.levels, levels).astype(np.uint8)
        scales = layer.matrix.scales * 2.0 ** -np.arange(8, dtype=np.float32)[:, None]
        weights[label] = LayerWeights(replace(layer.matrix, codes=codes, scales=scales), layer.bias)
    program = lower(graph, replace(plan, weights=weights), need_board(name).core)
    narrow = 1 if name == "cortex-m55" else 3
    assert [call.fields["is_narrow"] for call in program.calls if "is_narrow" in call.fields] == 2 * (
        [1] * narrow + [0] * (4 - narrow)
    )
    assert check_program(program, name, inputs)


@pytest.mark.parametrize("types", [("int8", "int8"), ("int16", "int16")])
def test_a_channel_with_a_high_gain_keeps_its_layer_fast(types):
    graph, plan, inputs, _ = build([Case((1, 5, 6, 9), None, SAME, Recipe(8), types)])
    layer = plan.weights["layer0"]
    scales = layer.matrix.scales.copy()
    scales[0] *= 1000
    plan = replace(plan, weights={"layer0": LayerWeights(replace(layer.matrix, scales=scales), layer.bias)})
    for core in ("cortex-m4f", "cortex-m55"):
        program = lower(graph, plan, core)
        assert "general" not in program.calls[0].kernel.name
        assert check_program(program, inputs=inputs)


@pytest.mark.parametrize("name", [None, "rv32imc"])
def test_rolling_windows_at_every_border(need_board, name):
    cases = [
        Case((1, *image, 5), None, window((3, 3), stride, before=before, after=after))
        for image, stride in (
            ((1, 6), (1, 1)),
            ((4, 3), (1, 1)),
            ((5, 4), (2, 2)),
            ((7, 8), (3, 2)),
            ((6, 2), (2, 1)),
        )
        for before, after in (((1, 1), (1, 1)), ((0, 0), (1, 1)), ((1, 0), (0, 1)), ((0, 1), (0, 0)))
        if min(window((3, 3), stride, before=before, after=after).output(*image)) > 0
    ]
    graph, plan, inputs, _ = build(cases)
    program = lower(graph, plan, "rv32imc")
    assert sum(call.kernel.name == "opq_rolling_depthwise" for call in program.calls) == len(cases)
    assert sum(bool(call.overlaps) for call in program.calls) >= len(cases) * 3 // 4
    assert check_program(overlapped(program), need_board(name), inputs, () if name else SANITIZERS)
    assert_same_on_every_core(graph, plan, inputs)


@pytest.mark.parametrize("name", [None, "cortex-m0plus", "cortex-m4f"])
def test_a_window_that_is_the_whole_input(need_board, name):
    cases = [
        Case((images, *size, channels), None, window(size), Recipe(bits), TYPES[bits - 3])
        for bits, images, size, channels in (
            (2, 1, (3, 1), 5),
            (3, 1, (15, 1), 9),
            (4, 1, (4, 1), 101),
            (5, 2, (3, 3), 4),
            (6, 1, (1, 8), 7),
            (7, 1, (7, 7), 1),
            (8, 1, (2, 1), 6),
        )
    ]
    cases += [replace(case, linear=True) for case in cases[:3]]
    graph, plan, inputs, _ = build(cases)
    program = lower(graph, plan, need_board(name).core if name else "cortex-m4f")
    assert sum(call.kernel.name == "opq_single_depthwise" for call in program.calls) == len(cases) + 1
    assert check_program(overlapped(program), name, inputs, () if name else SANITIZERS)
    assert_same_on_every_core(graph, plan, inputs)


def assert_same_on_every_core(graph, plan, inputs):
    first, *others = (Reference(lower(graph, plan, core), len(inputs[0])).run(inputs) for core in BOARDS)
    assert all(np.array_equal(a, b) for outputs in others for a, b in zip(first, outputs, strict=True))


def test_spare_lanes_of_a_whole_window_may_wrap():
    """They have the lowest level at every tap, and no bound covers them."""
    case = Case((1, 64, 1, 5), None, window((64, 1)), Recipe(8), ("int16", "int16"), linear=True)
    graph, plan, inputs, _ = build([case])
    layer = plan.weights["layer0"]
    decaying = np.rint(127 * 0.7 ** np.arange(64)) * np.ones((5, 1))
    codes = np.searchsorted(layer.matrix.levels, decaying).astype(np.uint8)
    matrix = replace(layer.matrix, codes=codes, scales=layer.matrix.scales * 512)
    program = lower(graph, replace(plan, weights={"layer0": LayerWeights(matrix, layer.bias)}), "cortex-m4f")
    assert program.calls[0].kernel.name == "opq_single_depthwise"
    assert check_program(program, inputs=inputs, flags=[*SANITIZERS, "-O0"])
