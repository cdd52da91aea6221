"""The quantization methods on plain arrays."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from opq_embed import InputError, OPQuantizer, quantize
from opq_embed.quant.levels import linear_levels, nearest, power_levels
from opq_embed.quant.methods import METHODS, Recipe, quantize_matrix
from opq_embed.quant.packing import pack, unpack

SCALINGS = ({"granularity": "tensor"}, {}, {"group_size": 32}, {"group_size": 7})


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def decibels(weights, quantized):
    return 10 * np.log10(np.sum(weights**2) / np.sum((quantized.dequantize() - weights) ** 2))


@given(st.integers(1, 8), arrays(np.uint8, array_shapes(min_side=0, max_side=20, max_dims=2)))
def test_packing_is_one_little_endian_stream(bits, codes):
    codes = codes >> (8 - bits)
    data = pack(codes, bits)
    assert data.shape[-1] == -(-codes.shape[-1] * bits // 8)
    assert np.array_equal(unpack(data, bits, codes.shape[-1]), codes)
    for row, row_data in zip(np.atleast_2d(codes), np.atleast_2d(data), strict=True):
        assert int.from_bytes(row_data, "little") == sum(
            int(code) << bits * at for at, code in enumerate(row)
        )


@pytest.mark.parametrize(
    "levels", [power_levels(4, 0.6, 0.25), power_levels(8, 0.3, 0), linear_levels(3, odd=True)]
)
@pytest.mark.parametrize("count", [100, 5000])
def test_nearest(levels, count):
    x = np.concatenate(
        [gaussian(count) * levels[-1], levels, (levels[1:] / 2 + levels[:-1] / 2), [1e30, -1e30]]
    )
    distances = np.abs(np.clip(x, -1e6, 1e6)[:, None] - levels[::-1])
    assert np.array_equal(levels[nearest(levels, x)], levels[::-1][distances.argmin(axis=1)])


@pytest.mark.parametrize(
    ("bits", "alpha", "weights", "codes"),
    [
        (8, 0.5, [0.0001, 0.001, 0.01, 0.1, 0.5, 1], [1, 4, 13, 40, 90, 127]),
        (4, 0.5, [0.0004, 0.01, 0.04, 0.1, 0.5], [0, 1, 1, 2, 5]),
        (4, 0.25, [0.0004, 0.01, 0.04, 0.1, 0.5], [1, 2, 3, 4, 6]),
    ],
)
def test_the_papers_test_values(bits, alpha, weights, codes):
    assert OPQuantizer(bits, alpha).quantize(weights).tolist() == codes
    stored = quantize([-1, *(-each for each in weights)], bits, method="paper", alpha=alpha).codes
    assert ((1 << (bits - 1)) - stored[1:].astype(int)).tolist() == codes


@pytest.mark.parametrize(
    ("bits", "mse"), [(3, 0.00255), (4, 0.000543), (5, 0.000117), (6, 2.74e-5), (8, 1.6e-6)]
)
def test_the_papers_mse(bits, mse):
    weights, paper = gaussian(400_000) / 10, OPQuantizer(bits)
    assert np.mean((paper.dequantize(paper.quantize(weights)) - weights) ** 2) == pytest.approx(
        mse, rel=0.035
    )


def test_the_papers_quantizer():
    paper = OPQuantizer(bits=4)
    with pytest.raises(InputError, match="calibrate"):
        paper.quantize([3.0])
    paper.calibrate([[1, -3]])
    assert paper.dequantize(paper.quantize([-3, 0, 9])).tolist() == [-3, 0, 3]
    with pytest.raises(InputError, match="-7 to 7"):
        paper.dequantize([8])
    assert (paper.alpha, OPQuantizer(7).alpha, round(OPQuantizer.fitted_alpha(4), 3)) == (0.45, 0.45, 0.476)
    assert paper.calibrate([0.0]).dequantize(paper.quantize([0.0])) == 0


def test_the_affine_test_values():
    tensor = quantize([-0.9, 0.5, 1.05, 1.1], 4, method="affine")
    assert (tensor.scales.item(), tensor.zeros.item()) == (pytest.approx(2 / 15), 7)
    assert tensor.codes.tolist() == [0, 11, 15, 15]


def test_symmetric_with_a_clip_ratio_and_a_ragged_group():
    tensor = quantize([[14, -3.4, 1, -28, 5]], 4, method="symmetric", clip=0.5, group_size=3)
    assert tensor.scales.tolist() == [[1, 2]]
    assert tensor.dequantize().tolist() == [[7, -3, 1, -14, 4]]


@pytest.mark.parametrize("offset", [0, 3, -1000])
def test_affine_error_is_half_a_step_wherever_the_range_lies(offset):
    weights = gaussian(4, 50) + offset
    tensor = quantize(weights, 4, method="affine")
    assert (np.abs(tensor.dequantize() - weights) <= np.ptp(weights, axis=1, keepdims=True) / 30 + 2e-4).all()


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_search_beats_the_fixed_recipes(bits, scaling):
    weights = np.random.default_rng(1).standard_t(4, (48, 320)).astype(np.float32)
    fixed = [
        decibels(weights, quantize(weights, bits, method=each, **scaling)) for each in ("paper", "symmetric")
    ]
    assert decibels(weights, quantize(weights, bits, **scaling)) > max(fixed)


@pytest.mark.parametrize(("bits", "optimum"), [(2, 9.30), (3, 14.62), (4, 20.22)])
def test_the_search_nears_the_lloyd_max_optimum(bits, optimum):
    weights = gaussian(300, 1000)
    assert optimum - 0.5 < decibels(weights, quantize(weights, bits, granularity="tensor")) < optimum + 0.05


def test_one_far_outlier_does_not_mislead_a_single_scale():
    weights = gaussian(300, 1000)
    weights[0, 0] = 100
    assert decibels(weights, quantize(weights, 2, granularity="tensor")) > 8


def test_weights_on_a_grid_come_out_exact():
    for bits, most in ((2, 1), (4, 7), (8, 127)):
        weights = np.random.default_rng(0).integers(-most, most + 1, (8, 600)) / 4
        weights[:, 0] = most / 4
        assert quantize(weights, bits).dequantize() == pytest.approx(weights, rel=1e-5)


def test_sizes():
    weights = gaussian(10, 64)
    assert quantize(weights, 4, group_size=32).nbytes == 640 * 4.5 / 8 + 4 + 32
    assert quantize(weights[:, :9], 3).nbytes == 10 * 4 + 10 * 4 + 16
    assert quantize(weights, 2, method="affine", granularity="tensor").nbytes == 160 + 4 + 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_magnitude_of_the_weights_does_not_matter(method, scaling):
    weights = gaussian(6, 70)
    expected = quantize(weights, 4, method=method, **scaling).dequantize()
    for factor in (2.0**-100, 2.0**100):
        assert np.array_equal(
            quantize(weights * factor, 4, method=method, **scaling).dequantize(), expected * factor
        )


@settings(max_examples=400)
@given(
    arrays(
        np.float32,
        array_shapes(min_dims=0, min_side=0, max_side=9),
        elements=st.floats(-(2.0**119), 2.0**119, width=32),
    ),
    st.integers(2, 8),
    st.sampled_from(METHODS),
    st.sampled_from(SCALINGS),
    st.sampled_from([None, 0.001, 0.9]),
)
@pytest.mark.filterwarnings("error")
def test_any_array_gives_finite_values_near_it(weights, bits, method, scaling, clip):
    values = quantize(weights, bits, method=method, clip=clip, **scaling).dequantize()
    assert (values.shape, values.dtype) == (weights.shape, np.float32)
    assert (
        np.abs(values.astype(np.float64) - weights) <= 1.001 * np.abs(weights).max(initial=0) + 1e-38
    ).all()
    assert weights.any() or not values.any()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ">f8", np.int8])
def test_any_real_type_and_order(dtype):
    weights = np.asfortranarray((gaussian(5, 4, 9) * 30).astype(dtype))
    before, plain = weights.copy(), np.ascontiguousarray(weights, np.float32)
    assert np.array_equal(quantize(weights, 4).dequantize(), quantize(plain, 4).dequantize())
    assert np.array_equal(weights, before)


@pytest.mark.parametrize(
    "options",
    [
        *({"bits": bits} for bits in (1, 9, 4.0, True, "4")),
        *({"alpha": alpha} for alpha in (0, -1, np.nan, "0.5")),
        *({"clip": clip} for clip in (0, 1.1, np.nan)),
        *({"group_size": size} for size in (0, -1, 2.5)),
        {"method": "linear"},
        {"method": "affine", "alpha": 0.5},
        {"granularity": "row"},
        {"granularity": "group"},
        {"granularity": "tensor", "group_size": 8},
        {"granularity": "channel", "group_size": 8},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        quantize(gaussian(2, 8), **options)


@pytest.mark.parametrize("weights", [[np.nan], [np.inf], [1e300], [1j], ["a"], None])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError):
        quantize(weights)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_importance_moves_the_error_to_where_it_matters_least(scaling):
    weights, importance = gaussian(64, 96), np.where(np.arange(96) % 4, 1e-3, 1)
    weights[:, importance < 1] *= 4
    plain, weighted = (quantize_matrix(weights, Recipe(3, **scaling), each) for each in (None, importance))
    errors = [np.sum((each.dequantize() - weights) ** 2 * importance) for each in (plain, weighted)]
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("bits", range(2, 9))
def test_limited_levels_cost_little(bits):
    weights = gaussian(32, 300)
    limited = quantize_matrix(weights, Recipe(bits), limit=127)
    linear = quantize_matrix(weights, Recipe(bits), limit=127, linear=True)
    assert any(np.array_equal(linear.levels, linear_levels(bits, odd)) for odd in (False, True))
    assert limited.levels.min() >= -128 and limited.levels.max() <= 127
    if bits <= 4:
        assert -limited.levels[0] < 64
        assert decibels(weights, limited) > decibels(weights, quantize(weights, bits)) - 0.15
