"""Evaluate ONNX nodes whose inputs are all constant, above all the arithmetic on shapes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opq_embed.errors import InputError
from opq_embed.readers import capacity
from opq_embed.readers.constants import Constant, real
from opq_embed.readers.onnx.file import ONNX_FAULTS

# Their work is proportional to their results, whose size is known beforehand.
_NAMES = """Abs Add And Atan Cast CastLike Ceil Clip ConstantOfShape Cos CumSum Div Equal Exp EyeLike Floor
    GatherElements GatherND Greater GreaterOrEqual IsInf Less LessOrEqual Log Max Min Mod Mul Neg NonZero Not
    Or Pow Range Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Round ScatterElements
    ScatterND Sign Sin Sqrt Sub Sum Trilu Where Xor BlackmanWindow HammingWindow HannWindow MelWeightMatrix"""
FOLDED = frozenset(_NAMES.split())


def fold(node: onnx.NodeProto, constants: Mapping[str, Constant], opset: int) -> list[Constant]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models have nothing to fold

    feeds = {name: real(constant) for name, constant in constants.items()}
    try:
        _check_result_size(node, feeds, opset)
        # Given a bare node, the evaluator would take the newest opset's meaning.
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.output)
        )
        graph = helper.make_graph([node], "folded", inputs, outputs)
        with warnings.catch_warnings(action="ignore"):
            results = ReferenceEvaluator(graph, opsets={node.domain: opset}).run(None, feeds)
    except ONNX_FAULTS as error:
        raise InputError(f"it is malformed ({' '.join(str(error).split())[:200]})") from None
    return [np.asarray(result) for result in results]


def _check_result_size(node: onnx.NodeProto, feeds: Mapping[str, Constant], opset: int) -> None:
    types = {
        name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    }
    data = {name: numpy_helper.from_array(x) for name, x in feeds.items() if x.size <= capacity.RANK}
    schema, imports = onnx.defs.get_schema(node.op_type, opset), [helper.make_opsetid("", opset)]
    for result in onnx.shape_inference.infer_node_outputs(
        schema, node, types, data, opset_imports=imports
    ).values():
        capacity.check_shape([axis.dim_value for axis in result.tensor_type.shape.dim])
    if node.op_type == "Range":  # whose size is not inferred for every type
        start, stop, step = (float(feeds[name].item()) for name in node.input)
        capacity.check_shape([max(int((stop - start) / step), 0)])
    if node.op_type.endswith("Window") or node.op_type == "MelWeightMatrix":
        capacity.check_shape([int(feeds[name].item()) for name in node.input[:2]])
    if node.op_type == "NonZero":
        capacity.check_shape([feeds[node.input[0]].size, feeds[node.input[0]].ndim])
    if node.op_type == "ConstantOfShape":
        capacity.check_shape(feeds[node.input[0]].ravel()[:64].tolist())
