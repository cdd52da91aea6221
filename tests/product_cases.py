"""Convolution, depthwise and dense layers side by side in one graph, so that one build tests many."""

from dataclasses import dataclass, field, replace

import numpy as np

from opq_embed.builder import Builder
from opq_embed.encoding import Encoding
from opq_embed.graph import UNLIMITED
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.weights import level_rule
from opq_embed.plan import LayerWeights, Plan
from opq_embed.quant.methods import Recipe, quantize_matrix
from opq_embed.window import Window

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
        op = (Depthwise if is_depthwise else Conv)(
            values, random.normal(size=rows).astype(np.float32), case.window
        )
        limits = (0.0, np.inf) if index % 2 else UNLIMITED
        source = builder.input(f"x{index}", case.shape)
        outputs.append(builder.add(op, source, name=f"layer{index}", limits=limits))
        if case.recipe:
            weights[f"layer{index}"] = layer = LayerWeights(quantized(op, case, op.uses(case.shape)), op.bias)
            op = replace(op, weights=layer.matrix.dequantize())

        encoding = Encoding.spanning(-random.uniform(0, 2), random.uniform(0.5, 2), case.types[0])
        real = random.uniform(*encoding.limits, (SAMPLES, *case.shape))
        real[0], real[1] = encoding.limits  # the inputs that come closest to overflow
        stored = encoding.encode(real)
        result = np.clip(op.run(encoding.decode(stored))[0], *limits)
        if arithmetic == "fixed":
            # A range that some outputs pass, so that saturation is tested too.
            target = Encoding.spanning(
                0.9 * result[2:].min(), max(0.9 * result[2:].max(), 0.5), case.types[1]
            )
            encodings |= {source: encoding, outputs[-1]: target}
            result = np.clip(result, *target.limits)
        inputs.append(stored if arithmetic == "fixed" else encoding.decode(stored))
        expected.append(result)
    return builder.finish(outputs), Plan(arithmetic, weights, encodings), inputs, expected
