"""Give the tensors that reading added to a quantized model the encodings of their values."""

from opq_embed.ir.graph import Node
from opq_embed.passes.editor import Editor


def inherit_encoding(editor: Editor, node: Node) -> bool:
    result = node.outputs[0]
    if editor.tensors[result].source_encoding or not node.op.passes_values:
        return False
    sources = [editor.tensors[name] for name in node.inputs]
    encodings = {source.source_encoding for source in sources if source.constant is None}
    if len(encodings) != 1 or (encoding := encodings.pop()) is None:
        return False
    low, high = encoding.storable
    if any(
        not low <= x.constant.min() <= x.constant.max() <= high for x in sources if x.constant is not None
    ):
        return False
    editor.update(result, source_encoding=encoding)
    return True
