"""Scalars and small tensors take a recording of the code that large tensors run."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.arithmetic import PRESETS
from fixtensor.fixedpoint.formulas.settings import forced_engine
from fixtensor.fixedpoint.functions.by_name import FUNCTIONS
from fixtensor.fixedpoint.operations import elementwise, small
from fixtensor.tensor.elements.base import Element
from fixtensor.testing import formats, roundings, scalars, tensors
from support.oracle import fractions, rounded_raw

OPERATORS = [getattr(operator, x) for x in ["add", "sub", "mul", "truediv", "floordiv", "mod"]]
METHODS = [x for x in FUNCTIONS if hasattr(ft.Fixed, x)]
METHODS += ["__neg__", "abs", "floor", "ceil", "round", "sign", "reciprocal", "sqrt"]
NUMBERS = st.one_of(st.integers(-9, 9), st.floats(), st.fractions(), st.integers())
arithmetics = st.sampled_from(list(PRESETS.values())) | st.builds(
    ft.Arithmetic,
    rounding=roundings(),
    conversion=roundings(),
    overflow=st.sampled_from(["error", "saturate"]),
)


def outcome(function, *operands):
    try:
        return np.asarray(function(*operands).raw, object).tolist()
    except ft.FixtensorError as error:
        return type(error), str(error)


def unrecorded(function, *operands):
    """The outcome for tensors, where none counts as small."""
    operands = [ft.Tensor(x) if isinstance(x, ft.Fixed) else x for x in operands]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(small, "_MOST_ELEMENTS", -1)
        return outcome(function, *operands)


def values(dtype):
    return scalars(dtype) | st.sampled_from([dtype.INF, dtype.NAN, dtype.MAX, dtype.ZERO])


@pytest.mark.parametrize("function", OPERATORS, ids=lambda x: x.__name__)
@given(data=st.data(), dtype=formats(), arithmetic=arithmetics)
def test_a_scalars_operators_have_the_bits_and_errors_of_tensors(function, data, dtype, arithmetic):
    a, b, number = data.draw(st.tuples(values(dtype), values(dtype), NUMBERS))
    with ft.arithmetic(arithmetic):
        for operands in [(a, b), (a, number), (number, a)]:
            assert outcome(function, *operands) == unrecorded(function, *operands)


@given(data=st.data(), dtype=formats(), arithmetic=arithmetics, number=NUMBERS)
def test_so_do_its_conversion_and_its_powers(data, dtype, arithmetic, number):
    a, exponent = data.draw(values(dtype)), data.draw(st.integers(-9, 9))
    with ft.arithmetic(arithmetic):
        assert outcome(dtype, number) == outcome(ft.Tensor, number, dtype)
        assert outcome(pow, a, exponent) == unrecorded(pow, a, exponent)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("dtype", "preset"), [(ft.FP16x16, "nearest"), (ft.FP32x32, "floor"), (ft.FP8x23, "orion")]
)
def test_and_its_functions(name, dtype, preset):
    method = operator.methodcaller(name)
    points = [0, 1, -1, 0.5, 100, -300, *np.random.default_rng(0).normal(0, 2, 4)]
    with ft.arithmetic(preset), forced_engine("interpreted"):
        for x in [*map(dtype, points), dtype.from_raw(1), -dtype.INF]:
            assert outcome(method, x) == unrecorded(method, x)


def test_a_function_that_its_first_attempt_leaves_open_is_still_right():
    every = ft.Tensor.from_raw(np.arange(40000), ft.FP16x16)
    exp = small.small_operations(ft.FP16x16._format, ft.Arithmetic()).on_ints["exp", "x"]
    assert 0 < sum(exp(raw) is None for raw in range(40000)) < 40
    assert [x.exp().raw for x in every.tolist()] == every.exp().raw.tolist()


@pytest.mark.parametrize("function", [*OPERATORS, np.minimum, operator.matmul], ids=repr)
@given(data=st.data(), dtype=formats(), arithmetic=arithmetics)
def test_small_tensors_have_the_bits_and_errors_of_large_ones(function, data, dtype, arithmetic):
    shapes = st.sampled_from([(), (2,), (1, 2), (2, 2), (2, 1), (0, 2), (2, 2, 2)])
    a, b = (data.draw(tensors(dtype, shapes)) for _ in "ab")
    with ft.arithmetic(arithmetic):
        assert outcome(function, a.T, b) == unrecorded(function, a.T, b)


@pytest.mark.parametrize("bits", [(26, 27), (27, 27), (31, 22), (31, 31)])
def test_the_largest_sums_of_products_do_not_wrap(bits):
    dtype = ft.fixed_format(40, 64)
    a, b = (ft.Tensor.from_raw(np.full(256, 1 - 2**n), dtype) for n in bits)
    with forced_engine("compiled"):
        assert (a @ b).raw == rounded_raw(fractions(a) @ fractions(b), dtype, "half_even")


@pytest.mark.parametrize("dtype", [ft.fixed_format(2, 9), ft.FP16x16, ft.FP32x32])
def test_repeated_sums_are_exact_until_they_overflow(dtype):
    t, raws = ft.Tensor.from_raw([3, -2], dtype), [3, -2]
    while 2 * raws[0] < dtype.MAX.raw:
        t, raws = t - -t, [2 * raw for raw in raws]
        assert t.raw.tolist() == raws
    with pytest.raises(ft.errors.RangeError):
        t + t


def test_usual_work_takes_the_recordings(monkeypatch):
    def work():
        return [a * a + a, 1 / a - 0.1, a * Fraction(1, 3), a.exp(), a**2, t @ t + t]

    a, t = ft.FP16x16(1.25), ft.Tensor([[1, 2], [3, 4]], ft.FP16x16)
    before = work()
    for owner, name in [(elementwise, "binary"), (elementwise, "unary"), (Element, "matmul")]:
        monkeypatch.delattr(owner, name)
    assert all(x.identical(y) for x, y in zip(work(), before, strict=True))


def test_each_arithmetic_has_its_own():
    a, t = ft.FP16x16.from_raw(3), ft.Tensor.from_raw([3], ft.FP16x16)
    for rounding, raw in [("floor", 1), ("half_even", 2)] * 2:
        with ft.arithmetic(rounding=rounding):
            assert (a / 2).raw == (t * ft.FP16x16.HALF).item().raw == raw
