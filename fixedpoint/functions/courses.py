"""Where each function rises and falls, so that its values at a range's ends can bound it."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

from fixtensor.fixedpoint.program.steps import Course, Turn
from fixtensor.fixedpoint.rationals import Exact

Function = TypeVar("Function", bound=Callable[..., Any])
Real = Fraction | int | str


class Stretch(NamedTuple):
    """The arguments outside which a function is monotonic, and its values for those."""

    arguments: tuple[Real, Real] | None
    """None for all."""
    values: tuple[Real, Real]


_stretches: dict[Callable[..., Any], Callable[..., Stretch | None]] = {}


def turns(stretch: Stretch | Callable[..., Stretch | None]) -> Callable[[Function], Function]:
    """Declare a function's stretch, or how that follows from its constant operands."""

    def mark(function: Function) -> Function:
        _stretches[function] = stretch if callable(stretch) else lambda: stretch
        return function

    return mark


monotonic = turns(lambda: None)


def course_of(
    function: Callable[..., Any], operands: tuple[Any, ...], frac_bits: int
) -> Course | None:
    """In mantissas; None unless it is declared, and a function of one array of them."""
    x, *others = operands
    is_plain = isinstance(x.divisor, int) and not any(isinstance(y, Exact) for y in others)
    if function not in _stretches or not is_plain:
        return None
    if (stretch := _stretches[function](*others)) is None:
        return Course()
    arguments = stretch.arguments and _widened(stretch.arguments, x.denominator * x.divisor)
    return Course(Turn(arguments, _widened(stretch.values, 1 << frac_bits)))


def _widened(ends: tuple[Real, Real], scale: int) -> tuple[int, int]:
    low, high = sorted(Fraction(end) * scale for end in ends)
    return math.floor(low), math.ceil(high)
