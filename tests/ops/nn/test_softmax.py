import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from support import mpfr, recipes
from support.models import make_model
from support.operators import Case, Row, Weights, axes_of, ints, reals, shapes, table
from support.oracle import each
from support.recipes import amended, assert_bits, assert_rounds_from, function

INF = math.inf

# Half a unit for the result; each of at most 64 weights, and the logarithm, adds 2^-17 units.
UNITS = 0.5 + 66 * 2**-17


def along_an_axis(draw):
    x = draw(reals(shapes(min_dims=1, min_side=1), -20, 20))
    return Case(x, axis=draw(axes_of(x.ndim)))


def reduction(low):
    def cases(draw):
        x = draw(reals(shapes(min_side=1), low, 20))
        axes = np.array(sorted(draw(st.sets(st.sampled_from(range(3)))) & {*range(x.ndim)}), int)
        flags = {name: draw(st.integers(0, 1)) for name in ("keepdims", "noop_with_empty_axes")}
        return Case(x, Weights(axes), **flags)

    return cases


def masked(cases):
    def masked_cases(draw):
        case = cases(draw)
        x, *others = case.inputs
        return amended(case, np.where(x < draw(st.sampled_from([-20, 0])), -INF, x), *others)

    return masked_cases


def reduced(function):
    def oracle(x, axes, keepdims, noop_with_empty_axes, fmt=None):
        chosen = tuple(axes) if len(axes) or noop_with_empty_axes else tuple(range(x.ndim))
        result = np.asarray(function(x.reshape(*x.shape, 1), (*chosen, x.ndim), fmt))[..., 0]
        return result if keepdims else result.squeeze(chosen)

    return oracle


def log_sum(x, axes, _):
    return np.log(x.sum(axes, keepdims=True))


def log_sum_exp(x, axes, _):
    return np.logaddexp.reduce(x, axes, keepdims=True)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def log_softmax(x, axis):
    return np.log(softmax(x, axis))


def hardmax(x, axis):
    return np.moveaxis(np.eye(x.shape[axis])[x.argmax(axis)], -1, axis)


def softmax_zero(x, axis):
    weights = np.exp(x) * (x != 0)
    return weights / np.fmax(weights.sum(axis, keepdims=True), 1e-300)


def flattened(function):
    def oracle(x, axis, fmt=None):
        rows = x.reshape(math.prod(x.shape[:axis]), -1)
        return (function(rows, 1) if fmt is None else function(rows, 1, fmt)).reshape(x.shape)

    return oracle


def exact_log_sum(x, axes, _):
    return mpfr.values("log", x.sum(axes, keepdims=True))


def log_sum_exp_recipe(x, axes, fmt):
    return x.max(axes, keepdims=True) + recipes.log_of_weights(x, fmt.frac_bits, axes)


def running_recipe(x, axis, fmt):
    def merged(a, b):
        if -INF in (a, b):
            return max(a, b)
        return max(a, b) + function("softplus", -abs(a - b), fmt.frac_bits + 16)

    y, distance = np.moveaxis(x, axis, 0).copy(), 1
    while distance < len(y):
        y[distance:] = each(merged, y[distance:], y[:-distance])
        distance *= 2
    return np.moveaxis(y, 0, axis)


def recipe_row(name, oracle, bits, cases=along_an_axis, **options):
    return Row(
        name, cases, units=UNITS, oracle=oracle, bits=bits, bit_cases=masked(cases), **options
    )


SOFTMAX = recipe_row("Softmax", softmax, recipes.softmax, compiled=True)
LOG_SOFTMAX = recipe_row("LogSoftmax", log_softmax, recipes.log_softmax)
SOFTMAX_ZERO = recipe_row("softmax_zero", softmax_zero, recipes.softmax_zero, domain="orion")
RUNNING = recipe_row("LogCumSumExp", np.logaddexp.accumulate, running_recipe)
LOG_SUM_EXP = recipe_row(
    "ReduceLogSumExp", reduced(log_sum_exp), reduced(log_sum_exp_recipe), reduction(-20)
)

test_rows = table(
    SOFTMAX,
    LOG_SOFTMAX,
    SOFTMAX_ZERO,
    RUNNING,
    LOG_SUM_EXP,
    recipe_row("Softmax", flattened(softmax), flattened(recipes.softmax), opset=11),
    recipe_row("LogSoftmax", flattened(log_softmax), flattened(recipes.log_softmax), opset=11),
    Row("Hardmax", along_an_axis, units=0, oracle=hardmax),
    Row("Hardmax", along_an_axis, units=0, opset=11, oracle=flattened(hardmax)),
    Row(
        "ReduceLogSum",
        reduction(0.01),
        units=0.5,
        oracle=reduced(log_sum),
        bits=reduced(exact_log_sum),
    ),
)


@pytest.mark.parametrize("row", [SOFTMAX, LOG_SOFTMAX, SOFTMAX_ZERO, RUNNING], ids=str)
@pytest.mark.parametrize("dtype", [ft.fixed_format(2, 10), *recipes.FORMATS])
def test_the_least_weight_counts(row, dtype):
    # Under trunc, any weight at all beside the peak's changes the peak's result.
    vanishing_gap = (dtype.frac_bits + 17) * math.log(2)
    others = -1 - vanishing_gap + np.arange(-12, 13) / 4
    x = np.stack([np.full_like(others, -1), others], axis=1)
    assert_bits(row, Case(x, axis=1), dtype, "trunc")


