"""A function as a table: of all its values, or of the arguments at which it takes the next one."""

from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import current_limits
from fixtensor.fixedpoint.program import steps
from fixtensor.fixedpoint.shapes import Array
from fixtensor.proofs.circuits import gadgets
from fixtensor.proofs.circuits.builder import Builder, bit_lengths
from fixtensor.proofs.circuits.costs import TERMS_A_CONSTRAINT, Prices
from fixtensor.proofs.circuits.statements import Linear


class FunctionTable(NamedTuple):
    """For arguments in [low, high]. The table itself is not made until it is known to be small."""

    function: steps.Function
    low: int
    high: int
    stairs: tuple[int, int] | None
    """If it is a staircase, the values at both ends."""

    @classmethod
    def kinds(cls, function: steps.Function, low: int, high: int) -> list["FunctionTable"]:
        """The tables that could serve, the shorter first."""
        listing = cls(function, low, high, None)
        if function.monotonicity != steps.Monotonicity():
            return [listing]
        first, last = listing._values(np.array([low, high], object))
        staircase = cls(function, low, high, (first, last))
        return [staircase, listing] if staircase.rows < listing.rows else [listing]

    @property
    def rows(self) -> int:
        return abs(self.stairs[1] - self.stairs[0]) + 2 if self.stairs else self.high - self.low + 1

    @property
    def direction(self) -> int:
        return -1 if self.stairs and self.stairs[1] < self.stairs[0] else 1

    def excess(self, prices: Prices, elements: int) -> str | None:
        """Say how it is too large. In R1CS, each reading has a term for each of its rows."""
        limits, readings = current_limits(), elements * (2 if self.stairs else 1)
        size = f"its table of {self.function.name} would have {self.rows:,} rows"
        if self.rows > limits.table_rows:
            return f"{size}, above --limit table_rows={limits.table_rows}"
        if (
            prices.effort(self.rows)
            and self.rows * readings > limits.constraints * TERMS_A_CONSTRAINT
        ):
            return (
                f"{size} and be read {readings:,} times, which is more work than "
                f"--limit constraints={limits.constraints} allows"
            )
        return None

    def cost(self, prices: Prices, elements: int) -> float:
        gadget, readings = (gadgets.STAIRCASE, 2) if self.stairs else (gadgets.LOOKUP, 1)
        each = gadget.cost(prices, {"B": (self.high - self.low).bit_length()}, self.rows)
        total: float = elements * (each + readings * prices.effort(self.rows))
        return total + prices.table(self.rows)

    def write(self, make: Builder, x: Linear, *_: Array) -> Linear:
        counts = np.arange(self.rows).astype(object)
        entries = self._starts(counts) if self.stairs else self._values(counts + self.low)
        table = make.table(f"{self.function.name}_table", entries[:, None])
        if self.stairs is None:
            return make.apply(gadgets.LOOKUP, [], x - self.low, table=table)[0]
        (stair,) = make.apply(
            gadgets.STAIRCASE, [bit_lengths(self.high - self.low)], x, table=table
        )
        return stair * self.direction + self.stairs[0]

    def _values(self, arguments: Array) -> Array:
        return self.function.evaluate(Integers.of(arguments)).objects()

    def _starts(self, counts: Array) -> Array:
        """By bisection, where it has first gone each count of units; high + 1 for never."""
        assert self.stairs is not None
        low, high = np.full_like(counts, self.low), np.full_like(counts, self.high + 1)
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) // 2
            is_there = (self._values(middle) - self.stairs[0]) * self.direction >= counts[open_]
            high[open_[is_there]] = middle[is_there]
            low[open_[~is_there]] = middle[~is_there] + 1
        return low
