"""Whole tables of results for the functions that networks use most, in formats coarse enough.

A table is filled by the ordinary path, so it changes no bit. Unless it is small and a compiled plan
wants it, that waits until the path has seen as many elements as the table has rows, so it at most
doubles the cost.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.functions.estimates import Estimation, estimation_of
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.curves import Curve
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_ROWS, _QUICK_ROWS = 1 << 26, 1 << 21
_PASSES_BEFORE_UNPACKING = 8
_MOST_FRAC_BITS = 39  # so that results fit a curve


class _Span(NamedTuple):
    low: int
    high: int
    tail_bits: int
    is_ramp: bool
    is_domain: bool


_spans: dict[Callable[..., Any], _Span] = {}
_elements_seen: Counter[Hashable] = Counter()
_tables: dict[Hashable, Curve] = {}


def tabulated(
    low: int,
    high: int,
    tail_bits: int = 0,
    *,
    is_ramp: bool = False,
    is_domain: bool = False,
) -> Callable[[Function], Function]:
    """Mark a function as worth a table on [low, high], where it must stay below 2^12.

    From each end outward, it stays within 2^-tail_bits of a whole number, and on one side of it. So
    in a coarser format all those results round alike. For a ramp, that holds of f(x) - max(x, 0).
    If the span `is_domain`, there are no results beyond it.
    """

    def mark(function: Function) -> Function:
        _spans[function] = _Span(low, high, tail_bits, is_ramp, is_domain)
        return function

    return mark


@dataclass(frozen=True)
class Tabulation:
    """A table of one function in one format, which need not have been filled yet."""

    key: Hashable
    first: int
    last: int
    is_whole: bool
    """Whether its ends tell the results beyond them."""
    is_ramp: bool
    is_domain: bool
    estimation: Estimation | None
    compute: Callable[[Integers], Integers] = field(compare=False)

    def __call__(self, numerator: Ints) -> Ints:
        rows = self.last - self.first + 1
        if (key := (self.key, is_portable())) not in _tables:
            _tables.setdefault(key, Curve(self._results, rows))
        curve, estimation = _tables[key], self.estimation
        # Outside a plan a table has the cache to itself, and one of short entries is faster whole.
        is_hot = _elements_seen[self.key] > _PASSES_BEFORE_UNPACKING * rows
        is_short = rows <= _QUICK_ROWS + 1 and (not estimation or estimation.frac_bits < 31)
        if is_hot and is_short and isinstance(numerator, Integers):
            curve, estimation = _unpacked(curve, rows), None
        return _look_up(curve, numerator, self.first, self.last, self.is_ramp, estimation)

    def _results(self, rows: Array) -> Array:
        rows = rows.clip(max=self.last - self.first) if self.is_domain else rows
        return self.compute(Integers.of(rows + self.first)).stored_as(np.dtype(np.int64))

    @property
    def is_quick(self) -> bool:
        """Whether it can stand for the function, and costs less to fill than a plan to compile."""
        return self.is_whole and self.last - self.first <= _QUICK_ROWS

    def pays(self, elements: int) -> bool:
        """Count these elements as seen."""
        _elements_seen[self.key] += elements
        is_filled = (self.key, is_portable()) in _tables
        return is_filled or _elements_seen[self.key] > self.last - self.first


def tabulation(
    function: Callable[..., Any],
    operands: tuple[Any, ...],
    frac_bits: int,
    rounding: Rounding,
    ceiling: int,
    compute: Callable[..., Integers],
) -> Tabulation | None:
    x, *others = operands
    if any(isinstance(other, Exact) for other in others):
        return None
    if function not in _spans or not isinstance(x.divisor, int) or frac_bits > _MOST_FRAC_BITS:
        return None
    span, one = _spans[function], x.denominator
    if (span.high - span.low) * one > _MOST_ROWS:
        return None
    is_whole = frac_bits < span.tail_bits and (one == 1 << frac_bits or not span.is_ramp)
    return Tabulation(
        (function, *others, one, frac_bits, rounding, ceiling),
        span.low * one,
        span.high * one,
        is_whole,
        span.is_ramp and is_whole,
        span.is_domain,
        estimation_of(function, x, frac_bits, rounding),
        lambda numerators: compute(Exact(numerators, one), *others),
    )


@cache
def _unpacked(curve: Curve, length: int) -> Curve:
    """Read from the curve, so that a check of its results covers the curve too."""

    def entries(rows: Array) -> Array:
        found: Integers = _look_up(curve, Integers.of(rows), 0, length - 1, False, None)
        return found.stored_as(np.dtype(np.int64))

    return Curve(entries, length, is_whole=True)


@formula
def _look_up(
    curve: Curve,
    numerator: Ints,
    first: int,
    last: int,
    is_ramp: bool,
    estimation: Estimation | None,
) -> Ints:
    found = curve.at((within := clamp(numerator, first, last)) - first)
    if estimation:
        estimation.note(found, within)
    return found + maximum(numerator - last, 0) if is_ramp else found
