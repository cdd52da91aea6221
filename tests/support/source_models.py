"""Write small ONNX and TFLite models, and run them in their own runtimes and in ours."""

import flatbuffers
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper, numpy_helper

from opq_embed.ir.execute import run_graph
from opq_embed.passes import optimize
from opq_embed.readers import read_model


def read(path, dimensions=None, **choices):
    return optimize(read_model(path, dimensions, **choices))


def run_ours(graph, runs):
    """The outputs of each of a stream of runs."""
    state, results = None, []
    for inputs in runs:
        outputs, state = run_graph(graph, [np.asarray(x)[None] for x in inputs], state)
        results.append([y[0] for y in outputs])
    return results


def assert_close(ours, theirs, tolerance=1e-4):
    """To within a share of each output's range."""
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        assert mine.shape == expected.shape
        span = max(float(expected.max()), 0) - min(float(expected.min()), 0)
        np.testing.assert_allclose(mine, expected, rtol=0, atol=tolerance * span + 1e-7)


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes]


class OnnxModel:
    """`model.Conv(x, weights, pads=[1, 1])` adds a node. An array argument becomes an initializer."""

    def __init__(self, opset=17):
        self.opset, self.nodes, self.inputs, self.initializers = opset, [], [], []

    def input(self, shape, name=None, type=np.float32):
        name = name or f"x{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(np.dtype(type))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def constant(self, values):
        array = np.asarray(values)
        name = f"c{len(self.initializers)}"
        self.initializers.append(
            numpy_helper.from_array(array.astype("f") if array.dtype == "d" else array, name)
        )
        return name

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, names, results, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def proto(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "model", self.inputs, results, self.initializers)
        imports = [
            helper.make_opsetid("", self.opset),
            *(helper.make_opsetid(name, 1) for name in ("ai.onnx.ml", "com.microsoft")),
        ]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def save(self, folder, *outputs):
        onnx.save(self.proto(*outputs), folder / "model.onnx")
        return folder / "model.onnx"


def onnx_session(model):
    """With no fusion, so that each operator means what the standard says."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model if isinstance(model, bytes) else str(model), options)


def run_onnxruntime(model, runs):
    session = onnx_session(model)
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, inputs, strict=True))) for inputs in runs]


class TfliteModel:
    """Tensors are numbers. An array given as an input becomes a constant."""

    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.begin_subgraph()

    def begin_subgraph(self):
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape=(), type="float32", scale=None, zero=0, axis=0, variable=False):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.isVariable = f"t{len(self.graph.tensors)}", list(shape), variable
        tensor.type = getattr(schema.TensorType, type.upper())
        if scale is not None:
            tensor.quantization = quantization = schema.QuantizationParametersT()
            quantization.scale, quantization.quantizedDimension = np.ravel(scale).tolist(), axis
            quantization.zeroPoint = [zero] * np.size(scale)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, **storage):
        self.graph.inputs.append(self.tensor(shape, **storage))
        return self.graph.inputs[-1]

    def constant(self, values, type=None, **quantization):
        array = np.asarray(values)
        array = array.astype(
            type or {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype)
        )
        index, buffer = self.tensor(array.shape, array.dtype.name, **quantization), schema.BufferT()
        buffer.data = np.frombuffer(array.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def add(self, name, inputs, options=None, outputs=None):
        """`options` is the name of their table and its fields."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor()] if outputs is None else outputs
        if options:
            table, fields = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        self.graph.outputs = operator.outputs or self.graph.outputs
        return operator.outputs[0] if len(operator.outputs) == 1 else operator.outputs

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (folder / "model.tflite").write_bytes(self.bytes())
        return folder / "model.tflite"


def run_litert(model, runs, afresh=False):
    """Real values in and out, through the reference kernels."""
    content = model if isinstance(model, bytes) else model.read_bytes()
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    results = []
    for inputs in runs:
        if afresh:
            interpreter.reset_all_variables()
        for port, x in zip(interpreter.get_input_details(), inputs, strict=True):
            scale, zero = port["quantization"]
            interpreter.set_tensor(
                port["index"], np.asarray(np.rint(x / scale) + zero if scale else x, port["dtype"])
            )
        interpreter.invoke()
        ports = [(port["index"], *port["quantization"]) for port in interpreter.get_output_details()]
        results.append(
            [
                (interpreter.get_tensor(index).astype(float) - zero) * (scale or 1)
                for index, scale, zero in ports
            ]
        )
    return results


def run_source(path, runs, constants=None):
    """In the file's own runtime, as arrays. A classifier's text labels become their numbers."""
    if path.suffix == ".tflite":
        return run_litert(for_litert(path), runs)
    model = onnx.load(path)
    for port in [each for each in model.graph.input if each.name in (constants or {})]:
        type = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        model.graph.initializer.append(
            numpy_helper.from_array(np.array(constants[port.name], type), port.name)
        )
        model.graph.input.remove(port)

    def numbers(y, others):
        if isinstance(y, list):
            return np.array([[*row.values()] for row in y])
        return np.array([[*others[1][0]].index(each) for each in y]) if y.dtype == object else y * 1.0

    return [[numbers(y, ys) for y in ys] for ys in run_onnxruntime(model.SerializeToString(), runs)]


