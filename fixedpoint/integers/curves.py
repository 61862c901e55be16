"""Long tables of smooth values, in a few bits an entry, so that they stay in the cache."""

from collections.abc import Callable

import numpy as np

from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.formulas.storage import magnitude_bits
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import assume_within, lookup
from fixtensor.fixedpoint.shapes import Array

_ARC_BITS = 7  # an arc has 2^7 entries
_ARC = 1 << _ARC_BITS
_PIECE = 1 << 18  # entries that are computed together
_SHORTEST = 1 << 14  # a shorter table stays in the cache as it is
_STRAIGHT_BITS = 3  # a bend this short is left to the corrections
_FIELDS, _WORD = (2, 4, 8, 16), 32  # lengths in bits that divide a word


class Curve:
    """An entry is a point on a parabola, plus the few bits that make it exact.

    An arc has a start, a rise and, unless all are straight, a bend. The last two of those share a
    word. Values too rough for this are kept whole.
    """

    def __init__(
        self, values_at: Callable[[Array], Array], length: int, *, is_whole: bool = False
    ) -> None:
        """The values are below 2^52, and go on smoothly for an arc beyond the last."""
        self._field = 0
        is_whole |= length < _SHORTEST
        if is_whole or not self._compress(values_at, -(-length // _ARC) * _ARC):
            self.tables = [LookupTable(values_at(np.arange(length)))]

    def _compress(self, values_at: Callable[[Array], Array], length: int) -> bool:
        knots = values_at(np.arange(0, length + 1, _ARC // 2))[:, None]
        starts, rises = knots[:-1:2], np.diff(knots[::2], axis=0)
        bends = 4 * (knots[1::2] - starts) - 2 * rises
        arcs = [starts, rises, bends] if magnitude_bits(bends) > _STRAIGHT_BITS else [starts, rises]
        *others, upper, lower = arcs
        self._lower_bits = magnitude_bits(lower) + 1
        if (
            magnitude_bits(upper) + self._lower_bits > 62
            or magnitude_bits(rises) + 2 * _ARC_BITS > 62
        ):
            return False

        errors, ends = np.empty(length, np.int16), list[int]()
        for first in range(0, length, _PIECE):
            values = values_at(np.arange(first, min(first + _PIECE, length))).reshape(-1, _ARC)
            own = [part[first // _ARC :][: len(values)] for part in arcs]
            if magnitude_bits(missed := values - _on_arc(np.arange(_ARC), *own)) > 14:
                return False
            errors[first : first + _PIECE] = missed.ravel()
            ends += int(values.min()), int(values.max())
        self._interval, self._least_error = (min(ends), max(ends)), int(errors.min())
        errors -= self._least_error
        self._field = next(field for field in _FIELDS if not int(errors.max()) >> field)
        words, fields = np.zeros(length * self._field // _WORD, np.int32), _WORD // self._field
        for place in range(fields):
            words |= errors[place::fields].astype(np.int32) << place * self._field
        shared = (upper << self._lower_bits) + lower + (1 << self._lower_bits - 1)
        self.tables = [LookupTable(part.ravel()) for part in (words, *others, shared)]
        return True

    def at(self, row: Ints) -> Ints:
        """For use in a formula. The row must lie within the table."""
        if not self._field:
            return lookup(self.tables[0], row)
        (words, *arcs), fields = self.tables, _WORD // self._field
        *others, shared = (lookup(table, row >> _ARC_BITS) for table in arcs)
        upper, lower = divmod(shared, 1 << self._lower_bits)
        arc = [*others, upper, lower - (1 << self._lower_bits - 1)]
        point = _on_arc(row % _ARC, *arc)
        error = lookup(words, row // fields) >> row % fields * self._field & (1 << self._field) - 1
        return assume_within(point + error + self._least_error, *self._interval)


def _on_arc(step: Ints, start: Ints, rise: Ints, bend: Ints = 0) -> Ints:
    slope = rise if isinstance(bend, int) else rise + (bend * (_ARC - step) >> _ARC_BITS)
    return start + (slope * step >> _ARC_BITS)
