"""Small graphs and samples to fit, and their results on the numpy reference."""

import numpy as np

from opq_embed.backend.lower import lower
from opq_embed.backend.reference import Reference
from opq_embed.fit import fit
from opq_embed.ir.builder import Builder
from opq_embed.ir.execute import run_graph
from opq_embed.ir.window import Window
from opq_embed.ops.binary import Binary
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.pool import Pool
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.softmax import Softmax
from opq_embed.ops.view import View
from opq_embed.options import Options
from opq_embed.readers.samples import read_samples

RELU = (0.0, np.inf)


SAME = Window((3, 3), before=(1, 1), after=(1, 1))


def matrix(rows, columns, seed=0):
    random = np.random.default_rng([rows, columns, seed])
    weights = random.normal(0, (2 / columns) ** 0.5, (rows, columns))
    return weights.astype(np.float32), random.normal(0, 0.1, rows).astype(np.float32)


def last_matrix(rows, columns, tail):
    """Before a softmax it gives clear winners, as a trained one does."""
    weights, bias = matrix(rows, columns)
    return weights * (4 if Softmax() in tail else 1), bias


def mlp(*tail, outputs=5):
    b = Builder()
    y = b.add(Conv(*matrix(48, 24)), b.input("x", (1, 24)), name="first", limits=RELU)
    y = b.add(Conv(*matrix(32, 48)), y, name="second", limits=RELU)
    y = b.add(Conv(*last_matrix(outputs, 32, tail)), y, name="last[0]")
    for op in tail:
        y = b.add(op, y)
    return b.finish(y)


def vectors(count, seed=0, size=24):
    mixing = np.random.default_rng(99).normal(size=(size, size)) * np.geomspace(0.6, 0.03, size)[:, None]
    return (np.random.default_rng(seed).normal(size=(count, size)) @ mixing).astype(np.float32)


def cnn(*tail, gains=1.0):
    """`gains` unbalance the channels between the first two layers, and leave the function as it was."""
    b, gains = Builder(), np.resize(np.float32(gains), 8)
    (stem, bias), (filters, shift) = matrix(8, 27), matrix(8, 9)
    y = b.add(Conv(stem * gains[:, None], bias * gains, SAME), b.input("x", (1, 6, 6, 3)), limits=RELU)
    skip = b.add(Depthwise(filters / gains[:, None], shift, SAME), y, limits=RELU)
    y = b.add(Binary("add"), skip, b.add(Conv(*matrix(8, 72), SAME), skip), limits=RELU)
    y = b.add(Reshape((1, 72)), b.add(Pool("max", Window((2, 2), (2, 2))), y))
    y = b.add(Conv(*last_matrix(4, 72, tail)), y)
    for op in tail:
        y = b.add(op, y)
    return b.finish(y)


def images(count, seed=0):
    """Smooth, as real ones are."""
    return np.random.default_rng(seed).normal(0, 0.3, (count, 6, 6, 3)).cumsum(1).cumsum(2).astype(np.float32)


def code_bytes(graph, plan):
    """Stands in for a link: some code, a decoder for each width, and the codes."""
    matrices = [layer.matrix for layer in plan.weights.values()]
    decoders = len({each.bits for each in matrices})
    return 700 + 300 * decoders + sum(each.codes.size * each.bits // 8 for each in matrices)


def fitted(graph, x=None, **options):
    return fit(graph, None if x is None else read_samples(x, graph), Options(**options), code_bytes)


def widths(result):
    return [layer["bits"] for layer in result.summary["layers"]]


def outputs_of(result, x):
    program = lower(result.graph, result.plan)
    stored = Reference(program, len(x)).run([program.inputs[0].encoding.encode(x)])
    return program.outputs[0].encoding.decode(stored[0])


def loss(graph, result, x):
    """The share of the output's variance that is noise."""
    (exact,), _ = run_graph(graph, [x])
    return np.square(outputs_of(result, x) - exact).mean() / exact.var(axis=0).mean()


def remembering():
    """A layer over the last four frames."""
    b = Builder()
    past = b.state("past", np.zeros((1, 24)))
    frames = b.add(Concat(1), past, b.add(Conv(*matrix(8, 24)), b.input("x", (1, 24)), limits=RELU))
    b.assign(past, b.add(View((1, 24), (32, 1), 8), frames))
    return b.finish(b.add(Conv(*matrix(1, 32)), frames, name="reader"))
