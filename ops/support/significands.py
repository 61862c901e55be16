"""Rounding as a float type does, in integers: to so many significant bits, with ties to even."""

from fixtensor.fixedpoint import hints
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within, maximum, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.tensor.operands import fixed_format_of, mantissas
from fixtensor.tensor.tensor import AnyTensor


@formula
def _in_last_places(value: Ints, bits: int) -> tuple[Ints, Ints]:
    """The unit in the float's last place, and the nearest multiple's count of it."""
    unit = 1 << maximum(value.bit_length() - bits, 0)
    return unit, round_quotient(value, unit, "half_even")


@formula
def _to_significand(value: Ints, bits: int) -> Ints:
    unit, significand = _in_last_places(value, bits)
    why = f"the unit is the power of two that leaves the value {bits} bits"
    return assume_within(significand, -(1 << bits), 1 << bits, why) * unit


def as_float(value: Exact, bits: int) -> Exact:
    """The value's denominator is a power of two."""
    return Exact(_to_significand(value.numerator, bits), value.denominator)


@formula
def _unless_special(value: Ints, bits: int, fmt: Format) -> Ints:
    rounded = _to_significand(value, bits)
    low, high = min(lift(value).low, -fmt.largest), max(lift(value).high, fmt.largest)
    kept = where(abs(rounded) > fmt.largest, value, rounded)
    return assume_within(kept, low, high, "a result beyond the format is the value itself")


def tensor_as_float(x: AnyTensor, bits: int) -> AnyTensor:
    """Infinity and NaN stay as they are, and so does a value that would round out of the format."""
    if hints.are_wanted():
        hints.record_division(mantissas(x), *_in_last_places(mantissas(x), bits))
    return x._with(_unless_special(mantissas(x), bits, fixed_format_of(x)))
