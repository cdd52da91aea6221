"""The onnx package's own node tests: each passes or is refused by name, and none gives a wrong answer."""

import importlib
import pkgutil
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases
from source_models import read, run_ours

from opq_embed.errors import InputError
from opq_embed.readers.onnx.model import OPERATORS

SEVERAL_DATA_INPUTS = {"Add", "Concat", "Max", "Mean", "Min", "Mul", "Sub", "Sum"}
SEVERAL_DATA_INPUTS |= {
    "And",
    "Attention",
    "Div",
    "Equal",
    "Gather",
    "GatherElements",
    "GatherND",
    "Greater",
    "Less",
    "MatMul",
    "Or",
    "Where",
    "Xor",
}
# Their cases have no data input, or no layer, or need the control flow and types that are refused.
NEVER_ALONE = {
    "Constant",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "SequenceInsert",
    "SplitToSequence",
    "If",
    "Loop",
    "QuantizeLinear",
    "Scaler",
    "Shape",
    "Size",
    "Trilu",
    "ZipMap",
}


@pytest.fixture(scope="module")
def cases():
    """By operator. The package builds them when their modules are imported, so only ours are."""
    stems = {name.lower() for name in OPERATORS} | {"batchnorm", "cumsum"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.walk_packages(node_cases.__path__, f"{node_cases.__name__}."):
            if module.name.rpartition(".")[2].replace("_", "") in stems:
                importlib.import_module(module.name)
    found = defaultdict(list)
    for case in node_cases._NodeTestCases:
        # Every float is computed as float32, in which this one's input is -1.
        if len(case.model.graph.node) == 1 and case.name != "test_log1p_near_negative_one_float64":
            found[case.model.graph.node[0].op_type].append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def outcome(case, path):
    """None if the case passes, or else why it is refused."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    if any(not port.type.HasField("tensor_type") for port in model.graph.input):
        return "not a tensor"
    if model.graph.node[0].op_type == "Not":  # unchanged since opset 1, which is refused
        model.opset_import[0].version = 7
    graph, (inputs, expected) = model.graph, ([as_array(x) for x in side] for side in case.data_sets[0])
    count = len(inputs) if graph.node[0].op_type in SEVERAL_DATA_INPUTS else 1
    for port, x in zip(graph.input[count:], inputs[count:], strict=True):
        graph.initializer.append(numpy_helper.from_array(np.asarray(x), port.name))
    onnx.save(model, path)
    try:
        ours = read(path)
    except InputError as error:
        return str(error)
    if graph.node[0].op_type.startswith("QLinear"):  # our ports hold the real values of their integers
        (scale, zero), (y_scale, y_zero) = np.float32(inputs[1:3]).ravel(), np.float32(inputs[6:8]).ravel()
        ((y,),) = run_ours(ours, [[(inputs[0] - zero) * scale]])
        np.testing.assert_allclose(y / y_scale + y_zero, expected[0], atol=0.6, err_msg=case.name)
        return None
    (results,) = run_ours(ours, [inputs[:count]])
    for y, wanted in zip(results, expected, strict=True):
        assert y.shape == wanted.shape, case.name
        tolerance = 1e-2 if wanted.dtype.itemsize < 4 else 1e-4
        np.testing.assert_allclose(y, wanted.astype(np.float32), tolerance, tolerance, err_msg=case.name)
    return None


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_cases_pass_or_are_refused_by_name(operator, cases, tmp_path):
    outcomes = {case.name: outcome(case, tmp_path / "case.onnx") for case in cases[operator]}
    for name, refusal in outcomes.items():
        reasons = (f"({operator})", f"its {operator} ", "input '", "no output of the model", "not a tensor")
        assert refusal is None or any(reason in refusal for reason in reasons), (name, refusal)
        assert "malformed" not in (refusal or ""), (name, refusal)
    assert operator in NEVER_ALONE or not outcomes or None in outcomes.values(), outcomes
