"""Exact interval arithmetic on arrays of integers."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers, formula, reductions
from fixtensor.fixedpoint.integers.array import Ints, first_true
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, minimum, where
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.views import Broadcast

NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


class Interval(NamedTuple):
    """Each element lies between its two ends. Known values have one object for both."""

    low: Ints
    high: Ints

    @property
    def is_known(self) -> bool:
        return self.low is self.high

    def each(self, function: Callable[[Ints], Ints]) -> Interval:
        """The image under a function that never falls as any element rises."""
        low = function(self.low)
        return Interval(low, low if self.is_known else function(self.high))

    def spread(self, shape: Shape) -> Interval:
        return self.each(lambda end: as_integers(end).moved(Broadcast(shape)))

    def within(self, low: Ints, high: Ints) -> Interval:
        """The part in [low, high]; where there is none, the nearer of those."""
        return self.each(lambda end: clamp(end, low, high))

    def ends(self) -> tuple[int, int]:
        """The least and the most of all elements, or zeros if there are none."""
        low, high = map(as_integers, self)
        if not math.prod(low.shape):
            return 0, 0
        return _extreme("min", low), _extreme("max", high)

    def leaves(self, low: int, high: int) -> bool:
        return is_anywhere(self.low < low) or is_anywhere(self.high > high)


def as_integers(values: Ints) -> Integers:
    return values if isinstance(values, Integers) else Integers.of(int(values))


def is_anywhere(condition: Ints) -> bool:
    return first_true(condition) is not None


def _extreme(which: reductions.Extreme, values: Integers) -> int:
    axes = tuple(range(len(values.shape)))
    return (reductions.extreme(which, values, axes, keepdims=False) if axes else values).item()


def hull(*values: Ints) -> Interval:
    return Interval(*_least_and_most(*values))


@formula
def _least_and_most(*values: Ints) -> tuple[Ints, Ints]:
    return functools.reduce(minimum, values), functools.reduce(maximum, values)


def at_corners(function: Callable[..., Ints], *operands: Interval) -> Interval:
    """The image under a function that is monotonic in each operand while the others stay fixed."""
    corners = itertools.product(*(x[:1] if x.is_known else x for x in operands))
    return hull(*(function(*corner) for corner in corners))


def difference(a: Interval, b: Interval) -> Interval:
    return Interval(a.low - b.high, a.high - b.low)


def near(x: Interval, unit: Interval) -> Interval:
    """Where x lies once it is rounded to a multiple of a unit."""
    return Interval(x.low - unit.high + 1, x.high + unit.high - 1)


def magnitude(x: Interval) -> Interval:
    return Interval(maximum(maximum(x.low, -x.high), 0), maximum(-x.low, x.high))


def compared(relation: str, a: Interval, b: Interval) -> Interval:
    gap = difference(a, b)
    nearest_zero = clamp(0, gap.low, gap.high)
    return hull(*(RELATIONS[relation](x, 0) for x in (*gap, nearest_zero)))


def selected(condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    always, ever = compared("!=", condition, Interval(0, 0))
    low = minimum(where(ever, if_true.low, if_false.low), where(always, if_true.low, if_false.low))
    highs = (where(answer, if_true.high, if_false.high) for answer in (ever, always))
    return Interval(low, maximum(*highs))


def masked(x: Interval, mask: int) -> Interval:
    """x & mask, for a mask of the lowest bits."""
    is_one_piece = x.low - (x.low & mask) == x.high - (x.high & mask)
    return Interval(where(is_one_piece, x.low & mask, 0), where(is_one_piece, x.high & mask, mask))


def contracted(product: Callable[[Ints, Ints], Ints], a: Interval, b: Interval) -> Interval:
    """Sums of products. The ends can be reached if either factor is known."""
    centre = product(_twice_centre(a), _twice_centre(b))
    if b.is_known:
        return _around(centre, product(_width(a), abs(_twice_centre(b))))
    if a.is_known:
        return _around(centre, product(abs(_twice_centre(a)), _width(b)))
    radius = product(abs(_twice_centre(a)) + _width(a), _width(b))
    radius += product(_width(a), abs(_twice_centre(b)))
    # That is tight for factors centred on zero, and this where one factor keeps its sign.
    opposite = Interval(-b.high, -b.low)
    return _around(centre, radius).within(-_most(product, a, opposite), _most(product, a, b))


def _twice_centre(x: Interval) -> Ints:
    return x.low + x.high


def _width(x: Interval) -> Ints:
    return x.high - x.low


def _around(centre: Ints, radius: Ints) -> Interval:
    """Both are four times too large."""
    return Interval(-((radius - centre) >> 2), (centre + radius) >> 2)


def _most(product: Callable[[Ints, Ints], Ints], a: Interval, b: Interval) -> Ints:
    """Bound the positive and the negative part of `a` apart."""
    return (
        product(maximum(a.high, 0), maximum(b.high, 0))
        + product(maximum(a.low, 0), minimum(b.high, 0))
        + product(minimum(a.low, 0), minimum(b.low, 0))
        + product(minimum(a.high, 0), maximum(b.low, 0))
    )


def function_image(function: steps.Function, operands: list[Interval]) -> Interval:
    """Rounding is monotonic, so it adds no extremum to a function. A domain has no gaps."""
    if all(x.is_known for x in operands):
        value = function.evaluate(*(x.low for x in operands))
        return Interval(value, value)
    assert function.monotonicity is not None
    x, (extremum, factor_unit, pole_gap) = operands[0], function.monotonicity
    if extremum is None:
        return at_corners(function.evaluate, *operands)
    extremes = Interval(*extremum.outputs)
    if pole_gap:
        ends = x.each(function.evaluate)
        # Past a pole, and short of a period, it has not yet risen to where it began.
        is_one_branch = (x.high - x.low <= pole_gap) & (ends.low < ends.high) | (x.low == x.high)
        return Interval(*(where(is_one_branch, *pair) for pair in zip(ends, extremes, strict=True)))
    if extremum.inputs is None:
        return extremes
    if factor_unit:
        least, most = at_corners(operator.mul, operands[1], extremes)
        extremes = Interval(least // factor_unit, -(-most // factor_unit))
    ends, (first, last) = at_corners(function.evaluate, *operands), extremum.inputs
    may_hold_extremum = (x.low <= last) & (x.high >= first)
    return Interval(
        where(may_hold_extremum, minimum(ends.low, extremes.low), ends.low),
        where(may_hold_extremum, maximum(ends.high, extremes.high), ends.high),
    )
