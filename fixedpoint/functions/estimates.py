"""Functions in floats, for a kernel's filter.

Errors are counted in roundoffs of 2^-53. An argument has met at most four, relative to its size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias, TypeVar

from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.formulas.floats import Estimate, Float
from fixtensor.fixedpoint.formulas.symbol import Symbol, lift
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.rationals import Exact

Function = TypeVar("Function", bound=Callable[..., Any])
Estimator: TypeAlias = Callable[[Float, int], Estimate]  # of an argument, times 2^frac_bits

_estimators: dict[Callable[..., Any], tuple[Estimator, tuple[int, int]]] = {}
_MOST_FRAC_BITS = 40  # with more, too many results would be in doubt

_LOG_2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # so short that its multiples are exact
_LOG_2_LOW, _OVER_LOG_2 = (
    float.fromhex("0x1.a39ef35793c76p-33"),
    float.fromhex("0x1.71547652b82fep0"),
)
_TAYLOR = [1 / math.factorial(n) for n in range(13)]


def estimated(estimator: Estimator, low: int, high: int) -> Callable[[Function], Function]:
    """Give a function an estimator for [low, high]. A `low` of 0 is the end of its domain.

    Beyond that span its results must round as those at the ends do, or be too long for a float.
    """

    def mark(function: Function) -> Function:
        _estimators[function] = estimator, (low, high)
        return function

    return mark


@dataclass(frozen=True)
class Estimation:
    """Of one function in one format."""

    estimator: Estimator
    span: tuple[int, int]
    denominator: int
    frac_bits: int

    def note(self, result: Ints, numerator: Ints) -> None:
        """Tell a kernel how to estimate a result, for the argument with this numerator."""
        if isinstance(result, Symbol):
            low, high = (end * self.denominator for end in self.span)
            x = Float.of(clamp(numerator, low, high)) * (1 / self.denominator)
            result.estimate = lambda: self.estimator(x, self.frac_bits)


def estimation_of(
    function: Callable[..., Any], x: Exact, frac_bits: int, rounding: Rounding
) -> Estimation | None:
    if function not in _estimators or not isinstance(x.divisor, int) or x.divisor != 1:
        return None
    pays = frac_bits <= _MOST_FRAC_BITS and is_to_nearest(rounding)
    return Estimation(*_estimators[function], x.denominator, frac_bits) if pays else None


def _exp(x: Float, frac_bits: int) -> Float:
    """For |x| <= 80. It is within 16 + 4 |x| roundoffs of its size.

    The reduced argument is below 0.35. Its own error costs under 1, the terms that are left out
    under 3, and the polynomial's steps under 11.
    """
    k = (x * _OVER_LOG_2).nearest()
    r = x - Float.of(k) * _LOG_2_HIGH - Float.of(k) * _LOG_2_LOW
    return _polynomial(_TAYLOR, r) * Float.power_of_two(k + frac_bits)


def exp(x: Float, frac_bits: int) -> Estimate:
    return Estimate(value := _exp(x, frac_bits), value * (abs(x) * 2.0**-51 + 2.0**-49))


def exp_of_negative(x: Float, frac_bits: int) -> Estimate:
    """For x >= 0, where (16 + 4 x) exp(-x) is at most 16."""
    return Estimate(_exp(x * -1.0, frac_bits), Float.power_of_two(lift(frac_bits - 49)))


def sigmoid(x: Float, frac_bits: int) -> Estimate:
    """Of the exponential's relative error, at most a quarter is left, and that only near 0."""
    value = (_exp(x * -1.0, 0) + 1.0).reciprocal() * 2.0**frac_bits
    return Estimate(value, Float.power_of_two(lift(frac_bits - 50)))


def tanh(x: Float, frac_bits: int) -> Estimate:
    value, error = sigmoid(x * 2.0, frac_bits + 1)
    return Estimate(value - 2.0**frac_bits, error * 2.0)


def _polynomial(coefficients: Sequence[float], x: Float) -> Float:
    """The constant comes first. Even and odd powers make two chains, each half as long as one."""

    def by_horner(terms: Sequence[float]) -> Float:
        last, second, *others = reversed(terms)
        return reduce(lambda total, term: total * square + term, others, square * last + second)

    square = x * x
    return by_horner(coefficients[1::2]) * x + by_horner(coefficients[::2])
