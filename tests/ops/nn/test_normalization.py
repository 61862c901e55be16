import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor import ops
from support import mpfr
from support.operators import (
    Case,
    Parameter,
    Row,
    Weights,
    axes_of,
    check_bits,
    onnx_runtime,
    reals,
    shapes,
    sizes,
    table,
)
from support.oracle import ROUND, fractions, to_bits
from support.recipes import assert_bits, function, layer_normalization

EPSILON = Fraction(float(np.float32(1e-5)))  # ONNX's default
EPSILONS = st.sampled_from([1e-5, 1e-12, 0.1])


def data(draw, shape):
    return draw(reals(shape)) * draw(st.sampled_from([1, 1e-3, 100]))


def images(draw):
    return data(draw, shapes(2, 4, 1, 4))


def layer_case(draw, outputs=1, may_have_bias=True):
    x = data(draw, shapes(1, 3, 1, 5))
    axis = draw(axes_of(x.ndim))
    count = draw(sizes(1, 2)) if may_have_bias else 1
    weights = [Weights(draw(reals(x.shape[axis:]))) for _ in range(count)]
    return Case(x, *weights, axis=axis, epsilon=draw(EPSILONS), outputs=outputs)


def rms_case(draw):
    return layer_case(draw, may_have_bias=False)


def group_case(draw, per_group=False):
    groups, members = draw(sizes(1, 3)), draw(sizes(1, 3))
    x = data(draw, (draw(sizes(1, 2)), groups * members, *draw(shapes(1, 2, 1, 3))))
    weights = [draw(reals((groups if per_group else groups * members,))) for _ in range(2)]
    return Case(x, *weights, num_groups=groups, epsilon=draw(EPSILONS))


def instance_case(draw):
    x = data(draw, shapes(3, 4, 1, 4))
    return Case(x, draw(reals(x.shape[1:2])), draw(reals(x.shape[1:2])), epsilon=draw(EPSILONS))


def batch_case(draw):
    x = images(draw)
    channels = x.shape[1:2]
    scale, bias, mean = (draw(reals(channels)) for _ in range(3))
    variance = 10 ** draw(reals(channels, draw(st.sampled_from([-2, -44])), 4))
    statistics = [Parameter(a.astype(np.float32).astype(np.float64)) for a in (mean, variance)]
    return Case(x, Weights(scale), Weights(bias), *statistics, epsilon=1e-5)


def variance_case(draw):
    x = images(draw)
    axes = draw(st.lists(st.integers(0, x.ndim - 1), unique=True))
    return Case(x, axes=axes, epsilon=draw(st.sampled_from([1e-9, 0.25])))


def lp_case(draw):
    x = images(draw)
    return Case(x, axis=draw(axes_of(x.ndim)), p=draw(sizes(1, 2)))


def lrn_case(draw):
    alpha, beta = draw(st.sampled_from([1e-4, 0.5])), draw(st.sampled_from([0.75, 0.1, 2.0, -0.5]))
    bias = draw(st.sampled_from([1.0, 0.01]))
    return Case(images(draw), size=draw(sizes(1, 10)), alpha=alpha, beta=beta, bias=bias)


def in_groups(standardize):
    def definition(x, scale, bias, epsilon, num_groups=None, fmt=None):
        groups = num_groups or x.shape[1]
        grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
        scale, bias = scale.reshape(groups, -1, 1), bias.reshape(groups, -1, 1)
        y = standardize(grouped, scale, bias, axis=2, epsilon=epsilon, fmt=fmt)[0]
        return y.reshape(x.shape)

    return definition


def in_floats(x, scale, bias=0, *, axis, epsilon, fmt=None):
    axes = tuple(range(axis % x.ndim, x.ndim))
    deviation = np.sqrt(x.var(axes, keepdims=True) + epsilon)
    return ((x - x.mean(axes, keepdims=True)) / deviation * scale + bias,)


def rms_in_floats(x, scale, axis, epsilon):
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon) * scale


def variance_in_floats(x, axes, epsilon):
    axes = tuple(axes) or None
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + epsilon)


def batch_runtime_case(draw):
    x = draw(reals(shapes(2, 4, 1, 4)))
    weights = [Weights(draw(reals(x.shape[1:], 0.5, 2))) for _ in range(2)]
    statistics = [Parameter(draw(reals(x.shape[1:], 0.5, 2))) for _ in range(2)]
    return Case(x, *weights, *statistics, spatial=0)


def over_root(values, squares):
    return np.sign(values) * mpfr.values("sqrt", values * values / squares)


def rms_recipe(x, scale, axis, epsilon, fmt):
    return layer_normalization(x, scale, axis=axis, epsilon=epsilon, fmt=fmt, is_centred=False)


