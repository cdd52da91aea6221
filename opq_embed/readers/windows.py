"""Convolutions and pooling of [batch, height, width, channels], in terms of the graph's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opq_embed.errors import InputError
from opq_embed.ir.window import Window
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pool import Pool
from opq_embed.readers import capacity, moves
from opq_embed.readers.constants import Constant, real
from opq_embed.readers.layers import affine, binary, layer_weights, unary
from opq_embed.readers.values import Value, apply, move_axis, reshape


def pair(values: Sequence[int], filler: int) -> tuple[int, int]:
    """A 1-D window is a 2-D one of height 1."""
    down, across = (filler, *values) if len(values) == 1 else values
    return int(down), int(across)


def sliding(size: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1, 1)) -> Window:
    window = Window(pair(size, 1), pair(stride, 1), pair(dilation, 1))
    if not all(
        0 < each <= capacity.ACTIVATION_ELEMENTS for each in window.size + window.stride + window.dilation
    ):
        raise InputError(
            f"size={list(size)}, strides={list(stride)} or dilations={list(dilation)} is impossible"
        )
    return window


def same_padding(window: Window, x: Value, extra_first: bool = False) -> Window:
    """Pad so that the output's extent is the input's over the stride, rounded up."""
    totals = [
        max((extent - 1) // stride * stride + span - extent, 0)
        for extent, stride, span in zip(x.shape[1:3], window.stride, window.span, strict=True)
    ]
    less, more = pair([total // 2 for total in totals], 0), pair([(total + 1) // 2 for total in totals], 0)
    return (
        replace(window, before=more, after=less) if extra_first else replace(window, before=less, after=more)
    )


def _fitted(x: Value, window: Window) -> Window:
    """Check a window, and drop a dilation or stride that has no effect, since kernels are chosen by them."""
    if x.ndim != 4:
        raise InputError(f"an input of shape {list(x.shape)} is not an image")
    padded = [x.shape[1 + axis] + window.before[axis] + window.after[axis] for axis in (0, 1)]
    capacity.check_shape((x.shape[0], *padded, x.shape[3]))
    output = window.output(*x.shape[1:3])
    if min(output) < 1 or min(window.before + window.after) < 0:
        raise InputError(f"a window of {list(window.span)} does not fit a padded image of {padded}")
    capacity.check_shape((x.shape[0], *output, window.taps, x.shape[3]), capacity.MULTIPLICATIONS)
    dilation = [step if size > 1 else 1 for step, size in zip(window.dilation, window.size, strict=True)]
    stride = [
        step if n > span else 1 for step, n, span in zip(window.stride, padded, window.span, strict=True)
    ]
    return replace(window, dilation=pair(dilation, 1), stride=pair(stride, 1))


def convolution(x: Value, weights: Constant, bias: Constant | None, window: Window) -> Value:
    """Weights are [outputs, height, width, inputs of one group]."""
    window = _fitted(x, window)
    outputs, *_, depth = weights.shape
    groups, spare = divmod(x.shape[3], depth)
    if spare or outputs % groups or (bias is not None and bias.size != outputs):
        raise InputError(
            f"weights of shape {list(weights.shape)} do not fit its {x.shape[3]} channels or its bias"
        )
    rows = weights.reshape(outputs, -1)
    if groups == 1:
        return apply(Conv(window=window, **layer_weights(rows, bias)), x)[0]
    if depth == 1:
        repeated = moves.take(x, 3, np.arange(groups).repeat(outputs // groups))
        return apply(Depthwise(window=window, **layer_weights(rows, bias)), repeated)[0]
    parts = []
    for group, own in enumerate(np.split(np.arange(outputs), groups)):
        op = Conv(window=window, **layer_weights(rows[own], None if bias is None else bias.ravel()[own]))
        channels = moves.crop(x, {3: slice(group * depth, (group + 1) * depth)})
        parts += apply(op, channels, role=f".group{group}")
    return moves.concatenate(parts, 3)


def transposed_convolution(
    x: Value, weights: Constant, bias: Constant | None, window: Window, output: Sequence[int]
) -> Value:
    """Weights are as for `convolution`, and `window.before` is cut from the start of the full result.

    Each position within a stride is an ordinary convolution with its own share of the taps, so one
    layer computes them all as extra channels, with no multiplications by inserted zeros.
    """
    outputs, *_, depth = weights.shape
    groups, (down, across) = x.shape[3] // depth, window.stride
    size = [math.ceil(span / stride) for span, stride in zip(window.span, window.stride, strict=True)]
    capacity.check_shape((outputs, size[0] * down, size[1] * across, depth))
    before, after, cuts = [], [], {}
    for axis in (0, 1):
        stride, dilation, start = window.stride[axis], window.dilation[axis], window.before[axis]
        offsets = (np.arange(stride)[:, None] + stride * np.arange(size[axis])[::-1]).ravel()
        present = (offsets % dilation == 0) & (offsets < window.span[axis])
        taps = np.take(weights, np.where(present, offsets // dilation, 0), 1 + axis)
        weights = _zeroed(taps, ~present, 1 + axis)
        before.append(size[axis] - 1 - start // stride)
        after.append((start + output[axis] - 1) // stride + 1 - x.shape[1 + axis])
        cuts[1 + axis] = slice(start % stride, start % stride + output[axis])

    shape = (groups, outputs // groups, down, size[0], across, size[1], depth)
    phases = weights.reshape(shape).transpose(0, 2, 4, 1, 3, 5, 6).reshape(-1, *size, depth)
    if bias is not None:
        bias = np.repeat(bias.reshape(groups, 1, outputs // groups), down * across, 1)
    x = moves.pad(x, [0, *(min(n, 0) for n in before), 0], [0, *(min(n, 0) for n in after), 0])
    margins = (pair([max(n, 0) for n in side], 0) for side in (before, after))
    y = convolution(x, phases, bias, Window(pair(size, 1), (1, 1), (1, 1), *margins))
    batch, height, width, _ = y.shape
    spread = moves.regroup(
        y,
        (batch, height, width, groups, down, across, -1),
        (0, 1, 4, 2, 5, 3, 6),
        (batch, height * down, width * across, outputs),
    )
    return moves.crop(spread, cuts)


def _zeroed(weights: Constant, where: Constant, axis: int) -> Constant:
    np.moveaxis(real(weights), axis, 0)[where] = 0
    return weights


def pool(x: Value, function: str, window: Window, counted: tuple[int, int, int, int] = (0, 0, 0, 0)) -> Value:
    window = _fitted(x, window)
    for axis, count in enumerate(window.output(*x.shape[1:3])):
        capacity.check_shape((count, window.size[axis]))
        starts = np.arange(count)[:, None] * window.stride[axis] - window.before[axis]
        taps = starts + np.arange(window.size[axis]) * window.dilation[axis]
        if not ((taps >= -counted[axis]) & (taps < x.shape[1 + axis] + counted[2 + axis])).any(axis=1).all():
            raise InputError(f"pads={[*window.before, *window.after]} leave a window with nothing to pool")
    return x if window == Window() else apply(Pool(function, window, counted), x)[0]


def local_response(x: Value, size: int, bias: float, alpha: float, beta: float) -> Value:
    """x / (bias + alpha * the mean square of `size` neighbours along the last axis) ** beta"""
    window = replace(sliding([size], [1]), before=(0, (size - 1) // 2), after=(0, size // 2))
    squares = reshape(binary("multiply", x, x), (1, -1, x.shape[-1], 1))
    means = reshape(pool(squares, "average", window, (*window.before, *window.after)), x.shape)
    return binary("multiply", x, unary(affine(means, alpha, bias), "power", -beta))


def through_depth(x: Value, window: Window, function: Callable[[Value], Value]) -> Value:
    """A 3-D convolution of [batch, depth, height, width, channels], by a 2-D `function` of stacked slices.

    `window` slides across the depth. Each channel becomes one for each of its taps.
    """
    x = moves.pad(x, [0, window.before[1], 0, 0, 0], [0, window.after[1], 0, 0, 0])
    starts = np.arange(0, x.shape[1] - window.span[1] + 1, window.stride[1])
    if not len(starts):
        raise InputError(f"a window of {window.span[1]} does not fit a padded depth of {x.shape[1]}")
    capacity.check_shape((len(starts), window.size[1]))
    slices = move_axis(
        moves.take(x, 1, starts[:, None] + np.arange(window.size[1]) * window.dilation[1]), 2, -1
    )
    y = function(reshape(slices, (-1, *x.shape[2:4], x.shape[4] * window.size[1])))
    return reshape(y, (x.shape[0], len(starts), *y.shape[1:]))


def flat_filters(weights: Constant) -> Constant:
    """[outputs, depth, height, width, inputs] as the 2-D weights that `through_depth` needs."""
    return np.moveaxis(weights, 1, -1).reshape(len(weights), *weights.shape[2:4], -1)
