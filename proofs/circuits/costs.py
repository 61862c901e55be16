"""What a circuit's parts cost, in the unit of the proof system that it is for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

# A term of a sum counts as this much less than a constraint, towards the limit on those.
TERMS_A_CONSTRAINT = 8
_LIMB_BITS = 14


def table_layout(rows: int, columns: int) -> tuple[int, int]:
    """R1CS has no memory, so a table's rows are laid out in lines. Choosing a place in the lines
    costs a constraint for each, and choosing a line one for each, and for each of its columns."""
    length = math.isqrt((columns + 1) * rows)
    height = -(-rows // length)
    return (1, rows) if rows <= length + (columns + 1) * height else (height, length)


class Prices(ABC):
    """Widths and numbers of terms may be arrays. A product of two signals costs 1."""

    unit: ClassVar[str]
    heading: ClassVar[str]
    has_varying_widths: ClassVar[bool]
    """Whether the elements of a loop can each have their own widths."""

    @abstractmethod
    def fits(self, width: Any) -> Any:
        """A range check."""

    @abstractmethod
    def operand(self, terms: int) -> float:
        """Making a short sum ready for a product or a check."""

    @abstractmethod
    def sums(self, count: int, terms: int) -> float:
        """Long sums, with so many terms in all."""

    @abstractmethod
    def reading(self, rows: int, columns: int) -> float:
        """One row of a table."""

    @abstractmethod
    def table(self, entries: int) -> float:
        """Once, however often it is read."""

    @abstractmethod
    def effort(self, entries: int) -> float:
        """What a reading adds to the work of compiling and proving, in units of its price."""

    @abstractmethod
    def shared(self, widths: Iterable[int], blocks_with_sums: int) -> float:
        """What all range checks of these widths need once, and all sums of a block."""


class R1cs(Prices):
    """Linear constraints are free, since `circom --O2` eliminates them."""

    unit, heading, has_varying_widths = "constraints", "R1CS constraints, at most", True

    def fits(self, width: Any) -> Any:
        return width

    def operand(self, terms: int) -> float:
        return 0

    def sums(self, count: int, terms: int) -> float:
        return count  # see One in primitives.circom

    def reading(self, rows: int, columns: int) -> float:
        height, length = table_layout(rows, columns)
        return length + (columns + 1) * height * (height > 1)

    def table(self, entries: int) -> float:
        return 0

    def effort(self, entries: int) -> float:
        return entries / TERMS_A_CONSTRAINT**2

    def shared(self, widths: Iterable[int], blocks_with_sums: int) -> float:
        return blocks_with_sums


class UltraHonk(Prices):
    """A gate has four wires. A range check cuts its value into limbs, and finds each in a sorted
    list of its size. These figures are those that bb.js 5.0.0 counts for Noir 1.0.0-beta.26."""

    unit, heading, has_varying_widths = "gates", "UltraHonk gates, about", False

    def fits(self, width: Any) -> Any:
        limbs = -(-width // _LIMB_BITS)
        return limbs / 4 + (limbs > 1) * -(-limbs // 3)

    def operand(self, terms: int) -> float:
        return terms // 2

    def sums(self, count: int, terms: int) -> float:
        return terms / 3

    def reading(self, rows: int, columns: int) -> float:
        return 2.5 if columns == 1 else 3.5 * columns

    def table(self, entries: int) -> float:
        return 4 * entries

    def effort(self, entries: int) -> float:
        return 0

    def shared(self, widths: Iterable[int], blocks_with_sums: int) -> float:
        limbs = {size for x in widths for size in (min(x, _LIMB_BITS), x % _LIMB_BITS) if size}
        return sum(2**size / 6 + 4 for size in limbs)


R1CS, ULTRA_HONK = R1cs(), UltraHonk()
