"""The recipes of the normalisations.

Sums and variances are exact. Each recipe rounds a factor, to so many bits that no values of the
format can magnify its error to half a unit, and leaves one multiplication for each element.
"""

import math
from typing import NamedTuple

from fixtensor.fixedpoint.errors import DomainError, at_index
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.intrinsics import assume_within
from fixtensor.fixedpoint.memo import once_per_constant
from fixtensor.fixedpoint.program.recording import named
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import count_of
from fixtensor.fixedpoint.rationals.roots import over_root
from fixtensor.fixedpoint.shapes import Shape


class Moments(NamedTuple):
    """How many values there are along some axes, their sum, and the sum of their squares."""

    terms: int
    sums: Exact
    squares: Exact


def moments(x: Exact, axes: Shape, *, is_centred: bool = True) -> Moments:
    """Unless `is_centred`, the mean counts as zero, and the variance is the mean square."""
    terms = max(math.prod(x.shape[axis] for axis in axes), 1)
    sums = x.sum(axes, keepdims=True) if is_centred else Exact(0)
    return Moments(terms, sums, _squared(x).sum(axes, keepdims=True))


@formula
def _squared(x: Exact) -> Exact:
    return x * x


def variance(terms: int, sums: Exact, squares: Exact) -> Exact:
    return _variance(count_of(terms), sums, squares)


@formula
def _variance(terms: Exact | int, sums: Exact, squares: Exact) -> Exact:
    why = "n sum(x^2) is at least sum(x)^2, by the Cauchy-Schwarz inequality"
    spread: Exact = (squares * terms - sums * sums).at_least_zero(why)
    return spread / (terms * terms)


@formula
def over_deviation(value: Exact, variance: Exact, epsilon: Exact, frac_bits: int) -> Exact:
    """A stand-in for value / sqrt(variance + epsilon)."""
    square = variance + epsilon
    forbid(
        square <= 0,
        lambda index: DomainError(
            f"variance + epsilon is not positive{at_index(index)}; use a larger epsilon"
        ),
    )
    return over_root(value, square, frac_bits)


def standardizing_factor(
    terms: int, sums: Exact, squares: Exact, epsilon: Exact, fmt: Format
) -> Exact:
    """1 / (n sqrt(variance + epsilon)), for `standardized`."""
    # It multiplies (n x - sum) * scale, which is below n * 2^(2 (w - f) + 1).
    bits = 2 * fmt.magnitude_bits - fmt.frac_bits + terms.bit_length() + 2
    return _factor(count_of(terms), sums, squares, epsilon, bits)


@formula
def _factor(terms: Exact | int, sums: Exact, squares: Exact, epsilon: Exact, bits: int) -> Exact:
    spread = _variance(terms, sums, squares)
    return named("factor", over_deviation(Exact(1) / terms, spread, epsilon, bits).quantized(bits))


def standardized(
    x: Exact,
    terms: Exact | int,
    sums: Exact,
    factor: Exact,
    scale: Exact,
    bias: Exact,
    is_bounded: bool,
) -> Exact:
    """`is_bounded` states that no value lies more than sqrt(n) deviations from its mean, which
    holds unless epsilon is negative. It takes the products in an order that is slower to run."""
    centred = x * terms - sums
    if not is_bounded or not isinstance(terms, int):
        return centred * scale * factor + bias
    normal = centred * factor
    why = (
        "a value's squared distance from the mean is one of the n whose mean is the variance, so "
        "it lies within sqrt(n) deviations; and the rounded factor is at most half a unit too large"
    )
    limit = math.isqrt(terms * normal.denominator**2) + (1 << centred.numerator.bits)
    return (
        Exact(assume_within(normal.numerator, -limit, limit, why), normal.denominator) * scale
        + bias
    )


@once_per_constant
def gain_and_offset(
    scale: Exact, bias: Exact, mean: Exact, variance: Exact, epsilon: Exact, fmt: Format
) -> tuple[Exact, Exact]:
    """The line through which given statistics send each channel, for `on_line`."""
    bits = fmt.magnitude_bits + 1
    gain = over_deviation(scale, variance, epsilon, bits).quantized(bits)
    shift = over_deviation(scale * mean, variance, epsilon, bits).quantized(bits)
    return gain, (bias - shift).quantized(bits + fmt.frac_bits)


def on_line(x: Exact, gain: Exact, offset: Exact) -> Exact:
    return x * gain + offset
