"""The elementary functions, each as an enclosure at a given precision.

A rational result could lie on a rounding boundary, and an asymptote beside one, where no precision
would settle it. So each function states those cases; all its other values are irrational.
"""

from fractions import Fraction

from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.functions import argument_reduction, estimates
from fixtensor.fixedpoint.functions.argument_reduction import HALF, times_constant
from fixtensor.fixedpoint.functions.balls import Ball, Enclosure, Goal, largest, whole_bits
from fixtensor.fixedpoint.functions.domains import Domain, defined_on
from fixtensor.fixedpoint.functions.monotonicity import (
    RealExtremum,
    has_extremum,
    monotonic,
    rises_between_poles,
)
from fixtensor.fixedpoint.functions.series import constant
from fixtensor.fixedpoint.functions.tabulation import tabulated
from fixtensor.fixedpoint.integers.intrinsics import clamp, lookup, maximum, where
from fixtensor.fixedpoint.rationals import Exact

_POSITIVE = Domain(0, is_open=True)


def _through_zero(goal: Goal, x: Exact, value: Ball) -> Enclosure:
    return goal.enclose(value).exactly(x == 0, 0)


@tabulated(-8, 8)
@estimates.estimated(estimates.exp, -40, 40)
@monotonic
def exp(goal: Goal, x: Exact) -> Enclosure:
    return (
        goal.enclose(argument_reduction.exp(x, goal.bits, goal.ceiling + 1))
        .above(0)
        .exactly(x == 0, 1)
    )


@monotonic
def exp2(goal: Goal, x: Exact) -> Enclosure:
    value = goal.enclose(argument_reduction.exp2(Ball(x), goal.bits, goal.ceiling + 1)).above(0)
    shift = clamp(x.mantissas(0, "floor"), -goal.bits, goal.ceiling) + goal.bits
    return value.exactly(x % 1 == 0, Exact(1 << shift, 1 << goal.bits))


@monotonic
def expm1(goal: Goal, x: Exact) -> Enclosure:
    value = argument_reduction.exp(x, goal.bits, goal.ceiling + 2) - 1
    return _through_zero(goal, x, value).above(-1)


@monotonic
@defined_on(_POSITIVE)
def log(goal: Goal, x: Exact) -> Enclosure:
    return goal.enclose(argument_reduction.log(x, goal.bits)).exactly(x == 1, 0)


@monotonic
@defined_on(Domain(-1, is_open=True))
def log1p(goal: Goal, x: Exact) -> Enclosure:
    return _through_zero(goal, x, argument_reduction.log(x + 1, goal.bits))


def _log_to_base(goal: Goal, x: Exact, base: int) -> Enclosure:
    value = times_constant(argument_reduction.log(x, goal.bits), f"1/log({base})", goal.bits)
    # Only powers of the base have rational logarithms. Those that need a divisor are left out: it
    # comes only with rounding to nearest, for which a whole result is no boundary.
    exponents = range(-x.denominator.bit_length(), whole_bits(x) + 1)
    scaled = {n: Fraction(base) ** n * x.denominator for n in exponents}
    limit = (largest(x) + 1) * x.denominator
    powers = {n: int(power) for n, power in scaled.items() if power % 1 == 0 and power <= limit}
    whole = value.center.mantissas(0, "half_up")
    power = Exact(lookup(LookupTable(list(powers.values())), whole - min(powers)), x.denominator)
    return goal.enclose(value).exactly(x == power, Exact(whole))


@monotonic
@defined_on(_POSITIVE)
def log2(goal: Goal, x: Exact) -> Enclosure:
    return _log_to_base(goal, x, 2)


@monotonic
@defined_on(_POSITIVE)
def log10(goal: Goal, x: Exact) -> Enclosure:
    return _log_to_base(goal, x, 10)


@has_extremum(RealExtremum(None, (-1, 1)))
def sin(goal: Goal, x: Exact) -> Enclosure:
    return _through_zero(goal, x, argument_reduction.sine(x, goal.bits))


@has_extremum(RealExtremum(None, (-1, 1)))
def cos(goal: Goal, x: Exact) -> Enclosure:
    return goal.enclose(argument_reduction.sine(x, goal.bits, 1)).below(1).exactly(x == 0, 1)


