"""onnxruntime's quantized forms, against onnxruntime."""

import numpy as np
import pytest
from source_models import OnnxModel, distance, random_runs, read, run_onnxruntime, run_ours

from opq_embed.errors import InputError

rng = np.random.default_rng(0)
MS = {"domain": "com.microsoft"}


def codes(*shape):
    return rng.integers(-60, 60, shape).astype(np.int8)


def by_channel(count):
    return rng.uniform(0.002, 0.006, count), np.zeros(count, np.int8)


def bias(count):
    return rng.integers(-9000, 9000, count).astype(np.int32)


# Each takes the model, a stored tensor [1, 4, 6, 6] with its scale and zero point, and those of the result.
STATIC = {
    "conv": lambda m, x, y: m.QLinearConv(
        *x, codes(6, 2, 3, 3), *by_channel(6), *y, bias(6), group=2, pads=[1] * 4
    ),
    "matmul": lambda m, x, y: m.QLinearMatMul(*x, codes(6, 3), *by_channel(3), *y),
    "gemm": lambda m, x, y: m.QGemm(
        m.Flatten(x[0], axis=3), *x[1:], codes(3, 6), *by_channel(3), bias(3), *y, transB=1, alpha=0.5, **MS
    ),
    "add": lambda m, x, y: m.QLinearAdd(*x, m.Transpose(x[0], perm=[0, 1, 3, 2]), *x[1:], *y, **MS),
    "mul": lambda m, x, y: m.QLinearMul(*x, np.abs(codes(6)).astype(x[2].dtype), 0.02, x[2], *y, **MS),
    "pool": lambda m, x, y: m.QLinearAveragePool(*x, *y, kernel_shape=[3, 2], pads=[1, 0, 1, 1], **MS),
    "global_pool": lambda m, x, y: m.QLinearGlobalAveragePool(*x, *y, channels_last=1, **MS),
    "leaky_relu": lambda m, x, y: m.QLinearLeakyRelu(*x, *y, alpha=0.2, **MS),
    "sigmoid": lambda m, x, y: m.QLinearSigmoid(*x, *y, **MS),
    "concat": lambda m, x, y: m.QLinearConcat(*y, *x, x[0], 0.02, x[2], axis=1, **MS),
    "pad": lambda m, x, y: m.QLinearSigmoid(m.Pad(x[0], [0, 0, 1, 0, 0, 0, 0, 2]), *x[1:], *y, **MS),
}


def static_model(name, type=np.uint8):
    m = OnnxModel()
    given, result = (0.008, type(110 if type == np.uint8 else -9)), (0.011, type(70))
    x = m.QuantizeLinear(m.input([1, 4, 6, 6]), *given)
    return m, [m.DequantizeLinear(STATIC[name](m, (x, *given), result), *result)]


def dynamic_model(misused=False):
    m = OnnxModel()
    stored, scale, zero = m.DynamicQuantizeLinear(m.input([1, 4, 6, 6]), outputs=3)
    outputs = []
    for sums, factor in (
        (m.ConvInteger(stored, codes(3, 4, 3, 3).view(np.uint8), zero, np.uint8(120), pads=[1] * 4), 0.01),
        (m.MatMulInteger(stored, codes(6, 3), zero, np.zeros(3, np.int8)), by_channel(3)[0]),
    ):
        outputs.append(m.Mul(m.Cast(sums, to=1), factor if misused else m.Mul(scale, factor)))
    return m, outputs


def error(m, outputs, folder):
    path = m.save(folder, *outputs)
    graph = read(path)
    assert all(op.source_weights for op in graph.layers.values())
    runs = [[np.float32(np.rint(x / 0.008) * 0.008)] for (x,) in random_runs(graph, 3)]
    return distance(graph, run_ours(graph, runs), run_onnxruntime(path, runs))


@pytest.mark.parametrize("type", [np.uint8, np.int8])
@pytest.mark.parametrize("name", STATIC)
def test_static_forms_are_within_rounding(name, type, tmp_path):
    assert error(*static_model(name, type), tmp_path) < 0.51


def test_dynamic_forms_differ_only_by_the_rounding_of_activations(tmp_path):
    assert error(*dynamic_model(), tmp_path) < 0.005


def test_a_dynamic_scale_that_does_not_cancel_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\(Mul\): it uses the results of DynamicQuantizeLinear"):
        error(*dynamic_model(misused=True), tmp_path)


@pytest.mark.parametrize("each_row", [False, True])
def test_fused_dynamic_layers(each_row, tmp_path):
    m, shape = OnnxModel(), (2, 12) if each_row else (2,)
    x, scales = m.input([5, 1, 4]), [rng.uniform(0.005, 0.01, shape), np.zeros(shape, np.int8)]
    operands = x, codes(2, 4, 12), codes(2, 3, 12), rng.normal(size=(2, 24)), "", "", "", "", *scales, *scales
    y = m.DynamicQuantizeLSTM(*operands, hidden_size=3, direction="bidirectional", **MS)
    y = m.DynamicQuantizeMatMul(y, codes(3, 4), *by_channel(4), rng.normal(size=4) / 9, **MS)
    assert error(m, [y], tmp_path) < 0.01
