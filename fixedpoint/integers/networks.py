"""Choosing and sorting by fixed networks of selections, as proofs and circuits need them.

Ranges stay tight through these, and no step depends on the data. A run has quicker ways.
"""

from fixtensor.fixedpoint.integers.array import Integers
from fixtensor.fixedpoint.integers.intrinsics import maximum, minimum, where
from fixtensor.fixedpoint.integers.movement import concatenated


def _pairs(values: Integers) -> tuple[Integers, Integers, Integers]:
    """Neighbours along the first axis, and any one that is left over."""
    even = values.shape[0] // 2 * 2
    return values[0:even:2], values[1:even:2], values[even:]


def _with_bye(winners: Integers, bye: Integers) -> Integers:
    return concatenated([winners, bye]) if bye.shape[0] else winners


def last_marked(values: Integers, marks: Integers) -> Integers:
    """Along the first axis, the last value that is marked, or else the first of all."""
    while values.shape[0] > 1:
        (early, late, bye), (is_early, is_late, is_bye) = _pairs(values), _pairs(marks)
        values = _with_bye(where(is_late, late, early), bye)
        marks = _with_bye(is_early | is_late, is_bye)
    return values[0]


def largest(values: Integers, count: int) -> Integers:
    """So many along the first axis, falling. Each wins a tournament of those that are left."""
    found = [values[:0]]
    for _ in range(count):
        losers = [values[:0]]
        while values.shape[0] > 1:
            early, late, bye = _pairs(values)
            values = _with_bye(maximum(early, late), bye)
            losers.append(minimum(early, late))
        found.append(values)
        values = concatenated(losers[1:] or losers)
    return concatenated(found[1:] or found)
