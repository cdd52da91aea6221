"""Move each clamp into the layer that computes the values, where it costs nothing."""

from opq_embed.ir.bounds import hull
from opq_embed.ir.graph import UNLIMITED, Node, Tensor
from opq_embed.passes.editor import Editor, clamped_limits


def is_copy(editor: Editor, node: Node) -> bool:
    source, result = editor.tensors[node.inputs[0]], editor.tensors[node.outputs[0]]
    return node.op.is_elementwise and node.op.passes_values and source.shape == result.shape


def hoist_clamp(editor: Editor, node: Node) -> bool:
    """A clamp commutes with copies, rearrangements and max pooling. A source's encoding travels with it."""
    if not node.op.passes_values:
        return False
    changed, result = False, editor.tensors[node.outputs[0]]
    for name in node.inputs:
        if not _may_clamp(editor, name, node, result):
            continue
        source, span = editor.tensors[name], editor.span(name)
        is_within = clamped_limits(span, result.limits) == span
        limits = source.limits if is_within else clamped_limits(source.limits, result.limits)
        encodings = [source.source_encoding, result.source_encoding]
        if is_copy(editor, node) and name in editor.producers:
            encodings.reverse()  # a requantization: compute the final form straight away
        encoding = encodings[0] or encodings[1]
        if (limits, encoding) != (source.limits, source.source_encoding):
            editor.update(name, limits=limits, source_encoding=encoding)
            changed = True
    return changed


def _may_clamp(editor: Editor, name: str, mover: Node, result: Tensor) -> bool:
    if name not in editor.producers:
        # An input is clamped only by becoming the quantized tensor that the source makes of it.
        is_float_input = name in editor.graph.inputs and editor.tensors[name].source_encoding is None
        if not (is_float_input and result.source_encoding):
            return False
    if editor.is_private(name):
        return True
    alike = (result.limits, result.source_encoding)
    return name not in editor.results and all(
        reader.op.is_identity
        and mover.op.is_identity
        and alike
        == (editor.tensors[reader.outputs[0]].limits, editor.tensors[reader.outputs[0]].source_encoding)
        for reader in editor.readers[name]
    )


def drop_idle_clamp(editor: Editor, node: Node) -> bool:
    """Values that are only moved stay within the limits that they had."""
    if not node.op.passes_values:
        return False
    result = node.outputs[0]
    bounds = node.op.bounds(
        editor.tensors[result].channels, *(hull(editor.span(name)) for name in node.inputs)
    )
    editor.spans[result] = float(bounds.min()), float(bounds.max())
    if editor.tensors[result].limits == UNLIMITED or editor.span(result) != editor.spans[result]:
        return False
    editor.update(result, limits=UNLIMITED)
    return True


def drop_copy(editor: Editor, node: Node) -> bool:
    if not is_copy(editor, node):
        return False
    (source,), (result,) = node.inputs, node.outputs
    tensor = editor.tensors[result]
    if tensor.limits != UNLIMITED or tensor.source_encoding not in (
        None,
        editor.tensors[source].source_encoding,
    ):
        return False
    if result not in editor.results:
        editor.redirect(result, source)
    elif source in editor.producers and source not in editor.results:
        editor.merge_into_producer(node)
    else:
        return False
    return True
