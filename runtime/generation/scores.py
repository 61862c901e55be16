"""A row of logits, and the weights that sampling gives them: exact ones, and quick estimates.

Neither kind rises as a score falls. A gap of one unit below the highest divides a weight by e.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.errors import DomainError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.formulas.settings import is_portable
from fixtensor.fixedpoint.functions import elementary
from fixtensor.fixedpoint.functions.balls import Enclosure, Goal
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.functions.estimates import estimated, exp_of_negative
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.integers.intrinsics import clamp, lookup, where
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import choose
from fixtensor.fixedpoint.rationals.floats import binary_exponent
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.operands import fixed_format_of, integers
from fixtensor.tensor.tensor import AnyTensor

WEIGHT_BITS = 32
_WEIGHTLESS = 23  # units: exp(-23) 2^32 is below one half
_ROW_BITS, _GAP_BITS = 8, 24  # fraction bits of a unit, in the table and in an estimate's gap
_SCALE_BITS, _LONGEST_GAP = 30, (32 << _GAP_BITS) - 1
_WORD = np.dtype(np.int64)


class Scores(NamedTuple):
    format: Format
    array: Array
    """The mantissas, in as short a type as holds them. Some may be minus infinity."""
    values: Integers
    likeliest: int

    @classmethod
    def of(cls, logits: AnyTensor) -> Scores:
        fmt, values = fixed_format_of(logits), integers(logits)
        array = values.array if values.storage.kind == "i" else logits.raw
        may_be_nan, first = values.largest > fmt.infinity, int(array.argmax())
        if abs(int(array[first])) >= fmt.infinity or (may_be_nan and array.min() == fmt.nan):
            raise DomainError("the logits hold NaN or infinity, or are all minus infinity")
        return cls(fmt, array, values, first)

    @property
    def highest(self) -> Integers:
        return Integers(self.values.array[self.likeliest :][:1], self.values.bits)

    def ranked(self, is_wanted: Array) -> Array:
        """Return some ids, by falling score and then by rising id."""
        ids = np.flatnonzero(is_wanted)
        return ids[np.argsort(-self.array[ids], kind="stable")]

    def weights(self, temperature: Fraction) -> Array:
        return _weights(_gaps_in_units(self.values, self.highest, self.format, temperature))

    def estimated_weights(self, temperature: Fraction) -> Array:
        """The temperatures between two powers of 2 share a kernel, and all share its table."""
        unit = temperature * self.format.one
        exponent = binary_exponent(unit)
        scale = math.floor(Fraction(2) ** (exponent + _SCALE_BITS) / unit)
        found: Integers = _estimate(
            self.values,
            self.highest,
            Integers(np.array(scale, np.int32), _SCALE_BITS + 1),
            _GAP_BITS - 1 - exponent,
            self.format,
            _table(is_portable()),
        )
        return found.stored_as(_WORD)


def error_of_sums(total: int, count: int) -> int:
    """Bound the error in any sum of some estimates, which are so many and have this total.

    A chord is too high by 2^-19 of its value, and a gap too short by under 2^-21 units. The table,
    the chord and the exact weight are each rounded, which is 2 in all.
    """
    return (total >> 18) + 2 * count + 2


def _weights(gaps: Exact) -> Array:
    return correctly_rounded(_weight, (gaps,), WEIGHT_BITS, ceiling=1).stored_as(_WORD)


@estimated(exp_of_negative, 0, _WEIGHTLESS)
def _weight(goal: Goal, gap: Exact) -> Enclosure:
    """It is not tabulated, or a server would keep a table for each temperature."""
    return elementary.exp(goal, -gap)


@formula
def _gaps_in_units(score: Ints, highest: Ints, fmt: Format, temperature: Fraction) -> Exact:
    gap = (Exact(highest - score, fmt.one) / temperature).maximum(0).minimum(_WEIGHTLESS)
    return choose(score < -fmt.largest, Exact(_WEIGHTLESS), gap)


@formula
def _estimate(
    score: Ints, highest: Ints, scale: Ints, shift: int, fmt: Format, table: LookupTable
) -> Ints:
    """The shift makes a unit 2^23 to 2^24 long, and the scale then 2^24."""
    gap = clamp(highest - score << max(shift, 0) >> max(-shift, 0), 0, _LONGEST_GAP)
    gap = where(score < -fmt.largest, _LONGEST_GAP, gap) * scale >> _SCALE_BITS - 1
    row, rest = divmod(gap, 1 << _GAP_BITS - _ROW_BITS)
    left, right = lookup(table, row), lookup(table, row + 1)
    return left - ((left - right) * rest >> _GAP_BITS - _ROW_BITS)


@cache
def _table(is_portable: bool) -> LookupTable:
    """It ends with a zero. The portable build takes no table from tuned code."""
    gaps = Exact(Integers.of(np.arange((_WEIGHTLESS << _ROW_BITS) + 1)), 1 << _ROW_BITS)
    return LookupTable(_weights(gaps))
