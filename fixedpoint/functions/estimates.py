"""Functions in floats, for a kernel's filter.

Errors are counted in roundoffs of 2^-53. An argument has met at most four, relative to its size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.formulas.floats import Estimate, Float
from fixtensor.fixedpoint.formulas.symbol import Symbol, lift
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.rationals import Exact

Function = TypeVar("Function", bound=Callable[..., Any])
Estimator: TypeAlias = Callable[[Float, int], Estimate]  # of an argument, times 2^frac_bits

_estimators: dict[Callable[..., Any], tuple[Estimator, tuple[int, int], int, bool]] = {}

_LOG_2_HIGH = float.fromhex("0x1.62e42fee00000p-1")  # so short that its multiples are exact
_LOG_2_LOW, _OVER_LOG_2 = (
    float.fromhex("0x1.a39ef35793c76p-33"),
    float.fromhex("0x1.71547652b82fep0"),
)
_TAYLOR = [1 / math.factorial(n) for n in range(13)]

# Interpolates a Phi(-a) at Chebyshev's points on [0, 6], in powers of a / 3 - 1.
_GELU_DIP = (
    0.00404969400368, -0.03583694152256, 0.13960325123903, -0.29914979375382,
    0.32906349376198, 0.00000124427618, -0.56536975190004, 0.79614225354271,
    -0.30311322658983, -0.48439227482406, 0.72387492193976, -0.21163423636125,
    -0.38369022091081, 0.41676830533683, -0.01502652111028, -0.24297728351057,
    0.12920083269256, 0.06511026608967, -0.07915988840399, -0.00009288106107,
    0.02362503031222, -0.00497097658588, -0.00305761216130, 0.00103232139803,
)  # fmt: skip


def estimated(
    estimator: Estimator,
    low: int,
    high: int,
    *,
    most_frac_bits: int = 40,
    needs_table: bool = False,
) -> Callable[[Function], Function]:
    """Give a function an estimator for [low, high]. A `low` of 0 is the end of its domain.

    Beyond that span its results must round as those at the ends do, or be too long for a float,
    unless it `needs_table` to tell them.
    """

    def mark(function: Function) -> Function:
        _estimators[function] = estimator, (low, high), most_frac_bits, needs_table
        return function

    return mark


@dataclass(frozen=True)
class Estimation:
    """Of one function in one format."""

    estimator: Estimator
    span: tuple[int, int]
    denominator: int
    frac_bits: int
    needs_table: bool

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
    estimator, span, most_frac_bits, needs_table = _estimators[function]
    pays = frac_bits <= most_frac_bits and is_to_nearest(rounding)
    return Estimation(estimator, span, x.denominator, frac_bits, needs_table) if pays else None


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


def gelu(x: Float, frac_bits: int) -> Estimate:
    """For |x| <= 6. The polynomial is within 2^-32.5."""
    dip = _polynomial(_GELU_DIP, abs(x) * (1 / 3) - 1.0)
    value = ((x + abs(x)) * 0.5 - dip) * 2.0**frac_bits
    return Estimate(value, Float.power_of_two(lift(frac_bits - 32)))


def _polynomial(coefficients: Sequence[Float | float], x: Float) -> Float:
    """By Estrin's scheme, whose chains are short. The constant comes first."""
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    halved = [x * high + low for low, high in pairs]
    if len(coefficients) == 2:
        return halved[0]
    return _polynomial([*halved, *coefficients[2 * len(halved) :]], x * x)
