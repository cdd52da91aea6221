"""Loudness and masks that the samples do not show."""

import numpy as np
import pytest
from fit_cases import RELU, fitted, loss, matrix, vectors

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.errors import InputError
from opq_embed.ir.builder import Builder
from opq_embed.ir.encoding import Encoding
from opq_embed.ir.execute import run_graph
from opq_embed.ir.window import Window
from opq_embed.ops.binary import Binary
from opq_embed.ops.conv import Conv
from opq_embed.ops.divide import Divide
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.spectrogram import Logarithm, Spectrogram


def listener(logarithm):
    b, taper = Builder(), np.hanning(32).astype(np.float32)
    front = Spectrogram(Window((1, 32), (1, 32)), taper, 32, power=1, logarithm=logarithm)
    y = b.add(Conv(*matrix(8, 17)), b.add(front, b.input("x", (1, 1, 128, 1))), limits=RELU)
    return b.finish(b.add(Softmax(), b.add(Conv(*matrix(3, 32)), b.add(Reshape((1, 32)), y))))


@pytest.mark.parametrize("logarithm", [None, Logarithm(1e-6)], ids=["linear", "log"])
@pytest.mark.parametrize(("level", "later"), [(0.02, 0.9), (0.003, 0.1), (0.5, 0.1), (3.0, 5.0)])
def test_sound_may_be_louder_or_quieter_than_the_samples(logarithm, level, later):
    graph, (x, fresh) = listener(logarithm), np.random.default_rng(0).uniform(-1, 1, (2, 100, 1, 128, 1))
    result = fitted(graph, level * x, bits=8)
    assert loss(graph, result, np.float32(later * fresh)) < 0.01


def masked_mean():
    b = Builder()
    x, mask = b.input("x", (1, 24)), b.input("mask", (1, 24), is_whole=True)
    count = b.add(Conv(np.ones((1, 24), np.float32), np.zeros(1, np.float32)), mask)
    return b.finish(b.add(Divide(), b.add(Conv(*matrix(1, 24)), b.add(Binary("multiply"), x, mask)), count))


@pytest.mark.parametrize("is_varied", [False, True])
def test_a_mask_is_stored_as_zeros_and_ones_whatever_the_samples_hide(is_varied):
    graph, masks = masked_mean(), np.arange(24) < np.random.default_rng(0).integers(4, 25, (200, 1))
    result = fitted(graph, [vectors(200), masks if is_varied else np.ones_like(masks)])
    program, fresh = lower(result.graph, result.plan), vectors(200, seed=1)
    assert program.inputs[1].encoding == Encoding("int8", 1.0, 0)
    (stored,) = Reference(program, 200).run([program.inputs[0].encoding.encode(fresh), masks.astype(np.int8)])
    (exact,), _ = run_graph(graph, [fresh, masks])
    assert np.std(program.outputs[0].encoding.decode(stored) - exact) < 0.02 * exact.std()


def test_fractions_for_an_input_of_whole_numbers_are_refused():
    with pytest.raises(InputError, match="'mask' takes whole numbers"):
        fitted(masked_mean(), [vectors(20), np.full((20, 24), 0.5)])


def test_an_input_of_whole_numbers_needs_no_samples():
    assert fitted(masked_mean()).plan.arithmetic == "float"
