"""The grid of operator cases: tails, odd shapes, saturation and every mix of encodings."""

import itertools
from dataclasses import replace

import numpy as np
from ops_tester import Case, each_mix, mixes

from opq_embed.ir.window import Window
from opq_embed.ops.argmax import ArgMax
from opq_embed.ops.axes import row_major
from opq_embed.ops.binary import FUNCTIONS, RELATIONS, Binary
from opq_embed.ops.compare import Compare
from opq_embed.ops.concat import Concat
from opq_embed.ops.divide import Divide
from opq_embed.ops.embedding import Embedding
from opq_embed.ops.interpolate import ONE, Interpolate
from opq_embed.ops.matmul import MatMul
from opq_embed.ops.normalize import Normalize
from opq_embed.ops.pad import Pad
from opq_embed.ops.pick import Pick
from opq_embed.ops.pool import Pool
from opq_embed.ops.recurrent import Gru, Lstm, Rnn
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.select import Select
from opq_embed.ops.softmax import MaskedSoftmax, Softmax
from opq_embed.ops.spectrogram import Logarithm, Spectrogram
from opq_embed.ops.take import Take
from opq_embed.ops.unary import Unary
from opq_embed.ops.view import View
from opq_embed.quant.methods import Recipe


def values(*shape, scale=1.0):
    return (np.random.default_rng(sum(shape)).normal(size=shape) * scale).astype(np.float32)


def transpose(shape, order):
    strides = row_major(shape)
    return View(tuple(shape[axis] for axis in order), tuple(strides[axis] for axis in order))


def unary():
    for function in ("identity", "sigmoid", "tanh", "hard_swish", "leaky_relu", "exp"):
        steps = (0.75, 10.1) if function in ("sigmoid", "tanh", "exp") else (0.6, 4.0)
        case = Case(Unary(function, 0.2), [(37,)], steps=steps)
        yield from each_mix(case)
        yield replace(case, inputs=[(7, 39)], limits=(0.1, 0.8))
        yield replace(case, inputs=[(1,)], types="hh", limits=(0.0, 0.5))
        yield replace(case, types="hh", spread=40.0 if function != "exp" else 9.0, coverage=0.3)
    yield Case(Unary("leaky_relu", -1.5), [(5,)])
    for types, count, limits in itertools.product(("b=", "h="), (1, 19, 64), ((0, np.inf), (-0.5, 1))):
        yield Case(Unary("identity"), [(count,)], types, limits=limits)
    yield Case(Reshape((3, 2)), [(6,)], "b=")
    yield Case(Reshape((3, 2)), [(6,)], "b=", limits=(0, 1))
    yield Case(Reshape(()), [(1, 1)], "bh")


def curves():
    types = itertools.cycle([*mixes(2), "hh"])
    for function in ("gelu", "tanh_gelu", "quick_gelu", "silu", "erf", "softplus", "sin", "atan"):
        yield Case(Unary(function), [(37,)], next(types), steps=(0.75, 10.1), spread=7.0)
    for function, exponent in (("log", 0), ("sqrt", 0), ("rsqrt", 0), ("power", 0.3), ("power", -1.5)):
        for mix in ("hh", next(types)):
            yield Case(Unary(function, exponent), [(37,)], mix, steps=(0.75, 10.1), is_positive=True)
    yield Case(Unary("log"), [(300,)], steps=(0.75, 0), is_positive=True)
    for exponent in (3, 4):
        yield Case(Unary("power", exponent), [(37,)], next(types), steps=(0.75, 10.1))
    for function in ("round", "floor", "truncate"):
        yield Case(Unary(function), [(37,)], next(types), steps=(0.51, 0.51))


def choices():
    pairs = [[(3, 5, 6), (6,)], [(2, 1, 9), (1, 3, 1)], [(2, 7), values(2, 1)], [values(5), (4, 5)], [(), ()]]
    shapes, types = itertools.cycle(pairs), itertools.cycle(mixes(3))
    for relation in [*RELATIONS] * 3:
        yield Case(Compare(relation), next(shapes), next(types), steps=(0, 0))
    for relation, mix in itertools.product(RELATIONS, ("b=b", "h=b")):
        yield Case(Compare(relation), [(40,), (40,)], mix, steps=(0, 0))
        yield Case(Compare(relation), [(99,), np.zeros(1, np.float32)], mix, steps=(0, 0), is_positive=True)
    for mix in mixes(3):
        yield Case(Divide(), next(shapes), mix, coverage=0.1)
    for mix in mixes(4)[::3]:
        yield Case(
            Select(), [(7, 1), *[(2, 7, 3), (3,)][:: 1 if mix[1] == "b" else -1]], mix, is_positive=True
        )
    yield Case(Select(), [values(4, 1).clip(0), (4, 5), values(5)], "bbbb")
    yield Case(Select(), [(30,), values(1), (30,)], "bhbh", is_positive=True, limits=(0, 1))


