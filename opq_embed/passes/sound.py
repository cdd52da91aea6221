"""Fuse what follows a power spectrum into its operator: roots, filter banks and logarithms."""

import math
from dataclasses import dataclass, replace

import numpy as np

from opq_embed.ir.graph import Node
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.spectrogram import Logarithm, Spectrogram
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes.arithmetic import Affine
from opq_embed.passes.editor import Editor


@dataclass(frozen=True)
class _Path:
    """A tensor is max(factor * x + offset, floor), where x is what a node gives, perhaps moved."""

    start: Node
    factor: float
    offset: float
    floor: float
    moves: tuple[Node, ...]  # in running order


def _path(editor: Editor, tensor: str) -> _Path | None:
    factor, offset, floor, moves = 1.0, 0.0, -math.inf, []
    while (node := editor.producers.get(tensor)) and editor.tensors[tensor].limits[1] == math.inf:
        floor = max(floor, editor.tensors[tensor].limits[0] * factor + offset)
        if (affine := Affine.of(editor, node)) and affine.is_uniform and affine.factors > 0:
            tensor, offset = affine.source, offset + factor * affine.offsets.item()
            factor *= affine.factors.item()
        elif isinstance(node.op, Reshape | View) or node.op.is_identity:
            tensor = node.inputs[0]
            moves.append(node)
        else:
            return _Path(node, factor, offset, floor, tuple(reversed(moves)))
    return None


def _sizes(editor: Editor, tensor: str) -> tuple[_Path, Spectrogram] | None:
    """If a tensor holds powers or magnitudes: how, and their operator with the path's factor inside."""
    path = _path(editor, tensor)
    if path is None or not isinstance(op := path.start.op, Spectrogram) or not op.power or op.logarithm:
        return None
    taper = op.taper * np.float32(path.factor ** (1 / op.power))
    return path, replace(op, taper=taper, epsilon=op.epsilon * path.factor**2)


def _recompute(editor: Editor, node: Node, op: Spectrogram, path: _Path) -> None:
    """Have `op` give a node's values, which are then moved as the path's were."""
    tensor = editor.insert_before(node, op, *path.start.inputs, role="spectrum")
    for move in path.moves:
        tensor = editor.insert_before(node, move.op, tensor, role="move")
    editor.change(node, op=Reshape(editor.tensors[node.outputs[0]].shape), inputs=(tensor,))


def _only_picks(op: Spectrogram) -> bool:
    return op.bank is None or bool(np.isin(op.bank, (0, 1)).all() and (op.bank.sum(1) == 1).all())


def fuse_power(editor: Editor, node: Node) -> bool:
    """The root of each bin's power, or the square of its magnitude."""
    is_square = node.op == Binary("multiply") and node.inputs[0] == node.inputs[1]
    if not (is_square or node.op == Unary("sqrt")) or not (found := _sizes(editor, node.inputs[0])):
        return False
    path, op = found
    if not _only_picks(op) or op.power != 2 - is_square or path.offset < 0:
        return False
    if is_square and (path.offset or op.epsilon or path.floor > 0):
        return False
    result = editor.tensors[node.outputs[0]]
    _recompute(editor, node, replace(op, power=1 + is_square, epsilon=path.offset), path)
    if path.floor > path.offset:
        low = min(max(math.sqrt(path.floor), result.limits[0]), result.limits[1])
        editor.update(node.outputs[0], limits=(low, result.limits[1]))
    return True


def fuse_bank(editor: Editor, node: Node) -> bool:
    """A dense layer with no negative weight, on some or all of the bins of each frame."""
    layer = node.op
    if not isinstance(layer, Conv) or not layer.is_pointwise or layer.weights.min() < 0:
        return False
    if not (found := _sizes(editor, node.inputs[0])) or found[0].floor > found[0].offset:
        return False
    path, op = found
    spectrum = editor.tensors[path.start.outputs[0]]
    places = np.arange(spectrum.size)[None]
    for move in path.moves:
        places = move.op.run(places)[0]
    frames, bins = np.divmod(places.reshape(-1, layer.weights.shape[1]), op.outputs)
    in_order = np.arange(spectrum.size // op.outputs)
    if len(frames) != len(in_order) or (in_order != frames.T).any() or (bins != bins[0]).any():
        return False
    bank = layer.weights @ np.eye(op.outputs, dtype=np.float32)[bins[0]]
    op = replace(op, bank=bank if op.bank is None else bank @ op.bank)
    bands = editor.insert_before(node, op, *path.start.inputs, role="spectrum")
    bias = editor.add_constant(node, layer.bias + path.offset * layer.weights.sum(1))
    editor.compute_by(node, Binary("add"), bands, bias, role="bias")
    return True


def fuse_logarithm(editor: Editor, node: Node) -> bool:
    if node.op != Unary("log") or not (found := _sizes(editor, node.inputs[0])) or found[0].offset < 0:
        return False
    path, op = found
    _recompute(editor, node, replace(op, logarithm=Logarithm(path.offset, max(path.floor, 0.0))), path)
    return True


def fold_after_logarithm(editor: Editor, node: Node) -> bool:
    """Decibels, and a normalization that is the same for every band."""
    affine = Affine.of(editor, node)
    if affine is None or not affine.is_uniform or affine.factors <= 0:
        return False
    result = editor.before_moves(affine.source, View, Reshape)
    start = editor.unclamped_producer(result, Spectrogram)
    if not (start and editor.is_private(result) and isinstance(start.op, Spectrogram) and start.op.logarithm):
        return False
    factor, old = affine.factors.item(), start.op.logarithm
    new = replace(old, gain=old.gain * factor, shift=old.shift * factor + affine.offsets.item())
    editor.change(start, op=replace(start.op, logarithm=new))
    editor.change(node, op=Unary("identity"), inputs=(affine.source,))
    return True


def keep_bank_exact(editor: Editor, node: Node) -> bool:
    """A filter bank before a logarithm or a root, with no transform to join, stays out of the quantizer.

    That could move a zero, and so let a loud bin into a quiet band or make the band negative.
    """
    if not isinstance(node.op, Unary) or node.op.function not in ("log", "sqrt", "power"):
        return False
    path = _path(editor, node.inputs[0])
    if path is None or not isinstance(layer := path.start.op, Conv) or not layer.is_pointwise:
        return False
    start, weights = path.start, layer.weights
    if layer.source_weights or weights.min() < 0 or np.mean(weights == 0) < 0.5:
        return False
    (x,), columns = start.inputs, weights.shape[1]
    rows = editor.insert_before(start, Reshape((editor.tensors[x].size // columns, columns)), x, role="rows")
    product = MatMul(columns, transposes_b=True)
    bands = editor.insert_before(start, product, rows, editor.add_constant(start, weights), role="bank")
    editor.compute_by(start, Binary("add"), bands, editor.add_constant(start, layer.bias), role="bias")
    return True
