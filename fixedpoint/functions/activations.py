"""The activations that are not rational functions, each as an enclosure at a given precision."""

import math
from fractions import Fraction

from fixtensor.fixedpoint.functions import argument_reduction, estimates
from fixtensor.fixedpoint.functions.argument_reduction import HALF, times_constant
from fixtensor.fixedpoint.functions.balls import Ball, Enclosure, Goal, whole_bits
from fixtensor.fixedpoint.functions.monotonicity import RealExtremum, has_extremum, monotonic
from fixtensor.fixedpoint.functions.tabulation import tabulated
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import Rational

_GELU_CUBIC = Fraction("0.044715")
_GELU_DIP = RealExtremum(("-0.76", "-0.75"), ("-0.1701", "-0.1699"))  # of both forms


@tabulated(-13, 13, tail_bits=18)
@estimates.estimated(estimates.sigmoid, -40, 40)
@monotonic
def sigmoid(goal: Goal, x: Exact) -> Enclosure:
    return (
        goal.enclose(argument_reduction.logistic(x, goal.bits))
        .above(0)
        .below(1)
        .exactly(x == 0, HALF)
    )


@monotonic
def softplus(goal: Goal, x: Exact) -> Enclosure:
    return goal.enclose(argument_reduction.softplus(x, goal.bits)).above(x.maximum(0))


def _gated(goal: Goal, value: Exact, gate: Ball) -> Enclosure:
    """value * gate, for a gate strictly between 0 and 1."""
    return goal.enclose(gate * value).between_zero_and(value)


@tabulated(-6, 6, tail_bits=27, is_ramp=True)
@has_extremum(_GELU_DIP)
def gelu(goal: Goal, x: Exact, factor: Rational = 1) -> Enclosure:
    value = x * factor
    bits = goal.bits + whole_bits(value)
    gate = (argument_reduction.erf(times_constant(x, "1/sqrt(2)", bits), bits) + 1) * HALF
    return _gated(goal, value, gate)


@tabulated(-6, 6, tail_bits=27, is_ramp=True)
@has_extremum(_GELU_DIP)
def gelu_tanh(goal: Goal, x: Exact, factor: Rational = 1) -> Enclosure:
    value = x * factor
    bits = goal.bits + whole_bits(value)
    cubic = Ball(x * x * x) * Ball.of(_GELU_CUBIC).trimmed(bits + 3 * whole_bits(x)) + x
    inner = times_constant(cubic.trimmed(bits), "sqrt(8/pi)", bits)
    return _gated(goal, value, argument_reduction.logistic(inner, bits))


def _swish_dip(alpha: Fraction) -> RealExtremum | None:
    def scaled(*ends: str) -> tuple[Fraction, Fraction]:
        return Fraction(ends[0]) / alpha, Fraction(ends[1]) / alpha

    return RealExtremum(scaled("-1.28", "-1.27"), scaled("-0.2785", "-0.2784")) if alpha else None


@tabulated(-8, 8)
@has_extremum(_swish_dip)
def swish(goal: Goal, x: Exact, alpha: Fraction, factor: Rational = 1) -> Enclosure:
    value = x * factor
    gate = argument_reduction.logistic(x * alpha, goal.bits + whole_bits(value))
    return _gated(goal, value, gate).exactly(alpha == 0, value * HALF)


@has_extremum(RealExtremum(("-1.2", "-1.19"), ("-0.3089", "-0.3088")))
def mish(goal: Goal, x: Exact) -> Enclosure:
    bits = goal.bits + whole_bits(x)
    return _gated(goal, x, argument_reduction.tanh(argument_reduction.softplus(x, bits), bits))


@has_extremum(lambda *_: RealExtremum((0, 0), (0, 0)))
def exponential_unit(
    goal: Goal, x: Exact, slope: Fraction | int, scale: Fraction, rate: Fraction | int
) -> Enclosure:
    """slope * x from zero on, and scale * (e^(rate * x) - 1) below: Elu, Selu and Celu."""
    bits, exponent = goal.bits + whole_bits(Exact.of(scale)), x.minimum(0) * rate
    if rate > 0:
        curve = _gated(goal, Exact.of(-scale), 1 - argument_reduction.exp(exponent, bits))
    else:
        ceiling = goal.ceiling + math.ceil(1 / abs(scale)).bit_length() + 2
        curve = goal.enclose((argument_reduction.exp(exponent, bits, ceiling) - 1) * scale)
    return curve.exactly(x >= 0, x * slope)
