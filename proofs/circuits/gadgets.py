"""The few gadgets that every circuit is made of, each with the argument for its soundness.

A gadget is sound if, for inputs in the range that it states, its constraints allow exactly one
value of each output. That must hold in any field whose prime is at least 2^`reach`.

Expressions are text that Circom, Noir and Python read alike. Capitals are widths in bits, fixed
when the circuit is compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from fixtensor.fixedpoint.arithmetic import ROUNDINGS, Rounding, is_to_nearest
from fixtensor.proofs.circuits.costs import Prices


class Hint(NamedTuple):
    """The prover computes it, and nothing binds it but the constraints that follow."""

    name: str
    function: Literal["quotient", "inverse", "root", "stair"]
    arguments: tuple[str, ...]


class Sum(NamedTuple):
    """A name for a linear expression."""

    name: str
    value: str


class Product(NamedTuple):
    name: str
    left: str
    right: str


class Vanishes(NamedTuple):
    """left * right = 0."""

    left: str
    right: str


class Fits(NamedTuple):
    """0 <= value < 2^width."""

    value: str
    width: str


class Row(NamedTuple):
    """The table's entries in the row at a position, which must lie within the table."""

    names: tuple[str, ...]
    position: str


class Use(NamedTuple):
    """Another gadget, which shares this one's widths."""

    name: str
    gadget: Gadget
    arguments: tuple[str, ...]


Line: TypeAlias = Hint | Sum | Product | Vanishes | Fits | Row | Use


