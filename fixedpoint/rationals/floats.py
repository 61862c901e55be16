"""Rounding to IEEE 754's types: once, with ties to even, and to infinity beyond the largest."""

import math
import sys
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from itertools import compress
from typing import Any

import numpy as np

from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.shapes import Array, dtype_named

FLOAT_NAMES = {
    "float": "float32",
    "double": "float64",
    "float16": "float16",
    "bfloat16": "bfloat16",
}
_FEWEST_PARSED = 32


def float_type(name: str) -> Any:
    """NumPy's type for ONNX's name of a float type, and None for any other name."""
    return dtype_named(FLOAT_NAMES[name]).type if name in FLOAT_NAMES else None


def layout_of(dtype: Any) -> Any:
    return sys.modules.get("ml_dtypes", np).finfo(dtype)  # whoever has a bfloat16 has loaded it


def binary_exponent(value: Fraction) -> int:
    """The n with 2^n <= |value| < 2^(n + 1), unless the value is 0."""
    size, divisor = abs(value.numerator), value.denominator
    exponent = size.bit_length() - divisor.bit_length()
    return exponent - (size << max(-exponent, 0) < divisor << max(exponent, 0))


def nearest_float(value: Fraction | float, dtype: Any) -> float:
    """A float is taken to be infinity or NaN, and stays as it is."""
    if isinstance(value, float):
        return value
    layout, divisor = layout_of(dtype), value.denominator
    place = max(binary_exponent(value), layout.minexp) - layout.nmant
    units = round_quotient(value.numerator << max(-place, 0), divisor << max(place, 0), "half_even")
    if abs(units).bit_length() + place > layout.maxexp:
        return math.inf if units > 0 else -math.inf
    return math.ldexp(units, place)


@in_default_float_mode
def parsed_floats(numbers: list[Any]) -> Array:
    """The nearest float64 of many plain numbers or their texts, quickly. Else all are NaN."""
    if len(numbers) >= _FEWEST_PARSED and set(map(type, numbers)) <= {str, Decimal, int, float}:
        with suppress(ValueError, OverflowError):
            return np.fromiter(map(float, numbers), np.float64, len(numbers))
    return np.full(len(numbers), np.nan)


@in_default_float_mode
def nearest_floats(given: Any, dtype: Any) -> Array:
    """Any numbers, as a correct parser of their text would read them."""
    values = as_array(given)
    if values.dtype.kind in "biu" and np.abs(values.astype(np.float64)).max(initial=0) < 2**24:
        values = values.astype(np.float32)
    # NumPy would take the others through float64, or to bfloat16 through float32, and round twice.
    widest = 4 if np.dtype(dtype).name == "bfloat16" else 8
    if values.dtype.kind == "f" and values.itemsize <= widest:
        with np.errstate(over="ignore"):
            return values.astype(dtype, copy=False)
    nearest = parsed_floats(items := values.ravel().tolist())
    is_open = ~np.isfinite(nearest) | (widest < 8)
    if np.dtype(dtype).itemsize < 8:  # the second rounding may then break a tie that is none
        with np.errstate(over="ignore"):
            low, high = (np.nextafter(nearest, end).astype(dtype) for end in (-np.inf, np.inf))
        is_open |= low != high
        nearest = low.astype(np.float64)
    nearest += 0.0  # an exact zero has no sign
    nearest[is_open] = [nearest_float(exact_number(x), dtype) for x in compress(items, is_open)]
    return nearest.reshape(values.shape).astype(dtype)


def is_lowest(values: Array, dtype: Any) -> Array:
    """Where floats would round to the lowest finite value of a type, by which models mask."""
    layout = layout_of(dtype)
    half_unit = 2.0 ** (layout.maxexp - layout.nmant - 2)
    with np.errstate(over="ignore", invalid="ignore"):
        distances = np.abs(values.astype(np.float64, copy=False) - float(layout.min))
    return np.asarray(distances < half_unit)
