"""The one place that rounds."""

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.formulas.division_and_roots import narrower_ratio
from fixtensor.fixedpoint.formulas.symbol import Symbol, lift
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import where


@formula
def round_quotient(numerator: Ints, divisor: Ints, rounding: Rounding) -> Ints:
    """Round numerator / divisor to an integer. The divisor is positive."""
    if isinstance(divisor, int) and divisor == 1:
        return numerator
    may_narrow = isinstance(numerator, Symbol) and isinstance(divisor, int)
    top, bottom = narrower_ratio(numerator, divisor) if may_narrow else (numerator, divisor)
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
            quotient, remainder = divmod(numerator, divisor)
            is_shift = isinstance(divisor, int) and divisor.bit_count() == 1
            if is_shift and isinstance(numerator, Symbol):
                # In SIMD, a second shift costs less than a comparison.
                biased = numerator + (divisor // 2 - 1) + (quotient & 1)
                if biased.width == numerator.width:
                    return biased // divisor
            return quotient + (remainder + (quotient & 1) > divisor - remainder)