def transformer():
    types = itertools.cycle([*mixes(2), "bb"])
    for centres, shape in itertools.product((True, False), ((3, 1), (5, 7), (2, 3, 20), (4, 64), (1030,))):
        op = Normalize(1 + values(shape[-1], scale=0.3), values(shape[-1])[::-1], centres, epsilon=1e-3)
        for _ in range(2):
            yield Case(op, [shape], next(types), steps=(0.6, 16 if shape[-1] <= 64 else 64))
    yield Case(Normalize(values(6), np.zeros(6, np.float32), False, floor=0.5), [(9, 6)], "hh", steps=(0, 16))
    types = itertools.cycle([*mixes(3), "bbb"])
    for (rows, depth, columns), flips in itertools.product(
        ((1, 1, 1), (4, 8, 6), (3, 13, 5), (2, 49, 3)), itertools.product((False, True), repeat=2)
    ):
        a, b = (
            shape[:: -1 if flip else 1]
            for shape, flip in zip(((rows, depth), (depth, columns)), flips, strict=True)
        )
        yield Case(MatMul(depth, *flips, scale=0.3), [(2, 1, *a), (3, *b)], next(types), steps=(0.7, 40))
    yield Case(MatMul(5), [(2, 3, 5), values(2, 5, 4)], "bhb")
    yield Case(MatMul(5), [values(2, 3, 5), (5, 4)], "hbb", limits=(0, np.inf))
    causal = np.triu(np.ones((6, 6), np.float32), 1)
    for mix, spread in zip(mixes(2) * 2, (4.0,) * 4 + (20.0,) * 4, strict=True):
        case = Case(Softmax(), [(3, 2, 49)], mix, steps=(0.6, 8.0), spread=spread, coverage=1.0)
        yield case
        for depth in (100.0, 1e9):
            yield replace(
                case, op=MaskedSoftmax(depth), inputs=[(2, 6, 6), -depth * causal], types="b".join(mix)
            )
    for mix in ("bhb", "hhb", "hhh"):
        yield Case(Pick(), [(2, 11, 3), (2, 9)], mix, spread=30.0)
    yield Case(Pick(), [values(1, 11, 1), (1, 9)], "hhh", spread=30.0, limits=(0, 1))
    recipes = None, Recipe(2), Recipe(3, "affine", group_size=3), Recipe(4), Recipe(7, "symmetric")
    for recipe, mix in zip(recipes, itertools.cycle(("hb", "hh"))):
        op = Embedding(values(11, 7), np.zeros(11, np.float32))
        yield Case(op, [(2, 9)], mix, steps=(0.6, 24), spread=30.0, recipe=recipe)


