"""Fold the scales and masks of attention into its product and its softmax."""

import math
from dataclasses import replace

import numpy as np

from opq_embed.ir.graph import UNLIMITED, Node
from opq_embed.ir.window import Window
from opq_embed.ops.axes import broadcast_strides
from opq_embed.ops.binary import Binary
from opq_embed.ops.compare import Compare
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.select import Select
from opq_embed.ops.softmax import ABSORBING_MASK, SHALLOWEST_MASK, MaskedSoftmax, Softmax
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes.arithmetic import Affine
from opq_embed.passes.editor import Editor

# So that ranges stay finite, these stand for -inf and for any finite mask that is deeper.
_INFINITE, _DEEPEST_FINITE = 1e12, 1e11
_CERTAIN_MASK = 1e3  # a factor or a choice this large before a softmax is no part of the scores

_Parts = tuple[str, str, float]  # the scores, the mask and its depth


def _plain_factor(editor: Editor, node: Node | None) -> Affine | None:
    affine = Affine.of(editor, node)
    return affine if affine and affine.is_uniform and affine.factors > 0 and not affine.offsets else None


def fold_scale_before_product(editor: Editor, node: Node) -> bool:
    if not isinstance(node.op, MatMul) or node.inputs[0] == node.inputs[1]:
        return False
    for name in node.inputs:
        scaled = editor.before_moves(name, View, Reshape)
        step = editor.unclamped_producer(scaled, Binary)
        if step and editor.is_private(scaled) and (affine := _plain_factor(editor, step)):
            editor.change(step, op=Unary("identity"), inputs=(affine.source,))
            editor.change(node, op=replace(node.op, scale=node.op.scale * affine.factors.item()))
            return True
    return False


def fold_scale_after_product(editor: Editor, node: Node) -> bool:
    if not (affine := _plain_factor(editor, node)):
        return False
    result = editor.before_moves(affine.source, View, Reshape)
    product = editor.unclamped_producer(result, MatMul)
    if product is None or not isinstance(product.op, MatMul) or not editor.is_private(result):
        return False
    editor.change(product, op=replace(product.op, scale=product.op.scale * affine.factors.item()))
    editor.change(node, op=Unary("identity"), inputs=(affine.source,))
    return True


def fuse_mask(editor: Editor, node: Node) -> bool:
    """A huge negative number that is added to some scores, or chosen in their place."""
    if node.op != Softmax():
        return False
    _mask_after_transposing(editor, editor.before_moves(node.inputs[0], Reshape))
    masked = editor.before_moves(node.inputs[0], Reshape)
    step, shape = editor.unclamped_producer(masked, Binary, Select), editor.tensors[masked].shape
    if step is None or shape[-1:] != editor.tensors[node.inputs[0]].shape[-1:]:
        return False
    for scores, other in (step.inputs[-2:], step.inputs[:-3:-1]):
        if (
            editor.tensors[scores].size != editor.tensors[masked].size
            or editor.tensors[scores].constant is not None
        ):
            continue
        split = _added_mask if step.op == Binary("add") else _chosen_mask
        if (step.op == Binary("add") or step.op == Select()) and (
            found := split(editor, node, step, scores, other)
        ):
            scores, mask, depth = found
            if editor.tensors[scores].shape != shape:
                scores = editor.insert_before(node, Reshape(shape), scores, role="scores")
            editor.compute_by(node, MaskedSoftmax(depth), scores, mask, role="masked")
            return True
    return False


def _mask_after_transposing(editor: Editor, tensor: str) -> None:
    """Scores that are masked and then transposed, as an einsum may leave them, are transposed first."""
    move = editor.unclamped_producer(tensor, View)
    step = move and editor.unclamped_producer(editor.before_moves(move.inputs[0], Reshape), Binary, Select)
    if not (move and step) or not any(_depth(editor, name) for name in step.inputs):
        return
    shape = editor.tensors[step.outputs[0]].shape

    def moved(name: str) -> str:
        source = editor.tensors[name]
        spread = View(shape, tuple(broadcast_strides(source.shape, len(shape))))
        if source.constant is not None:
            return editor.add_constant(move, move.op.run(*spread.run(source.constant[None]))[0][0])
        name = name if source.shape == shape else editor.insert_before(move, spread, name, role="spread")
        return editor.insert_before(move, move.op, name, role="moved")

    editor.change(move, op=step.op, inputs=tuple(map(moved, step.inputs)))


def _bounded(depths: np.ndarray | float) -> np.ndarray:
    return np.where(np.isinf(depths), _INFINITE, np.minimum(depths, _DEEPEST_FINITE))


