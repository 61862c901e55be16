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
from fixtensor.fixedpoint.functions.correct_rounding import (
    Function,
    RationalCase,
    correctly_rounded,
    rounded_function,
)
from fixtensor.fixedpoint.functions.monotonicity import monotonic, monotonic_in_each
from fixtensor.fixedpoint.functions.series import MOST_BITS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.mantissas.fitting import fitted, rounded
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs, recorder_among
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import approximately

_MOST_FACTORS = 8  # beyond this, exp and log cost less than the exact product


def power(base: Exact, exponent: Exact, fmt: Format, arithmetic: Arithmetic) -> Integers:
    """0^0 is 1. A negative base needs a whole exponent."""
    is_for_proofs = is_recorded_for_proofs(base, exponent)
    only = None if is_for_proofs and recorder_among((exponent,)) else _only_value(exponent, base)
    if only and only.denominator <= 2 and abs(only.numerator) <= _MOST_FACTORS:
        return rounded(_algebraic_power, (base, only, fmt.frac_bits), fmt, arithmetic)
    if is_for_proofs:
        return fitted(_in_monotonic_parts(base, exponent, fmt, arithmetic), fmt, arithmetic)
    return rounded_function(any_power, (base, exponent), fmt, arithmetic, rational_power)


def _only_value(x: Exact, other: Exact) -> Fraction | None:
    """The value of an operand that has one, and that adds no axis to the result."""
    is_single = math.prod(x.shape) == 1 and len(x.shape) <= len(other.shape)
    return x.item((0,) * len(x.shape)) if is_single else None


def _in_monotonic_parts(x: Exact, y: Exact, fmt: Format, arithmetic: Arithmetic) -> Integers:
    """The same results, from functions whose ends bound them."""

    def of(function: Function, case: RationalCase, *operands: Exact | Fraction) -> Integers:
        return correctly_rounded(
            function, operands, fmt.frac_bits, arithmetic.rounding, fmt.whole_bits, case
        )

    _check_domain(x, y)
    unit = Fraction(1, x.denominator)
    if not recorder_among((y,)) and (exponent := _only_value(y, x)):
        if exponent % 2 != 1:
            size = abs(x) if exponent.denominator == 1 else x
            return of(power_by, rational_power, size.maximum(unit * (exponent < 0)), exponent)
        if exponent > 0:
            return of(power_by, rational_power, x, exponent)
        sides = x.minimum(-unit), x.maximum(unit)
        results: Integers = where(
            x < 0, *(of(power_by, rational_power, z, exponent) for z in sides)
        )
        return results
    if not recorder_among((x,)) and (base := _only_value(x, y)) and base > 0:
        return of(power_of, _rational_power_of, y, base)
    is_negative = Exact((x < 0) & (y % 2 == 1))
    operands = (z + Exact(Integers.of(0)) for z in (abs(x).maximum(unit), y, is_negative))
    powers = of(signed_power, _rational_signed_power, *operands)
    with_zeros: Integers = where(x == 0, (y == 0) * fmt.one, powers)
    return with_zeros


@monotonic
def power_by(goal: Goal, x: Exact, exponent: Fraction) -> Enclosure:
    return any_power(goal, x, Exact.of(exponent))


@monotonic
def power_of(goal: Goal, y: Exact, base: Fraction) -> Enclosure:
    return any_power(goal, y * 0 + base, y)


@monotonic_in_each
def signed_power(goal: Goal, size: Exact, y: Exact, is_negative: Exact) -> Enclosure:
    return any_power(goal, size, y).negated_where(is_negative.numerator)


def _rational_power_of(y: Fraction, base: Fraction) -> Fraction | None:
    return rational_power(base, y)


def _rational_signed_power(size: Fraction, y: Fraction, is_negative: Fraction) -> Fraction | None:
    result = rational_power(size, y)
    return result and result * (1 - 2 * is_negative)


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
