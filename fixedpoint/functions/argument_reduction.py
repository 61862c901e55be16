"""Argument reduction: from any real argument to one of the tables in `series`.

Each function returns a ball that holds the true value, and is a few units of 2^-bits wide.
"""

import math
from fractions import Fraction

from fixtensor.fixedpoint.formulas.symbol import lift, normalized
from fixtensor.fixedpoint.functions import series
from fixtensor.fixedpoint.functions.balls import Ball, Real, either, largest, unit, whole_bits
from fixtensor.fixedpoint.functions.series import constant
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum
from fixtensor.fixedpoint.rationals import Exact

HALF = Fraction(1, 2)

# The logistic table grows with the cube of its precision; beyond a word, a division is cheaper.
_LOGISTIC_TABLE_BITS = 60


def times_constant(x: Real, name: str, bits: int) -> Ball:
    x = Ball.of(x)
    return (x * constant(name, bits + whole_bits(x.center))).trimmed(bits)


def _clamped(x: Ball, low: int, high: int, bits: int) -> Ball:
    x = x.trimmed(bits)
    one = x.center.denominator
    return Ball(Exact(clamp(x.center.numerator, low * one, high * one), one), x.radius)


def exp2(y: Ball, bits: int, ceiling: int) -> Ball:
    """2^y, or about 2^ceiling if that is less. The radius of y must be at most 1/2."""
    assert y.radius <= HALF
    top = clamp(lift(y.center.numerator).high // y.center.denominator, 0, ceiling)
    inner = bits + top
    y = _clamped(y, -bits - 1, min(top + 1, ceiling), inner)
    scaled = y.center.mantissas(inner, "floor")
    whole, fraction = scaled >> inner, Exact(scaled & ((1 << inner) - 1), 1 << inner)
    significand = series.EXP2(Ball(fraction), inner)
    power = Exact(significand.center.numerator >> (top - whole), 1 << bits)
    # The slope stays below 2^(top + 1). The shift and the lower clamp each lose under a unit.
    return Ball(power, (significand.radius + 2 * y.radius) * (1 << top) + 2 * unit(bits))


def exp(x: Real, bits: int, ceiling: int = 0) -> Ball:
    """e^x, or about 2^ceiling if that is less; so the default suits x <= 0."""
    x = Ball.of(x)
    inner = bits + min(ceiling, math.ceil(largest(x.center) * Fraction(3, 2))) + 1
    # Both clamps move only arguments that exp2 will clamp in its turn.
    x = _clamped(x, -bits - 1, ceiling, inner)
    return exp2(times_constant(x, "1/log(2)", inner), bits, ceiling)


def _log_of_integer(n: Ints, point: int, bits: int) -> Ball:
    """log(n / 2^point), for n >= 1."""
    n = maximum(lift(n), 1)
    length, top = n.bit_length(), n.bits - 1
    fraction = normalized(n) - (1 << top)
    octaves = times_constant(Exact(length - (1 + point)), "log(2)", bits)
    return series.LOG1P(Ball(Exact(fraction, 1 << top)), bits) + octaves


def log(x: Exact, bits: int) -> Ball:
    """The logarithm of a positive rational, however small."""
    point = (x.denominator & -x.denominator).bit_length() - 1
    result = _log_of_integer(x.numerator, point, bits)
    rest = x.divisor * (x.denominator >> point)
    if isinstance(rest, int) and rest == 1:
        return result
    return result - _log_of_integer(rest, 0, bits)


def log_from_one(x: Ball, bits: int) -> Ball:
    """The logarithm of a number of at least 1, where its slope is at most 1."""
    x = x.trimmed(bits)
    return log(x.center.maximum(1), bits).widened(x.radius)


def sqrt(x: Exact, bits: int) -> Ball:
    return Ball(x.maximum(0).sqrt(bits), unit(bits))


def sine_of_turns(turns: Ball, bits: int) -> Ball:
    turns = turns.trimmed(bits + 3)
    return series.SINE_OF_TURNS(Ball(turns.center % 1, turns.radius), bits)


def sine(x: Exact, bits: int, quarter_turns: int = 0) -> Ball:
    turns = times_constant(x, "1/(2 pi)", bits + 3) + Fraction(quarter_turns, 4)
    return sine_of_turns(turns, bits)


def angle(y: Exact, x: Exact, bits: int) -> Ball:
    """The angle of the point (x, y), in (-pi, pi]; that of the origin is 0."""
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    short, long = rise.minimum(run), rise.maximum(run)
    slope = Exact(short.numerator, 1, maximum(long.numerator, 1))  # they share a denominator
    pi = constant("pi", bits)
    result = series.ATAN(Ball(slope), bits)
    result = either(is_steep, pi * HALF - result, result)
    return either(x < 0, pi - result, result).negated_where(y < 0)


def erf(x: Ball, bits: int) -> Ball:
    return series.ERF(abs(x), bits).negated_where(x.center < 0)


def logistic(x: Real, bits: int) -> Ball:
    """1 / (1 + e^-x)."""
    x = Ball.of(x)
    if bits <= _LOGISTIC_TABLE_BITS:
        tail = series.LOGISTIC_TAIL(abs(x), bits)
    else:
        small = exp(-abs(x), bits)
        e = small.center.maximum(0)
        # e / (1 + e) has a slope of at most 1.
        tail = Ball(Exact(e.numerator, 1, e.numerator + e.denominator), small.radius).trimmed(bits)
        tail = _clamped(tail, 0, 1, bits)
    return either(x.center < 0, tail, 1 - tail)


def tanh(x: Real, bits: int) -> Ball:
    return logistic(Ball.of(x) * 2, bits) * 2 - 1


def softplus(x: Exact, bits: int) -> Ball:
    return log_from_one(exp(-abs(x), bits) + 1, bits) + x.maximum(0)
