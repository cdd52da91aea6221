"""Convolution, depthwise and dense layers side by side in one graph, so that one build tests many."""

from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.backend.weights.rules import level_rule
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.quant.methods import Recipe, quantize_matrix

SAMPLES = 5


@dataclass(frozen=True)
class Case:
    shape: tuple
    rows: int | None  # None for a depthwise layer
    window: Window = field(default_factory=Window)
    recipe: Recipe | None = field(default_factory=lambda: Recipe(4))
    types: tuple = ("int8", "int8")
    linear: bool = False
    extreme: bool = False  # every weight at its row's largest magnitude
    rectified: bool = False  # the input comes from a ReLU
    faint: bool = False  # the first row hardly moves its output, so its bias is a huge number of sums


def window(size, stride=(1, 1), dilation=(1, 1), before=(0, 0), after=None):
    return Window(size, stride, dilation, before, before if after is None else after)


def quantized(op, case, uses):
    rule = level_rule(op, uses, case.recipe.bits)
    limit = None if case.recipe.method == "paper" else rule.limit
    matrix = quantize_matrix(op.weights, case.recipe, limit=limit, linear=rule.linear or case.linear)
    if matrix.levels[0] == -128 and matrix.zeros is None:
        matrix = replace(matrix, codes=np.maximum(matrix.codes, 1))
    return matrix


def build(cases, arithmetic="fixed", seed=0):
    """The graph, its plan, stored inputs, and the real outputs that the quantized weights give them."""
    random = np.random.default_rng(seed)
    builder, weights, encodings, inputs, outputs, expected = Builder(), {}, {}, [], [], []
    for index, case in enumerate(cases):
        is_depthwise = case.rows is None
        rows = case.shape[-1] if is_depthwise else case.rows
        values = random.normal(size=(rows, case.window.taps * (1 if is_depthwise else case.shape[-1])))
        if case.extreme:
            values = np.sign(values[:, :1]) * np.ones_like(values)
        values = (values * random.uniform(0.2, 1, (rows, 1))).astype(np.float32)
        values[0] *= 1e-6 if case.faint else 1
        op = (Depthwise if is_depthwise else Conv)(
            values, random.normal(size=rows).astype(np.float32), case.window
        )
        limits = (0.0, np.inf) if index % 2 else UNLIMITED
        source = builder.input(f"x{index}", case.shape)
        outputs.append(builder.add(op, source, name=f"layer{index}", limits=limits))
        if case.recipe:
            weights[f"layer{index}"] = layer = LayerWeights(quantized(op, case, op.uses(case.shape)), op.bias)
            op = replace(op, weights=layer.matrix.dequantize())

        encoding = Encoding.spanning(
            -random.uniform(0, 2) * (not case.rectified), random.uniform(0.5, 2), case.types[0]
        )
        real = random.uniform(*encoding.storable, (SAMPLES, *case.shape))
        if case.rectified:
            real *= random.integers(0, 2, real.shape)
        real[0], real[1] = encoding.storable  # the inputs that come closest to overflow
        stored = encoding.encode(real)
        result = np.clip(op.run(encoding.decode(stored))[0], *limits)
        if arithmetic == "fixed":
            # A range that some outputs pass, so that saturation is tested too.
            target = Encoding.spanning(
                0.9 * result[2:].min(), max(0.9 * result[2:].max(), 0.5), case.types[1]
            )
            encodings |= {source: encoding, outputs[-1]: target}
            result = np.clip(result, *target.storable)
        inputs.append(stored if arithmetic == "fixed" else encoding.decode(stored))
        expected.append(result)
    return builder.finish(outputs), Plan(arithmetic, weights, encodings), inputs, expected


SAME = window((3, 3), before=(1, 1))
WIDTHS = range(2, 9)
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
    Case((1, 6, 8, 16), 16, SAME),
    Case((1, 7, 9, 24), 19, SAME),
    Case((2, 6, 11, 20), 16, window((3, 3))),
    Case((1, 9, 2, 36), 40, window((3, 3), before=(6, 1))),
    Case((1, 1, 17, 8), 5, SAME),
    Case((1, 8, 8, 32), 16, SAME, extreme=True),
]
MIXED_TYPES = [("int8", "int16"), ("int16", "int8"), ("int16", "int16")]
# Rows of the same extreme level, whose lengths lie either side of each bound on a convolution's sums.
LONG_ROWS = [
    Case((3, columns), 9, recipe=Recipe(bits), types=types, extreme=True, rectified=rectified)
    for bits, lengths in ((4, (80, 160, 170, 330, 700, 2700)), (8, (250, 500, 530)))
    for columns in lengths
    for types, rectified in ((("int8", "int8"), False), (("int8", "int8"), True), (MIXED_TYPES[0], False))
] + [Case((3, columns), 5, recipe=Recipe(8), types=MIXED_TYPES[2], extreme=True) for columns in (500, 530)]
CONV_ENDINGS = [
    Case((1, 5, 4, 12), 11, recipe=Recipe(bits), types=types, rectified=rectified, faint=faint)
    for bits, faint in ((3, False), (8, False), (4, True))
    for types in (("int8", "int8"), *MIXED_TYPES)
    for rectified in (False, True)
]
STRIP_SHAPES = [
    Case(shape, rows, shaped, types=(type, "int8"), rectified=True)
    for shape, rows, shaped in (
        ((1, 5, 12, 16), 9, SAME),
        ((1, 7, 24, 16), 3, window((3, 3), (2, 2), after=(1, 1))),
        ((2, 6, 19, 8), 8, window((2, 5), (1, 3), (2, 1), (3, 7))),
        ((1, 5, 9, 16), 8, window((1, 1), (2, 2))),
        ((1, 1, 70, 32), 8, window((1, 4), before=(0, 3), after=(0, 0))),
    )
    for type in ("int8", "int16")
]
SMALL_PATCHES = [
    Case((1, 8, width, channels), 5, window(size, before=(1, 1)), types=(type, "int8"), rectified=rectified)
    for width, channels, size, type, rectified in (
        (13, 1, (3, 3), "int8", True),
        (15, 2, (2, 3), "int8", False),
        (20, 1, (5, 5), "int16", False),
        (60, 3, (3, 3), "int8", False),
    )
]
SUITES = {
    "conv": (
        "fixed",
        LONG_ROWS + CONV_ENDINGS + SMALL_PATCHES + [replace(case, rectified=True) for case in CONV_SHAPES],
    ),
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
EVERY_KERNEL = [
    *CONV_SHAPES[:5],
    *CONV_SHAPES[8:10],
    WINOGRAD_SHAPES[0],
    *CONV_ENDINGS[:2],
    *CONV_ENDINGS[9:16:2],
    STRIP_SHAPES[0],
    SMALL_PATCHES[3],
    *DEPTHWISE_SHAPES[:2],
    *DEPTHWISE_SHAPES[7:9],
    *(
        replace(case, recipe=recipe)
        for case in KINDS
        for recipe in (Recipe(3), Recipe(4, alpha=0.7), Recipe(7))
    ),
    *(replace(case, types=("int16", "int8")) for case in KINDS),
]
