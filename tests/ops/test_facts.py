"""All that each operator claims about itself, checked by sampling its float meaning."""

import dataclasses
import math

import numpy as np
import pytest
from ops_cases import GROUPS, values
from ops_tester import Bench, Case, each_mix

from opq_embed.errors import CheckError, InputError
from opq_embed.ir.bounds import extremes, hull
from opq_embed.ir.graph import Meaning, Op
from opq_embed.ir.program import Constant
from opq_embed.ir.window import Window
from opq_embed.ops import binary, functions
from opq_embed.ops.concat import Concat
from opq_embed.ops.conv import Conv
from opq_embed.ops.depthwise import Depthwise
from opq_embed.ops.functions import Entry
from opq_embed.ops.linear import LinearOp
from opq_embed.ops.normalize import Normalize
from opq_embed.ops.pad import Pad
from opq_embed.ops.rescale import Rescale
from opq_embed.ops.reshape import Reshape
from opq_embed.ops.select import Select
from opq_embed.ops.softmax import MaskedSoftmax, Softmax
from opq_embed.ops.unary import Unary
from opq_embed.run.compare import check_program

IMAGE = (1, 7, 6, 3)
UNEVEN = Window((3, 2), stride=(2, 1), dilation=(2, 1), before=(2, 0), after=(1, 1))
CASES = [
    *(case for cases in GROUPS.values() for case in cases),
    *(Case(Unary(function, -0.3), [IMAGE]) for function in functions.FUNCTIONS),
    *(Case(binary.Binary(function), [IMAGE, (7, 1, 3)]) for function in binary.FUNCTIONS),
    *(Case(Concat(axis), [IMAGE, IMAGE]) for axis in (-1, 1, 2, 3)),
    *(Case(Conv(values(4, 3 * each.taps), values(4), each), [IMAGE]) for each in (Window(), UNEVEN)),
    Case(Depthwise(values(3, 6), values(3), UNEVEN), [IMAGE]),
    Case(Reshape((1, 3, 7, 6)), [IMAGE]),
    Case(Softmax(), [IMAGE]),
    Case(Rescale(np.array([-2.0]), np.array([0.5]), is_entry=True), [IMAGE]),
    Case(Rescale(values(3), values(3), is_entry=False), [IMAGE]),
    Case(MaskedSoftmax(100), [IMAGE, (7, 1, 3)]),
    Case(Normalize(values(3), values(3), centres=True), [IMAGE]),
    Case(Select(), [IMAGE, (7, 1, 3), (3,)]),
]


def operators(base=Op):
    """Every class that has no subclasses, so a new one fails below until it has a case."""
    children = [each for each in base.__subclasses__() if each.__module__.startswith("opq_embed.ops.")]
    return {leaf for child in children for leaf in operators(child)} or {base}


def rows(x):
    return x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1)


def check_facts(op, shapes, random):
    def draw(spread=3.0):
        centres = (random.normal(0, 2, shape[-1:]) for shape in shapes)
        return [random.uniform(-spread, spread, (24, *s)) + c for s, c in zip(shapes, centres, strict=True)]

    def same(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, err_msg=str(op))

    for spread in (0.1, 30.0, 3.0):
        inputs = draw(spread)
        x, y = inputs[0], op.run(*inputs)[0]
        low, high = op.bounds(rows(y).shape[1], *(extremes(rows(each)) for each in inputs))
        assert np.all(np.isnan(rows(y)) | (low - 1e-4 <= rows(y)) & (rows(y) <= high + 1e-4)), op
        assert not op.output_range or op.output_range[0] <= y.min() <= y.max() <= op.output_range[1]
    if op.is_identity:
        same(y, x)
    if op.moves_values:
        assert np.isin(y[np.isfinite(y)], np.concatenate([[0], *map(np.ravel, inputs)])).all(), op
    if op.is_elementwise:
        order = random.permutation(x.size)
        same(op.run(x.ravel()[order].reshape(x.shape))[0].ravel(), y.ravel()[order])
    if op.commutes_with_scale:
        factors = np.broadcast_to(random.uniform(0.1, 9, x.shape[-1]), x.shape)
        same(
            op.run(x * factors)[0], y * (factors.reshape(y.shape) if op.is_elementwise else rows(factors)[0])
        )
    if op.is_channelwise and rows(y).shape[1] > 1:
        live = np.arange(y.shape[-1]) % 2 == 1
        fewer = [each[..., live] if rows(each).shape[1] > 1 else each for each in inputs]
        same(op.narrowed(live, y[0][..., live].shape).run(*fewer)[0], y[..., live])
    if op.sums_channels:
        assert isinstance(op, LinearOp) and op.weights.shape[1] == op.window.taps * x.shape[-1]
    if math.isfinite(op.saturation):
        far = np.sign(x) * op.saturation
        assert np.abs(op.run(far)[0] - op.run(far * 99)[0]).max() < np.ptp(op.output_range) / 512
    if op.meaning is Meaning.CLASSES:
        same(op.run(x + 5)[0], y)
    if op.meaning is Meaning.DETECTIONS:
        same(y, 1 / (1 + np.exp(-x)))
    if op.keeps_whole:
        whole = op.run(*map(np.rint, inputs))[0]
        same(whole, np.rint(whole))
    if op.gives_labels:
        same(y, np.rint(y))
    if op.is_pixelwise and y.ndim == 5 and y.shape[2] > 1:
        first = [each[..., :1, :, :] if each.ndim > 3 else each for each in inputs]
        same(op.run(*first)[0], y[:, :, :1])
    for value in (0.0, -99.0) if x.ndim == 5 else ():
        if bordered := op.with_border((1, 0), (0, 1), value, (x.min(), x.max())):
            same(bordered.run(x)[0], op.run(*Pad((0, 1, 0, 0), (0, 0, 1, 0), value).run(x))[0])


