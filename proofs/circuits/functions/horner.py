"""Polynomials in integers, for Horner's rule. A sum is rescaled only where the field requires."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from fixtensor.proofs.circuits.functions.chebyshev import peeled
from fixtensor.proofs.circuits.functions.pieces import Cell, Piece, Series, Straight

_SPARE_BITS = 7  # beyond the guard bits, for each rounding on the way


class Horner(NamedTuple):
    """A polynomial for each cell, in its argument less the cell's start, less `dropped` bits."""

    cells: list[Cell]
    coefficients: list[list[int]]
    """For each cell, from the constant term up."""
    scales: list[int]
    """The fraction bits of each coefficient, and of the sum that it ends."""
    ranges: list[tuple[int, int]]
    """Of those sums."""
    shifts: list[int]
    """The bits that each sum then loses."""
    dropped: int
    split: int
    """The bits that each product loses. The offset is cut there, so that each half's fits."""
    error: int
    """The last sum is less than this from the exact value, unless it follows a straight line."""

    def value_at(self, x: int) -> int:
        row = bisect.bisect_right(self.cells, x, key=lambda cell: cell.start) - 1
        offset, total = (x - self.cells[row].start) >> self.dropped, 0
        for coefficient, shift in zip(self.coefficients[row][::-1], self.shifts[::-1], strict=True):
            total = ((total * offset >> self.split) + coefficient) >> shift
        return total


def in_integers(pieces: Sequence[Piece], guard_bits: int, room: int) -> Horner | None:
    """None if some sum needs more than `room` bits."""
    precision = guard_bits + _SPARE_BITS
    slope = max(map(_steepest, pieces))
    slack = math.floor(1 / (slope * 2**precision)).bit_length() - 1 if slope else 0
    degree = max(len(x.coefficients) - 1 if isinstance(x, Series) else 1 for _, x in pieces)
    curved = [cell for cell, form in pieces if isinstance(form, Series)]
    bits = max((cell.bits for cell in curved), default=0)
    # Dropping bits costs a range check of the whole offset, and saves them at each step.
    dropped = slack if slack * degree > bits else 0
    longest = [(cell.last - cell.start) >> dropped for cell, _ in pieces]
    bits = max(bits - dropped, 2)

    ample = precision + degree * bits
    drafts = [_powers(piece, dropped, [ample] * (degree + 1))[0] for piece in pieces]
    sizes = [_bits(ends) - ample for ends in _ranges(drafts, longest, [0] * (degree + 1))]
    split = bits // 2 if sizes[0] + precision + bits + 2 > room else 0
    scales, shifts = [precision + degree * (bits - 2)] * (degree + 1), [0] * (degree + 1)
    for n in range(degree, 0, -1):
        if split or sizes[n - 1] + scales[n] + 2 > room:
            shifts[n] = max(scales[n] - (precision + n * bits), 0)
        scales[n - 1] = scales[n] - shifts[n] - split

    rows, error = [], Fraction()
    for piece, most in zip(pieces, longest, strict=True):
        powers, change = _powers(piece, dropped, scales)
        rows.append(powers)
        if isinstance(form := piece.form, Series):
            floors = [Fraction(most**n, 1 << scales[n] - x) for n, x in enumerate(shifts) if x]
            floors += [Fraction(most**n, 1 << x) for n, x in enumerate(scales[:-1]) if split]
            error = max(error, change + sum(floors) + Fraction(form.error, 1 << form.frac_bits))
    error += slope * ((1 << dropped) - 1)
    ranges = _ranges(rows, longest, shifts, split)
    products = (
        _bits(ends) - shift + split for ends, shift in zip(ranges[1:], shifts[1:], strict=True)
    )
    if max(*map(_bits, ranges), *products, scales[0]) > room or scales[0] < precision:
        return None
    cells = [cell for cell, _ in pieces]
    return Horner(
        cells, rows, scales, ranges, shifts, dropped, split, math.floor(error * 2 ** scales[0]) + 1
    )


def _steepest(piece: Piece) -> Fraction:
    """Bound the polynomial's slope, by Markov's inequality."""
    cell, form = piece
    if isinstance(form, Straight):
        return abs(form.slope)
    markov = sum(n * n * abs(x) for n, x in enumerate(form.coefficients))
    return Fraction(2 * markov, (cell.last - cell.start) << form.frac_bits)


def _powers(piece: Piece, dropped: int, scales: Sequence[int]) -> tuple[list[int], Fraction]:
    """A line's coefficients are exact, since its denominators divide 2^guard_bits."""
    cell, form = piece
    if isinstance(form, Series):
        width = Fraction(cell.last - cell.start, 1 << dropped)
        return peeled(form.coefficients, form.frac_bits, width, scales)
    line = form.slope * cell.start + form.intercept, form.slope * 2**dropped, *[0] * len(scales)
    return [int(x * 2**scale) for x, scale in zip(line, scales, strict=False)], Fraction()


def _bits(ends: tuple[int, int]) -> int:
    return max(-ends[0], ends[1]).bit_length()


def _ranges(
    rows: list[list[int]], widths: list[int], shifts: list[int], split: int = 0
) -> list[tuple[int, int]]:
    ranges = [(0, 0)] * len(shifts)
    for row, width in zip(rows, widths, strict=True):
        low = high = 0
        for n in reversed(range(len(row))):
            low, high = (
                (min(low, 0) * width >> split) + row[n],
                (max(high, 0) * width >> split) + row[n],
            )
            ranges[n] = min(ranges[n][0], low), max(ranges[n][1], high)
            low, high = low >> shifts[n], high >> shifts[n]
    return ranges
