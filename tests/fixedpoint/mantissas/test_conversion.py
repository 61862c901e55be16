import math
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.tensor.operands import model_constant
from fixtensor.testing import formats, mantissas, roundings, tensors
from support.oracle import ROUND, fractions, largest_raw, rounded_raw


def expected_raw(value, dtype, rounding):
    limit = largest_raw(dtype)
    return max(-limit, min(limit, rounded_raw(Fraction(value), dtype, rounding).item()))


@pytest.mark.parametrize("width", [16, 32, 64])
@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_floats_of_every_size(width, data, dtype, rounding):
    finite = st.floats(width=width, allow_nan=False, allow_infinity=False)
    values = data.draw(st.lists(finite | st.floats(-4, 4, width=width), max_size=8))
    with ft.arithmetic(conversion=rounding, overflow="saturate"):
        t = ft.Tensor(np.array(values, f"float{width}"), dtype)
    assert t.raw.tolist() == [expected_raw(value, dtype, rounding) for value in values]


@pytest.mark.parametrize("rounding", ROUND)
@pytest.mark.parametrize("dtype", [ft.FP16x16, ft.FP32x32, ft.FP64x64])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_float_ties_and_subnormals(engine, kind, dtype, rounding):
    ties = np.arange(-7, 8, dtype=kind) / 2 ** (dtype.frac_bits + 1)
    values = np.array([*ties, *np.nextafter(ties, 1), *np.nextafter(ties, -1), -0.0, 60000.3], kind)
    with ft.arithmetic(conversion=rounding):
        raw = ft.Tensor(values, dtype).raw
    assert raw.tolist() == [expected_raw(float(value), dtype, rounding) for value in values]


@given(data=st.data(), dtype=formats(custom=True), rounding=roundings())
def test_every_container_converts_alike(data, dtype, rounding):
    near_grid = mantissas(dtype).map(lambda raw: Fraction(2 * raw + 1, 2 << dtype.frac_bits))
    decimals = st.decimals(-(10**20), 10**20, places=25)
    floats = st.floats(allow_nan=False, allow_infinity=False)
    value = data.draw(st.integers() | near_grid | decimals | decimals.map(str) | floats)
    with ft.arithmetic(conversion=rounding, overflow="saturate"):
        results = {
            dtype(value).raw,
            ft.Tensor(value, dtype).raw.item(),
            ft.Tensor([value, 0.5], dtype).raw[0],
            ft.Tensor(np.array(value), dtype).raw.item(),
            ft.Tensor([np.array(value)], dtype).raw[0],
            ft.Tensor(np.array([value]), dtype).raw[0],
        }
    assert results == {expected_raw(value, dtype, rounding)}


def test_no_bit_is_lost_past_53_or_64():
    odd = 2**63 + 1
    assert ft.Tensor([odd, 0.5], ft.FP64x64).raw.tolist() == [odd << 64, 1 << 63]
    assert ft.Tensor(np.array([odd], np.uint64), ft.FP64x64).raw.tolist() == [odd << 64]
    assert ft.FP64x64("0.1").raw == round(Fraction(2**64, 10)) != ft.FP64x64(0.1).raw
    long = np.longdouble(1) / 3
    assert ft.FP64x64(long).raw == round(Fraction(*long.as_integer_ratio()) * 2**64)
    assert ft.Tensor(np.array([1.5], ml_dtypes.bfloat16), ft.FP16x16).raw.tolist() == [98304]
    assert ft.Tensor(np.array([1.5], ">f8"), ft.FP16x16).raw.tolist() == [98304]


def test_absurd_exponents_end_at_once():
    with pytest.raises(OverflowError, match="no format would hold it"):
        ft.FP16x16("1e999999999")
    with ft.arithmetic(conversion="floor"):
        assert ft.FP16x16(Decimal("-1e-999999999")).raw == -1
        assert ft.FP16x16("-0e-999999999").raw == 0


@pytest.mark.parametrize("value", [65536, 65535.99999, -1e300, "70000", np.float32(3e38)])
def test_out_of_range_input_is_an_error(value):
    with pytest.raises(OverflowError, match=r"at index \[1\] overflows FP16x16"):
        ft.Tensor(np.array([0, value]), ft.FP16x16)


@pytest.mark.parametrize("values", ["abc", None, 1j, [[1], [1, 2]], [1, [2]], "1/0", b"1"])
def test_what_is_not_a_number_is_refused(values):
    with pytest.raises(ft.FixtensorError):
        ft.Tensor(values, ft.FP16x16)


@given(data=st.data(), source=formats(custom=True), target=formats(custom=True), mode=roundings())
def test_between_formats(data, source, target, mode):
    t = data.draw(tensors(source, (5,)))
    with ft.arithmetic(conversion=mode, overflow="saturate"):
        assert t.astype(target).raw.tolist() == [
            expected_raw(x, target, mode) for x in fractions(t)
        ]
    assert t.numpy().tolist() == [float(x) for x in fractions(t)]


@given(source=formats(), target=formats())
def test_infinity_and_nan_survive(source, target):
    values = [math.inf, -math.inf, math.nan, 1.0]
    t = ft.Tensor(values, source)
    width = source.magnitude_bits
    assert t.raw.tolist()[:3] == [2**width - 1, 1 - 2**width, -(2**width)]
    assert t.identical(ft.Tensor(["inf", "-inf", "nan", "1"], source))
    np.testing.assert_array_equal(t.astype(target).numpy(), values)


def test_only_huge_model_constants_become_infinity():
    masks = np.array([-3.4e38, 1e9, 2], np.float32)
    assert model_constant(masks, ft.FP16x16).numpy().tolist() == [-math.inf, math.inf, 2]
    assert model_constant(masks, ft.FP32x32).numpy().tolist() == [-math.inf, 1e9, 2]
    with pytest.raises(OverflowError):
        model_constant(np.array([-3.4e38, 9e8]), ft.FP16x16)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=6))
def test_parameters_keep_their_exact_value(values):
    exact = Exact.of(np.array(values))
    assert [exact.item((i,)) for i in range(len(values))] == [Fraction(x) for x in values]


def test_raw_mantissas_are_checked():
    with pytest.raises(OverflowError, match="32-bit"):
        ft.FP16x16.from_raw(2**32)
    with pytest.raises(TypeError, match="integer"):
        ft.Tensor.from_raw([1.0], ft.FP16x16)
