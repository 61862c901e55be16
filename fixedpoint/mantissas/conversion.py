"""Between mantissas and the numbers of Python and NumPy. No float's rounding decides a bit."""

import math
import numbers
from dataclasses import astuple, dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic, Rounding
from fixtensor.fixedpoint.errors import InvalidTypeError, RangeError, at_index
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.floats import Float
from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS, MAGIC_BITS, as_float64, storage_for
from fixtensor.fixedpoint.formulas.symbol import Symbol
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import assume_within, clamp, maximum, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.mantissas.decimals import filtered, special_values
from fixtensor.fixedpoint.mantissas.fitting import fitted, overflow_error
from fixtensor.fixedpoint.mantissas.infinities import (
    infinity_signs,
    may_be_special,
    with_infinities,
)
from fixtensor.fixedpoint.program.recording import Recorder
from fixtensor.fixedpoint.program.steps import Function
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.floats import is_lowest, layout_of, nearest_float
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Reshape

# A model's constant this large that does not fit is a mask, and means infinity.
MASK_MAGNITUDE = 10**9

# Most floats lie below 2^7. A first pass assumes so, which saves a scan and keeps registers narrow.
_USUAL_WHOLE_BITS = 7
_PLANNED_WHOLE_BITS = 9  # a plan has no second pass, so it takes in pixels too
FLOAT_PATTERNS: dict[int, np.dtype[Any]] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


@in_default_float_mode
def to_mantissas(
    values: Any,
    fmt: Format,
    arithmetic: Arithmetic,
    *,
    declared: Any = None,
    is_model_constant: bool = False,
) -> Integers:
    """Round numbers to the format by the arithmetic's `conversion`.

    The lowest value of the float type that a model has `declared` for them is minus infinity.
    """
    array = as_array(values)
    declared = declared if arithmetic.has_infinity else None
    if array.dtype.kind in "biu" and not _has_lowest(array, declared):
        return from_exact(Exact.of(array), fmt, arithmetic)
    if array.dtype.kind == "f" and array.itemsize <= 8:
        floats = array.astype(np.float64 if array.itemsize == 8 else np.float32, copy=False)
        return _from_floats(floats, fmt, arithmetic, declared, is_model_constant)
    return _from_objects(array, fmt, arithmetic, declared)


def _from_objects(array: Array, fmt: Format, arithmetic: Arithmetic, declared: Any) -> Integers:
    items, rounding = array.ravel().tolist(), arithmetic.conversion
    lowest = -math.inf if declared is None else float(layout_of(declared).min)
    rounded, is_in_doubt = filtered(items, fmt.frac_bits, rounding, lowest / 2)
    doubted, specials = np.flatnonzero(is_in_doubt).tolist(), np.zeros(array.size)
    rounded = rounded.astype(object) if doubted else rounded
    for i in doubted:
        x = exact_number(items[i])
        if isinstance(x, float):
            specials[i] = x
        elif x < lowest / 2 and nearest_float(x, declared) == lowest:
            specials[i] = -math.inf
        else:
            rounded[i] = round_quotient(x.numerator * fmt.one, x.denominator, rounding)
    mantissas = Integers.of(rounded).moved(Reshape(array.shape))
    return _with_specials(fitted(mantissas, fmt, arithmetic), specials.reshape(array.shape), fmt)


def _has_lowest(wholes: Array, declared: Any) -> bool:
    """No other float type has a lowest value that NumPy's integers reach."""
    return declared == np.float16 and bool(is_lowest(wholes, declared).any())


def from_exact(values: Exact, fmt: Format, arithmetic: Arithmetic) -> Integers:
    return fitted(values.mantissas(fmt.frac_bits, arithmetic.conversion), fmt, arithmetic)


def _from_floats(
    floats: Array, fmt: Format, arithmetic: Arithmetic, declared: Any, has_masks: bool
) -> Integers:
    def rounded_below(whole_bits: int, floats: Array) -> tuple[Integers, Integers]:
        patterns = Integers(floats.view(FLOAT_PATTERNS[floats.itemsize]), 8 * floats.itemsize)
        options = floats.itemsize, whole_bits, fmt.frac_bits, arithmetic.conversion
        return _round_floats(patterns, *options)

    mantissas, is_larger = rounded_below(_USUAL_WHOLE_BITS, floats)
    if not is_larger.bits:
        return fitted(mantissas, fmt, arithmetic)

    floats, limit = as_float64(floats), 2.0**fmt.whole_bits
    is_special = ~np.isfinite(floats)
    if declared is not None:
        is_special |= is_lowest(floats, declared)
    if has_masks:
        is_special |= np.abs(floats) >= max(limit, MASK_MAGNITUDE)
    specials, floats = np.where(is_special, floats, 0), np.where(is_special, 0, floats)
    index = tuple(map(int, np.unravel_index(np.abs(floats).argmax(), floats.shape)))
    largest = abs(float(floats[index]))
    if largest > 2 * limit and arithmetic.overflow == "error":
        raise overflow_error(Fraction(float(floats[index])), index, fmt)
    largest = min(largest, 2 * limit)
    floats = np.asarray(np.clip(floats, -largest, largest))
    mantissas, _ = rounded_below(int(largest).bit_length(), floats)
    return _with_specials(fitted(mantissas, fmt, arithmetic), specials, fmt)