def _added_mask(editor: Editor, softmax: Node, step: Node, scores: str, mask: str) -> _Parts | None:
    if (constant := editor.tensors[mask].constant) is not None:
        is_hidden = constant <= -SHALLOWEST_MASK
        depths = _bounded(-constant[is_hidden].astype(np.float64))
        # Biases that run on down past the threshold, as ALiBi's do, are no mask.
        if not depths.size or (np.ptp(depths) and depths.min() < _CERTAIN_MASK):
            return None
        if (biases := np.where(is_hidden, 0, constant)).any():
            scores = editor.insert_before(
                softmax, step.op, scores, editor.add_constant(softmax, biases), role="bias"
            )
        return scores, editor.add_constant(softmax, -_bounded(-constant) * is_hidden), float(depths.max())
    total = editor.unclamped_producer(mask, Binary)
    if not _depth(editor, mask) and total and total.op == step.op:  # a bias and a mask, added first
        bias, mask = sorted(total.inputs, key=lambda name: _depth(editor, name))
        if _depth(editor, mask):
            scores = editor.insert_before(softmax, step.op, scores, bias, role="bias")
    if not (depth := _depth(editor, mask)):
        return None
    if depth > _DEEPEST_FINITE:
        mask = editor.insert_before(softmax, Unary("identity"), mask, role="mask")
        editor.update(mask, limits=(-float(_bounded(depth)), UNLIMITED[1]))
    return scores, mask, float(_bounded(depth))


def _chosen_mask(editor: Editor, softmax: Node, step: Node, scores: str, fill: str) -> _Parts | None:
    constant = editor.tensors[fill].constant
    if constant is None or np.ptp(_bounded(-constant)) or constant.max() > -SHALLOWEST_MASK:
        return None

    def chosen(kept: str, hidden: float, role: str) -> str:
        sides = (kept if name == scores else editor.add_constant(softmax, hidden) for name in step.inputs[1:])
        return editor.insert_before(softmax, step.op, step.inputs[0], *sides, role=role)

    if (depth := -float(constant.max())) >= ABSORBING_MASK:  # adding so much is the same as choosing it
        depth = _INFINITE if math.isinf(depth) else _DEEPEST_FINITE
        return scores, chosen(editor.add_constant(softmax, 0), -depth, "mask"), depth
    return chosen(scores, 0, "scores"), chosen(editor.add_constant(softmax, 0), -depth, "mask"), depth


def _depth(editor: Editor, tensor: str, reach: int = 8) -> float:
    """How far below zero a tensor goes, if it is a mask: of zeros and huge negatives. Or else 0."""
    constant, node = editor.tensors[tensor].constant, editor.producers.get(tensor)
    if constant is not None:
        return -float(constant.min()) if np.all((constant == 0) | (constant <= -_CERTAIN_MASK)) else 0.0
    if node is None or not reach:
        return 0.0
    if node.op == Binary("multiply"):  # of (1 - kept) or (kept - 1)
        factor = editor.tensors[node.inputs[1]].constant
        is_huge = factor is not None and factor.size == 1 and abs(factor.item()) >= _CERTAIN_MASK
        return abs(factor.item()) if factor is not None and is_huge else 0.0
    if not (node.op.passes_values or node.op in (Select(), Binary("add"), Binary("minimum"))):
        return 0.0
    parts = [name for name in node.inputs[node.op == Select() :] if editor.span(name) != (0, 0)]
    test = editor.producers.get(node.inputs[0])
    if (
        node.op == Select()
        and test
        and test.op == Compare("not_equal")
        and editor.span(test.inputs[1]) == (0, 0)
    ):
        parts = [
            name for name in parts if not name == test.inputs[0] == node.inputs[2]
        ]  # chosen only where zero
    depths = [_depth(editor, name, reach - 1) for name in parts]
    return max(depths) if depths and all(depths) else 0.0


def drop_guard_against_nan(editor: Editor, node: Node) -> bool:
    """PyTorch puts zeros for the NaNs that a row of nothing but -inf gives. No mask is that deep any more."""
    test = editor.producers.get(node.inputs[0])
    if node.op != Select() or test is None or test.op != Compare("not_equal"):
        return False
    softmax = editor.producers.get(shares := node.inputs[2])
    if test.inputs != (shares, shares) or softmax is None:
        return False
    if isinstance(softmax.op, MaskedSoftmax) and softmax.op.depth == _INFINITE:
        mask = editor.tensors[softmax.inputs[1]]
        if mask.constant is None or (np.atleast_1d(mask.constant).max(-1) <= -_INFINITE / 2).any():
            shut = _shut_rows(editor, node, softmax.inputs[1])
            editor.change(node, inputs=(shut, *node.inputs[1:]))
            return True
    elif not isinstance(softmax.op, Softmax | MaskedSoftmax):
        return False
    editor.compute_by(node, Unary("identity"), shares, role="shares")
    return True


def _shut_rows(editor: Editor, node: Node, mask: str) -> str:
    tensor = editor.tensors[mask]
    rows = Reshape((tensor.size // tensor.channels, 1, tensor.channels, 1))
    for op in (rows, Pool("max", Window((1, tensor.channels))), Reshape((*tensor.shape[:-1], 1))):
        mask = editor.insert_before(node, op, mask, role="open")
    return editor.insert_before(
        node, Compare("greater"), editor.add_constant(node, -_INFINITE / 2), mask, role="shut"
    )
