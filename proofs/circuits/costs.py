"""What a circuit's parts cost, in the unit of the proof system that it is for."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

# A term of a sum counts as this much less than a constraint, towards the limit on those.
TERMS_A_CONSTRAINT = 8


def table_layout(rows: int, columns: int) -> tuple[int, int]:
    """R1CS has no memory, so a table's rows are laid out in lines. Choosing a place in the lines
    costs a constraint for each, and choosing a line one for each, and for each of its columns."""
    length = math.isqrt((columns + 1) * rows)
    height = -(-rows // length)
    return (1, rows) if rows <= length + (columns + 1) * height else (height, length)


class Prices(ABC):
    """Widths may be arrays."""

    unit: ClassVar[str]
    product: ClassVar[float] = 1

    @abstractmethod
    def fits(self, width: Any) -> Any:
        """A range check."""

    @abstractmethod
    def reading(self, rows: int, columns: int) -> float:
        """One row of a table."""

    @abstractmethod
    def table(self, entries: int) -> float:
        """Once, however often it is read."""

    @abstractmethod
    def effort(self, entries: int) -> float:
        """What a reading adds to the work of compiling and proving, beyond its price."""


class R1cs(Prices):
    """Linear constraints are free, since `circom --O2` eliminates them."""

    unit = "R1CS constraints"

    def fits(self, width: Any) -> Any:
        return width

    def reading(self, rows: int, columns: int) -> float:
        height, length = table_layout(rows, columns)
        return length + (columns + 1) * height * (height > 1)

    def table(self, entries: int) -> float:
        return 0

    def effort(self, entries: int) -> float:
        return entries / TERMS_A_CONSTRAINT**2


R1CS = R1cs()