def from_usual_floats(
    recorder: Recorder, patterns: Integers, size: int, fmt: Format, arithmetic: Arithmetic
) -> Integers:
    """As `to_mantissas`, for the bits of floats of so many bytes, as steps of a program.

    It refuses the large and special ones, which that takes a second look at.
    """
    rounding = FloatRounding(size, _PLANNED_WHOLE_BITS, fmt.frac_bits, arithmetic.conversion)
    step = Function("from_float", fmt.frac_bits, rounding.rounding, rounding, formula=rounding)
    bound = 1 << rounding.whole_bits + fmt.frac_bits
    return fitted(recorder.add(step, [patterns], patterns.shape, (-bound, bound)), fmt, arithmetic)


@dataclass(frozen=True)
class FloatRounding:
    """A formula from the bits of floats, which must lie below 2^whole_bits, to mantissas."""

    size: int
    whole_bits: int
    frac_bits: int
    rounding: Rounding

    def __call__(self, pattern: Ints) -> Ints:
        mantissa, is_larger = _round_floats(pattern, *astuple(self))
        forbid(is_larger, lambda at: RangeError(f"the float{at_index(at)} is large or special"))
        return mantissa


@formula
def _round_floats(
    pattern: Ints, size: int, whole_bits: int, frac_bits: int, rounding: Rounding
) -> tuple[Ints, Ints]:
    """Decode and round IEEE 754 floats below 2^whole_bits. Flag the others, which give zero."""
    layout = np.finfo(np.dtype(f"f{size}"))
    fraction_bits, bias = layout.nmant, layout.maxexp - 1
    magnitude = pattern & ((1 << (8 * size - 1)) - 1)
    is_larger = magnitude >> fraction_bits >= min(bias + whole_bits, 2 * bias + 1)
    magnitude = where(is_larger, 0, magnitude)

    biased = magnitude >> fraction_bits
    significand = (magnitude & ((1 << fraction_bits) - 1)) + ((biased > 0) << fraction_bits)
    exponent = maximum(biased, 1) - (bias + fraction_bits - frac_bits)
    headroom = max(whole_bits + frac_bits - fraction_bits - 1, 0)
    # Shifting further than this only makes a value below a quarter of a unit smaller still.
    shift = clamp(headroom - exponent, 0, headroom + fraction_bits + 3)
    numerator = where(pattern < 0, -significand, significand) << headroom
    bound = 1 << (whole_bits + frac_bits)
    mantissa = assume_within(round_quotient(numerator, 1 << shift, rounding), -bound, bound)
    if isinstance(mantissa, Symbol) and rounding == "half_even" and bound < 1 << MAGIC_BITS:
        nearest = (Float.from_bits(pattern, size) * 2.0**frac_bits).nearest(whole_bits + frac_bits)
        mantissa.in_floats = lambda: where(is_larger, 0, nearest)  # the product is exact
    return mantissa, is_larger


def _with_specials(mantissas: Integers, specials: Array, fmt: Format) -> Integers:
    """Put NaN where `specials` has it, and infinity where it has any other non-zero."""
    if not specials.any():
        return mantissas
    signs = Integers.of(np.asarray((specials > 0).astype(np.int32) - (specials < 0)))
    is_nan = Integers.of(np.asarray(np.isnan(specials)))
    result: Integers = where(is_nan, fmt.nan, with_infinities(mantissas, signs, fmt))
    return result


def reformatted(
    mantissas: Integers, source: Format, target: Format, arithmetic: Arithmetic
) -> Integers:
    """Convert between formats; infinity and NaN stay what they are."""
    if not may_be_special(mantissas, source):
        return from_exact(Exact(mantissas, source.one), target, arithmetic)
    signs, is_nan = infinity_signs(mantissas, source), mantissas == source.nan
    finite = from_exact(Exact(where(signs | is_nan, 0, mantissas), source.one), target, arithmetic)
    result: Integers = where(is_nan, target.nan, with_infinities(finite, signs, target))
    return result


def checked_raw(values: Any, fmt: Format) -> Integers:
    """Copy signed mantissas, which may be those of infinity and NaN."""
    array = as_array(values)
    if array.dtype.kind not in "iu" and set(map(type, array.ravel().tolist())) != {int}:
        for value in array.ravel():
            if not isinstance(value, numbers.Integral):
                raise InvalidTypeError(f"a raw mantissa is an integer, not {value!r}")
        wholes = [int(exact_number(value)) for value in array.ravel()]  # a timedelta is Integral
        array = np.array(wholes, object).reshape(array.shape)
    given = Integers.of(array)
    if given.bits <= fmt.magnitude_bits:
        return Integers(given.stored_as(storage_for(given.bits)).copy(), given.bits)
    forbid(
        (given < fmt.nan) | (given > fmt.infinity),
        lambda index: RangeError(
            f"raw {given.item(index)}{at_index(index)} does not fit the {fmt.magnitude_bits}-bit "
            f"magnitude of {fmt.name}; use a wider format"
        ),
    )
    copied: Integers = clamp(given, fmt.nan, fmt.infinity)
    return copied


@in_default_float_mode
def to_floats(mantissas: Integers, fmt: Format) -> Array:
    """The nearest float64 of each value."""
    integers = mantissas.array if mantissas.bits <= FLOAT_BITS else mantissas.objects()
    if integers.dtype.kind == "V":
        integers = mantissas.stored_as(np.dtype(np.int64))
    floats = np.asarray(integers.astype(np.float64) * 2.0**-fmt.frac_bits + 0.0)
    if may_be_special(mantissas, fmt):
        for mantissa, value in special_values(fmt).items():
            floats[(mantissas == mantissa).array] = value
    return floats
