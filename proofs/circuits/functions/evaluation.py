"""A function as a table of polynomials: the plan, and its statements.

The polynomial is within a proved error of the exact value. The circuit admits it only if it is
farther than that from every rounding boundary, so it never gives a wrong result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.builder import Builder, signed_widths
from fixtensor.proofs.circuits.functions.horner import Horner, in_integers
from fixtensor.proofs.circuits.functions.pieces import Cell, Cutter, Piece, middle_of
from fixtensor.proofs.circuits.statements import Linear
from fixtensor.proofs.fields import Field


class Octaves(NamedTuple):
    """Takes a logarithm's argument to the top octave, with a factor and an offset for each."""

    cells: list[Cell]
    columns: list[list[int]]


class Polynomials(NamedTuple):
    function: steps.Function
    low: int
    high: int
    horner: Horner
    octaves: Octaves | None
    error: int
    nudges: dict[int, int]
    """What takes the sum off a boundary, at the few arguments where the exact value lies on it."""

    def value_at(self, x: int) -> int:
        factor, offset = 1, 0
        if self.octaves:
            factor, offset = self.octaves.columns[x.bit_length() - self.low.bit_length()]
        return self.horner.value_at(x * factor) + offset + self.nudges.get(x, 0)

    def result_at(self, x: int) -> int | None:
        """What the circuit gives, if it has a witness."""
        one, rounding = 1 << self.horner.scales[0], self.function.rounding
        floor, rest = divmod(self.value_at(x) + one // 2 * is_to_nearest(rounding), one)
        is_clear = self.error <= rest < one - self.error
        return floor + (rounding == "trunc" and floor < 0) if is_clear else None

    def fits(self, field: Field) -> bool:
        """Whether no row's test of an argument could wrap."""
        span = top_octave(self.high) if self.octaves else (self.low, self.high)
        tests = [(self.horner.cells, *span)]
        tests += [(self.octaves.cells, self.low, self.high)] if self.octaves else []
        return all(field.prime >> gadgets.piece(0).reach(*_widths(*test)) for test in tests)

    def write(self, make: Builder, x: Linear, least: Array, most: Array) -> Linear:
        """`least` and `most` bound the results."""
        horner, name, rounding = self.horner, self.function.name, self.function.rounding
        label, conclusion = make.label, make.comment
        make.label, reduced, offset = name, x, Linear(())
        low, high = self.low, self.high
        if self.octaves:
            make.comment = f"The {name} of x is that of x times a power of two, plus an offset."
            _, factor, offset = _looked_up(make, f"{name}_octaves", x, low, high, *self.octaves)
            reduced, (low, high) = make.product(x, factor), top_octave(high)
        make.comment = (
            f"The argument lies in one of {len(horner.cells)} pieces, each with a polynomial that "
            f"gives {name} times 2^{self.function.frac_bits + horner.scales[0]}. That is proved to "
            f"err by less than {self.error}, or it is a line that rounds as {name} does."
        )
        rows = horner.cells, horner.coefficients
        within, *coefficients = _looked_up(make, f"{name}_pieces", reduced, low, high, *rows)
        total = _evaluated(make, horner, within, coefficients) + offset
        for argument, nudge in self.nudges.items():
            make.comment = f"At {argument} the exact value may be a boundary, so the sum is moved."
            total += make.apply(gadgets.IS_ZERO, [], x - argument)[0] * nudge
            total = make.stored(total)
        make.label, make.comment, scale = label, conclusion, horner.scales[0]
        total += is_to_nearest(rounding) << (scale - 1)
        widths = [scale - 1, signed_widths(least - (rounding == "trunc"), most)]
        floor, sign = make.apply(gadgets.CLEAR_FLOOR, widths, total, Linear((), (), self.error))
        return floor + (1 - sign) if rounding == "trunc" else floor


def top_octave(high: int) -> tuple[int, int]:
    return 1 << (high.bit_length() - 1), (1 << high.bit_length()) - 1


def planned(
    cutter: Cutter, pieces: Sequence[Piece], low: int, high: int, by_octaves: bool, room: int
) -> Polynomials | None:
    """With `by_octaves`, the pieces are those of the top octave."""
    if (horner := in_integers(pieces, cutter.guard_bits, room)) is None:
        return None
    one, octaves, error = 1 << horner.scales[0], None, horner.error
    if by_octaves:
        top, count = high.bit_length() - 1, high.bit_length() - low.bit_length() + 1
        factors = [1 << n for n in reversed(range(count))]
        cells = [Cell(n := (1 << top) // x, n.bit_length() - 1, n, 2 * n - 1) for x in factors]
        unit = Fraction(one, 1 << cutter.sample_bits)
        logs = (-log * unit for log in cutter.samples(factors, 1, 8))
        octaves = Octaves(cells, [[x, round(y)] for x, y in zip(factors, logs, strict=True)])
        error += math.ceil(unit) + 1
    plan = Polynomials(cutter.function, low, high, horner, octaves, error, {})
    bits, denominator = cutter.function.frac_bits + 1, cutter.definition.denominator
    rational = cutter.smoothness.rational_at(bits, denominator.bit_length() - 1)
    places = (Fraction(x * denominator) for x in rational)
    if arguments := sorted({int(x) for x in places if low <= x <= high and x.denominator == 1}):
        for x, result in zip(arguments, cutter.results(arguments), strict=True):
            if plan.result_at(x) != result:
                middle = middle_of(result, cutter.function.rounding)
                plan.nudges[x] = int(middle * one) - plan.value_at(x)
    return plan


def _looked_up(
    make: Builder,
    name: str,
    x: Linear,
    low: int,
    high: int,
    cells: Sequence[Cell],
    columns: Sequence[Sequence[int]],
) -> list[Linear]:
    """How far x lies into its cell, and the cell's columns."""
    bits, _ = widths = _widths(cells, low, high)
    rows = [[c.start, 1 << (bits - c.bits), *row] for c, row in zip(cells, columns, strict=True)]
    return make.apply(gadgets.piece(len(columns[0])), widths, x, table=make.table(name, rows))


def _widths(cells: Sequence[Cell], low: int, high: int) -> tuple[int, int]:
    bits = max(1, *(cell.bits for cell in cells))
    reach = max(max(high - cell.start, cell.start - low) << (bits - cell.bits) for cell in cells)
    return bits, max(reach.bit_length(), bits)


def _evaluated(make: Builder, horner: Horner, within: Linear, coefficients: list[Linear]) -> Linear:
    def floored(value: Linear, shift: int, low: int, high: int) -> Linear:
        widths = [shift, signed_widths(low >> shift, high >> shift)]
        return make.apply(gadgets.RESCALES["floor"], widths, value)[0] if shift else value

    longest = max(cell.last - cell.start for cell in horner.cells)
    within, total = floored(within, horner.dropped, 0, longest), coefficients[-1]
    upper = floored(within, horner.split, 0, longest >> horner.dropped)
    lower = within - upper * (1 << horner.split)
    make.comment = "Horner's rule. The table's rows bound each sum, so none wraps."
    for n in reversed(range(1, len(coefficients))):
        total, rest = floored(total, horner.shifts[n], *horner.ranges[n]), coefficients[n - 1]
        if horner.split:
            low, high = (end >> horner.shifts[n] << horner.split for end in horner.ranges[n])
            rest += floored(make.product(total, lower), horner.split, low, high)
        total = make.product(total, upper, rest)
    return total
