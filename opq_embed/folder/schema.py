"""Every record that a folder may hold, under a name that never changes. docs/format.md has the rules."""

from __future__ import annotations

import pkgutil
from typing import Any


class Record:
    """A dataclass, by its path in this package, and its stored attributes.

    An attribute that Python has renamed is written "stored:field". One that was added after the record was
    released is also a keyword, whose value keeps the meaning of the folders that lack it.
    """

    def __init__(self, path: str, attributes: str, /, **added: Any) -> None:
        self.path, self.added = f"opq_embed.{path}", added
        self.fields = {each.split(":")[0]: each.split(":")[-1] for each in (*added, *attributes.split())}

    def build(self, attributes: dict[str, Any]) -> Any:
        values = {self.fields[name]: value for name, value in (self.added | attributes).items()}
        return pkgutil.resolve_name(self.path)(**values)


RECORDS = {
    # What the C must do.
    "ModelContract": Record(
        "folder.contract:ModelContract",
        "arithmetic family arena_bytes has_state inputs outputs steps calls constants",
        feed=None,
    ),
    "Feed": Record("ir.program:Feed", "shape rows order hop axis"),
    "Port": Record("folder.contract:Port", "name shape encoding"),
    "Step": Record("folder.contract:Step", "layer kernel macs"),
    "Call": Record("folder.contract:Call", "step results"),
    "Result": Record("folder.contract:Result", "offset type count"),
    "Constant": Record("folder.contract:Constant", "symbol layer type count crc"),
    "Answers": Record("folder.contract:Answers", "inputs crcs head"),
    "TensorContract": Record("folder.tensors:TensorContract", "arithmetic tensors"),
    "PackedTensor": Record(
        "ir.tensors:PackedTensor",
        "name shape bits group_size exponent shift has_one_scale"
        " codes levels scales group_scales zeros values",
    ),
    # The float graphs and the plan.
    "Encoding": Record("ir.encoding:Encoding", "type scale zero_point"),
    "Graph": Record("ir.graph:Graph", "tensors nodes inputs outputs states", classes=()),
    "LayerWeights": Record("ir.plan:LayerWeights", "matrix bias", means=None),
    "Logarithm": Record("ops.spectrogram:Logarithm", "offset floor gain shift"),
    "Node": Record("ir.graph:Node", "name op inputs outputs"),
    "Plan": Record("ir.plan:Plan", "arithmetic weights encodings"),
    "QuantizedMatrix": Record(
        "quant.matrix:QuantizedMatrix", "bits codes levels scales group_size zeros method alpha"
    ),
    "State": Record("ir.graph:State", "read write initial"),
    "Tensor": Record("ir.graph:Tensor", "shape limits source_encoding constant", is_whole=False),
    "Window": Record("ir.window:Window", "size stride dilation before after"),
    # Operators.
    "ArgMax": Record("ops.argmax:ArgMax", "last labels", count=0),
    "Binary": Record("ops.binary:Binary", "function"),
    "Compare": Record("ops.compare:Compare", "relation"),
    "Concat": Record("ops.concat:Concat", "axis"),
    "Conv": Record("ops.conv:Conv", "weights bias window source_weights"),
    "Depthwise": Record("ops.depthwise:Depthwise", "weights bias window source_weights"),
    "Divide": Record("ops.divide:Divide", ""),
    "Embedding": Record("ops.embedding:Embedding", "weights bias source_weights"),
    "Gru": Record("ops.recurrent:Gru", "weights bias reverse linear_before_reset source_weights"),
    "Interpolate": Record("ops.interpolate:Interpolate", "down across"),
    "Lstm": Record("ops.recurrent:Lstm", "weights bias reverse cell_clip source_weights"),
    "MaskedSoftmax": Record("ops.softmax:MaskedSoftmax", "depth"),
    "MatMul": Record("ops.matmul:MatMul", "depth transposes_a transposes_b scale"),
    "Normalize": Record("ops.normalize:Normalize", "gains offsets centres epsilon floor"),
    "Pad": Record("ops.pad:Pad", "before after value"),
    "Pick": Record("ops.pick:Pick", ""),
    "Pool": Record("ops.pool:Pool", "function window counted"),
    "Rescale": Record("ops.rescale:Rescale", "factors offsets is_entry"),
    "Reshape": Record("ops.reshape:Reshape", "shape"),
    "Rnn": Record("ops.recurrent:Rnn", "weights bias reverse function source_weights"),
    "Select": Record("ops.select:Select", ""),
    "Softmax": Record("ops.softmax:Softmax", "log"),
    "Spectrogram": Record("ops.spectrogram:Spectrogram", "window taper length power epsilon bank logarithm"),
    "Take": Record("ops.take:Take", "axis indices"),
    "Unary": Record("ops.unary:Unary", "function slope"),
    "View": Record("ops.view:View", "shape strides start"),
}
_NAMES = {record.path: name for name, record in RECORDS.items()}


def stored_name(kind: type) -> str:
    if name := _NAMES.get(f"{kind.__module__}:{kind.__name__}"):
        return name
    raise TypeError(f"{kind.__name__} cannot be stored: folder/schema.py needs a line for it")
