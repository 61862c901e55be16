import copy
import math
import pickle
import threading
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fixtensor as ft
from fixtensor.testing import formats, roundings, scalars

any_scalar = formats(custom=True).flatmap(scalars)


def value(x):
    return Fraction(x.raw, 1 << x.frac_bits)


def test_orions_view():
    x = ft.FP16x16(-1.5)
    assert (x.raw, x.mag, x.is_negative) == (-98304, 98304, True)
    assert not (-ft.FP16x16.ZERO).is_negative


def test_constants():
    q = ft.FP8x23
    raws = [x.raw for x in (q.ZERO, q.HALF, q.ONE, q.MAX, q.INF, q.NAN)]
    assert raws == [0, 2**22, 2**23, 2**32 - 2, 2**32 - 1, -(2**32)]
    assert q.INF.is_inf() and q.NAN.is_nan() and not q.MAX.is_inf()
    assert [str(x) for x in (q.INF, -q.INF, q.NAN)] == ["inf", "-inf", "nan"]
    with pytest.raises(OverflowError):
        _ = ft.fixed_format(8, 8).ONE


@given(any_scalar, roundings())
def test_text_and_pickles_round_trip(x, rounding):
    with ft.arithmetic(conversion=rounding):
        assert eval(repr(x), vars(ft)).identical(x)
    assert type(x)(str(x)).identical(x)
    assert pickle.loads(pickle.dumps(x)).identical(x)
    assert copy.deepcopy(x).identical(x)
    assert pickle.loads(pickle.dumps(type(x))) is type(x)


@given(any_scalar, any_scalar | st.fractions())
def test_order_and_hash_are_those_of_fractions(x, y):
    exact = y if isinstance(y, Fraction) else value(y)
    assert (x < y, x == y, y <= x) == (value(x) < exact, value(x) == exact, exact <= value(x))
    assert x == value(x) and hash(x) == hash(value(x))


@given(any_scalar)
def test_pythons_conversions(x):
    for convert in (int, float, bool, round, math.floor, math.ceil, math.trunc):
        assert convert(x) == convert(value(x))


def test_it_behaves_like_a_number():
    x = ft.FP16x16(-2.75)
    assert {x: "found"}[-2.75] == "found" and x == Decimal("-2.75")
    assert divmod(x, 2) == (-2, 1.25) and sum([x, x]) == -5.5
    assert round(x, 1) == ft.FP16x16("-2.8")
    assert f"{x:8.3f}|{x}" == "  -2.750|-2.75"
    assert (np.float64(2) * x).identical(ft.FP16x16(-5.5))
    with pytest.raises(AttributeError):
        x.raw = 0


def test_formats_and_float_arrays_never_mix():
    with pytest.raises(TypeError, match="cannot mix FP16x16 and FP8x23"):
        ft.FP16x16(1) + ft.FP8x23(1)
    with pytest.raises(TypeError, match=r"\.raw"):
        np.ones(2) * ft.FP16x16(1)


def test_a_format_is_one_class():
    assert ft.fixed_format(16, 32) is ft.FP16x16
    assert ft.fixed_format(frac_bits=12, magnitude_bits=30) is ft.fixed_format(12, 30)


@pytest.mark.parametrize("bits", [(-1, 8), (9, 8), (0, 129), (1.0, 8), (0, 1)])
def test_impossible_formats(bits):
    with pytest.raises(ValueError, match="magnitude_bits"):
        ft.fixed_format(*bits)


def test_keywords_amend_and_presets_replace():
    with ft.arithmetic("floor"), ft.arithmetic(overflow="saturate") as amended:
        assert (amended.rounding, amended.overflow) == ("floor", "saturate")
        with ft.arithmetic("nearest") as replaced:
            assert replaced == ft.Arithmetic()
    assert (ft.FP16x16.from_raw(3) / 2).raw == 2


def test_a_new_thread_starts_at_nearest():
    results = []
    with ft.arithmetic("floor"):
        thread = threading.Thread(target=lambda: results.append(ft.FP16x16.from_raw(3) / 2))
        thread.start()
        thread.join()
    assert results[0].raw == 2


@pytest.mark.parametrize("choices", [{"rounding": "up"}, {"speed": "high"}])
def test_unknown_choices_list_the_known(choices):
    with pytest.raises(ValueError, match=r"half_even|overflow"), ft.arithmetic(**choices):
        pass
