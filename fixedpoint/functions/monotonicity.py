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
_pole_gaps: dict[Callable[..., Any], int] = {}


def has_extremum(
    extremum: RealExtremum | Callable[..., RealExtremum | None],
) -> Callable[[Function], Function]:
    """Declare a function's extremum, or how that follows from its constant operands.

    An array that follows those must be a factor of the result.
    """

    def mark(function: Function) -> Function:
        _extrema[function] = extremum if callable(extremum) else lambda: extremum
        return function

    return mark


monotonic = has_extremum(lambda *_: None)


def monotonic_in_each(function: Function) -> Function:
    """Declare a function of several arrays monotonic in each, while the others stay fixed."""
    _monotonic_in_each.add(function)
    return function


def rises_between_poles(gap: int) -> Callable[[Function], Function]:
    """Declare that a function rises from pole to pole, with a period that is longer than `gap`."""

    def mark(function: Function) -> Function:
        _pole_gaps[function] = gap
        return function

    return mark


def monotonicity_of(
    function: Callable[..., Any], operands: tuple[Any, ...], frac_bits: int, ceiling: int
) -> Monotonicity | None:
    """Give a function's declaration in mantissas, if it has one and its arrays are mantissas."""
    x, *others = operands
    if function in _monotonic_in_each:
        return Monotonicity()
    if not all(isinstance(y.divisor, int) for y in operands if isinstance(y, Exact)):
        return None
    unit, one = x.denominator * x.divisor, 1 << frac_bits
    if function in _pole_gaps:
        anywhere = Extremum(None, (-one << ceiling, one << ceiling))
        return Monotonicity(anywhere, pole_gap=_pole_gaps[function] * unit)
    if function not in _extrema:
        return None
    factor = others.pop() if others and isinstance(others[-1], Exact) else None
    factor_unit = 0 if factor is None else factor.denominator * factor.divisor
    if (extremum := _extrema[function](*others)) is None:
        return Monotonicity(None, factor_unit)
    arguments = extremum.arguments and _widened(extremum.arguments, unit)
    return Monotonicity(Extremum(arguments, _widened(extremum.values, one)), factor_unit)


def _widened(ends: tuple[Real, Real], scale: int) -> tuple[int, int]:
    low, high = sorted(Fraction(end) * scale for end in ends)
    return math.floor(low), math.ceil(high)
