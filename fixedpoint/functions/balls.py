"""Real numbers that are known only to within a proven error, inside formulas.

Every radius is worked out while a formula is traced, from the intervals of its symbols, so the
proof costs nothing at run time. Too low a precision leaves a result open; it cannot make it wrong.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from fixtensor.fixedpoint.formulas.symbol import lift
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, where
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import Rational, choose

Real: TypeAlias = "Ball | Rational"


def unit(bits: int) -> Fraction:
    return Fraction(1, 1 << bits)


def largest(x: Exact) -> Fraction:
    """A bound on |x|, known without a look at the data."""
    numerator = lift(x.numerator)
    return Fraction(max(-numerator.low, numerator.high), x.denominator)


def whole_bits(x: Exact) -> int:
    """An n with |x| <= 2^n."""
    return max(math.ceil(largest(x)) - 1, 0).bit_length()


@dataclass(frozen=True, eq=False)
class Ball:
    """A real number that is at most `radius` from `center`."""

    center: Exact
    radius: Fraction = Fraction(0)

    @classmethod
    def of(cls, value: Real) -> Ball:
        return value if isinstance(value, Ball) else cls(Exact.of(value))

    def widened(self, error: Fraction) -> Ball:
        return Ball(self.center, self.radius + error)

    def trimmed(self, bits: int) -> Ball:
        """The same number, with a center that is a multiple of 2^-bits."""
        if isinstance(self.center.divisor, int) and (1 << bits) % self.center.denominator == 0:
            return self
        return Ball(self.center.quantized(bits, "floor"), self.radius + unit(bits))

    def __add__(self, other: Real) -> Ball:
        other = Ball.of(other)
        return Ball(self.center + other.center, self.radius + other.radius)

    def __neg__(self) -> Ball:
        return Ball(-self.center, self.radius)

    def __abs__(self) -> Ball:
        return Ball(abs(self.center), self.radius)

    def __sub__(self, other: Real) -> Ball:
        return self + -Ball.of(other)

    def __rsub__(self, other: Rational) -> Ball:
        return Ball.of(other) - self

    def __mul__(self, other: Real) -> Ball:
        other = Ball.of(other)
        radius = self.radius * (largest(other.center) + other.radius)
        return Ball(self.center * other.center, radius + other.radius * largest(self.center))

    def negated_where(self, condition: Ints) -> Ball:
        return either(condition, -self, self)


def either(condition: Ints, if_true: Real, if_false: Real) -> Ball:
    a, b = Ball.of(if_true), Ball.of(if_false)
    return Ball(choose(condition, a.center, b.center), max(a.radius, b.radius))


@dataclass(frozen=True, eq=False)
class Enclosure:
    """A number that rounds, to fewer than `bits` bits, as one in [low, high] / 2^(bits + 1) does.

    An even end is a multiple of 2^-bits. An odd end stands for all numbers strictly between its two
    neighbours, which round alike. So "just below 1" can be said, which no ball can: that settles
    asymptotes, as `exactly` settles the rare rational results.
    """

    low: Ints
    high: Ints
    bits: int

    @classmethod
    def around(cls, ball: Ball, bits: int) -> Enclosure:
        middle = 2 * ball.center.mantissas(bits, "floor")
        reach = 2 * math.ceil(ball.radius * (1 << bits)) + 1
        return cls(middle - reach, middle + reach, bits)

    def above(self, limit: Rational) -> Enclosure:
        """Add the knowledge that the number is strictly larger than `limit`."""
        return Enclosure(maximum(self.low, 2 * self._floor(limit) + 1), self.high, self.bits)

    def below(self, limit: Rational) -> Enclosure:
        return Enclosure(self.low, minimum(self.high, -2 * self._floor(-limit) - 1), self.bits)

    def between_zero_and(self, limit: Exact) -> Enclosure:
        """The number is a fraction of `limit`, strictly between none and all of it."""
        return self.above(limit.minimum(0)).below(limit.maximum(0)).exactly(limit == 0, 0)

    def exactly(self, condition: Ints, value: Rational) -> Enclosure:
        """Where the condition holds the number is `value`, whatever was said before."""
        end = self._floor(value) - self._floor(-value)
        return Enclosure(
            where(condition, end, self.low), where(condition, end, self.high), self.bits
        )

    def negated_where(self, condition: Ints) -> Enclosure:
        low, high = where(condition, -self.high, self.low), where(condition, -self.low, self.high)
        return Enclosure(low, high, self.bits)

    def _floor(self, value: Rational) -> Ints:
        return Exact.of(value).mantissas(self.bits, "floor")


@dataclass(frozen=True)
class Goal:
    """What one attempt asks of a function."""

    bits: int
    """The error should be a few units of 2^-bits."""

    ceiling: int
    """Of a magnitude from 2^ceiling on, it is enough to know that it is so large."""

    def enclose(self, ball: Ball) -> Enclosure:
        return Enclosure.around(ball, self.bits)
