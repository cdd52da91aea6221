"""Find the Fourier transform of a front end, with its framing before it and its magnitudes after it."""

import math
from dataclasses import replace

import numpy as np

from opq_embed.ir.graph import Node, Op
from opq_embed.ir.window import Window
from opq_embed.ops.axes import row_major
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.pad import Pad
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.spectrogram import LONGEST, Spectrogram
from opq_embed.ops.take import Take
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.passes import probing
from opq_embed.passes.editor import Editor

_MOVES = Reshape, View, Take


def _places(editor: Editor, tensor: str) -> np.ndarray:
    return np.arange(editor.tensors[tensor].size).reshape(editor.tensors[tensor].shape)


def _picks(editor: Editor, node: Node) -> np.ndarray:
    """For each output of a node that moves values, its flat place in the input. Padding is -1."""
    return node.op.run(_places(editor, node.inputs[0])[None] + 1)[0].ravel() - 1


def absorb_framing(editor: Editor, node: Node) -> bool:
    """Whatever cuts the sound into frames, pads them with zeros and multiplies them by constants."""
    op = node.op
    if not isinstance(op, Spectrogram):
        return False
    places = op.window.slide(_places(editor, node.inputs[0]), -1).reshape(-1, op.window.taps)
    factors, tensor, best = np.broadcast_to(op.taper, places.shape), node.inputs[0], None
    batch = editor.tensors[tensor].shape[0]
    while step := editor.unclamped_producer(tensor, *_MOVES, Pad, Binary):
        tensor, constant = step.inputs[0], editor.tensors[step.inputs[-1]].constant
        if step.op == Binary("multiply") and constant is not None:
            if editor.tensors[tensor].size != editor.tensors[step.outputs[0]].size:
                break
            factors = factors * np.broadcast_to(constant, editor.tensors[step.outputs[0]].shape).flat[places]
        elif isinstance(step.op, _MOVES) or (isinstance(step.op, Pad) and step.op.value == 0):
            places = np.where(places < 0, -1, _picks(editor, step)[places])
        else:
            break
        is_gain = not isinstance(step.op, Reshape) or best is not None
        if is_gain and (found := _framing(op, places, factors, editor.tensors[tensor].size, batch)):
            best = tensor, *found
    if best is None:
        return False
    tensor, op, shape = best
    editor.compute_by(
        node, op, editor.insert_before(node, Reshape(shape), tensor, role="sound"), role="frames"
    )
    return True


def _framing(
    op: Spectrogram, places: np.ndarray, factors: np.ndarray, size: int, batch: int
) -> tuple[Spectrogram, tuple[int, ...]] | None:
    """The operator that reads `places` of a tensor by itself, if any does, and the shape that it needs."""
    used = np.flatnonzero((places >= 0).any(0))
    if not used.size:
        return None
    places, factors = places[:, : used[-1] + 1], factors[:, : used[-1] + 1]
    taps, is_sound = places.shape[1], places >= 0
    taper = factors[is_sound.argmax(0), np.arange(taps)].astype(np.float32)
    if (factors.astype(np.float32) != taper)[is_sound].any():
        return None
    for count in dict.fromkeys([1, batch, *range(2, 9), len(places)]):
        frames, samples = len(places) // count, size // count
        if len(places) % count or size % count:
            continue
        starts = (places - np.arange(taps))[np.arange(frames), is_sound[:frames].argmax(1)].tolist()
        hop, before = starts[1] - starts[0] if frames > 1 else samples, -starts[0]
        if hop < 1 or before < 0:
            continue
        after = max((frames - 1) * hop + taps - before - samples, 0)
        window, shape = (
            Window((1, taps), (1, hop), before=(0, before), after=(0, after)),
            (count, 1, samples, 1),
        )
        if np.array_equal(window.slide(np.arange(size).reshape(shape), -1).reshape(-1, taps), places):
            return replace(op, window=window, taper=taper), shape
    return None


