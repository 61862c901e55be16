import random
from decimal import Decimal
from fractions import Fraction

import pytest

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import ROUNDINGS
from support import mpfr
from support.oracle import ROUND, fractions, largest_raw

# MPFR gives a power exactly whenever it is a short binary fraction, as every boundary is.
BASES = [0, 1, -1, 2, -2, 0.5, -0.5, 4, 9, 6.25, 0.0625, 81, 255, 1 + 2**-16, 2**-16]
EXPONENTS = [0, 1, 2, 3, 17, -1, -17, 0.5, -0.5, 1.5, 0.25, 8.5, 400, -400, 2**-16]


def expected(pairs, dtype, rounding):
    limit = largest_raw(dtype)
    values = (mpfr.value(pow, x, y) * (1 << dtype.frac_bits) for x, y in pairs)
    return [min(max(ROUND[rounding](value), -limit), limit) for value in values]


def is_defined(x, y):
    return (x > 0 or y >= 0) if x >= 0 else y % 1 == 0


def check(dtype, rounding):
    generator = random.Random(0)
    pairs = [(x, y) for x in BASES for y in EXPONENTS if is_defined(x, y)]
    pairs += [(generator.uniform(0, 9), generator.uniform(-4, 4)) for _ in range(30)]
    x, y = (ft.Tensor(list(column), dtype) for column in zip(*pairs, strict=True))
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        got = (x**y).raw.tolist()
    assert got == expected(zip(fractions(x), fractions(y), strict=True), dtype, rounding)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_any_power_in_each_rounding(rounding):
    check(ft.FP16x16, rounding)


@pytest.mark.parametrize("dtype", [ft.FP8x23, ft.FP64x64])
def test_any_power_on_each_engine(dtype, engine):
    check(dtype, "floor")


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 8, 9, -1, -2, 0.5, -0.5, 1.5, 0.25])
@pytest.mark.parametrize("rounding", ["half_even", "floor"])
def test_one_exponent_for_all(exponent, rounding):
    x = ft.Tensor([x for x in [*BASES, 1.7, -1.7] if is_defined(x, exponent)], ft.FP16x16)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        got = (x**exponent).raw.tolist()
    assert got == expected([(base, exponent) for base in fractions(x)], ft.FP16x16, rounding)


def test_python_numbers_stay_exact():
    with ft.arithmetic("floor"):
        assert ft.FP16x16(27) ** Fraction(2, 3) == 9
        assert Decimal("0.1") ** ft.FP16x16(-3) == 1000
        assert (10 ** ft.Tensor([2, 4], ft.FP16x16)).tolist() == [100, 10000]


def test_one_exponent_still_broadcasts():
    assert (ft.Tensor([3], ft.FP16x16) ** ft.Tensor([[2]], ft.FP16x16)).tolist() == [[9]]


@pytest.mark.parametrize("exponent", [-1.5, -1.25])
def test_errors(exponent):
    with pytest.raises(ValueError, match=rf"-2 to the power {exponent} at index \[1\]"):
        ft.Tensor([1, -2], ft.FP16x16) ** exponent
    with pytest.raises(ZeroDivisionError, match=r"at index \[0\]"):
        ft.Tensor([0, 2], ft.FP16x16) ** exponent
    with pytest.raises(OverflowError, match="FP16x16W would hold"):
        ft.FP16x16(60000) ** -exponent


def test_an_absurd_exponent_is_refused_promptly():
    with pytest.raises(ft.FixtensorError, match="more than 4096 bits"):
        ft.FP16x16(0.5) ** 10**4000
