"""What formulas need beyond Python's operators. Each works on ints, arrays and symbols alike."""

import math

from fixtensor.fixedpoint.formulas import symbol
from fixtensor.fixedpoint.formulas.formula import LookupTable
from fixtensor.fixedpoint.formulas.symbol import Symbol, lift
from fixtensor.fixedpoint.integers import formula
from fixtensor.fixedpoint.integers.array import Ints


@formula
def where(condition: Ints, if_true: Ints, if_false: Ints) -> Ints:
    """Both branches are computed for every element, so both must be defined everywhere."""
    if isinstance(condition, int):
        return if_true if condition else if_false
    return symbol.select(condition, if_true, if_false)


@formula
def minimum(a: Ints, b: Ints) -> Ints:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return symbol.smaller(lift(a), lift(b))


@formula
def maximum(a: Ints, b: Ints) -> Ints:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return symbol.larger(lift(a), lift(b))


@formula
def clamp(value: Ints, low: Ints, high: Ints) -> Ints:
    return minimum(maximum(value, low), high)


@formula
def sign(value: Ints) -> Ints:
    return clamp(value, -1, 1)


@formula
def assume_within(value: Ints, low: int, high: int, why: str = "") -> Ints:
    """State a proven bound that interval arithmetic cannot see, to get narrower registers.

    The interpreter checks the claim. Compiled kernels trust it, except in the tests. So does a
    circuit, which prints `why` for its auditor.
    """
    return value if isinstance(value, int) else symbol.narrow(value, low, high, why)


@formula
def isqrt(value: Ints) -> Ints:
    """The floor of the square root; zero for negative values."""
    if isinstance(value, int):
        return math.isqrt(max(value, 0))
    value = symbol.at_least(value, 0)
    return Symbol("isqrt", (value,), math.isqrt(value.low), math.isqrt(value.high))


@formula
def lookup(table: LookupTable, row: Ints) -> Ints:
    """The table's entry at each row; rows beyond either end give the entry at that end."""
    row = clamp(lift(row), 0, len(table.array) - 1)
    return Symbol("lookup", (row,), table.low, table.high, table)
