"""Cuts an argument's range into pieces, on each of which a polynomial stands in for a function.

A polynomial gives the result in its own units before rounding. Each piece is a power of two long,
so that one range check finds an argument within it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding, is_to_nearest
from fixtensor.fixedpoint.functions.correct_rounding import correctly_rounded
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.proofs.circuits.functions.chebyshev import SERIES_ERROR, Span, series_on
from fixtensor.proofs.circuits.functions.smoothness import Line, Smoothness, smoothness_of
from fixtensor.proofs.ranges.intervals import Interval, function_image

GUARD_BITS = 40
"""Of all values, at most one in 2^this lies so near a rounding boundary that it has no witness."""

SAMPLE_BITS = 16  # beyond the guard bits
_LONGEST_PERIOD = (
    1 << 24
)  # a tangent that meets boundaries more rarely does so about as chance does


class Cell(NamedTuple):
    """The 2^bits arguments from `start` on, of which those in [first, last] can occur."""

    start: int
    bits: int
    first: int
    last: int

    def halves(self) -> list[Cell]:
        size = 1 << (self.bits - 1)
        parts = (
            Cell(start, self.bits - 1, max(start, self.first), min(start + size - 1, self.last))
            for start in (self.start, self.start + size)
        )
        return [part for part in parts if part.first <= part.last]


class Straight(NamedTuple):
    """A line that rounds exactly as the function does, and stays clear of all boundaries."""

    slope: Fraction
    intercept: Fraction


class Series(NamedTuple):
    """Chebyshev's coefficients from a cell's start to its last argument, and their error."""

    coefficients: list[int]
    error: int
    frac_bits: int

    def cut(self, degree: int) -> Series:
        dropped = sum(map(abs, self.coefficients[degree + 1 :]))
        return Series(self.coefficients[: degree + 1], self.error + dropped, self.frac_bits)


class Piece(NamedTuple):
    cell: Cell
    form: Straight | Series


def middle_of(result: int, rounding: Rounding) -> Fraction:
    """A value far from any boundary that rounds to this result."""
    if is_to_nearest(rounding):
        return Fraction(result)
    return result + Fraction(-1 if rounding == "trunc" and result < 0 else 1, 2)


class Cutter:
    """Keeps what it has found out about cells, since a recurrence asks for a function often."""

    def __init__(self, function: steps.Function, smoothness: Smoothness, guard_bits: int) -> None:
        assert function.definition
        self.function, self.definition, self.smoothness = function, function.definition, smoothness
        self.guard_bits, self.sample_bits = guard_bits, guard_bits + SAMPLE_BITS
        self._all_bits = function.frac_bits + self.sample_bits
        self._straight: dict[Cell, Straight | None] = {}
        self._capped: set[Cell] = set()
        self._series: dict[tuple[int, int], Series | None] = {}

    def pieces(
        self, low: int, high: int, degree: int, most: int, is_smooth: bool = False
    ) -> list[Piece] | None:
        """None if that takes more than `most`. If `is_smooth`, each stays near the exact value."""
        bits = max(-low - 1, high, 1).bit_length()
        cells = Cell(-1 << bits, bits + 1, low, high).halves()
        found: list[Piece] = []
        tolerated = 1 << (SAMPLE_BITS - 2)
        while cells:
            cells = list(map(_shrunk, cells))
            if not is_smooth:
                self._look_for_lines([cell for cell in cells if cell not in self._straight])
                found += [Piece(x, line) for x in cells if (line := self._straight[x])]
                cells = [cell for cell in cells if not self._straight[cell]]
            curved = {cell for cell in cells if is_smooth or self._may_be_curved(cell)}
            self._look_for_series(curved)
            unfit = []
            for cell in cells:
                series = self._series[cell.start, cell.last] if cell in curved else None
                if series and (series := series.cut(degree)).error <= tolerated:
                    found.append(Piece(cell, series))
                elif cell.bits:
                    unfit += cell.halves()
                else:
                    return None
            if len(found) + len(cells := unfit) > most:
                return None
        return _with_ends_merged(sorted(found, key=lambda piece: piece.cell))

    def results(self, arguments: Sequence[int]) -> list[int]:
        return _listed(self.function.evaluate(_array(arguments)))

    def samples(self, places: Sequence[int], denominator: int, whole_bits: int) -> list[int]:
        """The function's values, in units of its results, with `sample_bits` more bits."""
        return self._values(places, denominator, self._all_bits, "half_even", whole_bits)

    def _values(
        self, places: Sequence[int], denominator: int, bits: int, rounding: Rounding, ceiling: int
    ) -> list[int]:
        real, constants, _, _, rational_case = self.definition
        operands = Exact(_array(places), denominator), *constants
        return _listed(correctly_rounded(real, operands, bits, rounding, ceiling, rational_case))

    def _may_be_curved(self, cell: Cell) -> bool:
        is_near_tangent = any(cell.first <= x <= cell.last for x in self._beside_tangents)
        return cell not in self._capped and not is_near_tangent

    @functools.cached_property
    def _beside_tangents(self) -> list[int]:
        """Arguments by a tangent's point, whose values are too near a boundary for a polynomial."""
        denominator, one = self.definition.denominator, 1 << self.sample_bits
        near = []
        for line in self.smoothness.lines:
            period = Fraction(line.slope * 2**self.function.frac_bits, denominator).denominator
            if line.touches_at is not None and 2 * period < min(denominator, _LONGEST_PERIOD):
                distances = period, (period + 1) // 2  # to where it is whole, and a half
                near += [line.touches_at * denominator + s * n for n in distances for s in (1, -1)]
        if not near:
            return []
        boundary, margin = one // 2 * is_to_nearest(self.function.rounding), 1 << SAMPLE_BITS
        values = zip(near, self.samples(near, denominator, self.definition.ceiling), strict=True)
        return [x for x, y in values if (y - boundary + margin) % one < 2 * margin]

    def _look_for_lines(self, cells: list[Cell]) -> None:
        if not cells:
            return
        ends = Interval(_array([x.first for x in cells]), _array([x.last for x in cells]))
        least, most = map(_listed, function_image(self.function, [ends]).spread((len(cells),)))
        cap = 1 << (self.definition.ceiling + self.function.frac_bits)
        for cell, low, high in zip(cells, least, most, strict=True):
            if cell.first == cell.last:
                (low,) = (high,) = self.results([cell.first])
            level = Straight(Fraction(), middle_of(low, self.function.rounding))
            self._straight[cell] = level if low == high else None
            if low < high and max(-low, high) >= cap:
                self._capped.add(cell)
        for line in self.smoothness.lines:
            self._follow(
                line, [x for x in cells if not self._straight[x] and x not in self._capped]
            )

    def _follow(self, line: Line, cells: list[Cell]) -> None:
        """Find where the function lies between the line and the next place that could be a
        boundary, on one side. At a tangent's point it may lie on the line."""
        one, denominator = 1 << self.function.frac_bits, self.definition.denominator
        slope, intercept = Fraction(line.slope * one, denominator), Fraction(line.intercept * one)
        places = 2 * math.lcm(slope.denominator, intercept.denominator)
        start = -math.inf if line.start is None else line.start * denominator
        stop = math.inf if line.stop is None else line.stop * denominator
        cells = [cell for cell in cells if start <= cell.first and cell.last <= stop]
        if not cells or places.bit_count() > 1 or places >> (self.guard_bits - 2):
            return
        point = None if line.touches_at is None else line.touches_at * denominator
        ends = [x for cell in cells for x in (cell.first + (cell.first == point), cell.last)]
        bits = self.function.frac_bits + places.bit_length() - 1
        floors = self._values(ends, denominator, bits, "floor", self.definition.ceiling)
        gaps = [y - (slope * x + intercept) * places for x, y in zip(ends, floors, strict=True)]
        for cell, first, last in zip(cells, gaps[::2], gaps[1::2], strict=True):
            if first == last and first in (-1, 0):
                self._straight[cell] = Straight(slope, intercept + (2 * first + 1) / (2 * places))

    def _look_for_series(self, cells: set[Cell]) -> None:
        keys = list({(cell.start, cell.last) for cell in cells} - self._series.keys())
        spans = []
        for start, last in keys:
            centre, reach = (
                Fraction(x, 2 * self.definition.denominator) for x in (start + last, last - start)
            )
            spans.append(Span(centre, reach, self.smoothness.disc(centre)))
        for key, found in zip(keys, series_on(spans, self.samples, self._all_bits), strict=True):
            self._series[key] = Series(found, SERIES_ERROR, self.sample_bits) if found else None


