"""The dense micro-kernels, through dense and recurrent layers: twins against floats, and C against twins."""

from dataclasses import replace

import numpy as np
import ops_tester
import pytest
from builds import BOARDS
from product_cases import WIDTHS, Case, build

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.ir.encoding import Encoding
from opq_embed.ops.recurrent import Gru, Lstm
from opq_embed.quant.methods import Recipe
from opq_embed.run.compare import SANITIZERS, check_program

TYPES = [("int8", "int8"), ("int16", "int16")]
DENSE = [
    *(
        Case((1, 43), 37, recipe=Recipe(bits, alpha=alpha), types=types, extreme=extreme)
        for bits in WIDTHS
        for types in TYPES
        for alpha, extreme in ((0.8, False), (1.0, False), (1.0, True))
    ),
    Case((1, 300), 64, recipe=Recipe(7), types=("int8", "int16")),
    Case((1, 300), 32, recipe=Recipe(3, "symmetric"), types=("int16", "int8"), extreme=True),
    # Sums on either side of what the DSP kernel can hold times 16.
    *(Case((1, n), 6, recipe=Recipe(4, alpha=1), types=TYPES[1], extreme=True) for n in (500, 700)),
    Case((1, 1), 1),
]
LONG = [
    Case((1, 1300), 18, recipe=Recipe(8), types=("int16", "int16"), extreme=True),
    Case((1, 6000), 5, recipe=Recipe(8), types=("int16", "int8")),
    Case((1, 6000), 5, recipe=Recipe(4, alpha=0.8), types=("int16", "int16"), extreme=True),
    *(Case((1, 70), 19, recipe=Recipe(bits, "affine"), types=types) for bits in (5, 8) for types in TYPES),
]


@pytest.fixture(scope="module")
def dense():
    return build(DENSE + LONG)[:3]


@pytest.fixture(scope="module")
def rectified():
    """Real zero is the lowest stored input, and samples have ever more of those."""
    recipes = [Recipe(bits, alpha=1) for bits in range(2, 8)] + [
        Recipe(bits, alpha=0.5) for bits in (2, 3, 4)
    ]
    cases = [
        Case((1, 75), 70, recipe=recipe, extreme=extreme) for recipe in recipes for extreme in (False, True)
    ]
    graph, plan, inputs, _ = build(cases)
    encodings = {name: replace(plan.encodings[name], zero_point=-128) for name in graph.inputs}
    random = np.random.default_rng(0)
    for stored in inputs:
        stored[3] = stored[3] // 16 - 120
        stored[random.random(stored.shape) < np.reshape([0, 0, 0.4, 0.2, 0.9], (-1, 1, 1))] = -128
    # The extremes would saturate, and hide a sum that had spilled into its neighbour.
    encodings |= {name: Encoding("int16", 0.01) for name in graph.outputs}
    return graph, replace(plan, encodings=encodings), inputs


@pytest.fixture(scope="module")
def recurrent():
    random = np.random.default_rng(0)

    def case(kind, units, steps, recipe, **options):
        rows = (4 if kind is Lstm else 3) * units
        weights = random.normal(0, units**-0.5, (rows, units)).astype(np.float32)
        op = kind(weights, random.normal(size=rows).astype(np.float32), **options)
        inputs = [(steps, 2, rows), *[(2, units)] * (2 if kind is Lstm else 1)]
        types = "h" * (5 if kind is Lstm else 3)
        return ops_tester.Case(op, inputs, types, (0.7, 32), coverage=1.0, recipe=recipe, level_limit=127)

    return [
        case(Lstm, 37, 3, Recipe(8, alpha=1)),
        case(Lstm, 64, 1, Recipe(4, alpha=0.7), reverse=True),
        case(Lstm, 34, 2, Recipe(4, group_size=16)),
        case(Gru, 70, 3, Recipe(5, alpha=1)),
        case(Gru, 33, 3, Recipe(2, alpha=1), linear_before_reset=True),
        case(Gru, 1, 4, Recipe(6, alpha=0.8), linear_before_reset=True),
    ]


@pytest.mark.parametrize("core", BOARDS)
def test_dense_twins_follow_floats(core):
    graph, plan, inputs, expected = build(DENSE + LONG)
    program = lower(graph, plan, core)
    for port, stored, real in zip(
        program.outputs, Reference(program, len(inputs[0])).run(inputs), expected, strict=True
    ):
        steps = 1 if port.encoding.type == "int8" else 33  # a gain has 11 bits
        assert np.abs(port.encoding.decode(stored) - real).max() <= steps * port.encoding.scale, port.name


@pytest.mark.parametrize("name", BOARDS)
def test_dense_layers_on_cores(dense, need_board, name):
    graph, plan, inputs = dense
    assert check_program(lower(graph, plan, need_board(name).core), name, inputs)


@pytest.mark.parametrize("core", ["cortex-m4f", "rv32imc", "cortex-m55"])
def test_dense_layers_under_sanitizers(dense, core):
    graph, plan, inputs = dense
    assert check_program(lower(graph, plan, core), inputs=inputs, flags=["-O1", *SANITIZERS])


@pytest.mark.parametrize(
    ("core", "name"), [("rv32imc", "rv32imc"), ("rv32imc", "cortex-m0plus"), ("rv32imc", None)]
)
def test_zeros_are_skipped(rectified, need_board, core, name):
    graph, plan, inputs = rectified
    program = lower(graph, plan, core)
    assert {call.fields["matrix"]["batch"].name for call in program.calls if call.macs} == {
        "opq_skipping_tiles"
    }
    assert check_program(program, need_board(name), inputs, flags=() if name else ["-O1", *SANITIZERS])


@pytest.mark.parametrize("core", BOARDS)
def test_long_sums_and_zero_points_keep_the_micro_kernels(core):
    graph, plan, _, _ = build(LONG)
    kernels = {call.kernel.name for call in lower(graph, plan, core).calls if call.macs}
    assert kernels == {"opq_long_dense"}


def test_families_give_the_same_bits(dense):
    graph, plan, inputs = dense
    first, *others = (Reference(lower(graph, plan, core), len(inputs[0])).run(inputs) for core in BOARDS)
    for outputs in others:
        assert all(np.array_equal(a, b) for a, b in zip(first, outputs, strict=True))


def test_helium_keeps_subnormal_floats(need_board):
    graph, plan, inputs, _ = build([Case((1, 21), 6, recipe=Recipe(bits)) for bits in WIDTHS], "float")
    unbiased = {name: replace(layer, bias=0 * layer.bias) for name, layer in plan.weights.items()}
    for values in inputs:
        values *= np.float32([1, 1e-30, 1e-39, 1e-42, 0])[:, None, None]
    program = lower(graph, replace(plan, weights=unbiased), need_board("cortex-m55").core)
    outputs = np.abs(Reference(program, len(inputs[0])).run(inputs)[0][2])
    assert 0 < outputs.max() < 1e-37
    assert check_program(program, "cortex-m55", inputs)


@pytest.mark.parametrize("name", BOARDS)
def test_recurrent_layers_of_several_batches(recurrent, need_board, name):
    bench = ops_tester.Bench(recurrent, "fixed", need_board(name).core)
    bench.check_meaning()
    assert check_program(bench.program, name, bench.inputs)
    if name in ("cortex-m4f", "cortex-m55"):
        assert check_program(bench.program, inputs=bench.inputs, flags=["-O1", *SANITIZERS])
