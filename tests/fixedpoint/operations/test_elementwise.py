"""Arithmetic bit for bit against Fractions, in every format and rounding."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.testing import assert_close, formats, mantissas, roundings, scalars, tensors
from support.oracle import ROUND, fractions, largest_raw, rounded_raw

FORMATS = [ft.FP8x23, ft.FP16x16, ft.FP32x32, ft.FP8x23W, ft.FP16x16W, ft.FP64x64]
BINARY = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.truediv,
    operator.mod,
    operator.floordiv,
]
INF, NAN = math.inf, math.nan


def saturated(values, dtype, rounding):
    limit = largest_raw(dtype)
    return [max(-limit, min(limit, raw)) for raw in rounded_raw(values, dtype, rounding).ravel()]


def root_raw(raw, dtype, rounding):
    """The root is never a tie, so any value between the same half units rounds alike."""
    halves = math.isqrt(raw << (dtype.frac_bits + 2))
    is_exact = halves**2 == raw << (dtype.frac_bits + 2)
    return ROUND[rounding](Fraction(halves, 2) + (0 if is_exact else Fraction(1, 4)))


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("dtype", [*FORMATS, ft.fixed_format(12, 30)])
def test_mul_div_and_sqrt_at_ties_and_limits(engine, dtype, rounding):
    one, top = 1 << dtype.frac_bits, largest_raw(dtype)
    edges = [1, 2, 3, 5, one // 2, one - 1, one, 2 * one, 3 * one // 2, top // 3, top - 1, top]
    a = ft.Tensor.from_raw([[sign * raw] for raw in [0, *edges] for sign in (1, -1)], dtype)
    b = ft.Tensor.from_raw([sign * raw for raw in edges for sign in (1, -1)], dtype)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        for op in (operator.mul, operator.truediv):
            expected = saturated(op(fractions(a), fractions(b)), dtype, rounding)
            assert op(a, b).raw.ravel().tolist() == expected
        roots = ft.Tensor.from_raw(edges, dtype).sqrt()
    assert roots.raw.tolist() == [root_raw(raw, dtype, rounding) for raw in edges]


@pytest.mark.parametrize("op", BINARY)
@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_binary_operators(engine, op, data, dtype, rounding):
    a = data.draw(tensors(dtype, (6, 1)))
    divisors = st.lists(mantissas(dtype).filter(bool), min_size=6, max_size=6)
    b = ft.Tensor.from_raw(data.draw(divisors), dtype)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        result = op(a, b)
    assert result.raw.ravel().tolist() == saturated(op(fractions(a), fractions(b)), dtype, rounding)


@pytest.mark.parametrize("op", BINARY)
@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_scalars_overflow_exactly_when_the_result_does(op, data, dtype, rounding):
    a, b = data.draw(scalars(dtype)), data.draw(scalars(dtype).filter(bool))
    values = (Fraction(x.raw, 1 << dtype.frac_bits) for x in (a, b))
    expected = rounded_raw(op(*values), dtype, rounding).item()
    with ft.arithmetic(rounding=rounding):
        if abs(expected) <= largest_raw(dtype):
            assert op(a, b).raw == expected
        else:
            with pytest.raises(OverflowError):
                op(a, b)


@pytest.mark.parametrize("op", BINARY)
@given(data=st.data(), dtype=formats(), rounding=roundings())
def test_python_numbers_are_exact(op, data, dtype, rounding):
    numbers = st.integers() | st.fractions() | st.floats(allow_nan=False, allow_infinity=False)
    number = data.draw(numbers.filter(bool))
    t = ft.Tensor.from_raw([data.draw(mantissas(dtype).filter(bool)) for _ in range(3)], dtype)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        left, right = op(t, number), op(number, t)
    assert left.raw.tolist() == saturated(op(fractions(t), Fraction(number)), dtype, rounding)
    assert right.raw.tolist() == saturated(op(Fraction(number), fractions(t)), dtype, rounding)


@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_unary_operators(data, dtype, rounding):
    t = data.draw(tensors(dtype))
    meanings = {"floor": math.floor, "ceil": math.ceil, "round": round, "abs": abs}
    meanings["sign"] = lambda x: (x > 0) - (x < 0)
    with ft.arithmetic(rounding=rounding, overflow="saturate"):
        for name, meaning in meanings.items():
            expected = saturated([meaning(x) for x in fractions(t).ravel()], dtype, rounding)
            assert getattr(t, name)().raw.ravel().tolist() == expected
        roots = [root_raw(abs(raw), dtype, rounding) for raw in t.raw.ravel().tolist()]
        limit = largest_raw(dtype)
        assert abs(t).sqrt().raw.ravel().tolist() == [min(root, limit) for root in roots]


@given(data=st.data(), dtype=formats(), rounding=roundings())
def test_results_are_close_to_float64(data, dtype, rounding):
    a, b = (data.draw(tensors(dtype, (8,), max_value=20)) for _ in range(2))
    x, y = a.numpy(), b.numpy()
    with ft.arithmetic(rounding=rounding):
        assert_close(a * b, x * y, rtol=1e-15)
        assert_close(a / (abs(b) + 1), x / (abs(y) + 1), rtol=1e-15)
        assert_close(abs(a).sqrt(), np.sqrt(abs(x)), rtol=1e-15)


def test_errors_say_what_to_do():
    t = ft.Tensor([[1, 30], [-300, 2]], ft.FP8x23)
    with pytest.raises(OverflowError, match=r"90000 at index \[1, 0\] overflows FP8x23.*FP8x23W"):
        t * t
    with pytest.raises(ZeroDivisionError, match=r"index \[1, 1\]"):
        t / (t - 2)
    with pytest.raises(ValueError, match=r"sqrt is not defined for -300 at index \[1, 0\]"):
        t.sqrt()


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_finite_result_never_becomes_infinity(dtype):
    with pytest.raises(OverflowError):
        dtype.MAX + dtype.from_raw(1)
    with ft.arithmetic(overflow="saturate"):
        assert (-dtype.MAX * 2).identical(-dtype.MAX)


@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
@pytest.mark.parametrize(
    ("op", "a", "b", "expected"),
    [
        (operator.add, [INF, -INF, INF, 1], [-5, 60000, INF, 2], [INF, -INF, INF, 3]),
        (operator.sub, [INF, 1, INF, 1], [5, INF, -INF, 2], [INF, -INF, INF, -1]),
        (operator.mul, [INF, 0, -0.5, 3], [-2, -INF, -INF, 2], [-INF, 0, INF, 6]),
        (operator.truediv, [INF, -INF, 1], [-60000, 0.5, 2], [-INF, -INF, 0.5]),
        (operator.truediv, [3, 0, INF, 1], [-INF, INF, 2, 4], [0, 0, INF, 0.25]),
        (operator.pow, [INF, -INF, INF, 3], [-0.5, -1, 0, 2], [0, 0, 1, 9]),
        (operator.pow, [2, -0.5, -1, INF, 0], [-INF, INF, INF, -INF, INF], [0, 0, 1, 0, 0]),
    ],
)
def test_infinity_absorbs(dtype, op, a, b, expected):
    assert op(ft.Tensor(a, dtype), ft.Tensor(b, dtype)).numpy().tolist() == expected


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [
        (operator.add, INF, -INF),
        (operator.sub, INF, INF),
        (operator.mul, INF, INF),
        (operator.truediv, INF, INF),
        (operator.pow, INF, 2),
        (operator.pow, 0.5, -INF),
        (operator.truediv, INF, 0),
        (operator.mod, INF, 2),
        (operator.matmul, NAN, 1),
        (operator.matmul, INF, 1),
    ],
)
def test_other_arithmetic_on_infinity_and_nan_is_an_error(op, a, b):
    with pytest.raises(ArithmeticError) as caught:
        op(ft.Tensor([a], ft.FP16x16), ft.Tensor([b], ft.FP16x16))
    assert isinstance(caught.value, ft.FixtensorError)


@pytest.mark.parametrize("op", [getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt")])
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP64x64])
def test_comparisons_follow_floats(op, dtype):
    values = np.array([-INF, -1.5, 0, 2**-16, 1.5, INF, NAN])
    t = ft.Tensor(values, dtype)
    assert op(t[:, None], t).raw.tolist() == op(values[:, None], values).tolist()
    for number in [*values, 2.0**-70, 1e30, -1e30]:
        assert op(t, number).raw.tolist() == op(values, number).tolist()
        assert [op(scalar, number) for scalar in t.tolist()] == op(values, number).tolist()


@given(data=st.data(), dtype=formats())
def test_relative_eq_is_orions_truncated_quotient(data, dtype):
    precisions = {ft.FP16x16: 589, ft.FP16x16W: 589, ft.FP64x64: 1660000000000000}
    precision, one = precisions.get(dtype, 75497), 1 << dtype.frac_bits
    a = data.draw(mantissas(dtype))
    edge = a - (abs(a) or one) * (precision + 1) // one * (1 if a > 0 else -1)
    for b in (edge - 1, edge, edge + 1, a, data.draw(mantissas(dtype))):
        expected = abs(a - b) * one // (abs(a) or one) <= precision
        assert dtype.from_raw(a).relative_eq(dtype.from_raw(b)) == expected
        assert (
            ft.Tensor.from_raw([a], dtype).relative_eq(ft.Tensor.from_raw([b], dtype)) == expected
        )


def test_relative_eq_takes_a_precision_and_never_overflows():
    assert ft.FP16x16(100).relative_eq(ft.FP16x16(109), precision=0.1)
    assert not ft.FP16x16(100).relative_eq(ft.FP16x16(109))
    assert not ft.FP16x16.MAX.relative_eq(-ft.FP16x16.MAX, precision=5)
    assert not ft.FP16x16.from_raw(1).relative_eq(ft.FP16x16.MAX)
    assert not ft.FP16x16.INF.relative_eq(ft.FP16x16.MAX)
    assert ft.FP16x16.INF.relative_eq(ft.FP16x16.INF)