@dataclass(frozen=True, eq=False)
class Gadget:
    name: str
    widths: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    claim: str
    lines: tuple[Line, ...]
    reach: Callable[..., int] = lambda *widths: 0
    """Of the widths, in their order."""

    @property
    def columns(self) -> int:
        """Of its table; 0 if it has none."""
        return max((len(line.names) for line in self.lines if isinstance(line, Row)), default=0)

    @property
    def checked_widths(self) -> set[str]:
        return {x.width for part in self.with_parts() for x in part.lines if isinstance(x, Fits)}

    def with_parts(self) -> Iterator[Gadget]:
        for line in self.lines:
            if isinstance(line, Use):
                yield from line.gadget.with_parts()
        yield self

    def cost(self, prices: Prices, widths: dict[str, Any], entries: int = 0) -> Any:
        """Without that of the table itself. Widths may be arrays."""
        total: Any = 0
        for line in self.lines:
            match line:
                case Vanishes(left, right) if right == f"{left} - 1":
                    total = total + 1
                case Product(_, left, right) | Vanishes(left, right):
                    total = total + 1 + prices.operand(_terms(left)) + prices.operand(_terms(right))
                case Fits(value, width):
                    is_sum = any(isinstance(x, Sum) and x.name == value for x in self.lines)
                    total = (
                        total + prices.fits(widths[width]) + prices.operand(_terms(value) + is_sum)
                    )
                case Row(names):
                    total = total + prices.reading(entries // len(names), len(names))
                case Use(_, gadget):
                    total = total + gadget.cost(prices, widths)
        return total


def _terms(expression: str) -> int:
    return 1 + expression.count(" + ") + expression.count(" - ")


def _bit(name: str) -> Vanishes:
    return Vanishes(name, f"{name} - 1")


NON_NEGATIVE = Gadget(
    "NonNegative",
    ("B",),
    ("x",),
    ("s",),
    "Admits only -2^B <= x < 2^B, and gives s = 1 if x >= 0, else 0. With s = 1 the range check "
    "says 0 <= x < 2^B, and with s = 0 it says -2^B <= x < 0. No x is both, not even zero.",
    (
        Hint("s", "quotient", ("x + 2 ** B", "2 ** B")),
        _bit("s"),
        Fits("x + (1 - s) * 2 ** B", "B"),
    ),
    reach=lambda bits: bits + 2,
)

IS_ZERO = Gadget(
    "IsZero",
    (),
    ("x",),
    ("z",),
    "Gives z = 1 if x = 0, else 0. For x = 0 the product is 0, whatever the hint. For any other x, "
    "x z = 0 leaves only z = 0.",
    (Hint("v", "inverse", ("x",)), Product("p", "x", "v"), Sum("z", "1 - p"), Vanishes("x", "z")),
)

BETWEEN = Gadget(
    "Between",
    ("B",),
    ("x", "span"),
    (),
    "Admits only 0 <= x <= span, for 0 <= span < 2^B. Both x and span - x are small and not "
    "negative, and their sum cannot wrap.",
    (Fits("x", "B"), Fits("span - x", "B")),
    reach=lambda bits: bits + 1,
)

WITHIN = Gadget(
    "Within",
    ("B",),
    ("x", "span"),
    (),
    "Admits only 0 <= x <= span, for 2^B <= span < 2^(B+1), at half the cost of Between. With "
    "t = 0 that is the lowest 2^B of those numbers, and with t = 1 the highest.",
    (
        Hint("t", "quotient", ("x", "2 ** B")),
        _bit("t"),
        Product("shift", "t", "span + 1 - 2 ** B"),
        Fits("x - shift", "B"),
    ),
    reach=lambda bits: bits + 2,
)

LARGER = Gadget(
    "Larger",
    ("B",),
    ("a", "b"),
    ("m",),
    "Gives the larger of a and b, for -2^B <= a - b < 2^B. NonNegative decides which it is.",
    (Use("s", NON_NEGATIVE, ("a - b",)), Product("p", "s", "a - b"), Sum("m", "b + p")),
    reach=NON_NEGATIVE.reach,
)

SMALLER = Gadget(
    "Smaller",
    ("B",),
    ("a", "b"),
    ("m",),
    "Gives the smaller of a and b, for -2^B <= a - b < 2^B. NonNegative decides which it is.",
    (*LARGER.lines[:2], Sum("m", "a - p")),
    reach=NON_NEGATIVE.reach,
)

ROOT = Gadget(
    "SquareRoot",
    ("S",),
    ("x",),
    ("r",),
    "Gives the floor of the square root, for 0 <= x < 4^(S-1). The two ranges add up to a small "
    "2r, whose square cannot wrap and is a multiple of 4. So r is a whole number, and only one has "
    "r^2 <= x <= r^2 + 2r.",
    (
        Hint("r", "root", ("x",)),
        Product("square", "r", "r"),
        Fits("x - square", "S"),
        Fits("square + 2 * r - x", "S"),
    ),
    reach=lambda bits: 2 * bits + 3,
)

LOOKUP = Gadget(
    "Lookup",
    (),
    ("k",),
    ("y",),
    "Gives entry k of the table.",
    (Row(("y",), "k"),),
)

STAIRCASE = Gadget(
    "Staircase",
    ("B",),
    ("x",),
    ("k",),
    "Gives the k with table[k] <= x < table[k + 1], for a table that never falls, and whose ends "
    "lie around x and at most 2^B apart. Those stretches do not overlap, so x lies in one.",
    (
        Hint("k", "stair", ("table", "1", "x")),
        Row(("first",), "k"),
        Row(("next",), "k + 1"),
        Fits("x - first", "B"),
        Fits("next - 1 - x", "B"),
    ),
    reach=lambda bits: bits + 1,
)


@functools.cache
def piece(columns: int) -> Gadget:
    """Each row of its table has a start, a factor, and then so many columns."""
    names = tuple(f"c{n}" for n in range(columns))
    return Gadget(
        f"PieceWith{columns}Columns",
        ("B", "M"),
        ("x",),
        ("t", *names),
        "Gives the columns of the row whose piece holds x, and t = x - start. A row has a start "
        "and a factor, and its piece is the 2^B / factor numbers from its start on. Pieces do not "
        "overlap, and |x - start| factor < 2^M in each row, so only that of x passes the check.",
        (
            Hint("k", "stair", ("table", str(columns + 2), "x")),
            Row(("start", "factor", *names), "k"),
            Sum("t", "x - start"),
            Product("stretched", "t", "factor"),
            Fits("stretched", "B"),
        ),
        reach=lambda _, most: most + 1,
    )


CLEAR_FLOOR = Gadget(
    "ClearFloor",
    ("S", "B"),
    ("n", "e"),
    ("q", "s"),
    "Gives the floor q of n / 2^(S+1), and its sign, for 0 <= 2e <= 2^S. Admits only a remainder "
    "with e <= r < 2^(S+1) - e, so all that is less than e from n has the same floor. With t = 0 "
    "the check finds the lowest 2^S of those remainders, and with t = 1 the highest.",
    (
        Hint("q", "quotient", ("n", "2 * 2 ** S")),
        Sum("r", "n - 2 * q * 2 ** S"),
        Hint("t", "quotient", ("r", "2 ** S")),
        _bit("t"),
        Product("shift", "t", "2 ** S - 2 * e"),
        Fits("r - e - shift", "S"),
        Use("s", NON_NEGATIVE, ("q",)),
    ),
    reach=lambda shift, bits: shift + bits + 4,
)

# For each rounding: what NonNegative bounds, how q follows from the floor u, and why.
_FINISHES: dict[Rounding, tuple[str, tuple[Line, ...], str]] = {
    "floor": ("u", (Sum("q", "u"),), ""),
    "half_up": ("u", (Sum("q", "u"),), ""),
    "trunc": (
        "u",
        (Product("up", "1 - s", "1 - z"), Sum("q", "u + up")),
        " A negative quotient that is not whole goes up by one.",
    ),
    "half_away": (
        "u - 1",
        (Product("down", "1 - s", "z"), Sum("q", "u - down")),
        " A tie leaves r = 0, and goes down by one if it is negative.",
    ),
    "half_even": (
        "h",
        (Product("down", "u - 2 * h", "z"), Sum("q", "u - down")),
        " A tie leaves r = 0, and goes down by one if u is odd.",
    ),
}


def _rounder(rounding: Rounding, is_shift: bool) -> Gadget:
    """Every rounding is the floor of some top / bottom, and then perhaps one unit more or less."""
    if is_shift:
        top, bottom = "n + 2 ** S / 2" if is_to_nearest(rounding) else "n", "2 ** S"
        remainder: list[Line] = [Sum("r", f"{top} - u * 2 ** S"), Fits("r", "S")]
    else:
        top, bottom = ("2 * n + d", "2 * d") if is_to_nearest(rounding) else ("n", "d")
        remainder = [Product("m", "u", bottom), Sum("r", f"{top} - m"), Fits("r", "S")]
        remainder.append(Fits(f"{bottom} - 1 - r", "S"))
    bounded, finish, reason = _FINISHES[rounding]
    lines = [Hint("u", "quotient", (top, bottom)), *remainder]
    if bounded == "h":
        lines += [Hint("h", "quotient", ("u", "2")), Sum("odd", "u - 2 * h"), _bit("odd")]
    lines.append(Use("s", NON_NEGATIVE, (bounded,)))
    if reason:
        lines.append(Use("z", IS_ZERO, ("r",)))
    divisor = "2^S" if is_shift else f"d, for 0 < {bottom} <= 2^S"
    return Gadget(
        ("Rescale" if is_shift else "Divide") + rounding.title().replace("_", ""),
        ("S", "B"),
        ("n",) if is_shift else ("n", "d"),
        ("q", "s"),
        f"Gives q = n / {divisor}, rounded {rounding}; q >= 0 if s = 1, and q <= 0 if s = 0. "
        f"NonNegative keeps {bounded} small, so nothing wraps, and only one integer u leaves a "
        f"remainder 0 <= r < {bottom}.{reason}".replace(" ** ", "^"),
        (*lines, *finish),
        reach=lambda shift, bits: shift + bits + 3,
    )


SHIFTABLE: dict[Rounding, int] = {"floor": 1, "half_up": 1, "half_even": 2}
"""Adding a multiple of this to a quotient adds as much to its rounding. These give s = 1 at 0."""

RESCALES = {rounding: _rounder(rounding, is_shift=True) for rounding in ROUNDINGS}
DIVIDES = {rounding: _rounder(rounding, is_shift=False) for rounding in ROUNDINGS}


def bounded_part(rounding: Rounding, low: Any, high: Any) -> tuple[Any, Any]:
    """The range of what a rounding gives to NonNegative, if its results lie in [low, high]."""
    if rounding == "half_even":
        return low >> 1, high >> 1
    return low - (rounding in ("trunc", "half_away")), high
