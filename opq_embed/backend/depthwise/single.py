"""Depthwise convolution with one output pixel: the lowering and twin of depthwise/single.h."""

from dataclasses import replace

import numpy as np

from opq_embed.backend.dense.fixed import output_stage
from opq_embed.backend.depthwise.levels import depthwise_levels, in_groups
from opq_embed.backend.geometry import call_for_each_image
from opq_embed.backend.offers import Layer, Offer
from opq_embed.backend.weights.rows import packed_codes, unpacked_codes
from opq_embed.backend.weights.small_levels import outputs_of
from opq_embed.ir.program import SAME_START, Constant, Function, Implied
from opq_embed.ir.twins import Memory, Step, twin
from opq_embed.quant.levels import linear_levels

HEADER = "depthwise/single.h"
LANES = 4


def is_single(layer: Layer) -> bool:
    return "single_depthwise" in layer.lowering.core.costs and replace(layer.geometry, images=1).is_one_vector


def offer_single_depthwise(layer: Layer) -> Offer | None:
    if not is_single(layer) or (weights := depthwise_levels(layer)) is None:
        return None
    geometry, costs = layer.geometry, layer.lowering.core.costs["single_depthwise"]
    sizes, taps = (layer.source.dtype.itemsize, layer.target.dtype.itemsize), geometry.window.taps

    def lower() -> None:
        groups, half = in_groups(weights.codes, LANES).reshape(-1, LANES, taps), 2 ** (weights.bits - 1)
        is_plain = np.array_equal(weights.levels, linear_levels(weights.bits))
        members, outputs = output_stage(layer, weights.biases, weights.gains, unrolls=False)
        fields = {
            "weights": {
                "codes": packed_codes(groups.swapaxes(1, 2) ^ half * is_plain, weights.bits),
                **members,
                "step": weights.gain_up,
                "bits": weights.bits,
            },
            "levels": None if is_plain else Constant("levels", weights.levels.astype(np.int8)),
            "sums": Function("opq_single_sums", HEADER, (weights.bits, int(not is_plain), sizes[0])),
            "outputs": outputs,
            "sizes": Implied(sizes),
            "input": None,
            "output": None,
            "channels": geometry.channels,
            "taps": taps,
        }
        kernel, lead = Function("opq_single_depthwise", HEADER), SAME_START if sizes[0] == sizes[1] else None
        call_for_each_image(layer.node, layer.lowering, geometry, kernel, fields, lead)

    return Offer(geometry.images * geometry.channels * (taps * costs["mac"] + costs["channel"]), lower)


@twin("opq_single_depthwise")
def single_depthwise(step: Step, memory: Memory) -> None:
    weights, (input_bytes, output_bytes) = step.weights, step.sizes.value
    groups = unpacked_codes(weights, -(-step.channels // LANES), step.taps * LANES)
    codes = groups.reshape(-1, step.taps, LANES).swapaxes(0, 1).reshape(step.taps, -1)[:, : step.channels]
    levels = (
        step.levels.values
        if step.levels
        else np.roll(linear_levels(weights["bits"]), 2 ** (weights["bits"] - 1))
    )
    values = memory.view(step.input, f"int{8 * input_bytes}", codes.size).reshape(-1, *codes.shape)
    sums = (values * levels[codes].astype(np.int64)).sum(axis=1) * weights["step"]
    memory.write(step.output, outputs_of(weights, sums, output_bytes))
