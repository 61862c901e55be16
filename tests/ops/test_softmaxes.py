import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from onnx import helper

import fixtensor as ft
from support import mpfr
from support.models import make_model
from support.operators import Case, Row, Weights, axes_of, reals, shapes, table
from support.oracle import fractions, rounded_raw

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


def reduced(function):
    def oracle(x, axes, keepdims, noop_with_empty_axes):
        chosen = tuple(axes) if len(axes) or noop_with_empty_axes else None
        return np.log(function(x).sum(chosen, keepdims=bool(keepdims)))

    return oracle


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
    return lambda x, axis: function(x.reshape(math.prod(x.shape[:axis]), -1), 1).reshape(x.shape)


test_against_floats = table(
    Row("Softmax", along_an_axis, units=UNITS, oracle=softmax),
    Row("Softmax", along_an_axis, units=UNITS, opset=11, oracle=flattened(softmax)),
    Row("LogSoftmax", along_an_axis, units=UNITS, oracle=log_softmax),
    Row("LogSoftmax", along_an_axis, units=UNITS, opset=11, oracle=flattened(log_softmax)),
    Row("Hardmax", along_an_axis, units=0, oracle=hardmax),
    Row("Hardmax", along_an_axis, units=0, opset=11, oracle=flattened(hardmax)),
    Row("softmax_zero", along_an_axis, units=UNITS, domain="orion", oracle=softmax_zero),
    Row("ReduceLogSum", reduction(0.01), units=0.5, oracle=reduced(np.asarray)),
    Row("ReduceLogSumExp", reduction(-20), units=UNITS, oracle=reduced(np.exp)),
    Row("LogCumSumExp", along_an_axis, units=UNITS, oracle=np.logaddexp.accumulate),
)


@pytest.mark.parametrize(
    ("dtype", "rounding"), [(ft.FP16x16, "half_even"), (ft.FP8x23, "floor"), (ft.FP64x64, "trunc")]
)
def test_recipes_bit_for_bit(dtype, rounding):
    def wide(name, value):
        bits = dtype.frac_bits + 16
        return Fraction(mpfr.mantissa(name, value, frac_bits=bits), 1 << bits)

    x = ft.Tensor([*np.random.default_rng(1).normal(0, 4, 11), -40, -300], dtype)
    values = fractions(x)
    weights = np.array([wide("exp", value - max(values)) for value in values])
    logarithm = max(values) + wide("log", sum(weights))
    running = list(values)
    for distance in (1, 2, 4, 8):
        pairs = zip(running[distance:], running, strict=False)
        running[distance:] = [max(a, b) + wide("softplus", -abs(a - b)) for a, b in pairs]
    for function, expected in [
        (ft.ops.softmax, weights / sum(weights)),
        (ft.ops.log_softmax, values - logarithm),
        (ft.ops.reduce_log_sum_exp, [logarithm]),
        (ft.ops.log_cum_sum_exp, running),
    ]:
        with ft.arithmetic(rounding=rounding):
            assert function(x).raw.tolist() == rounded_raw(expected, dtype, rounding).tolist()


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
    for function in (ft.ops.reduce_log_sum, ft.ops.reduce_log_sum_exp):
        assert function(x, [1]).tolist() == [[-INF], [-INF]]
        assert function(x, [0]).shape == (1, 0)


@pytest.mark.parametrize("value", [INF, math.nan])
def test_other_special_values_are_refused(value):
    with pytest.raises(ValueError, match=r"at index \[1\]"):
        ft.ops.softmax(ft.Tensor([0, value], ft.FP16x16))
