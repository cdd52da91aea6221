"""Seeded random ONNX graphs, with the odd shapes, layouts and branches that no exporter happens to write."""

import numpy as np
from source_models import OnnxModel, run_onnxruntime


class RandomGraph:
    """Each `step_` method adds to a tensor of the shape given, or returns None if it cannot."""

    def __init__(self, seed, steps=7):
        self.rng = np.random.default_rng(seed)
        self.model = OnnxModel(opset=19)
        shape = [self.pick(1, 1, 2), self.pick(1, 2, 4, 6), *self.some(self.pick(1, 2, 2), 3, 9)]
        self.inputs = [self.rng.normal(size=shape).astype(np.float32)]
        self.shapes = {self.model.input(shape): tuple(shape)}
        makers = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        makers += [self.step_conv] * 3 + [self.step_activation, self.step_join]
        while len(self.shapes) <= steps:
            names = list(self.shapes)
            x = names[-1] if self.rng.random() < 0.8 else self.pick(*names)
            if y := self.pick(*makers)(x, self.shapes[x]):
                (((result,),)) = run_onnxruntime(self.model.proto(y).SerializeToString(), [self.inputs])
                if 0 < result.size < 3000 and 0 < result.ndim < 6:
                    self.shapes[y] = result.shape
        names = list(self.shapes)[1:]
        self.outputs = list(dict.fromkeys([names[-1], self.pick(*names, *names[-1:] * 5)]))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, count, low, high):
        return self.rng.integers(low, high + 1, count).tolist()

    def weights(self, *shape):
        return self.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def window(self, shape):
        rank = len(shape) - 2
        size = [min(n, extent) for n, extent in zip(self.some(rank, 1, 4), shape[2:], strict=True)]
        fits = all(2 * n - 1 <= extent for n, extent in zip(size, shape[2:], strict=True))
        window = {"kernel_shape": size, "strides": self.some(rank, 1, self.pick(1, 3))}
        if self.rng.random() < 0.25 and all(np.less_equal(window["strides"], size)):
            return window | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
        pads = [int(self.rng.integers(min(n, 3))) for n in size * 2]
        return window | {"pads": pads, "dilations": self.some(rank, 1, self.pick(1, 1 + fits))}

    def step_conv(self, x, shape):
        if len(shape) in (3, 4) and shape[1] < 20:
            window = self.window(shape)
            group = self.pick(1, *(n for n in range(1, shape[1] + 1) if shape[1] % n == 0))
            outputs = group * self.pick(1, 2, 3)
            weights = self.weights(outputs, shape[1] // group, *window["kernel_shape"])
            return self.model.Conv(x, weights, self.weights(outputs), group=group, **window)

    def step_transposed_conv(self, x, shape):
        if len(shape) in (3, 4) and shape[1] < 20 and min(shape[2:]) > 1:
            window, group = self.window(shape), self.pick(1, shape[1], 2 - shape[1] % 2)
            if "pads" in window:
                window["pads"] = [min(n, 1) for n in window["pads"]]
                window["output_padding"] = [int(self.rng.integers(n)) for n in window["strides"]]
            weights = self.weights(shape[1], self.pick(1, 2), *window["kernel_shape"])
            return self.model.ConvTranspose(
                x, weights, self.weights(group * weights.shape[1]), group=group, **window
            )

    def step_pool(self, x, shape):
        if len(shape) in (3, 4):
            window = self.window(shape)
            window["ceil_mode"] = self.pick(0, int("pads" in window))
            if self.pick(True, False):
                return self.model.MaxPool(x, **window)
            return self.model.AveragePool(x, count_include_pad=self.pick(0, 1), **window)

    def step_reduce(self, x, shape):
        axes = self.rng.permutation(len(shape))[: self.pick(1, 2)]
        operator = self.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum")
        return getattr(self.model, operator)(x, axes, keepdims=self.pick(0, 1))

    def step_dense(self, x, shape):
        if self.pick(True, False):
            return self.model.MatMul(x, self.weights(self.pick(1, 3, 5), shape[-1]).T)
        weights = self.weights(4, int(np.prod(shape[1:])))
        return self.model.Gemm(self.model.Flatten(x), weights, self.weights(4), transB=1, alpha=0.5)

    def step_batch_norm(self, x, shape):
        if len(shape) > 1:
            return self.model.BatchNormalization(
                x, *self.weights(3, shape[1]), self.rng.uniform(0.5, 2, shape[1])
            )

    def step_activation(self, x, shape):
        if self.rng.random() < 0.3:
            return self.model.Clip(x, *sorted(self.rng.normal(size=2) + np.array([-1, 1])))
        operators = (
            "Relu",
            "Relu",
            "Relu",
            "Sigmoid",
            "Tanh",
            "HardSwish",
            "HardSigmoid",
            "LeakyRelu",
            "Elu",
            "Abs",
        )
        return getattr(self.model, self.pick(*operators))(x)

    def step_softmax(self, x, shape):
        return self.pick(self.model.Softmax, self.model.LogSoftmax)(
            x, axis=int(self.rng.integers(len(shape)))
        )

    def step_constant(self, x, shape):
        constant = self.rng.normal(size=[self.pick(1, n) for n in shape[self.rng.integers(len(shape) + 1) :]])
        operator = self.pick("Add", "Sub", "Mul", "PRelu", "Max")
        operands = (x, constant) if operator == "PRelu" else self.pick((x, constant), (constant, x))
        return getattr(self.model, operator)(*operands)

    def step_join(self, x, shape):
        def broadcasts(other):
            return all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False))

        other = self.pick(*(name for name, each in self.shapes.items() if broadcasts(each)))
        return getattr(self.model, self.pick("Add", "Add", "Sub", "Mul", "Min"))(x, other)

    def step_concat(self, x, shape):
        axis = int(self.rng.integers(len(shape)))

        def rest(other):
            return len(other), other[:axis], other[axis + 1 :]

        others = [name for name, each in self.shapes.items() if rest(each) == rest(shape)]
        return self.model.Concat(x, self.pick(*others, self.weights(*shape)), axis=axis)

    def step_pad(self, x, shape):
        mode = self.pick("constant", "constant", "constant", "edge", "reflect")
        most = [min(2, n - 1) if axis > 1 or self.rng.random() < 0.2 else 0 for axis, n in enumerate(shape)]
        pads = [int(self.rng.integers(n + 1)) for n in most * 2]
        return self.model.Pad(x, pads, self.pick(0.0, 0.0, 1.5), mode=mode)

    def step_slice(self, x, shape):
        axis, step = int(self.rng.integers(len(shape))), self.pick(1, 1, 2, -1)
        if self.rng.random() < 0.3:
            return self.model.Gather(x, self.rng.integers(shape[axis], size=self.pick((), 3)), axis=axis)
        return self.model.Slice(x, [int(self.rng.integers(shape[axis]))], [step * 99], [axis], [step])

    def step_transpose(self, x, shape):
        return self.model.Transpose(x, perm=self.rng.permutation(len(shape)).tolist())

    def step_reshape(self, x, shape):
        axis = int(self.rng.integers(len(shape)))
        factor = self.pick(*(n for n in (1, 2, 3) if shape[axis] % n == 0))
        split, merged = (
            [*shape[:axis], factor, -1, *shape[axis + 1 :]],
            [*shape[:axis], -1, *shape[axis + 2 :]],
        )
        return self.model.Reshape(x, self.pick(split, merged, shape[::-1]))

    def step_resize(self, x, shape):
        if len(shape) == 4:
            return self.model.Resize(
                x,
                "",
                [1.0, 1.0, self.pick(1.0, 2.0, 1.5), self.pick(2.0, 3.0)],
                mode=self.pick("nearest", "linear"),
                nearest_mode=self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
                coordinate_transformation_mode=self.pick("asymmetric", "half_pixel", "align_corners"),
            )

    def step_expand(self, x, shape):
        return self.model.Expand(x, [self.pick(1, 2) if n == 1 else 1 for n in shape])

    def step_recurrent(self, x, shape):
        if len(shape) == 3 and shape[2] < 20:
            direction, (operator, gates) = (
                self.pick("forward", "reverse", "bidirectional"),
                self.pick(("LSTM", 4), ("GRU", 3)),
            )
            ways = 1 + (direction == "bidirectional")
            operands = (
                self.weights(ways, gates * 3, shape[2]),
                self.weights(ways, gates * 3, 3),
                self.weights(ways, gates * 6),
            )
            extra = {"linear_before_reset": self.pick(0, 1)} if operator == "GRU" else {}
            start = self.pick("", self.weights(ways, shape[1], 3))
            add = getattr(self.model, operator)
            return self.pick(
                *add(x, *operands, "", start, outputs=gates - 1, hidden_size=3, direction=direction, **extra)
            )
