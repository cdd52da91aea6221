"""What the operators that slide a window share, and those of them that have weights."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opq_embed.ir.bounds import Bounds, with_zero
from opq_embed.ir.graph import Interval, Op, Shape, WeightedOp
from opq_embed.ir.window import Window

_ALL = slice(None)


class SlidingOp(Op):
    """[batch, height, width, channels] in and out."""

    window: Window

    def shapes(self, *inputs: Shape) -> tuple[Shape, ...]:
        ((batch, height, width, channels),) = inputs
        return ((batch, *self.window.output(height, width), channels),)

    def padded_window(self, before: tuple[int, int], after: tuple[int, int]) -> Window:
        top, left, bottom, right = np.add(self.window.before + self.window.after, before + after).tolist()
        return replace(self.window, before=(top, left), after=(bottom, right))


class LinearOp(SlidingOp, WeightedOp):
    """Each output channel is one row of weights times a window of the input, plus a bias.

    A row is [taps, input channels], or only [taps] if the operator works channel by channel.
    """

    @property
    def is_padded(self) -> bool:
        return any(self.window.before + self.window.after)

    def uses(self, *inputs: Shape) -> int:
        return math.prod(self.shapes(*inputs)[0][:-1])

    def bounds(self, channels: int, *inputs: Bounds) -> Bounds:
        x = with_zero(inputs[0]) if self.is_padded else inputs[0]
        taps = self.weights.astype(np.float64).reshape(channels, self.window.taps, -1)
        rising, falling = np.maximum(taps, 0).sum(axis=1), np.minimum(taps, 0).sum(axis=1)
        times = np.multiply if self.is_channelwise else np.matmul
        return times(x, rising.T) + times(x[::-1], falling.T) + self.bias

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """A value for each input channel, laid out to multiply the weights that meet it."""
        return np.resize(values, self.weights.shape[1]) if self.sums_channels else values[:, None]

    def squares_by_channel(self, channels: int) -> np.ndarray:
        """The sum of the squares of the weights that meet each input channel."""
        squares = np.square(self.weights, dtype=np.float64)
        return squares.reshape(-1, channels).sum(axis=0) if self.sums_channels else squares.sum(axis=1)

    def narrowed(self, live: np.ndarray, output: Shape) -> Op:
        return self.select(rows=live)

    def with_border(
        self: Any, before: tuple[int, int], after: tuple[int, int], value: float, span: Interval
    ) -> Op | None:
        return replace(self, window=self.padded_window(before, after)) if value == 0 else None

    def select(
        self: Any,
        rows: np.ndarray | slice = _ALL,
        columns: np.ndarray | slice = _ALL,
        bias: np.ndarray | None = None,
    ) -> Op:
        """A source's own codes stay in step. They have one scale for a row, so any columns may be chosen."""
        source = self.source_weights
        if source is not None:
            codes = np.ascontiguousarray(source.codes[rows][:, columns])
            zeros = None if source.zeros is None else source.zeros[rows]
            source = replace(
                source, codes=codes, scales=source.scales[rows], zeros=zeros, group_size=codes.shape[1]
            )
        weights = np.ascontiguousarray(self.weights[rows][:, columns])
        bias = self.bias if bias is None else bias.astype(np.float32)
        return replace(self, weights=weights, bias=bias[rows], source_weights=source)

    def scale_rows(self: Any, factors: np.ndarray, bias: np.ndarray) -> Op:
        """One factor for each row, or one for all."""
        column, source = np.asarray(factors, np.float32).reshape(-1, 1), self.source_weights
        source = source and replace(source, scales=source.scales * column)
        return replace(
            self, weights=self.weights * column, bias=bias.astype(np.float32), source_weights=source
        )
