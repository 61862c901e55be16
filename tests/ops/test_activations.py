import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import strategies as st

import fixtensor as ft
from support import mpfr
from support.operators import Case, Row, Weights, reals, shapes, table
from support.oracle import fractions, rounded_raw

FORMS = st.sampled_from(["none", "tanh"])


def optional(low, high):
    return st.none() | st.floats(low, high, width=32)


def with_attributes(**attributes):
    return st.builds(Case, reals(), **attributes)


def gated(**attributes):
    return shapes().flatmap(lambda shape: st.builds(Case, reals(shape), reals(shape), **attributes))


def prelu(draw):
    shape = draw(shapes())
    return Case(draw(reals(shape)), Weights(draw(reals(shape[draw(st.integers(0, 3)) :]))))


def gelu(x, approximate):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2))) / 2


def swish(x, alpha=1):
    return x / (1 + np.exp(-alpha * x))


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


def selu(x, alpha=1.67326319217681884765625, gamma=1.05070102214813232421875):
    return gamma * elu(x, alpha)


def hard_sigmoid(x, alpha=0.20000000298023223876953125, beta=0.5):
    return np.clip(alpha * x + beta, 0, 1)


ALPHA = optional(-2, 2)
test_against_floats = table(
    Row("Softplus", with_attributes(), units=0.5),
    Row("Softsign", with_attributes(), units=0.5, oracle=lambda x: x / (1 + np.abs(x))),
    Row("Sigmoid", with_attributes(), units=0.5, oracle=lambda x: 1 / (1 + np.exp(-x))),
    Row("Mish", with_attributes(), units=0.5, oracle=lambda x: x * np.tanh(np.logaddexp(0, x))),
    Row("HardSwish", with_attributes(), units=0.5, oracle=lambda x: x * hard_sigmoid(x, 1 / 6)),
    Row("Gelu", with_attributes(approximate=FORMS), units=0.5, oracle=gelu),
    Row("Swish", with_attributes(alpha=ALPHA), units=0.5, oracle=swish),
    Row("Elu", with_attributes(alpha=ALPHA), units=0.5, oracle=elu),
    Row("Selu", with_attributes(alpha=ALPHA, gamma=ALPHA), units=0.5, oracle=selu),
    Row(
        "Celu",
        with_attributes(alpha=optional(0.125, 3) | optional(-3, -1)),
        units=0.5,
        oracle=lambda x, alpha=1: np.fmax(0, x) + np.fmin(0, alpha * np.expm1(x / alpha)),
    ),
    Row("HardSigmoid", with_attributes(alpha=ALPHA, beta=ALPHA), units=0.5, oracle=hard_sigmoid),
    Row("LeakyRelu", with_attributes(alpha=ALPHA), units=0.5),
    Row("ThresholdedRelu", with_attributes(alpha=ALPHA), units=0),
    Row("Shrink", with_attributes(bias=ALPHA, lambd=optional(0, 2)), units=0.5),
    Row("PRelu", prelu, units=0.5),
    Row("SwiGLU", gated(alpha=ALPHA), units=0.5, oracle=lambda a, b, alpha=1: swish(a, alpha) * b),
    Row("GeGLU", gated(approximate=FORMS), units=0.5, oracle=lambda a, b, **k: gelu(a, **k) * b),
)


def _exponential_unit(slope, scale, rate):
    def definition(x):
        exponential = mpfr.DEFINITIONS["exp"](x * gmpy2.mpq(rate))
        return x * slope if x >= 0 else mpfr.times(gmpy2.mpfr(scale), (-1, exponential))

    return definition


def _swish(alpha):
    return lambda x: mpfr.times(x, mpfr.DEFINITIONS["sigmoid"](x * alpha))


def _gated_by_reflection(definition):
    return lambda x: mpfr.times(1 - x, definition(x))


ACTIVATIONS = {
    "swish": (lambda x: ft.ops.swish(x, alpha=1.702), _swish(1.702)),
    "swish 0": (lambda x: ft.ops.swish(x, alpha=0), _swish(0)),
    "elu": (ft.ops.elu, _exponential_unit(1, 1, 1)),
    "elu 0": (lambda x: ft.ops.elu(x, alpha=0), _exponential_unit(1, 0, 1)),
    "selu": (lambda x: ft.ops.selu(x, alpha=-0.75, gamma=0.5), _exponential_unit(0.5, -0.375, 1)),
    "celu": (lambda x: ft.ops.celu(x, alpha=3), _exponential_unit(1, 3, Fraction(1, 3))),
    "celu growing": (lambda x: ft.ops.celu(x, alpha=-0.25), _exponential_unit(1, -0.25, -4)),
    "swiglu": (lambda x: ft.ops.swiglu(x, 1 - x), _gated_by_reflection(_swish(1))),
    "geglu": (lambda x: ft.ops.geglu(x, 1 - x), _gated_by_reflection(mpfr.DEFINITIONS["gelu"])),
}


def samples(dtype):
    step = Fraction(1, 1 << dtype.frac_bits)
    points = [0, step, 3 * step, 1, 30, 200, *np.random.default_rng(0).uniform(0, 6, 12)]
    return ft.Tensor([sign * point for point in points for sign in (1, -1)], dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("dtype", "rounding"), [(ft.FP16x16, "half_even"), (ft.FP16x16, "floor"), (ft.FP32x32, "trunc")]
)
def test_transcendental_activations_are_rounded_once(name, dtype, rounding):
    function, definition = ACTIVATIONS[name]
    x = samples(dtype)
    expected = rounded_raw([mpfr.value(definition, v) for v in fractions(x)], dtype, rounding)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        assert function(x).raw.tolist() == expected.clip(-dtype.MAX.raw, dtype.MAX.raw).tolist()


TENTH = Fraction(0.1)
RATIONAL = {
    "softsign": ({}, lambda x: x / (1 + abs(x))),
    "hard_swish": ({}, lambda x: x * min(max(x / 6 + Fraction(1, 2), 0), 1)),
    "hard_sigmoid": ({"alpha": 0.1, "beta": 0.1}, lambda x: min(max(TENTH * (x + 1), 0), 1)),
    "leaky_relu": ({"alpha": 0.1}, lambda x: max(x, TENTH * x)),
    "shrink": ({"bias": 0.1, "lambd": 1}, lambda x: (abs(x) > 1) * (x - TENTH * np.sign(x))),
}


@pytest.mark.parametrize("name", RATIONAL)
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_rational_activations_are_rounded_once(name, rounding):
    (attributes, definition), x = RATIONAL[name], samples(ft.FP64x64)
    expected = rounded_raw([definition(v) for v in fractions(x)], ft.FP64x64, rounding)
    with ft.arithmetic(rounding=rounding):
        assert getattr(ft.ops, name)(x, **attributes).raw.tolist() == expected.tolist()


def test_bad_arguments():
    x = ft.Tensor([1, 2], ft.FP16x16)
    for call, message in [
        (lambda: ft.ops.gelu(x, approximate="fast"), "none, tanh"),
        (lambda: ft.ops.celu(x, alpha=0), "alpha, which is zero"),
        (lambda: ft.ops.elu(x, alpha=[1, 2]), "one number"),
        (lambda: ft.ops.swiglu(x, x[:1]), "same shape"),
        (lambda: ft.ops.prelu(x, x[:, None]), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
