"""Merge rearrangements with each other, and into the layers that read them."""

import math

import numpy as np

from opq_embed.ir.graph import Node, Op, Shape
from opq_embed.ops.axes import Axis, row_major
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.pad import Pad
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.view import View
from opq_embed.passes.editor import Editor


def merge_views(editor: Editor, node: Node) -> bool:
    if not isinstance(node.op, View | Reshape):
        return False
    source = editor.tensors[node.inputs[0]]
    if isinstance(node.op, View) and node.op.start == 0 and node.op.axes() == [Axis(source.size)]:
        editor.change(node, op=Reshape(node.op.shape))
        return True
    earlier = editor.unclamped_producer(node.inputs[0], View, Reshape)
    if earlier is None:
        return False
    if not isinstance(earlier.op, View):
        editor.change(node, inputs=earlier.inputs)
        return True
    if node.inputs[0] in editor.results or not (
        editor.is_private(node.inputs[0])
        or all(isinstance(each.op, View) for each in editor.readers[node.inputs[0]])
    ):
        return False  # the earlier copy would be made anyway

    seen = node.op.picks() if isinstance(node.op, View) else np.arange(source.size).reshape(node.op.shape)
    index = np.unravel_index(seen, earlier.op.shape or (1,))
    picks = np.asarray(earlier.op.start + np.tensordot(earlier.op.strides or (0,), index, 1))
    if view := as_view(picks):
        editor.change(node, op=view, inputs=earlier.inputs)
    elif isinstance(node.op, View) and (view := as_view(picks.reshape(_even_runs(picks.ravel())))):
        merged = editor.insert_before(node, view, *earlier.inputs, role="view")
        editor.change(node, op=Reshape(picks.shape), inputs=(merged,))
    return view is not None


def as_view(picks: np.ndarray) -> View | None:
    start = int(picks.flat[0])
    seconds = [
        tuple(int(each == axis and picks.shape[axis] > 1) for each in range(picks.ndim))
        for axis in range(picks.ndim)
    ]
    view = View(picks.shape, tuple(int(picks[second]) - start for second in seconds), start)
    return view if np.array_equal(view.picks(), picks) else None


def _even_runs(picks: np.ndarray) -> Shape:
    """The shape under which `picks` is evenly spaced along each axis, if any is."""
    shape: Shape = ()
    while len(picks) > 1:
        uneven = np.flatnonzero(np.diff(picks, 2))
        run = int(uneven[0]) + 2 if uneven.size and len(picks) % (uneven[0] + 2) == 0 else len(picks)
        shape, picks = (run, *shape), picks[::run]
    return shape


def skip_concat(editor: Editor, node: Node) -> bool:
    """A slice of one part of a concatenation is a slice of that part, and one of whole parts joins those."""
    concat = editor.unclamped_producer(node.inputs[0], Concat)
    if not isinstance(node.op, View) or concat is None or not isinstance(concat.op, Concat):
        return False
    whole, axis = node.inputs[0], concat.op.axis
    if whole in editor.results or not all(isinstance(reader.op, View) for reader in editor.readers[whole]):
        return False
    picks, joined = node.op.picks(), editor.tensors[whole]
    index = list(np.unravel_index(picks, joined.shape))
    edges = np.cumsum([0, *(editor.tensors[part].shape[axis] for part in concat.inputs)]).tolist()
    low, high = index[axis].min(), index[axis].max() + 1
    if (
        low in edges
        and high in edges
        and len(parts := concat.inputs[edges.index(low) : edges.index(high)]) > 1
    ):
        block = np.arange(joined.size).reshape(joined.shape).take(range(low, high), axis)
        if is_plain := np.array_equal(picks, block):
            editor.change(node, op=concat.op, inputs=parts)
        return is_plain
    for part in concat.inputs:
        shape = editor.tensors[part].shape
        if index[axis].max() < shape[axis]:
            view = as_view(np.asarray(np.ravel_multi_index(index, shape))) if index[axis].min() >= 0 else None
            if view:
                editor.change(node, op=view, inputs=(part,))
            return view is not None
        index[axis] = index[axis] - shape[axis]
    return False


def merge_concats(editor: Editor, node: Node) -> bool:
    """An unrolled loop appends to its results at every step, and would copy them all each time."""
    if not isinstance(node.op, Concat):
        return False
    parts: list[str] = []
    for name in node.inputs:
        inner = editor.unclamped_producer(name, Concat)
        parts += inner.inputs if inner and inner.op == node.op and editor.is_private(name) else [name]
    if changes := len(parts) > len(node.inputs):
        editor.change(node, inputs=tuple(parts))
    return changes


def fold_transpose_into_dense(editor: Editor, node: Node) -> bool:
    """A channels-first flatten only reorders what a dense layer reads, so reorder its columns instead."""
    if not (isinstance(node.op, Conv) and node.op.is_pointwise):
        return False
    reshape = editor.unclamped_producer(node.inputs[0], Reshape)
    earlier = editor.unclamped_producer((reshape or node).inputs[0], View)
    if earlier is None or not isinstance(earlier.op, View):
        return False
    seen, columns = editor.tensors[node.inputs[0]], node.op.weights.shape[1]
    if editor.tensors[earlier.inputs[0]].size != seen.size:
        return False
    picks = earlier.op.picks().reshape(-1, columns)
    order = np.argsort(picks[0])
    if not np.array_equal(picks[:, order].ravel(), np.arange(seen.size)):
        return False
    flat = editor.insert_before(node, Reshape(seen.shape), *earlier.inputs, role="flatten")
    editor.change(node, op=node.op.select(columns=order), inputs=(flat,))
    return True


def fold_padding(editor: Editor, node: Node) -> bool:
    """A border around an image becomes its window's own padding, even across a change of layout."""
    if len(editor.tensors[node.inputs[0]].shape) != 4:
        return False
    layout = editor.unclamped_producer(node.inputs[0], View, Reshape)
    padding = editor.unclamped_producer((layout or node).inputs[0], Pad)
    if padding is None or not isinstance(padding.op, Pad):
        return False
    source, padded = editor.tensors[padding.inputs[0]].shape, editor.tensors[padding.outputs[0]].shape
    axes = _source_axes(layout.op, padded) if layout else [0, 1, 2, 3]
    if axes is None:
        return False
    before, after = (
        [0 if axis is None else side[axis] for axis in axes] for side in (padding.op.before, padding.op.after)
    )
    if before[0] or after[0] or before[3] or after[3]:
        return False
    image = padding.inputs[0]
    op = node.op.with_border(
        (before[1], before[2]), (after[1], after[2]), padding.op.value, editor.span(image)
    )
    if op is None:
        return False
    if layout:
        shape = tuple(1 if axis is None else source[axis] for axis in axes)
        strides = tuple(0 if axis is None else row_major(source)[axis] for axis in axes)
        image = editor.insert_before(node, View(shape, strides), image, role="transpose")
    editor.change(node, op=op, inputs=(image,))
    return True


def _source_axes(op: Op, source: Shape) -> list[int | None] | None:
    """The axis that each of a transpose's comes from, or None for a new one. None if it is no transpose."""
    assert isinstance(op, View | Reshape)
    strides = op.strides if isinstance(op, View) else row_major(op.shape)
    known = {
        each: axis for axis, each in enumerate(zip(source, row_major(source), strict=True)) if each[0] > 1
    }
    axes = [known.pop(each, None) for each in zip(op.shape, strides, strict=True)]
    return None if known or math.prod(op.shape) != math.prod(source) else axes
