"""Fold arithmetic with constants into the layers around it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opq_embed.ir.execute import clamped
from opq_embed.ir.graph import UNLIMITED, Node
from opq_embed.ops.binary import Binary
from opq_embed.ops.linear import LinearOp
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.unary import Unary
from opq_embed.passes.editor import Editor


@dataclass(frozen=True)
class Affine:
    """source * factors + offsets, with one of each for every channel, or one for all."""

    source: str
    factors: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, editor: Editor, node: Node | None) -> Affine | None:
        if node is None or not isinstance(node.op, Binary):
            return None
        left, right = (editor.tensors[name].constant for name in node.inputs)
        source, constant = (node.inputs[0], right) if left is None else (node.inputs[1], left)
        if constant is None or editor.tensors[source].shape != editor.tensors[node.outputs[0]].shape:
            return None
        if not np.isfinite(constant).all():  # a mask
            return None
        rows = np.atleast_2d(constant.astype(np.float64))
        rows = rows.reshape(-1, rows.shape[-1])
        if (rows != rows[0]).any():
            return None
        values, one = rows[0] if np.ptp(rows) else rows[0, :1], np.ones(1)
        terms = {
            "add": (one, values),
            "multiply": (values, 0 * one),
            "subtract": (one, -values) if left is None else (-one, values),
        }
        return cls(source, *terms[node.op.function]) if node.op.function in terms else None

    @property
    def is_uniform(self) -> bool:
        return self.factors.size == self.offsets.size == 1

    def equals(self, factor: float, offset: float) -> bool:
        return np.allclose(self.factors, factor, 1e-6, 0) and np.allclose(self.offsets, offset, 1e-6, 0)


def fold_constants(editor: Editor, node: Node) -> bool:
    constants = [x for name in node.inputs if (x := editor.tensors[name].constant) is not None]
    if len(constants) < len(node.inputs) or editor.results.intersection(node.outputs):
        return False
    for name, y in zip(node.outputs, node.op.run(*(x[None] for x in constants)), strict=True):
        values = np.array(clamped(editor.tensors[name], y[0]), np.float32, order="C")
        editor.update(name, constant=values, limits=UNLIMITED, source_encoding=None)
    editor.remove(node)
    return True


def fold_into_previous_layer(editor: Editor, node: Node) -> bool:
    """Biases, batch normalization and scaling after a convolution or dense layer."""
    affine = Affine.of(editor, node)
    if affine is None:
        return False
    if (affine.factors != 1).any() or affine.offsets.any():
        reshape = editor.unclamped_producer(affine.source, Reshape)
        result = reshape.inputs[0] if reshape else affine.source
        layer = editor.unclamped_producer(result, LinearOp)
        if layer is None or not (editor.is_private(result) and editor.is_private(affine.source)):
            return False
        assert isinstance(layer.op, LinearOp)
        if not affine.is_uniform and editor.tensors[affine.source].shape[-1] != len(layer.op.bias):
            return False
        if np.ptp(affine.factors) == 0 and (affine.factors != 1).any() and editor.shares_weights(layer):
            return False
        editor.change(
            layer, op=layer.op.scale_rows(affine.factors, layer.op.bias * affine.factors + affine.offsets)
        )
    editor.change(node, op=Unary("identity"), inputs=(affine.source,))
    return True


def fold_scale_into_next_layer(editor: Editor, node: Node) -> bool:
    """Only one factor for all: uneven factors or an offset would magnify the error of quantized weights."""
    if not isinstance(node.op, LinearOp):
        return False
    affine = Affine.of(editor, editor.unclamped_producer(node.inputs[0], Binary))
    if affine is None or affine.factors.size > 1 or affine.offsets.any() or editor.shares_weights(node):
        return False
    editor.change(node, op=node.op.scale_rows(affine.factors, node.op.bias), inputs=(affine.source,))
    return True


def fuse_hard_swish(editor: Editor, node: Node) -> bool:
    """x * clip(x / 6 + 0.5, 0, 1) or x * clip(x + 3, 0, 6) / 6, as exporters spell it out."""
    outer = Affine.of(editor, node)
    product = editor.unclamped_producer(outer.source, Binary) if outer else node
    if product is None or product.op != Binary("multiply"):
        return False
    for x, gate in (product.inputs, product.inputs[::-1]):
        if _is_hard_gate(editor, x, gate, outer or Affine(gate, np.ones(1), np.zeros(1))):
            editor.change(node, op=Unary("hard_swish"), inputs=(x,))
            return True
    return False


def _is_hard_gate(editor: Editor, x: str, gate: str, after: Affine) -> bool:
    """Whether `after` of the gate is clip(x / 6 + 0.5, 0, 1), through a few steps and one clamp."""
    clamps: list[np.ndarray] = []
    for _ in range(4):
        step, limits = Affine.of(editor, editor.producers.get(gate)), editor.tensors[gate].limits
        if step is None or (not clamps and after.offsets.any()):
            return False
        if limits != UNLIMITED:
            clamps.append(np.multiply.outer(after.factors, limits) + after.offsets[:, None])
        after = replace(
            step, factors=step.factors * after.factors, offsets=step.offsets * after.factors + after.offsets
        )
        if (gate := step.source) == x:
            return after.equals(1 / 6, 0.5) and len(clamps) == 1 and np.allclose(clamps[0], (0, 1), 1e-6, 0)
    return False