def rows_weighing(total, dtype):
    """Rows with the peak 0, whose weights sum to each of the seven values nearest `total`."""
    bits, unit = dtype.frac_bits + 16, Fraction(1, 2**dtype.frac_bits)
    rows = np.full((7, 12), -INF)
    for row, offset in zip(rows, range(-3, 4), strict=True):
        missing, gap, gaps = Fraction(round(total * 2**bits) + offset, 2**bits) - 1, unit, [0]
        while missing:
            while function("exp", -gap, bits) > missing:
                gap += unit
            missing -= function("exp", -gap, bits)
            gaps.append(-gap)
        row[: len(gaps)] = gaps
    return rows


@pytest.mark.parametrize(("rounding", "shift"), [("floor", 0), ("half_even", 0.5)])
def test_the_last_bit_of_the_weights_and_of_their_logarithm_counts(rounding, shift):
    dtype, boundaries = ft.fixed_format(4, 10), (np.arange(5, 15) + shift) / 16
    shares, logarithms = (
        np.concatenate([rows_weighing(total, dtype) for total in totals])
        for totals in (1 / boundaries, np.exp(boundaries))
    )
    assert_bits(SOFTMAX, Case(shares, axis=1), dtype, rounding)
    assert_bits(SOFTMAX_ZERO, Case(shares + 1 / 16, axis=1), dtype, rounding)
    assert_bits(LOG_SOFTMAX, Case(logarithms, axis=1), dtype, rounding)
    reduced_case = Case(logarithms, Weights(ints([1])), keepdims=0, noop_with_empty_axes=0)
    assert_bits(LOG_SUM_EXP, reduced_case, dtype, rounding)


@pytest.mark.parametrize("dtype", [ft.fixed_format(12, 20), ft.FP16x16])
def test_long_rows_add_up_the_least_weights_with_and_without_a_table(dtype):
    # 2^16 equal weights lower the peak's share by a unit for each of their last bits. The rows are
    # so many that a table is made for the last ones.
    count = 2**16
    for gap in np.arange(17, 25, 0.25):
        weight = function("exp", Fraction(-gap), dtype.frac_bits + 16)
        y = ft.ops.softmax(ft.Tensor(np.r_[0, np.full(count, -gap)], dtype))
        assert_rounds_from(y[:2], np.array([1, weight]) / (1 + count * weight))


def test_intermediates_need_not_fit(engine):
    assert ft.ops.softmax(ft.Tensor([20, 21], ft.FP16x16)).raw.tolist() == [17625, 47911]
    assert ft.ops.log_softmax(ft.Tensor([100, 0], ft.FP8x23)).tolist() == [0, -100]
    assert ft.ops.softmax(ft.Tensor([65000, -65000], ft.FP16x16)).tolist() == [1, 0]
    total = ft.ops.reduce_log_sum(ft.Tensor([500] * 4, ft.FP8x23))
    assert total.raw.tolist() == [mpfr.mantissa("log", 2000, frac_bits=23)]


@pytest.mark.parametrize("mask", [-INF, -3.4e38])
def test_a_model_masks_with_minus_infinity(mask):
    nodes = [
        helper.make_node("Add", ["x", "mask"], ["s"]),
        helper.make_node("Softmax", ["s"], ["y"]),
    ]
    feeds = {"x": np.float32([1, -1])}
    model = make_model(nodes, feeds, ["y"], {"mask": np.float32([0, mask])})
    assert ft.Session(model).run(None, feeds)[0].tolist() == [1, 0]


def test_minus_infinity_has_no_weight_even_beside_the_lowest_number():
    low = -ft.FP8x23.MAX
    x, log_two = ft.Tensor([[-INF, low], [-INF, -INF]], ft.FP8x23), ft.FP8x23(2).log()
    assert ft.ops.softmax(x).tolist() == [[0, 1], [0.5, 0.5]]
    assert ft.ops.softmax_zero(x).tolist() == [[0, 1], [0, 0]]
    assert ft.ops.log_softmax(x).tolist() == [[-INF, 0], [-log_two, -log_two]]
    assert ft.ops.reduce_log_sum_exp(x, [1], keepdims=0).tolist() == [low, -INF]
    assert ft.ops.log_cum_sum_exp(x, axis=1).tolist() == [[-INF, low], [-INF, -INF]]


def test_empty_tensors():
    x = ft.Tensor(np.zeros((2, 0)), ft.FP16x16)
    for name in ("softmax", "softmax_zero", "log_softmax", "hardmax", "log_cum_sum_exp"):
        assert getattr(ft.ops, name)(x, axis=1).identical(x)
    for reduce in (ft.ops.reduce_log_sum, ft.ops.reduce_log_sum_exp):
        assert reduce(x, [1]).tolist() == [[-INF], [-INF]]
        assert reduce(x, [0]).shape == (1, 0)


@pytest.mark.parametrize("value", [INF, math.nan])
def test_other_special_values_are_refused(value):
    with pytest.raises(ValueError, match=r"at index \[1\]"):
        ft.ops.softmax(ft.Tensor([0, value], ft.FP16x16))
