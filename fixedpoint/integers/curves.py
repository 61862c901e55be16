"""Long tables of smooth values, in a few bits an entry, so that they stay in the cache."""

import numpy as np

from fixtensor.fixedpoint.compiler.formula import Table
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import lookup, within
from fixtensor.fixedpoint.shapes import Array

_ARC_BITS = 7  # an arc has 2^7 entries
_ARC = 1 << _ARC_BITS
_FIELDS = (2, 4, 8, 16)  # lengths in bits that divide a word
_WORD, _LONG_WORD = 32, 62


class Curve:
    """An entry is a point on a parabola, plus the few bits that make it exact.

    An arc's start and its rise share a word. Its bend has a table of its own, unless straight arcs
    do. Values too rough or too long for all this are kept whole.
    """

    def __init__(self, values: Array) -> None:
        self._low, self._high = int(values.min()), int(values.max())
        self.tables, self._field = [Table(values)], 0
        bits = max(-self._low, self._high).bit_length()
        if bits + 2 * _ARC_BITS >= _LONG_WORD:
            return
        filler = {"mode": "reflect", "reflect_type": "odd"}  # it goes on as smoothly
        padded = np.pad(values, (0, -len(values) % _ARC + 1), **filler)  # type: ignore[call-overload]
        arcs, ends = padded[:-1].reshape(-1, _ARC), padded[::_ARC, None]
        starts, rises = ends[:-1], np.diff(ends, axis=0)
        self._rise_bits = int(np.abs(rises).max()).bit_length() + 1
        if bits + 2 + self._rise_bits > _LONG_WORD:
            return
        chords = (starts << self._rise_bits) + rises + (1 << (self._rise_bits - 1))
        bends = 4 * (arcs[:, _ARC // 2, None] - starts) - 2 * rises
        bent = [bends] if np.abs(bends).max() > 16 else []
        errors = arcs - self._on_arc(np.arange(_ARC), chords, *bent)
        self._least_error, spread = int(errors.min()), int(np.ptp(errors))
        if field := next((n for n in _FIELDS if spread < 1 << n), 0):
            fields = (errors - self._least_error).reshape(-1, _WORD // field)
            words = (fields << np.arange(0, _WORD, field)).sum(axis=1).astype(np.int32)
            self.tables, self._field = [Table(x.ravel()) for x in (words, chords, *bent)], field

    def at(self, row: Ints) -> Ints:
        """For use in a formula. The row must lie within the table."""
        if not self._field:
            return lookup(self.tables[0], row)
        (words, *arcs), fields = self.tables, _WORD // self._field
        point = self._on_arc(row % _ARC, *(lookup(table, row >> _ARC_BITS) for table in arcs))
        error = lookup(words, row // fields) >> row % fields * self._field & (1 << self._field) - 1
        return within(point + error + self._least_error, self._low, self._high)

    def _on_arc(self, step: Ints, chord: Ints, bend: Ints = 0) -> Ints:
        rise = (chord & ((1 << self._rise_bits) - 1)) - (1 << (self._rise_bits - 1))
        slope = rise + (bend * (_ARC - step) >> _ARC_BITS)
        return (chord >> self._rise_bits) + (slope * step >> _ARC_BITS)