@rises_between_poles(3)
def tan(goal: Goal, x: Exact) -> Enclosure:
    """Near a pole the error grows without limit, so here the ends are divided one by one."""
    bits = goal.bits + 4
    sine, cosine = argument_reduction.sine(x, bits), argument_reduction.sine(x, bits, 1)
    is_negative = (sine.center < 0) ^ (cosine.center < 0)
    top, bottom = Enclosure.around(abs(sine), bits), Enclosure.around(abs(cosine), bits)
    least, most = maximum(bottom.low - 1, 1), bottom.high + 1
    high = ((top.high + 1) << goal.bits) // least
    low = ((top.low - 1) << goal.bits) // where(top.low < 0, least, most)
    # A cosine that may be zero has no known sign, which must leave the result open.
    enclosure = Enclosure(where(bottom.low <= 1, -2 * high, 2 * low), 2 * high + 1, goal.bits)
    return enclosure.negated_where(is_negative).exactly(x == 0, 0)


def _arcsine(x: Exact, bits: int) -> Ball:
    run = argument_reduction.sqrt(1 - x * x, bits)
    # The point lies near the unit circle, so moving it turns it by less than twice as much.
    return argument_reduction.angle(x, run.center, bits).widened(2 * run.radius)


@tabulated(-1, 1, is_domain=True)
@monotonic
@defined_on(Domain(-1, 1))
def asin(goal: Goal, x: Exact) -> Enclosure:
    return _through_zero(goal, x, _arcsine(x, goal.bits))


@tabulated(-1, 1, is_domain=True)
@monotonic
@defined_on(Domain(-1, 1))
def acos(goal: Goal, x: Exact) -> Enclosure:
    value = constant("pi", goal.bits) * HALF - _arcsine(x, goal.bits)
    return goal.enclose(value).exactly(x == 1, 0)


@monotonic
def atan(goal: Goal, x: Exact) -> Enclosure:
    return atan2(goal, x, Exact(1))


def atan2(goal: Goal, y: Exact, x: Exact) -> Enclosure:
    return goal.enclose(argument_reduction.angle(y, x, goal.bits)).exactly((y == 0) & (x >= 0), 0)


def _half_exponentials(goal: Goal, x: Exact) -> tuple[Ball, Ball]:
    large = argument_reduction.exp(abs(x), goal.bits, goal.ceiling + 2)
    return large * HALF, argument_reduction.exp(-abs(x), goal.bits) * HALF


@monotonic
def sinh(goal: Goal, x: Exact) -> Enclosure:
    large, small = _half_exponentials(goal, x)
    return _through_zero(goal, x, (large - small).negated_where(x < 0))


@has_extremum(RealExtremum((0, 0), (1, 1)))
def cosh(goal: Goal, x: Exact) -> Enclosure:
    large, small = _half_exponentials(goal, x)
    return goal.enclose(large + small).above(1).exactly(x == 0, 1)


@tabulated(-8, 8, tail_bits=22)
@estimates.estimated(estimates.tanh, -20, 20)
@monotonic
def tanh(goal: Goal, x: Exact) -> Enclosure:
    return _through_zero(goal, x, argument_reduction.tanh(x, goal.bits)).above(-1).below(1)


@monotonic
def asinh(goal: Goal, x: Exact) -> Enclosure:
    value = argument_reduction.log_from_one(
        argument_reduction.sqrt(x * x + 1, goal.bits) + abs(x), goal.bits
    )
    return _through_zero(goal, x, value.negated_where(x < 0))


@monotonic
@defined_on(Domain(1))
def acosh(goal: Goal, x: Exact) -> Enclosure:
    value = argument_reduction.log_from_one(
        argument_reduction.sqrt(x * x - 1, goal.bits) + x, goal.bits
    )
    return goal.enclose(value).exactly(x == 1, 0)


@monotonic
@defined_on(Domain(-1, 1, is_open=True))
def atanh(goal: Goal, x: Exact) -> Enclosure:
    value = (
        argument_reduction.log(1 + x, goal.bits) - argument_reduction.log(1 - x, goal.bits)
    ) * HALF
    return _through_zero(goal, x, value)


@tabulated(-4, 4, tail_bits=25)
@monotonic
def erf(goal: Goal, x: Exact) -> Enclosure:
    return _through_zero(goal, x, argument_reduction.erf(Ball(x), goal.bits)).above(-1).below(1)
