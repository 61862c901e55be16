"""Sigmoid, tanh and a softmax's weights at any precision, where a whole table would be too large.

Each is a quotient that is monotonic in e = exp(-gap), and e is a product with a factor for each
byte of the gap. That gives an enclosure. Where both its ends round alike, so does the exact value;
the circuit checks that they do, so it never admits a wrong result.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.functions.by_name import approximate
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within, minimum, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.recording import Recorder, Symbolic
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.proofs.fields import Field
from fixtensor.proofs.ranges.intervals import Interval

_BITS = 124  # of e: BN254 has room to rescale a product of two such numbers, and no more
_LEAST_GUARD_BITS = 40
_RADIX = 256
_LEAST_CONSTRAINTS = 1000  # for each element
_ONE = 1 << _BITS


class UndecidedError(DomainError):
    """Marks the check that both ends of an enclosure round alike."""


class _Quotient(NamedTuple):
    rate: int
    """The gap is this times the argument's magnitude."""
    parts: Callable[[Ints, Ints], tuple[Ints, Ints]]
    """The numerator and the divisor, from e and whether the argument is negative."""


_QUOTIENTS = {
    "weight": _Quotient(1, lambda e, _: (e, _ONE)),
    "sigmoid": _Quotient(1, lambda e, is_negative: (where(is_negative, e, _ONE), _ONE + e)),
    "tanh": _Quotient(2, lambda e, is_negative: ((1 - 2 * is_negative) * (_ONE - e), _ONE + e)),
}


def can_enclose(function: steps.Function, shape: Shape, field: Field) -> bool:
    return (
        function.name in _QUOTIENTS
        and function.denominator is not None
        and function.frac_bits + _LEAST_GUARD_BITS <= _BITS
        and field.prime.bit_length() > 2 * _BITS + 4
        and math.prod(shape) * _LEAST_CONSTRAINTS <= current_limits().constraints
    )


def enclosed(step: Step, known: Mapping[Variable, Interval], recorder: Recorder) -> Integers:
    """Record other steps for a function that `can_enclose` admits."""
    function, (argument,) = step.operation, step.variables
    assert isinstance(function, steps.Function)
    assert function.denominator is not None
    (rate, parts), denominator = _QUOTIENTS[function.name], function.denominator
    x, largest = Symbolic(recorder, argument), max(map(abs, known[argument].ends()))
    # As 0.7 > log 2, e is then below 2^-4 units of the result, and no rounding boundary follows.
    cap = min(rate * largest, (7 * (function.frac_bits + 4) // 10 + 1) * denominator)
    is_negative = x < 0
    gap = minimum(abs(x) * rate, cap)
    e, error = _exp_of_minus(gap, cap, denominator, recorder)
    # At zero e is exactly 1. Elsewhere it is less, and no boundary lies within its last unit.
    is_inexact = x != 0
    ends = e - is_inexact * error, minimum(e + is_inexact * error, _ONE - is_inexact)
    first, second = (
        round_quotient(numerator * (1 << function.frac_bits), divisor, function.rounding)
        for numerator, divisor in (parts(end, is_negative) for end in ends)
    )
    recorder.checked(first - second, 0, 0, UndecidedError)
    result: Integers = first
    return result


def _exp_of_minus(gap: Ints, cap: int, denominator: int, recorder: Recorder) -> tuple[Ints, int]:
    """With a bound on its error: no factor exceeds 1, and each adds 1/2 + 1 units of rounding."""
    factors, place = [], 1
    while cap // place >= _RADIX:
        gap, digit = _split(gap)
        factors.append(_factor(digit, _RADIX, place, denominator, recorder))
        place *= _RADIX
    product = _factor(gap, cap // place + 1, place, denominator, recorder)
    for factor in factors:
        product = round_quotient(product * factor, _ONE, "floor")
    return product, 2 * (len(factors) + 1)


@formula
def _split(value: Ints) -> tuple[Ints, Ints]:
    rest = round_quotient(value, _RADIX, "floor")
    return rest, assume_within(value - rest * _RADIX, 0, _RADIX - 1)


def _factor(digit: Ints, count: int, place: int, denominator: int, recorder: Recorder) -> Ints:
    """exp(-digit * place / denominator), for a digit below `count`."""
    exponents = Exact(Integers.of(np.arange(count).astype(object) * -place), denominator)
    table = approximate("exp", exponents, _BITS).numerator.objects()

    def evaluate(digits: Integers) -> Integers:
        return Integers.of(np.asarray(table[digits.objects().astype(np.intp)], object))

    function = steps.Function("exp", _BITS, "half_even", evaluate, steps.Monotonicity())
    return recorder.add(function, [digit], digit.shape, (0, _ONE), _ONE)
