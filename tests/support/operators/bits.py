"""Comparing a case, bit for bit, with a row's definition. No rounding here is fixtensor's.

A definition takes the node's inputs, and its attributes as keywords:

- Data are object arrays of Fractions on the format's grid. Parameters and float attributes are
  exact Fractions. Infinities and NaN stay floats; other element types stay as they are.
- It also gets the format if it has a parameter `fmt`, and the choices if it has `arithmetic`.

It returns the exact result, or a tuple of them. Fractions, Python integers and object arrays are
rounded to the format; arrays of NumPy's integers, truth values and strings must match as they are.
If it divides by zero or raises `Undefined`, the operator must refuse the case.
"""

import inspect
import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import fixtensor as ft
from support.operators.cases import Parameter, held_attributes, listed, mapped, plain, with_floats
from support.operators.nodes import run
from support.oracle import ROUND, Undefined, each, largest_raw, rationals, rounded_raw, to_bits

NEAREST = {
    "conversion": "half_even",
    "rounding": "half_even",
    "products": "exact",
    "gemm_bias": "before",
    "conv_bias": "before",
}


def check_bits(row, case, dtype, rounding="half_even", **choices):
    """Compare one case with the row's definition, and return how many elements were compared."""
    choices = NEAREST | choices | {"rounding": rounding}
    case = with_floats(case, lambda x, is_parameter: x if is_parameter else _within(x, dtype))

    def data(array):
        return to_bits(each(_lengthened, array), dtype.frac_bits, choices["conversion"])

    def held(value):
        def exact(array):
            if array.dtype.kind != "f":
                return array
            if isinstance(value, Parameter):
                return rationals(array)
            if value is plain(value):
                return data(array)
            return to_bits(rationals(array), dtype.frac_bits, choices["conversion"])

        return mapped(exact, plain(value))

    def tensor(array):
        return ft.Tensor.from_raw(_mantissas(data(array), dtype, rounding), dtype)

    def outputs(overflow):
        with ft.arithmetic(**choices, overflow=overflow):
            return run(row, case, dtype, tensor)

    context = {"fmt": dtype, "arithmetic": SimpleNamespace(**choices)}
    keywords = {name: _exact(value) for name, value in held_attributes(case).items()}
    keywords |= {k: v for k, v in context.items() if k in inspect.signature(row.bits).parameters}
    try:
        expected = listed(row.bits(*map(held, case.inputs), **keywords))[: case.outputs]
    except (Undefined, ZeroDivisionError):
        with pytest.raises(ft.FixtensorError):
            outputs("error")
        return 0
    if _overflows(expected, dtype, rounding):
        with pytest.raises(OverflowError):
            outputs("error")
        return _compare(outputs("saturate"), expected, dtype, rounding)
    return _compare(outputs("error"), expected, dtype, rounding)


def _within(array, dtype):
    """Finite values are clipped, so that one set of cases serves formats of any range."""
    limit = math.nextafter(largest_raw(dtype) / 2**dtype.frac_bits, 0)
    array = array.astype(np.float64)
    return np.where(np.isfinite(array), np.clip(array, -limit, limit), array)


def _lengthened(x):
    """A float that uses its low bits gets as many again, since wide formats hold more than 53."""
    if not math.isfinite(x):
        return x
    return Fraction(x) if x == float(np.float32(x)) else Fraction(x) * (1 - Fraction(1, 2**54))


def _exact(attribute):
    if isinstance(attribute, list):
        return [_exact(item) for item in attribute]
    is_real = np.asarray(attribute).dtype.kind == "f"
    return rationals(attribute)[()] if is_real else attribute


def _is_real(result):
    if isinstance(result, np.ndarray | np.generic):
        assert result.dtype.kind != "f", "a definition must not compute in floats"
        return result.dtype == object and not any(isinstance(x, str) for x in result.flat)
    return not isinstance(result, str)


def _is_special(x):
    assert not isinstance(x, float) or not math.isfinite(x), "a definition computed in floats"
    return isinstance(x, float)


def _mantissas(values, dtype, rounding):
    """Saturated."""
    largest = largest_raw(dtype)

    def mantissa(x):
        if _is_special(x):
            return {math.inf: largest + 1, -math.inf: -largest - 1}.get(x, -largest - 2)
        return max(-largest, min(ROUND[rounding](Fraction(x) * 2**dtype.frac_bits), largest))

    return each(mantissa, values)


def _overflows(result, dtype, rounding):
    if isinstance(result, list):
        return any(_overflows(item, dtype, rounding) for item in result)
    if isinstance(result, dict):
        return _overflows(list(result.values()), dtype, rounding)
    if not _is_real(result):
        return False
    finite = [x for x in np.asarray(result, object).flat if not _is_special(x)]
    return any(abs(raw) > largest_raw(dtype) for raw in rounded_raw(finite, dtype, rounding))


def _compare(actual, expected, dtype, rounding):
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        actual, expected = [ft.Tensor(item) for item in actual.values()], list(expected.values())
    if isinstance(actual, list):
        pairs = zip(actual, expected, strict=True)
        return sum(_compare(got, wanted, dtype, rounding) for got, wanted in pairs)
    assert actual.shape == np.shape(expected)
    if _is_real(expected):
        assert actual.dtype is dtype
        got, wanted = actual.raw.tolist(), _mantissas(expected, dtype, rounding).tolist()
    else:
        expected = np.asarray(expected)
        assert expected.dtype.kind in "OU" or actual.dtype == expected.dtype
        got, wanted = actual.tolist(), expected.tolist()
    assert got == wanted, f"{got} should be {wanted}"
    return actual.size
