import math
from functools import partial

import numpy as np
import pytest

import fixtensor as ft
from support import mpfr
from support.operators import Case, Row, any_reals, broadcastable, integers, reals, table
from support.oracle import each


def on(low=-4.0, high=4.0):
    return reals(low=low, high=high).map(Case)


def powers(draw):
    base, exponent = draw(broadcastable())
    return Case(draw(reals(base, 0.25, 4)), draw(reals(exponent, -3, 3)))


def whole_powers(draw):
    base, exponent = draw(broadcastable())
    return Case(draw(reals(base)), draw(integers(exponent, 0, 5)))


def function(name, cases, **options):
    bits, bit_cases = partial(mpfr.values, name.lower()), cases | any_reals().map(Case)
    return Row(name, cases, units=0.5, bits=bits, bit_cases=bit_cases, **options)


test_rows = table(
    *(function(name, on()) for name in ("Sin", "Cos", "Atan", "Tanh", "Asinh", "Expm1")),
    *(function(name, on(-7, 7)) for name in ("Exp", "Sinh", "Cosh")),
    *(function(name, on(0.01, 400)) for name in ("Log", "Sqrt")),
    *(function(name, on(-1, 1)) for name in ("Asin", "Acos")),
    *(function(name, on(-0.99, 0.99)) for name in ("Atanh", "Log1p")),
    function("Tan", on(-1.56, 1.56)),
    function("Acosh", on(1, 400)),
    function("Erf", on(), oracle=np.vectorize(math.erf, otypes=[float])),
    function("exp2", on(-10, 10), domain="orion", oracle=np.exp2),
    function("log2", on(0.01, 400), domain="orion", oracle=np.log2),
    function("log10", on(0.01, 400), domain="orion", oracle=np.log10),
    Row(
        "Reciprocal",
        on(0.01, 400),
        units=0.5,
        bits=lambda x: 1 / x,
        bit_cases=any_reals().map(Case),
    ),
    Row("Pow", powers, units=0.5, bits=partial(mpfr.values, pow)),
    Row("Pow", whole_powers, units=0.5, bits=partial(each, pow), label="whole"),
)


def test_pow_has_the_type_of_its_base():
    whole = ft.Tensor([9, 10, -2, 2], np.int32)
    got = ft.ops.pow(whole, ft.Tensor([0.5, 1.5, 3, -1], ft.FP16x16))
    assert got.identical(ft.Tensor([3, 31, -8, 0], np.int32))
    assert ft.ops.pow(whole, ft.Tensor(2, np.uint64)).identical(whole * whole)
    # The exponent is not converted to the format, which could not hold it.
    assert ft.ops.pow(ft.Tensor([-1, 0.5], ft.FP8x23), ft.Tensor(10**9 + 1)).tolist() == [-1, 0]


def test_functions_refuse_what_is_not_fixed_point():
    for x in (ft.Tensor([1, 2]), [1.0]):
        with pytest.raises(TypeError, match=r"astype|Tensor\("):
            ft.ops.exp(x)
    with pytest.raises(TypeError, match="cannot mix"):
        ft.ops.pow(ft.Tensor(2, ft.FP16x16), ft.Tensor(2, ft.FP8x23))
