"""Where each function rises and falls, so that its values at a range's ends can bound it."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from fixtensor.fixedpoint.program.steps import Extremum, Monotonicity
from fixtensor.fixedpoint.rationals import Exact

Function = TypeVar("Function", bound=Callable[..., Any])
Real = Fraction | int | str


class RealExtremum(NamedTuple):
    """The arguments outside which a function is monotonic, and its values for those."""

    arguments: tuple[Real, Real] | None
    """None for all."""
    values: tuple[Real, Real]


_extrema: dict[Callable[..., Any], Callable[..., RealExtremum | None]] = {}
_monotonic_in_each: set[Callable[..., Any]] = set()


def has_extremum(
    extremum: RealExtremum | Callable[..., RealExtremum | None],
) -> Callable[[Function], Function]:
    """Declare a function's extremum, or how that follows from its constant operands."""

    def mark(function: Function) -> Function:
        _extrema[function] = extremum if callable(extremum) else lambda: extremum
        return function

    return mark


monotonic = has_extremum(lambda *_: None)


def monotonic_in_each(function: Function) -> Function:
    """Declare a function of several arrays monotonic in each, while the others stay fixed."""
    _monotonic_in_each.add(function)
    return function


def monotonicity_of(
    function: Callable[..., Any], operands: tuple[Any, ...], frac_bits: int
) -> Monotonicity | None:
    """Give a function's declaration in mantissas, if it has one and takes one array of them."""
    x, *others = operands
    if function in _monotonic_in_each:
        return Monotonicity()
    is_plain = isinstance(x.divisor, int) and not any(isinstance(y, Exact) for y in others)
    if function not in _extrema or not is_plain:
        return None
    if (extremum := _extrema[function](*others)) is None:
        return Monotonicity()
    arguments = extremum.arguments and _widened(extremum.arguments, x.denominator * x.divisor)
    return Monotonicity(Extremum(arguments, _widened(extremum.values, 1 << frac_bits)))


def _widened(ends: tuple[Real, Real], scale: int) -> tuple[int, int]:
    low, high = sorted(Fraction(end) * scale for end in ends)
    return math.floor(low), math.ceil(high)
