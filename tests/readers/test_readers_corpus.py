"""Models that other people exported. benchmarks/corpus.py also compiles and verifies each of them."""

import numpy as np
from source_models import OnnxModel, distance, kinds, random_runs, read, run_ours, run_source

import opq_embed
from opq_embed.ir.execute import run_graph
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.passes import remove_dead_channels
from opq_embed.run.profile import profile_folder

STEPS = 4
# One step at the input of this model's tanh is up to 25 at its output, and LiteRT rounds there.
STEPS_BY_MODEL = {"arm_rnnoise_gru_int8.tflite": 30}


def test_every_model_agrees_with_its_own_runtime(shared):
    paths = [path for pattern in ("*.tflite", "*.onnx") for path in sorted(shared.glob(f"corpus/{pattern}"))]
    paths += [shared / f"mlperf-tiny/{name}.tflite" for name in ("ad", "kws", "resnet", "sww", "vww")]
    assert len(paths) >= 21
    for path in paths:
        graph = read(path, stream=True)
        runs, is_quantized = random_runs(graph, 3), graph.tensors[graph.outputs[0]].source_encoding
        allowed = STEPS_BY_MODEL.get(path.name, STEPS) if is_quantized else 1e-4
        assert distance(graph, run_ours(graph, runs), run_source(path, runs)) <= allowed, path.name


def test_dead_channels_of_vww(shared):
    graph = read(shared / "mlperf-tiny/vww.tflite")
    pruned = remove_dead_channels(graph, {graph.inputs[0]: (0, 1)})
    assert sum(node.op.weights.size for node in pruned.nodes if hasattr(node.op, "weights")) < 30_000
    images = [np.load(shared / "mlperf-tiny/vww_calibration.npz")["x"][:4]]
    np.testing.assert_allclose(run_graph(pruned, images)[0], run_graph(graph, images)[0], atol=1e-5)


def channels_first_twin(graph, folder):
    """An image classifier as PyTorch would export it."""
    m, (batch, height, width, channels) = OnnxModel(), graph.tensors[graph.inputs[0]].shape
    values = {graph.inputs[0]: m.input([batch, channels, height, width])}
    for node in graph.nodes:
        op, (x, *others), result = (
            node.op,
            [values[name] for name in node.inputs],
            graph.tensors[node.outputs[0]],
        )
        if isinstance(op, Conv) and len(result.shape) == 2:
            y = m.Gemm(x, op.weights, op.bias, transB=1)
        elif isinstance(op, Conv | Depthwise):
            filters = op.weights.reshape(len(op.bias), *op.window.size, -1).transpose(0, 3, 1, 2)
            window = {"strides": op.window.stride, "pads": op.window.before + op.window.after}
            y = m.Conv(x, filters, op.bias, group=len(filters) if isinstance(op, Depthwise) else 1, **window)
        else:
            y = {Binary: m.Add, Pool: m.GlobalAveragePool, Reshape: m.Flatten}.get(type(op), m.Softmax)(
                x, *others
            )
        values[node.outputs[0]] = m.Relu(y) if result.limits[0] == 0 else y
    return m.save(folder, values[graph.outputs[0]])


def test_the_onnx_form_of_a_network_is_as_fast(shared, need_board, tmp_path):
    """vww has the largest image to transpose for the work that follows."""
    board, source = need_board("cortex-m4f"), shared / "mlperf-tiny/vww.tflite"
    twin = channels_first_twin(read(source), tmp_path)
    assert kinds(read(twin)).count("View") <= 1
    images = np.load(shared / "mlperf-tiny/vww_calibration.npz")["x"][:10]
    cycles = []
    for path, samples in ((source, images), (twin, np.moveaxis(images, -1, 1))):
        model = opq_embed.compile(path, tmp_path / path.suffix[1:], calibration=samples, bits=4, check=False)
        cycles.append(profile_folder(model.folder, board)["cycles"])
    print(f"TFLite {cycles[0]:,} cycles, ONNX {cycles[1]:,}")
    assert cycles[1] <= 1.05 * cycles[0]
