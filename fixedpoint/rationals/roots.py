"""Roots of exact values, as stand-ins that round as the root does (see `Exact.sqrt`)."""

from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.rationals.array import Exact, choose


@formula
def over_root(value: Exact, square: Exact, frac_bits: int) -> Exact:
    """value / sqrt(square), for a positive square."""
    magnitude = (value * value / square).sqrt(frac_bits)
    return choose(value < 0, -magnitude, magnitude)


@formula
def whole_power(base: Ints, exponent: int) -> Ints:
    """The exponent is at least 1."""
    if exponent == 1:
        return base
    half = whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def root(value: Exact, degree: int, frac_bits: int) -> Exact:
    """The root of values that are not negative."""
    if degree <= 2:
        return value if degree == 1 else value.sqrt(frac_bits)
    numerator, divisor = value.ratio(degree * (frac_bits + 1))
    radicand = numerator // divisor
    bits = -(-radicand.bits // degree)
    halves = radicand * 0
    for place in reversed(range(bits)):
        # The bounds are stated alike in every round, so that one kernel serves them all.
        bit = Integers(Integers.of(1 << place).stored_as(radicand.array.dtype), bits)
        halves = _with_bit_if_fitting(Integers(halves.array, bits), bit, radicand, degree)
    is_inexact = whole_power(halves, degree) * divisor != numerator
    return Exact(2 * halves + is_inexact, 4 << frac_bits)


@formula
def _with_bit_if_fitting(so_far: Ints, bit: Ints, radicand: Ints, degree: int) -> Ints:
    return where(whole_power(so_far | bit, degree) <= radicand, so_far | bit, so_far)
