"""x^y, rounded once."""

import math
from fractions import Fraction
from functools import lru_cache, reduce
from operator import mul

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import DivisionByZeroError, DomainError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.functions import argument_reduction
from fixtensor.fixedpoint.functions.balls import Enclosure, Goal, whole_bits
from fixtensor.fixedpoint.functions.correct_rounding import rounded_function
from fixtensor.fixedpoint.functions.series import MOST_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.mantissas.fitting import rounded
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import approximately

_MOST_FACTORS = 8  # beyond this, exp and log cost less than the exact product


def power(base: Exact, exponent: Exact, fmt: Format, arithmetic: Arithmetic) -> Integers:
    """0^0 is 1. A negative base needs a whole exponent."""
    if math.prod(exponent.shape) == 1 and len(exponent.shape) <= len(base.shape):
        only = exponent.item((0,) * len(exponent.shape))
        if only and only.denominator <= 2 and abs(only.numerator) <= _MOST_FACTORS:
            return rounded(_algebraic_power, (base, only, fmt.frac_bits), fmt, arithmetic)
    return rounded_function(any_power, (base, exponent), fmt, arithmetic, rational_power)


def _check_domain(x: Exact, y: Exact) -> None:
    forbid(
        (x == 0) & (y < 0),
        lambda index: DivisionByZeroError(f"zero has no negative power{at_index(index)}"),
    )
    forbid(
        (x < 0) & (y % 1 != 0),
        lambda index: DomainError(
            f"pow is not defined for {approximately(x.item(index))} to the power "
            f"{approximately(y.item(index))}{at_index(index)}; a negative base needs a whole "
            "exponent"
        ),
    )


def _algebraic_power(x: Exact, exponent: Fraction, frac_bits: int) -> Exact:
    """For a small whole exponent, or half of one."""
    if exponent < 0 or exponent.denominator == 2:
        _check_domain(x, Exact.of(exponent))
    product: Exact = reduce(mul, [x] * abs(exponent.numerator))
    value = product if exponent > 0 else 1 / product
    return value.sqrt(frac_bits) if exponent.denominator == 2 else value


def any_power(goal: Goal, x: Exact, y: Exact) -> Enclosure:
    _check_domain(x, y)
    ceiling = goal.ceiling + 1
    logarithm = argument_reduction.log(abs(x), goal.bits + ceiling + whole_bits(y) + 2)
    magnitude = goal.enclose(argument_reduction.exp(logarithm * y, goal.bits, ceiling)).above(0)
    is_one = (abs(x) == 1) | (y == 0)
    magnitude = magnitude.exactly(is_one | (x == 0), Exact(where(is_one, 1, 0)))
    return magnitude.negated_where((x < 0) & (y % 2 == 1))


@lru_cache(maxsize=4096)
def rational_power(x: Fraction, y: Fraction) -> Fraction | None:
    """x^y, unless it is irrational, or too long a fraction to be a boundary at any precision."""
    top, bottom = (_whole_root(abs(part), y.denominator) for part in x.as_integer_ratio())
    if top is None or bottom is None:
        return None
    if (max(top, bottom).bit_length() - 1) * abs(y.numerator) > MOST_BITS:
        return None
    return Fraction(top if x > 0 else -top, bottom) ** y.numerator


def _whole_root(n: int, degree: int) -> int | None:
    if n == 1 or degree == 1:
        return n
    if degree >= n.bit_length():
        return None
    root = 0
    for bit in reversed(range(n.bit_length() // degree + 1)):
        if (root | 1 << bit) ** degree <= n:
            root |= 1 << bit
    return root if root**degree == n else None
