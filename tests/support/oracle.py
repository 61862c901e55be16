"""Rounding by its definition, in Fractions, with none of fixtensor's code."""

import math
from fractions import Fraction

import numpy as np

HALF = Fraction(1, 2)
ROUND = {
    "half_even": round,
    "half_away": lambda x: math.floor(x + HALF) if x >= 0 else math.ceil(x - HALF),
    "half_up": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "trunc": math.trunc,
}


class Undefined(ArithmeticError):
    """A definition has no value here, so fixtensor must raise an error."""


def each(function, *arrays):
    """A function of elements, broadcast. The result is an object array, even with no axes."""
    arrays = [np.asarray(array, dtype=object) for array in arrays]
    with np.errstate(all="ignore"):
        return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), dtype=object)


def rationals(floats):
    """The exact values; infinities and NaN stay floats."""
    return each(lambda x: Fraction(x) if math.isfinite(x) else x, np.asarray(floats, np.float64))


def to_bits(values, frac_bits, rounding="half_even"):
    """Round to so many fraction bits, with no limit on the range."""

    def rounded(x):
        if isinstance(x, float) and not math.isfinite(x):
            return x
        return Fraction(ROUND[rounding](x * 2**frac_bits), 2**frac_bits)

    return each(rounded, values)


def fractions(tensor):
    """A fixed-point tensor's exact values, as an object array."""
    one = 1 << tensor.dtype.frac_bits
    values = [Fraction(raw, one) for raw in tensor.raw.ravel().tolist()]
    return np.array(values, dtype=object).reshape(tensor.shape)


def rounded_raw(values, dtype, rounding="half_even"):
    """The mantissas of exact values, with no limit on their range, as an object array."""
    values = np.asarray(values, dtype=object)
    raw = [ROUND[rounding](Fraction(x) * (1 << dtype.frac_bits)) for x in values.ravel()]
    return np.array(raw, dtype=object).reshape(values.shape)


def largest_raw(dtype):
    return (1 << dtype.magnitude_bits) - 2
