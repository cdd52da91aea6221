"""Recognise GELU, SiLU, normalization and the handling of tokens from their parts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opq_embed.ir.graph import UNLIMITED, Node
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.binary import Binary, Broadcasting
from opq_embed.ops.divide import Divide
from opq_embed.ops.embedding import Embedding, token_rows
from opq_embed.ops.normalize import MOST_COLUMNS, Normalize
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes import probing
from opq_embed.passes.editor import Editor

# Functions that gate their own input, by what is inside them.
_GATED = {"erf": ["gelu"], "tanh": ["tanh_gelu"], "sigmoid": ["tanh_gelu", "quick_gelu", "silu"]}
_GRID = np.concatenate([np.linspace(-8, 8, 81), [-1e4, -100, -20, 20, 100, 1e4]])
_STRAIGHT = Binary("add"), Binary("subtract"), Binary("multiply"), Divide(), Unary("identity")
_ROW_SIZES = 10.0 ** np.array([8, 8, *range(3, -16, -1)])


def _is_scalar_step(editor: Editor, node: Node) -> bool:
    """Whether it treats every value alike, so that it can be tried on any."""
    size, inputs = editor.tensors[node.outputs[0]].size, [editor.tensors[name] for name in node.inputs]
    return isinstance(node.op, Unary | Broadcasting | Reshape) and all(
        x.size == (size if x.constant is None else 1) for x in inputs
    )


def _scalar_results(editor: Editor, source: str, grid: np.ndarray) -> dict[Node, np.ndarray]:
    nodes = probing.consequences(editor, source, partial(_is_scalar_step, editor))
    flat = [
        Node(x.name, Unary("identity") if isinstance(x.op, Reshape) else x.op, x.inputs, x.outputs)
        for x in nodes
    ]
    results = probing.run(editor, flat, source, grid).values()
    return {node: y.ravel() for node, y in zip(nodes, results, strict=True)}


def recognise_gated(editor: Editor, node: Node) -> bool:
    if not isinstance(node.op, Unary) or node.op.function not in _GATED:
        return False
    for source in probing.ancestors(editor, node, partial(_is_scalar_step, editor)):
        grid = _GRID
        if editor.tensors[source].source_encoding:
            grid = np.clip(grid, *editor.tensors[source].limits)
            grid = np.concatenate([grid, np.linspace(grid.min(), grid.max(), len(grid))])
        for last, y in reversed(_scalar_results(editor, source, grid).items()):
            # A quantized source's gate stops a step short of one, which may cost the result a step.
            stored = editor.tensors[last.outputs[0]].source_encoding
            shortfall = np.minimum(np.abs(grid) / 255, stored.scale) if stored else 0
            tolerance = 1e-5 * (1 + np.abs(grid)) + shortfall
            for op in map(Unary, _GATED[node.op.function]):
                wanted, role = op.run(grid)[0], op.function.rpartition("_")[2]
                if np.all(np.abs(y - wanted) <= tolerance):
                    editor.compute_by(last, op, source, role=role)
                    return True
                if not stored and (factor := probing.multiple(y, wanted, tolerance)):
                    gated = editor.insert_before(last, op, source, role=role)
                    editor.compute_by(
                        last, Binary("multiply"), gated, editor.add_constant(last, factor), role="scale"
                    )
                    return True
    return False


def drop_token_arithmetic(editor: Editor, node: Node) -> bool:
    """An embedding itself drops fractions and counts negative tokens from the end, and does so exactly."""
    if not isinstance(node.op, Embedding):
        return False
    rows, (tokens,) = len(node.op.weights), node.inputs
    grid = np.concatenate([np.arange(-rows, 2 * rows + 4), [1e6], np.arange(rows) + 0.75])
    for source in probing.ancestors(editor, node, partial(_is_scalar_step, editor)):
        y = _scalar_results(editor, source, grid).get(editor.producers.get(tokens, node))
        # Fixed point rounds a token where a cast drops its fraction, and only an input is taken to have none.
        if y is None or (y[-1] % 1 == 0 and not _is_moved_input(editor, source)):
            continue
        if np.array_equal(
            token_rows(np.clip(y, *editor.tensors[tokens].limits), rows), token_rows(grid, rows)
        ):
            editor.compute_by(node, node.op, source, role="rows")
            return True
    return False


def fold_into_labels(editor: Editor, node: Node) -> bool:
    """Whole numbers that follow from a position, such as its row and column, are looked up, and so exact."""
    if not isinstance(node.op, ArgMax):
        return False
    (scores,), op = node.inputs, node.op
    grid = np.array(op.labels or range(editor.tensors[scores].channels), np.float32)
    grid = np.clip(grid, *editor.tensors[node.outputs[0]].limits)
    for step, y in reversed(_scalar_results(editor, node.outputs[0], grid).items()):
        is_whole = (np.abs(y) < 2**15).all() and (y % 1 == 0).all()
        if is_whole and editor.producers.get(step.outputs[0]) is step and not step.op.passes_values:
            labels = None if np.array_equal(y, np.arange(len(y))) else tuple(map(int, y))
            editor.compute_by(step, replace(op, labels=labels), scores, role="position")
    return True


def _is_moved_input(editor: Editor, tensor: str) -> bool:
    while (node := editor.producers.get(tensor)) and node.op.moves_values and len(node.inputs) == 1:
        tensor = node.inputs[0]
    return tensor in editor.graph.inputs


def recognise_normalization(editor: Editor, node: Node) -> bool:
    """Starts from the root of a row's variance."""
    if not isinstance(node.op, Unary) or node.op.function not in ("sqrt", "rsqrt"):
        return False

    def is_part(each: Node) -> bool:
        return isinstance(each.op, Unary | Broadcasting | Reshape | View | Pool)

    for source in probing.ancestors(editor, node, is_part):
        tensor, nodes = editor.tensors[source], probing.consequences(editor, source, is_part)
        rows = editor.tensors[node.outputs[0]].size
        columns, rest = divmod(tensor.size, rows)
        if rest or not 1 < columns <= MOST_COLUMNS or node not in nodes:
            continue
        x = _probe_rows(-(-2 * len(_ROW_SIZES) // rows) * rows, columns)
        results = probing.run(editor, nodes, source, x.reshape(-1, *tensor.shape))
        for last in reversed(_straight_after(editor, node, nodes, tensor.size)):
            if isinstance(last.op, Reshape):  # what it reads may have other readers
                continue
            if results[last].size == x.size and (op := _as_normalization(x, results[last].reshape(x.shape))):
                if tensor.channels != columns:
                    source = editor.insert_before(last, Reshape((rows, columns)), source, role="rows")
                editor.compute_by(last, op, source, role="normalize")
                return True
    return False


def _straight_after(editor: Editor, root: Node, nodes: list[Node], size: int) -> list[Node]:
    """Those that follow from the root with no bend in the normalized values, which probes could miss."""
    straight, bent = [root], set[str]()
    for node in nodes:
        if bent.intersection(node.inputs):
            bent.update(node.outputs)
        elif any(each.outputs[0] in node.inputs for each in straight):
            result = editor.tensors[node.outputs[0]]
            is_straight = node.op in _STRAIGHT or isinstance(node.op, Reshape | View) or result.size < size
            straight += [node] * is_straight
            if not is_straight or (result.size == size and result.limits != UNLIMITED):
                bent.update(node.outputs)
    return straight


def _probe_rows(rows: int, columns: int) -> np.ndarray:
    """Of every size, and not centred. The first two are opposites, so large that no epsilon counts."""
    x = np.random.default_rng(0).normal(0.7, 1, (rows, columns)) * np.resize(_ROW_SIZES, rows)[:, None]
    x[1] = -x[0]
    return x


def _as_normalization(x: np.ndarray, y: np.ndarray) -> Normalize | None:
    with np.errstate(all="ignore"):
        tolerance = 2e-5 * np.abs(y[0] - y[1]).max() + 1e-7 * np.abs(y[0]).max()
        return next((op for op in _guesses(x, y) if np.abs(op.run(x)[0] - y).max() < tolerance), None)


def _guesses(x: np.ndarray, y: np.ndarray) -> Iterator[Normalize]:
    offsets = (y[0] + y[1]) / 2
    for centres in (True, False):
        centred = x - centres * x.mean(1, keepdims=True)
        variances = np.square(centred).mean(1)
        normal = centred / np.sqrt(variances)[:, None]
        large = variances > 1e13
        gains = np.sum((y - offsets)[large] * normal[large], 0) / np.square(normal[large]).sum(0)
        # The row that an epsilon has shrunk by about half shows its size best.
        shares = np.sum((y - offsets) * normal * gains, 1) / np.square(normal * gains).sum(1)
        row = np.argmin(np.abs(shares - 0.5))
        guarded = float(variances[row] / shares[row] ** 2) if shares[row] < 0.99 else 0.0
        op = partial(Normalize, gains.astype(np.float32), offsets.astype(np.float32), centres)
        yield op(epsilon=max(guarded - float(variances[row]), 0.0))
        yield op(floor=guarded)
