"""Whole tables of results for the functions that networks use most, in formats coarse enough.

A table is filled by the ordinary path, so it changes no bit, and only once that path has seen as
many elements as the table has rows, so it at most doubles the cost.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from fixtensor.fixedpoint.compiler.formula import Table
from fixtensor.fixedpoint.compiler.settings import is_portable
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import lookup
from fixtensor.fixedpoint.rationals import Exact

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_ROWS = 1 << 21
_MOST_FRAC_BITS = 32  # so that results fit a word

_spans: dict[Callable[..., Any], tuple[int, int]] = {}
_elements_seen: Counter[Hashable] = Counter()
_tables: dict[Hashable, Table] = {}


def tabulated(low: int, high: int) -> Callable[[Function], Function]:
    """Mark a function as worth a table on [low, high], where it must stay below 2^30."""

    def mark(function: Function) -> Function:
        _spans[function] = low, high
        return function

    return mark


def looked_up(
    function: Callable[..., Any],
    x: Exact,
    frac_bits: int,
    choices: Hashable,
    compute: Callable[[Exact], Integers],
) -> tuple[Integers, Integers] | None:
    """The results, and where x is beyond the table; or None while there is no table.

    `choices` is whatever else decides the results of `compute`.
    """
    if function not in _spans or not isinstance(x.divisor, int) or frac_bits > _MOST_FRAC_BITS:
        return None
    first, last = (end * x.denominator for end in _spans[function])
    if last - first >= _MOST_ROWS:
        return None
    key = function, x.denominator, frac_bits, choices, is_portable()
    if key not in _tables:
        _elements_seen[key] += x.numerator.array.size
        if _elements_seen[key] <= last - first:
            return None
        results = compute(Exact(Integers.of(np.arange(first, last + 1)), x.denominator))
        _tables.setdefault(key, Table(results.stored_as(np.dtype(np.int64))))
    found: tuple[Integers, Integers] = _look_up(_tables[key], x.numerator, first, last)
    return found


@fused
def _look_up(table: Table, numerator: Ints, first: int, last: int) -> tuple[Ints, Ints]:
    return lookup(table, numerator - first), (numerator < first) | (numerator > last)
