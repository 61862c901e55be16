"""Long tables of smooth values, in about a byte an entry, so that they stay in the cache."""

import numpy as np

from fixtensor.fixedpoint.compiler.formula import Table
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import lookup, within
from fixtensor.fixedpoint.shapes import Array

_BYTE = np.dtype(np.int8)
_LONGEST_CHORD = 10  # as a power of two
_WORD_BITS = 62


class Curve:
    """An entry is a point on a chord, plus the byte that makes it exact.

    A chord's start and its rise share a word. Values too rough or too long for that are kept whole.
    """

    def __init__(self, values: Array) -> None:
        self._low, self._high = int(values.min()), int(values.max())
        value_bits = max(-self._low, self._high).bit_length()
        for self._shift in range(_LONGEST_CHORD, 0, -1):
            length = 1 << self._shift
            rows = np.pad(values, (0, -len(values) % length), "edge").reshape(-1, length)
            starts, rises = rows[:, :1], np.diff(rows[:, :1], axis=0, append=rows[-1:, -1:])
            self._rise_bits = int(np.abs(rises).max()).bit_length() + 1
            if max(value_bits, self._shift) + self._rise_bits > _WORD_BITS:
                continue
            chords = (starts << self._rise_bits) + rises + (1 << (self._rise_bits - 1))
            errors = rows - self._on_chord(chords, np.arange(length))
            if np.abs(errors).max() <= np.iinfo(_BYTE).max:
                self._chords, self._errors = Table(chords.ravel()), Table(errors.ravel(), _BYTE)
                return
        self._shift, self._chords = 0, Table(values)

    def at(self, row: Ints) -> Ints:
        """For use in a formula. The row must lie within the table."""
        chord = lookup(self._chords, row >> self._shift)
        if not self._shift:
            return chord
        point = self._on_chord(chord, row & ((1 << self._shift) - 1))
        return within(point + lookup(self._errors, row), self._low, self._high)

    def _on_chord(self, chord: Ints, step: Ints) -> Ints:
        rise = (chord & ((1 << self._rise_bits) - 1)) - (1 << (self._rise_bits - 1))
        return (chord >> self._rise_bits) + (rise * step >> self._shift)