def batch_recipe(x, scale, bias, mean, variance, fmt, epsilon=EPSILON, spatial=1):
    gain, shift = (
        to_bits(over_root(top, variance + epsilon), fmt.magnitude_bits + 1)
        for top in (scale, scale * mean)
    )
    if not spatial:
        return x * gain - shift + bias
    return (x.swapaxes(1, -1) * gain - shift + bias).swapaxes(1, -1)


def variance_recipe(x, axes, epsilon, fmt):
    axes = tuple(axes) or tuple(range(x.ndim))
    n = math.prod(x.shape[axis] for axis in axes)
    centred = x - x.sum(axes, keepdims=True) / n
    variance = (centred**2).sum(axes, keepdims=True) / n
    return centred / (function("sqrt", variance, 2 * fmt.frac_bits + 2 + n.bit_length()) + epsilon)


def lp_definition(x, axis, p):
    sums = (abs(x) ** p).sum(axis, keepdims=True)
    sums = np.where(sums == 0, 1, sums)
    return x / sums if p == 1 else over_root(x, sums)


def lrn_recipe(x, size, alpha, beta, bias, fmt):
    nearby = [slice(max(c - (size - 1) // 2, 0), c + size // 2 + 1) for c in range(x.shape[1])]
    base = bias + alpha / size * np.stack([(x[:, near] ** 2).sum(1) for near in nearby], 1)
    t = function("log", base, fmt.magnitude_bits + 4 + int(abs(beta)).bit_length())
    return x * function("exp", -beta * t, fmt.magnitude_bits + 2)


# A mean's own float error, over a deviation as small as 1e-6, reaches 1e-8.
ILL = {"units": 1, "noise": 1e-7}
GROUPS = {"bits": in_groups(layer_normalization), **ILL}

LAYER = Row(
    "LayerNormalization",
    layer_case,
    oracle=in_floats,
    bits=layer_normalization,
    bit_cases=lambda draw: layer_case(draw, outputs=draw(sizes(1, 3))),
    compiled=True,
    **ILL,
)
RMS = Row(
    "RMSNormalization", rms_case, units=1, oracle=rms_in_floats, bits=rms_recipe, compiled=True
)
INSTANCE = Row("InstanceNormalization", instance_case, **GROUPS)
GROUP = Row("GroupNormalization", group_case, oracle=in_groups(in_floats), compiled=True, **GROUPS)
BATCH = Row("BatchNormalization", batch_case, units=1, bits=batch_recipe, compiled=True)
VARIANCE = Row(
    "MeanVarianceNormalization",
    variance_case,
    units=1,
    oracle=variance_in_floats,
    noise=1e-4,
    bits=variance_recipe,
    compiled=True,
)
# onnx.reference divides alpha in float32.
LRN = Row("LRN", lrn_case, units=1, noise=1e-6, bits=lrn_recipe, compiled=True)

test_rows = table(
    *(LAYER, RMS, INSTANCE, GROUP, BATCH, VARIANCE, LRN),
    Row(
        "GroupNormalization",
        lambda draw: group_case(draw, per_group=True),
        opset=18,
        oracle=in_groups(in_floats),
        **GROUPS,
    ),
    Row(
        "BatchNormalization",
        batch_runtime_case,
        units=1,
        opset=7,
        oracle=onnx_runtime,
        bits=batch_recipe,
    ),
    Row("LpNormalization", lp_case, units=0.5, bits=lp_definition, compiled=True),
)

TINY = ft.fixed_format(2, 6)


def full_range(*shape):
    """Values of TINY. A factor's rounding moves a result by up to 1/8 unit where they are large."""
    return np.random.default_rng(shape).integers(-62, 63, shape) / 4


@pytest.mark.parametrize("n", [3, 4])
@pytest.mark.parametrize(
    ("row", "attributes"),
    [(LAYER, {"axis": 1}), (RMS, {"axis": 1}), (INSTANCE, {}), (GROUP, {"num_groups": 1})],
    ids=["layer", "rms", "instance", "group"],
)
def test_the_last_bit_of_the_standardizing_factor_counts(row, attributes, n):
    scale, bias = np.array([15.5]), [] if row is RMS else [np.array([0.25])]
    case = Case(full_range(300, 1, n), scale, *bias, epsilon=150.0, **attributes)
    assert_bits(row, case, TINY)


def test_the_last_bits_of_gain_and_shift_count():
    x, scale, bias = full_range(8, 200), full_range(200), full_range(1, 200)[0] / 4
    mean, variance = np.random.default_rng(0).uniform([[-4], [400]], [[4], [900]], (2, 200))
    assert_bits(BATCH, Case(x, scale, bias, Parameter(mean), Parameter(variance)), TINY)


@pytest.mark.parametrize("n", [3, 7, 8])
def test_the_last_bit_of_a_small_deviation_counts(n):
    x = np.random.default_rng(n).integers(-3, 4, (200, n)) / 4
    assert_bits(VARIANCE, Case(x, axes=[1], epsilon=1e-9), TINY, "half_even", "floor")


@pytest.mark.parametrize("beta", [0.75, -0.9, 3.5])
def test_the_last_bits_of_the_logarithm_and_the_power_count(beta):
    case = Case(full_range(100, 8), size=3, alpha=0.002, beta=beta, bias=0.9)
    assert_bits(LRN, case, TINY)


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("largest", [100, 30000], ids=["one product", "two products"])
def test_batch_normalization_rounds_ties_and_near_ties_alike_at_any_width(
    rounding, largest, engine
):
    # The gains are 1/2 and 1/2 + 2^-33, so odd mantissas are ties, or all but.
    x = np.stack([np.r_[np.arange(-5, 6) / 2**16, largest]] * 2, 1)
    variance = Parameter(np.array([4, 1 / (0.5 + 2**-33) ** 2]))
    case = Case(x, np.ones(2), np.zeros(2), Parameter(np.zeros(2)), variance, epsilon=0.0)
    check_bits(BATCH, case, ft.FP16x16, rounding)


def test_statistics_beyond_the_format_keep_the_result_within_a_unit():
    x, one = ft.Tensor([[60000.0], [-3.0]], ft.FP16x16), ft.Tensor([1], ft.FP16x16)
    y = ops.batch_normalization(x, one * 1000, one, np.array([1e9]), np.array([1e18]), epsilon=0)
    expected = (fractions(x) - 10**9) * 1000 / 10**9 + 1
    assert abs(fractions(y) - expected).max() < Fraction(1, 2**16)


@pytest.mark.parametrize("spread", [2**-16, 1, 60000])
def test_layer_normalization_is_within_a_unit_whatever_the_variance_and_scale(spread):
    x = ft.Tensor(np.array([1.0, -1, 0, 1, 1, -1, 0]) * spread, ft.FP16x16)
    y = ops.layer_normalization(x, ft.Tensor([40000], ft.FP16x16), epsilon=0)
    centred = fractions(x) - fractions(x).sum() / 7
    expected = 40000 * over_root(centred, (centred**2).sum() / 7)
    assert abs(fractions(y) - expected).max() < Fraction(3, 4 * 2**16)


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP8x23, ft.FP64x64])
def test_a_constant_row_gives_the_bias(dtype, rounding):
    x, bias = ft.Tensor([[100.1] * 3], dtype), ft.Tensor([0.1, -2, 3], dtype)
    with ft.arithmetic(rounding=rounding):
        assert ops.layer_normalization(x, x[0], bias, epsilon=1e-12)[0].identical(bias)


def test_an_empty_batch_stays_empty():
    x, one = ft.Tensor(np.zeros((0, 2, 3)), ft.FP16x16), ft.Tensor([1, 1], ft.FP16x16)
    results = [
        ops.layer_normalization(x, one[0]),
        ops.instance_normalization(x, one, one),
        ops.batch_normalization(x, one, one, one, one),
        ops.mean_variance_normalization(x, axes=[0]),
        ops.lp_normalization(x),
        ops.lrn(x, size=3),
    ]
    assert all(y.identical(x) for y in results)


X, PAIR = ft.Tensor(np.ones((1, 2, 3)), ft.FP16x16), ft.Tensor([1, 1], ft.FP16x16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.batch_normalization(X, *[PAIR] * 4, training_mode=1), "training mode"),
        (lambda: ops.batch_normalization(X, *[PAIR] * 3, -PAIR), "not positive at index"),
        (lambda: ops.batch_normalization(X, *[PAIR] * 3, [1.0]), "input_var must have the shape"),
        (lambda: ops.layer_normalization(X, PAIR[0], epsilon=0), "larger epsilon"),
        (lambda: ops.layer_normalization(X, PAIR.reshape(2, 1, 1)), "does not fit"),
        (lambda: ops.layer_normalization(X, PAIR[0].astype(ft.FP32x32)), "cannot mix"),
        (lambda: ops.layer_normalization(X, PAIR[0], axis=3), "out of bounds"),
        (lambda: ops.layer_normalization(X * math.inf, PAIR[0]), "infinity"),
        (lambda: ops.group_normalization(X, PAIR, PAIR, num_groups=3), "equal groups"),
        (lambda: ops.instance_normalization(PAIR, PAIR, PAIR), "batch, channels"),
        (lambda: ops.lp_normalization(X, p=3), "choose 1 or 2"),
        (lambda: ops.lp_normalization(ft.Tensor([1, 2])), "not defined for int64"),
        (lambda: ops.lrn(X, size=0), "at least 1"),
        (lambda: ops.lrn(X, size=1, bias=-1), "log is not defined"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ft.FixtensorError, match=message):
        call()
