"""Chooses the cheapest way to compute a function in a circuit."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import is_to_nearest
from fixtensor.fixedpoint.errors import LimitError
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.program.steps import Step, Variable
from fixtensor.proofs.circuits.builder import Builder
from fixtensor.proofs.circuits.costs import Prices
from fixtensor.proofs.circuits.functions.evaluation import Polynomials, planned, top_octave
from fixtensor.proofs.circuits.functions.pieces import Cutter, Piece, Series, cutter_of
from fixtensor.proofs.circuits.functions.tables import FunctionTable
from fixtensor.proofs.circuits.statements import Linear, Wire
from fixtensor.proofs.fields import Field
from fixtensor.proofs.ranges.intervals import Interval

Method: TypeAlias = FunctionTable | Polynomials

_HIGHEST_DEGREE, _MOST_PIECES = 24, 1024
_FEWEST_ROWS = 256  # of a table that polynomials could beat
_FEWEST_OCTAVES = 4
_OFFSET_BITS = 8  # hold the logarithm of any power of two in a field


class Chooser:
    def __init__(self, known: Mapping[Variable, Interval], field: Field, prices: Prices) -> None:
        self._known, self._field, self.prices = known, field, prices
        self._found: dict[tuple[Cutter, int, int, int], Polynomials | None] = {}

    def method(self, step: Step) -> Method:
        """For a function of one input."""
        table, cost = self.cheapest(step)
        if cost == math.inf:
            assert isinstance(table, FunctionTable)
            raise LimitError(str(table.excess(self.prices, math.prod(step.output.shape))))
        return table

    def cheapest(self, step: Step) -> tuple[Method, float]:
        """With its cost, which is infinite for a table that is too large."""
        function, (x,), count = step.operation, step.variables, math.prod(step.output.shape)
        assert isinstance(function, steps.Function)
        tables = FunctionTable.kinds(function, *self._known[x].ends())
        table, cutter = tables[0], cutter_of(function)
        options: list[tuple[Method, float]] = [
            (x, math.inf if x.excess(self.prices, count) else x.cost(self.prices, count))
            for x in tables
        ]
        if cutter and (table.rows > _FEWEST_ROWS or table.excess(self.prices, count)):
            ends = self._known[step.output].ends()
            if (key := (cutter, table.low, table.high, count)) not in self._found:
                self._found[key] = self._polynomials(*key, max(map(abs, ends)).bit_length())
            if plan := self._found[key]:
                options.append((plan, self._cost(plan, count, ends)))
        return min(options, key=lambda option: option[1])

    def _cost(self, plan: Polynomials, count: int, ends: tuple[int, int]) -> float:
        make = Builder(self._field, self.prices)
        make.enter("")
        plan.write(make, Linear.of(Wire("x", 1), ()), *(np.array(end, object) for end in ends))
        statements = make.blocks[0].statements
        tables = (table.size for x in statements if (table := getattr(x, "table", None)))
        return count * sum(x.cost(self.prices) for x in statements) + sum(
            self.prices.table(size) + count * self.prices.effort(size) for size in tables
        )

    def _polynomials(
        self, cutter: Cutter, low: int, high: int, count: int, result_bits: int
    ) -> Polynomials | None:
        room = self._field.prime.bit_length() - 6
        if result_bits + cutter.guard_bits > room or max(-low, high).bit_length() > room:
            return None
        function = cutter.function
        # Beside 1, a fine logarithm needs its tangent to stay off the whole numbers.
        is_clear = is_to_nearest(function.rounding) or function.frac_bits < cutter.guard_bits - 4
        is_wide = high.bit_length() - low.bit_length() >= _FEWEST_OCTAVES
        by_octaves = cutter.smoothness.is_logarithm and is_wide and is_clear and high >> 16 > 0
        cuts = self._cuts(
            cutter, *(top_octave(high) if by_octaves else (low, high)), by_octaves, count
        )
        for _, pieces in sorted(cuts, key=lambda cut: cut[0]):
            plan = planned(cutter, pieces, low, high, by_octaves, room - _OFFSET_BITS * by_octaves)
            if plan and plan.fits(self._field):
                return plan
        return None

    def _cuts(
        self, cutter: Cutter, low: int, high: int, is_smooth: bool, count: int
    ) -> Iterator[tuple[float, list[Piece]]]:
        """Yield pieces of falling degree, with a guess at what differs in their cost."""
        prices, most, best = self.prices, min(_MOST_PIECES, current_limits().table_rows), math.inf
        for degree in range(_HIGHEST_DEGREE, 0, -1):
            if not (pieces := cutter.pieces(low, high, degree, most, is_smooth)):
                return
            bits = max((x.bits for x, form in pieces if isinstance(form, Series)), default=0)
            bits = min(bits, cutter.function.frac_bits + cutter.guard_bits + 8)
            size = len(pieces) * (degree + 3)
            each = prices.reading(len(pieces), degree + 3) + prices.effort(size)
            each += degree + prices.fits(degree * max(bits - 2, 1) + bits + 1)
            cost = count * each + prices.table(size)
            yield cost, pieces
            if cost > 1.1 * (best := min(best, cost)):
                return
