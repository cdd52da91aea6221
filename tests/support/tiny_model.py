"""A small ONNX classifier for tests of the commands."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SHAPE = (1, 2, 5, 4)


def weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"filters": (4, 2, 3, 3), "bias": (4,), "matrix": (3, 24)}
    return {name: random.normal(0, 0.25, shape).astype(np.float32) for name, shape in shapes.items()}


def samples(count=40):
    return np.random.default_rng(1).normal(0, 1, (count, *SHAPE[1:])).astype(np.float32)


def expected(x, seed=0):
    """The model's meaning, written out apart from the package."""
    w = weights(seed)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    hidden = np.einsum("nchwij,ocij->nohw", windows, w["filters"]) + w["bias"][:, None, None]
    return np.maximum(hidden, 0).reshape(len(x), -1) @ w["matrix"].T


def write(path, seed=0, input_name="image"):
    nodes = [
        helper.make_node("Conv", [input_name, "filters", "bias"], ["a"], name="first"),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("Gemm", ["c", "matrix"], ["scores"], name="last", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info(input_name, TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, (1, 3))],
        [numpy_helper.from_array(values, name) for name, values in weights(seed).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path