@pytest.mark.parametrize("operator", sorted(operators(), key=str), ids=lambda each: each.__name__)
def test_an_operator_claims_only_what_is_true(operator):
    cases = [case for case in CASES if type(case.op) is operator]
    assert cases, "add a case to tests/support/ops_cases.py"
    random = np.random.default_rng(0)
    for case in cases:
        check_facts(case.op, [getattr(each, "shape", each) for each in case.inputs], random)


def gelu(x, _):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.fixture
def define(monkeypatch):
    def add(name, entry):
        monkeypatch.setitem(functions.FUNCTIONS, name, entry)
        return Unary(name)

    return add


@pytest.mark.parametrize(
    "claim",
    [{"turning_points": ()}, {"commutes_with_scale": True}, {"output_range": (0, 99)}],
    ids=lambda claim: next(iter(claim)),
)
def test_a_false_claim_is_caught(define, claim):
    check_facts(define("trial", Entry(gelu)), [IMAGE], np.random.default_rng(0))
    with pytest.raises(AssertionError):
        check_facts(define("trial", Entry(gelu, **claim)), [IMAGE], np.random.default_rng(0))


def test_the_minimum_of_gelu_is_never_overstated(define):
    assert define("trial", Entry(gelu)).bounds(1, hull(-4, 4)).min() == -np.inf
    known = define("trial", Entry(gelu, turning_points=(-0.7517915,)))
    assert known.bounds(1, hull(-4, 4)).ravel() == pytest.approx([-0.16997, 3.99987], abs=1e-5)


@pytest.mark.parametrize(
    "name, meaning",
    [("trial", gelu), ("falling", lambda x, _: -np.tanh(x)), ("bell", lambda x, _: np.exp(-x * x))],
)
def test_a_meaning_alone_gets_a_curve_within_tolerance(define, name, meaning):
    case = Case(define(name, Entry(meaning)), [(250,)], steps=(0.75, 10.1))
    bench = Bench([*each_mix(case), *each_mix(dataclasses.replace(case, spread=1.5))], "fixed")
    bench.check_meaning()
    assert check_program(bench.program, None, bench.inputs, ["-O0", "-ftrapv"])
    with pytest.raises(InputError, match="needs --arithmetic fixed"):
        Bench([case], "float")


def test_a_function_with_no_value_for_some_input_is_refused(define):
    undefined = define("root", Entry(lambda x, _: np.where(x < 0.1, np.nan, np.sqrt(np.abs(x)))))
    with pytest.raises(CheckError, match="node 'case0': no curve follows root"):
        Bench([Case(undefined, [(9,)])], "fixed")


@pytest.mark.parametrize("function", ["log", "sqrt", "rsqrt"])
def test_a_steep_function_of_int16_takes_few_pieces(function):
    bench = Bench([Case(Unary(function), [(9,)], "hh", is_positive=True)], "fixed")
    assert sum(table.values.nbytes for table in bench.program.calls[0].find(Constant)) < 1200
