"""The one place that rounds."""

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.formulas.division_and_roots import (
    SHORT_NUMERATOR_BITS,
    cheaper_ratio,
    nearest_in_floats,
)
from fixtensor.fixedpoint.formulas.symbol import Symbol, at_least, lift
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import where


@formula
def round_quotient(numerator: Ints, divisor: Ints, rounding: Rounding) -> Ints:
    """Round numerator / divisor to an integer. The divisor is positive."""
    if isinstance(divisor, int) and divisor == 1:
        return numerator
    is_traced = isinstance(numerator, Symbol)
    top, bottom = cheaper_ratio(numerator, divisor) if is_traced else (numerator, divisor)
    quotient = _quotient(top, bottom, rounding)
    if isinstance(quotient, Symbol):
        quotient.rounds = lift(numerator), lift(divisor), rounding
    return quotient


def _quotient(numerator: Ints, divisor: Ints, rounding: Rounding) -> Ints:
    match rounding:
        case "floor":
            return numerator // divisor
        case "trunc":
            return (numerator + where(numerator < 0, divisor - 1, 0)) // divisor
        case "half_up":
            return (numerator + (divisor >> 1)) // divisor
        case "half_away":
            return (numerator + ((divisor - (numerator < 0)) >> 1)) // divisor
        case "half_even":
            return _half_even(numerator, divisor)


def _half_even(numerator: Ints, divisor: Ints) -> Ints:
    if isinstance(divisor, Symbol) and divisor.low == 0:
        divisor = at_least(divisor, 1)  # as in `divmod`, so that all forms agree on any input
    quotient, remainder = divmod(numerator, divisor)
    is_shift = isinstance(divisor, int) and divisor.bit_count() == 1
    if is_shift and isinstance(numerator, Symbol):
        # In SIMD, a second shift costs less than a comparison.
        biased = numerator + (divisor // 2 - 1) + (quotient & 1)
        if biased.width == numerator.width:
            return biased // divisor
    result = quotient + (remainder + (quotient & 1) > divisor - remainder)
    if isinstance(quotient, Symbol) and quotient.op == "floordiv" and lift(divisor).low > 0:
        top, bottom = quotient.args
        if max(top.bits, bottom.bits) <= SHORT_NUMERATOR_BITS:
            result.in_floats = lambda: nearest_in_floats(top, bottom)
    return result
