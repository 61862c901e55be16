"""Bit-exact tests of operators against their definitions, written in Fractions.

    test_bits = bit_table(Row("AveragePool", cases, units=0, oracle=definition))

A definition takes object arrays of Fractions and the attributes, and returns the values that are
to be rounded. If it has a parameter `dtype`, it also gets the format.
"""

import inspect
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import Phase, given, note, settings
from hypothesis import strategies as st

import fixtensor as ft
from support.operators import Parameter, Weights, run
from support.oracle import ROUND, largest_raw, rounded_raw


def elementwise(function):
    return np.frompyfunc(function, 1, 1)


to_fractions = elementwise(Fraction)


def to_bits(values, frac_bits):
    """Round half to even."""
    return elementwise(lambda x: Fraction(round(x * 2**frac_bits), 2**frac_bits))(values)


def by_mpfr(function, values):
    """A function of MPFR's, to far more bits than any recipe keeps."""

    def evaluate(x):
        with gmpy2.context(precision=1200):
            return Fraction(*map(int, function(gmpy2.mpfr(gmpy2.mpq(x))).as_integer_ratio()))

    return elementwise(evaluate)(values)


def check_bits(row, case, dtype, rounding):
    def held(value):
        array = value.array if isinstance(value, Weights) else value
        if array is None or array.dtype.kind != "f":
            return array
        exact = to_fractions(array.astype(np.float64))
        return exact if isinstance(value, Parameter) else to_bits(exact, dtype.frac_bits)

    attributes = {
        name: Fraction(float(np.float32(value))) if isinstance(value, float) else value
        for name, value in case.attributes.items()
    }
    if "dtype" in inspect.signature(row.oracle).parameters:
        attributes["dtype"] = dtype
    results = row.oracle(*map(held, case.inputs), **attributes)
    results = results[: case.outputs] if isinstance(results, tuple) else [results]
    expected = [rounded_raw(values, dtype, rounding) for values in results]
    with ft.arithmetic(rounding=rounding):
        if any(abs(raw) > largest_raw(dtype) for array in expected for raw in array.flat):
            with pytest.raises(OverflowError):
                run(row, case, dtype)
            return
        for actual, raw in zip(run(row, case, dtype), expected, strict=True):
            assert actual.shape == raw.shape
            assert actual.raw.tolist() == raw.tolist()


def bit_table(*rows):
    """The test of these rows, in every format and rounding, and briefly on compiled kernels."""

    def test_row(row, data):
        dtype = data.draw(st.sampled_from(row.formats), label="format")
        rounding = data.draw(st.sampled_from(list(ROUND)), label="rounding")
        case = row.cases(data.draw)
        note(repr(case))
        check_bits(row, case, dtype, rounding)

    @pytest.mark.parametrize("row", rows, ids=str)
    def test(row, engine):
        brief = settings(max_examples=3, phases=[Phase.generate])
        chosen = brief if engine == "compiled" else settings()
        chosen(given(st.data())(lambda data: test_row(row, data)))()

    return test