def cutter_of(function: steps.Function) -> Cutter | None:
    definition = function.definition
    if definition is None or function.monotonicity is None:
        return None
    known = _cutters(function.name, function.frac_bits, function.rounding, definition, GUARD_BITS)
    if not known and (smoothness := smoothness_of(function.name, definition.constants)):
        known.append(Cutter(function, smoothness, GUARD_BITS))
    return known[0] if known else None


@functools.lru_cache(maxsize=32)
def _cutters(*_: object) -> list[Cutter]:
    """Holds the one cutter of all functions that are the same."""
    return []


def _shrunk(cell: Cell) -> Cell:
    while cell.bits and len(halves := cell.halves()) == 1:
        (cell,) = halves
    return cell


def _with_ends_merged(pieces: list[Piece]) -> list[Piece]:
    """The first and the last piece may reach beyond the range, so each can be a whole tail."""
    runs = [list(run) for _, run in itertools.groupby(pieces, _line_or_itself)]
    longest = max(cell.bits for cell, _ in pieces)  # a short piece has a large factor
    for end in (0, -1):
        (first, form), (last, _) = runs[end][0], runs[end][-1]
        if isinstance(form, Straight):
            stop = last.start + (1 << last.bits)
            length = (last.last - first.start) if end else (stop - 1 - first.first)
            bits = max(length.bit_length(), longest)
            start = first.start if end else stop - (1 << bits)
            runs[end] = [Piece(Cell(start, bits, first.first, last.last), form)]
    return [piece for run in runs for piece in run]


def _line_or_itself(piece: Piece) -> Straight | Cell:
    return piece.form if isinstance(piece.form, Straight) else piece.cell


def _array(values: Sequence[int]) -> Integers:
    return Integers.of(np.array(values, object))


def _listed(values: Integers) -> list[int]:
    listed: list[int] = values.objects().tolist()
    return listed
