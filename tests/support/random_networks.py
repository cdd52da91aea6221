"""Seeded random networks with a plan, made of every kind of layer that can run on a few rows."""

from dataclasses import replace

import numpy as np

from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.graph import UNLIMITED, WeightedOp
from opq_embed.ir.plan import LayerWeights, Plan
from opq_embed.ir.window import Window
from opq_embed.ops.axes import row_major
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.take import Take
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.quant.methods import Recipe, quantize_matrix


class Network:
    """`axis` is the long one: 1 for images and columns, 2 for a single row."""

    def __init__(self, seed, arithmetic="fixed", axis=1):
        self.random, self.arithmetic, self.axis = np.random.default_rng(seed), arithmetic, axis
        self.builder, self.values, self.encodings, self.weights = Builder(), {}, {}, {}
        self.wide_share = 0.1

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, x):
        return self.builder.tensors[x].shape

    def input(self, shape, channels_first=False):
        source = (1, shape[3], *shape[1:3]) if channels_first else shape
        x = self.builder.input("x", source, limits=self.pick(UNLIMITED, (-0.8, 0.9)))
        self._encode(x, self.random.uniform(-1, 1, (2, *source)).astype(np.float32))
        strides = row_major(source)
        return self.add(View(shape, (0, *strides[2:], strides[1])), x) if channels_first else x

    def add(self, op, *inputs, limits=UNLIMITED):
        name = f"node{len(self.builder.nodes)}"
        if isinstance(op, WeightedOp) and (self.arithmetic == "fixed" or self.pick(True, False)):
            recipe = self.pick(Recipe(3), Recipe(4), Recipe(4), Recipe(8), Recipe(4, "affine"))
            matrix = quantize_matrix(
                op.weights, recipe, limit=self.pick(15, 127) if recipe.bits < 8 else None
            )
            self.weights[name], op = LayerWeights(matrix, op.bias), replace(op, weights=matrix.dequantize())
        y = self.builder.add(op, *inputs, name=name, limits=limits)
        self._encode(y, np.clip(op.run(*map(self.values.get, inputs))[0], *limits))
        if op.moves_values and inputs[0] in self.encodings and self.random.random() < 0.8:
            self.encodings[y] = self.encodings[inputs[0]]
        return y

    def constant(self, shape):
        name = self.builder.constant(self.random.normal(size=shape))
        self.values[name] = np.broadcast_to(self.builder.tensors[name].constant, (2, *shape))
        return name

    def _encode(self, name, values):
        self.values[name] = values
        type = "int16" if self.random.random() < self.wide_share else "int8"
        self.encodings[name] = Encoding.spanning(float(values.min()), float(values.max()), type)

    def finish(self, outputs):
        plan = Plan(self.arithmetic, self.weights, self.encodings if self.arithmetic == "fixed" else {})
        return self.builder.finish(outputs), plan

    def window(self, x, keeps_size=False):
        sides = []
        for extent in self.shape(x)[1:3]:
            size, dilation = (1, 1) if extent == 1 else (self.pick(1, 2, 3, 3, 3, 5), self.pick(1, 1, 1, 2))
            margin = (size - 1) * dilation
            stride = 1 if keeps_size or extent < 12 else self.pick(1, 1, 2)
            before = self.pick(margin // 2, margin // 2, margin, 0)
            is_valid = not keeps_size and extent > 2 * margin + 6 and self.pick(True, False)
            sides.append((size, stride, dilation, *((0, 0) if is_valid else (before, margin - before))))
        return Window(*zip(*sides, strict=True))

    def parameters(self, rows, columns):
        weights = self.random.normal(size=(rows, columns)) / np.sqrt(columns)
        return weights.astype(np.float32), self.random.normal(0, 0.1, rows).astype(np.float32)

    def conv(self, x, channels=None, window=None):
        window, channels = window or self.window(x), channels or self.pick(3, 5, 8, 16, 24)
        op = Conv(*self.parameters(channels, window.taps * self.shape(x)[3]), window)
        return self.add(op, x, limits=self.pick(UNLIMITED, (0.0, 6.0)))

    def pointwise(self, x):
        return self.conv(x, window=Window())

    def depthwise(self, x):
        window = self.window(x)
        return self.add(Depthwise(*self.parameters(self.shape(x)[3], window.taps), window), x)

    def pool(self, x):
        window = replace(self.window(x), dilation=(1, 1))
        window = replace(
            window,
            **{
                side: tuple(min(p, s // 2) for p, s in zip(getattr(window, side), window.size, strict=True))
                for side in ("before", "after")
            },
        )
        counted = self.pick((0, 0, 0, 0), window.before + window.after)
        return self.add(self.pick(Pool("max", window), Pool("average", window, counted)), x)

    def skip(self, x):
        inner = self.conv(x, window=self.window(x, keeps_size=True))
        inner = self.conv(inner, self.shape(x)[3], self.window(x, keeps_size=True))
        return self.add(Binary(self.pick("add", "add", "multiply", "maximum")), x, inner)

    def branches(self, x):
        return self.add(Concat(3), self.conv(x, window=self.window(x, keeps_size=True)), x, self.pointwise(x))

    def elementwise(self, x):
        if self.pick(True, False):
            return self.add(Binary(self.pick("add", "multiply")), x, self.constant(self.shape(x)[3:]))
        function = self.pick("sigmoid", "hard_swish", "identity", "tanh")
        return self.add(self.pick(Unary(function), Unary(function), Softmax(False)), x, limits=(-0.2, 0.7))

    def pad(self, x):
        before, after = (
            (0, *(self.pick(0, 1, 3) * (n > 1) for n in self.shape(x)[1:3]), self.pick(0, 1)) for _ in "ba"
        )
        return self.add(Pad(before, after, self.pick(0.0, 0.3)), x)

    def upsample(self, x):
        _, height, width, channels = self.shape(x)
        if height * width > 400 or height == 1:
            return x
        view = View((height, 2, width, 2, channels), (width * channels, 0, channels, 0, 1))
        return self.add(Reshape((1, 2 * height, 2 * width, channels)), self.add(view, x))

    def crop(self, x):
        shape, axis = list(self.shape(x)), self.pick(1, 2, 3)
        if shape[axis] < 4:
            return self.add(Take(3, tuple(self.random.permutation(shape[3]).tolist())), x)
        strides, shape[axis] = row_major(shape), shape[axis] - 2
        return self.add(View(tuple(shape), strides, strides[axis]), x)

    def global_pool(self, x):
        return self.add(Pool(self.pick("max", "average"), Window(self.shape(x)[1:3])), x)

    def excite(self, x):
        return self.add(Binary("multiply"), x, self.add(Unary("sigmoid"), self.global_pool(x)))


def random_network(seed, arithmetic, layers=7):
    """Images, columns and single rows, with their channels first or last."""
    net = Network(seed, arithmetic)
    length, channels = int(net.random.integers(30, 50)), net.pick(1, 3, 4)
    shape = net.pick(
        *[(1, length, net.pick(7, 10, 12), channels)] * 3, (1, 2 * length, 1, 5), (1, 1, 2 * length, 6)
    )
    x = net.conv(net.input(shape, channels_first=shape[3] > 1 and net.pick(True, False)), net.pick(8, 13, 16))
    kinds = [
        net.conv,
        net.pointwise,
        net.depthwise,
        net.depthwise,
        net.pool,
        net.skip,
        net.skip,
        net.branches,
    ]
    kinds += [net.elementwise, net.pad, net.upsample, net.crop]
    made = [x := net.pick(*kinds, *[net.excite] * (index > 3))(x) for index in range(layers)]
    last = net.pointwise(net.global_pool(x)) if net.pick(True, False) else net.conv(x, 2)
    return net.finish([last, *[net.pick(*made)] * net.pick(0, 0, 1)])