def spectrogram(taps, length, hop, padding=(0, 0), bands=0, **stages):
    window = Window((1, taps), (1, hop), before=(0, padding[0]), after=(0, padding[1]))
    edges = np.linspace(0, length // 2, bands + 2)
    triangles = [
        np.interp(np.arange(length // 2 + 1), edges[k : k + 3], [0, 3.0**-k, 0]) for k in range(bands)
    ]
    taper = np.hanning(taps + 2)[1:-1].astype(np.float32)
    return Spectrogram(window, taper, length, bank=np.float32(triangles) if bands else None, **stages)


def sound():
    for op, shape, types in (
        (spectrogram(32, 32, 16), (2, 1, 70, 1), "hh"),
        (spectrogram(2, 2, 1), (1, 1, 3, 1), "hh"),
        (spectrogram(25, 60, 7, (30, 29)), (1, 1, 40, 1), "hh"),
        (spectrogram(14, 14, 9, power=1, epsilon=0.3), (1, 1, 40, 1), "bh"),
        (spectrogram(64, 64, 64, power=2), (1, 1, 128, 1), "hb"),
        (
            spectrogram(50, 64, 20, bands=5, power=2, logarithm=Logarithm(1e-3, 0, 0.25, 1.5)),
            (1, 1, 99, 1),
            "hh",
        ),
        (spectrogram(40, 40, 20, bands=4, power=1, logarithm=Logarithm(0, 0.4)), (1, 1, 80, 1), "hb"),
    ):
        yield Case(op, [shape], types, steps=(0.6, 10))
    op = spectrogram(32, 32, 5, (3, 0))
    yield Case(replace(op, window=op.window.transposed()), [(2, 41, 1, 1)], "hh", steps=(0.6, 10))


def binary():
    shapes = itertools.cycle(
        [
            [(3, 5, 6), (6,)],
            [(2, 1, 9), (1, 3, 1)],
            [(), (11,)],
            [(2, 3, 7), values(3, 1)],
            [values(5), (4, 5)],
            [(2, 1, 2, 1, 5), (1, 3, 1, 2, 5)],
            [(13,), (13,)],
        ]
    )
    for function in FUNCTIONS:
        for types in mixes(3):
            yield Case(Binary(function), next(shapes), types)
        yield Case(Binary(function), [(1,), (1,)], "bbb", limits=(0.0, 0.7))
    for function, count, coverage in itertools.product(("add", "subtract"), (1, 4, 7, 8, 21, 203), (1, 0.3)):
        yield Case(Binary(function), [(count,), (count,)], "bbb", coverage=coverage)
    yield Case(Binary("add"), [(50,), (50,)], "bbb", coverage=0.02)  # too steep for the fast kernel
    yield Case(Binary("add"), [(50,), (50,)], "bbh", coverage=0.02)


def pool():
    windows = [
        (Window((2, 2), (2, 2)), (0, 0, 0, 0)),
        (Window((3, 3), (2, 2)), (0, 0, 0, 0)),
        (Window((3, 3), before=(1, 1), after=(1, 1)), (0, 0, 0, 0)),
        (Window((3, 2), (2, 2), before=(1, 1), after=(2, 1)), (1, 1, 1, 0)),
        (Window((2, 3), (1, 2), (2, 2), (1, 2), (1, 2)), (0, 0, 0, 0)),
        (Window((2, 2), (3, 3), before=(2, 2), after=(2, 2)), (2, 2, 2, 2)),  # some windows are all padding
        (Window((5, 6)), (0, 0, 0, 0)),
        *((Window(size, size), (0, 0, 0, 0)) for size in ((1, 2), (1, 3), (4, 1), (1, 1), (1, 6))),
    ]
    channels = itertools.cycle((1, 3, 4, 10, 16, 19, 8))
    for function, types in (("max", ("b=", "h=", "b=", "bb", "bh", "hb", "b=")), ("average", mixes(2))):
        for index, (window, counted) in enumerate(windows):
            for turn in range(3 if index < 7 else 1):
                shape = (1 + turn % 2, 5, 6, next(channels))
                yield Case(Pool(function, window, counted), [shape], types[(index + 3 * turn) % len(types)])
    yield Case(Pool("max", Window((2, 2), (2, 2))), [(1, 4, 4, 32)], "b=", limits=(0, 1))
    yield Case(Pool("max", Window((3, 3))), [(1, 4, 4, 17)], "b=")
    yield Case(Pool("max", Window((1, 3), (2**31, 1), (2**31, 1))), [(1, 2, 4, 4)], "b=")
    yield Case(Pool("average", Window((20, 20))), [(1, 20, 20, 4)], "bb")
    yield from interpolation()


def interpolation():
    def places(extent, count):
        return np.rint(np.clip((np.arange(count) + 0.5) * extent / count - 0.5, 0, extent - 1) * ONE).astype(
            "u4"
        )

    for shape, (height, width) in (((1, 3, 4, 8), (6, 16)), ((2, 5, 4, 3), (3, 7)), ((1, 1, 5, 4), (1, 11))):
        op = Interpolate(places(shape[1], height), places(shape[2], width))
        yield from (Case(op, [shape], types, steps=(0.6, 2.5)) for types in ("b=", "h="))
    yield Case(op, [shape], "hb")


def scores():
    for log, shape, spread in itertools.product((False, True), ((1,), (5, 2), (2, 12), (300,)), (4.0, 200.0)):
        yield from each_mix(Case(Softmax(log), [shape], steps=(0.6, 8.0), spread=spread, coverage=1.0))
    for last, types in itertools.product((False, True), ("bb", "hb")):
        yield Case(ArgMax(last), [(4, 7)], types, steps=(0, 0))
        yield Case(ArgMax(last, count=40), [(2, 60)], types, steps=(0, 0))
        yield Case(ArgMax(last), [(200,)], types, steps=(0, 0))
        yield Case(ArgMax(last, (7, -3, 1000)), [(5, 3)], types, steps=(0, 0))


def moves():
    image = (1, 3, 5, 7)
    cases = [
        Case(transpose(image, (0, 2, 3, 1)), [image]),
        Case(transpose((19, 3), (1, 0)), [(19, 3)]),
        Case(transpose((20, 21), (1, 0)), [(20, 21)]),
        Case(transpose((2, 3, 8), (1, 0, 2)), [(2, 3, 8)]),
        Case(View((9,), (1,), 4), [(16,)]),
        Case(View((37,), (1,), 3), [(40,)]),
        Case(View((3, 9), (-10, -1), 29), [(30,)]),
        Case(View((2, 2, 3, 2, 4), (12, 0, 4, 0, 1)), [(2, 3, 4)]),
        Case(View((), (), 5), [(7,)]),
        Case(View((8,), (1,), 4), [(16,)], limits=(0, 1)),
        Case(Take(1, (2, 0, 0, -1)), [(2, 3, 4)]),
        Case(Take(-1, np.array([[299, 0], [7, 7]])), [(2, 300)]),
        Case(Take(0, (1, 0, 1)), [(2, 7)]),
        Case(Take(1, np.pad(np.arange(501), (7, 9), "reflect")), [(2, 501)]),
        Case(Pad((0, 1, 2, 0), (0, 2, 0, 0)), [(1, 3, 4, 4)]),
        Case(Pad((1, 2), (0, 3), -0.7), [(2, 5)]),
    ]
    for case, converted in zip(cases, itertools.cycle(mixes(2))):
        for types in ("b=", "h=", converted):
            yield replace(case, types=types)
    for types in ("b===", "h===", "bhbb", "bbhh"):
        yield Case(Concat(-1), [(3, 4), (3, 8), (3, 4)], types)
        yield Case(Concat(1), [(2, 1, 3), values(2, 2, 3), (2, 4, 3)], types)
        yield Case(Concat(0), [(5,), (2,), values(8)], types, limits=(0, 1))


def recurrent():
    recipes = itertools.cycle((None, Recipe(4), Recipe(3, "affine", group_size=3)))
    for (steps, batch, units), reverse in (((1, 1, 8), False), ((6, 2, 5), True), ((20, 1, 12), False)):
        state, given = (batch, units), values(batch, units, scale=0.3)
        lstm = Lstm(values(4 * units, units, scale=0.3), values(4 * units), reverse)
        gru = Gru(values(3 * units, units, scale=0.3), values(3 * units), reverse)
        rnn, mask = Rnn(values(units, units, scale=0.2), values(units), reverse), (steps, batch)
        for op, inputs, types in (
            (rnn, [state], "hhh"),
            (rnn, [given, mask], "hhhb"),
            (replace(rnn, function="relu"), [given], "hhh"),
            (replace(rnn, function="relu"), [state, mask], "hhhh"),
            (lstm, [state, state, mask], "hhhhhh"),
            (gru, [state, mask], "hhbh"),
            (lstm, [state, state], "hhhhh"),
            (replace(lstm, cell_clip=0.8), [given, given], "bhhbb"),
            (gru, [state], "hbh"),
            (replace(gru, linear_before_reset=True), [given], "hhh"),
        ):
            inputs = [(steps, batch, len(op.weights)), *inputs]
            yield Case(op, inputs, types, steps=(0.7, 64), coverage=1.0, recipe=next(recipes))
    for bits, method, units in itertools.product(range(2, 9), ("power", "symmetric"), (7, 16)):
        op = Gru(values(3 * units, units, scale=0.3), values(3 * units))
        yield Case(
            op,
            [(2, 1, 3 * units), (1, units)],
            "hhh",
            steps=(0.7, 64),
            recipe=Recipe(bits, method),
            level_limit=127 if units == 7 else None,
        )


_GROUPS = unary, curves, binary, choices, pool, scores, transformer, sound, moves, recurrent
GROUPS = {group.__name__: list(group()) for group in _GROUPS}