def recognise_sizes(editor: Editor, node: Node) -> bool:
    """Any spelling of each bin's power. Its root is left to `sound.fuse_power`."""
    op = node.op
    if not isinstance(op, Spectrogram) or op.power:
        return False

    def is_part(each: Node) -> bool:
        return isinstance(each.op, (*_MOVES, Unary, Binary, Pool))

    (spectrum,), nodes = node.outputs, probing.consequences(editor, node.outputs[0], is_part)
    shape, random = editor.tensors[spectrum].shape, np.random.default_rng(0)
    parts = random.normal(size=(4, *shape)) * np.array([1e-9, 1e-3, 1, 1e7]).reshape(-1, 1, 1, 1, 1)
    powers = np.square(parts).reshape(4, shape[0], -1, op.outputs // 2, 2).sum(-1)
    for last, y in reversed(probing.run(editor, nodes, spectrum, parts).items()):
        for order in ((0, 1, 2), (0, 2, 1)) if y.size == powers.size else ():
            wanted = powers.transpose(0, *(axis + 1 for axis in order)).reshape(y.shape)
            if (factor := probing.multiple(y, wanted, 1e-5 * wanted)) > 0:
                sizes = replace(op, power=2, taper=op.taper * np.float32(math.sqrt(factor)))
                _compute_in_order(editor, last, sizes, node.inputs[0], powers.shape[1:], order)
                return True
    return False


def _compute_in_order(
    editor: Editor, node: Node, op: Op, sound: str, shape: tuple[int, ...], order: tuple[int, ...]
) -> None:
    view = View(tuple(shape[axis] for axis in order), tuple(row_major(shape)[axis] for axis in order))
    editor.compute_by(node, view, editor.insert_before(node, op, sound, role="spectrum"), role="transpose")


def recognise_matrix_transform(editor: Editor, node: Node) -> bool:
    """a * a + b * b, where a and b are a tapered frame times cosines and sines, as layers with weights."""
    if node.op != Binary("add"):
        return False
    sides = [side for name in node.inputs if (side := _squared_layer(editor, name))]
    if len(sides) < 2:
        return False
    (first, one, places), (second, other, other_places) = sides
    pixels, rows = np.divmod(places, len(one.weights))
    other_pixels, other_rows = np.divmod(other_places, len(other.weights))
    sound = editor.tensors[first.inputs[0]]
    is_framed = one.is_pointwise or (sound.shape[1] == sound.shape[3] == 1 and one.window.dilation == (1, 1))
    is_alike = _origin(editor, first) == _origin(editor, second) and one.window == other.window
    if not (is_framed and is_alike and np.array_equal(pixels, other_pixels)) or one.window.size[0] > 1:
        return False
    pairs, bins = np.unique(rows * len(other.weights) + other_rows, return_inverse=True)
    used, other_used = np.divmod(pairs, len(other.weights))
    if one.bias[used].any() or other.bias[other_used].any() or one.window.before[0] or one.window.after[0]:
        return False
    if not (found := _as_transform(one.weights[used] + 1j * other.weights[other_used])):
        return False
    taper, length, lowest = found
    window, source = one.window, first.inputs[0]
    if one.is_pointwise:
        window = Window((1, len(taper)))
        source = editor.insert_before(
            node, Reshape((sound.size // len(taper), 1, len(taper), 1)), source, role="frames"
        )
    is_whole = len(pairs) == length // 2 + 1
    bank = None if is_whole else np.eye(len(pairs), length // 2 + 1, lowest, np.float32)
    op = Spectrogram(window, taper, length, power=2, bank=bank)
    batch = editor.tensors[source].shape[0]
    shape = batch, math.prod(op.shapes(editor.tensors[source].shape)[0][1:3]), len(pairs)
    for order in ((0, 1, 2), (0, 2, 1)):
        if np.array_equal(
            np.arange(math.prod(shape)).reshape(shape).transpose(order).ravel(), pixels * len(pairs) + bins
        ):
            _compute_in_order(editor, node, op, source, shape, order)
            return True
    return False


def _origin(editor: Editor, layer: Node) -> tuple[str, tuple[int, ...]]:
    tensor = layer.inputs[0]
    while reshape := editor.unclamped_producer(tensor, Reshape):
        tensor = reshape.inputs[0]
    return tensor, editor.tensors[layer.inputs[0]].shape


def _squared_layer(editor: Editor, tensor: str) -> tuple[Node, Conv, np.ndarray] | None:
    """The layer of whose outputs a tensor holds the squares, and the flat place of each."""
    places, squares = np.arange(editor.tensors[tensor].size), 0
    while step := editor.unclamped_producer(tensor, *_MOVES, Binary, Conv):
        if isinstance(step.op, Conv):
            return (step, step.op, places) if squares == 1 else None
        if isinstance(step.op, _MOVES):
            places = _picks(editor, step)[places]
        elif step.op == Binary("multiply") and step.inputs[0] == step.inputs[1]:
            squares += 1
        else:
            break
        tensor = step.inputs[0]
    return None


def _as_transform(rows: np.ndarray) -> tuple[np.ndarray, int, int] | None:
    """The taper, the length and the first bin, if the rows are consecutive bins of a transform."""
    taper = np.abs(rows).mean(0)
    turns = np.einsum("ij,ij->i", rows[:, 1:], rows[:, :-1].conj(), dtype=complex)  # from tap to tap
    spacing = np.angle(np.sum(turns[1:] * turns[:-1].conj()))
    if len(rows) < 4 or abs(spacing) < 2 * math.pi / (LONGEST + 1):
        return None
    length, lowest = round(2 * math.pi / abs(spacing)), round(np.angle(turns[0]) / spacing)
    if length % 2 or length < len(taper) or lowest < 0 or lowest + len(rows) > length // 2 + 1:
        return None
    angles = np.outer(lowest + np.arange(len(rows)), np.arange(len(taper))) * math.copysign(
        2 * math.pi / length, spacing
    )
    exact = taper * np.exp(1j * angles)
    exact *= np.exp(
        1j * np.angle(np.sum(rows * exact.conj(), 1, keepdims=True))
    )  # a row's phase has no effect
    # Exporters work out the angles in float32.
    return (
        (taper.astype(np.float32), length, lowest)
        if np.abs(rows - exact).max() < 1e-3 * taper.max()
        else None
    )