def for_litert(path):
    """The same model, mended where LiteRT would not give its real meaning.

    LiteRT refuses the out-of-range `quantized_dimension` of old files, rounds a hybrid model's activations to
    8 bits on the fly, takes SVDF's state only in int16, has no Flex operators, and starts at subgraph 0.
    """
    writer, types = TfliteModel(), schema.TensorType
    writer.model = model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for signature in model.signatureDefs or ():
        if signature.signatureKey == b"serving_default" and signature.subgraphIndex:
            model.subgraphs, model.signatureDefs = [model.subgraphs[signature.subgraphIndex]], []
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    stored = [tensor for tensor in tensors if tensor.type in (types.INT8, types.UINT8)]
    is_hybrid = all((data := model.buffers[each.buffer].data) is not None and len(data) for each in stored)
    for tensor in tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    for tensor in stored if is_hybrid else ():
        buffer, scales = model.buffers[tensor.buffer], np.float32(tensor.quantization.scale)
        axis = tensor.quantization.quantizedDimension
        codes = np.moveaxis(buffer.data.view(np.int8).reshape(tensor.shape), axis, -1)
        buffer.data = np.moveaxis(codes * scales, -1, axis).ravel().view(np.uint8)
        tensor.type, tensor.quantization = types.FLOAT32, None
    for graph in model.subgraphs:
        for operator in graph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            is_svdf = max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.SVDF
            if is_svdf and (state := graph.tensors[operator.inputs[4]]).type == types.INT8:
                filters = graph.tensors[operator.inputs[2]]
                buffer = model.buffers[filters.buffer]
                buffer.data = buffer.data.view(np.int8).astype(np.int16).view(np.uint8)
                state.type, filters.type, state.quantization.zeroPoint = types.INT16, types.INT16, [0]
    _lists_as_arrays(writer)
    return writer.bytes()


def _lists_as_arrays(writer):
    """Keras's list of every step's output, as an array of a batch of one."""
    for graph in writer.model.subgraphs:
        writer.graph = graph
        operators, outputs, writer.graph.operators = writer.graph.operators, writer.graph.outputs, []
        for operator in operators:
            name = writer.model.operatorCodes[operator.opcodeIndex].customCode
            inputs, results = (np.array(each, int).tolist() for each in (operator.inputs, operator.outputs))
            if name == b"FlexTensorListReserve":
                shape = writer.add("ABS", [inputs[0]], outputs=[writer.tensor(type="int32")])
                parts = [
                    writer.add("RESHAPE", [inputs[1], [1]], outputs=[writer.tensor(type="int32")]),
                    shape,
                ]
                shape = writer.add(
                    "CONCATENATION", parts, ("Concatenation", {}), [writer.tensor(type="int32")]
                )
                writer.add("FILL", [shape, np.float32(0)], outputs=results)
            elif name == b"FlexTensorListSetItem":
                start = writer.add("MUL", [inputs[1], [1, 0, 0]], ("Mul", {}), [writer.tensor(type="int32")])
                item = writer.add("EXPAND_DIMS", [inputs[2], [0]])
                writer.add("DYNAMIC_UPDATE_SLICE", [inputs[0], item, start], outputs=results)
            elif name == b"FlexTensorListStack":
                writer.add("ADD", [inputs[0], np.float32(0)], ("Add", {}), results)
            else:
                writer.graph.operators.append(operator)
        writer.graph.outputs = outputs
        for tensor in writer.graph.tensors:
            tensor.type = (
                schema.TensorType.FLOAT32 if tensor.type == schema.TensorType.VARIANT else tensor.type
            )
    for code in writer.model.operatorCodes:
        if (code.customCode or b"").startswith(b"FlexTensorList"):
            code.builtinCode, code.deprecatedBuiltinCode, code.customCode = 0, 0, None


def distance(graph, ours, theirs):
    """The worst error of any output: in its steps if it is quantized, or else as a share of its range."""
    worst = 0.0
    for name, mine, expected in zip(
        graph.outputs, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True
    ):
        assert np.shape(mine) == np.shape(expected)
        encoding = graph.tensors[name].source_encoding
        unit = encoding.scale if encoding else np.ptp(expected) or 1
        worst = np.maximum(worst, np.abs(np.subtract(mine, expected)).max() / unit)  # which keeps a NaN
    return float(worst)


def random_runs(graph, count, seed=0):
    """Inputs from the middle of each quantized input's range, exactly on its steps, or else from -1 to 1."""
    rng = np.random.default_rng(seed)

    def draw(tensor):
        if not (encoding := tensor.source_encoding):
            return rng.uniform(-1, 1, tensor.shape).astype(np.float32)
        return encoding.decode(encoding.encode(rng.uniform(*encoding.storable, tensor.shape) / 2))

    return [[draw(graph.tensors[name]) for name in graph.inputs] for _ in range(count)]
