"""Orion's numbers, whose every operation truncates and checks the range.

Orion keeps a sign beside each magnitude, and so has a negative zero. A signed mantissa serves
here: in no recipe does the sign of an intermediate zero reach the result, or decide on a panic.
"""

from __future__ import annotations

from typing import Any

from fixtensor.fixedpoint.errors import DivisionByZeroError, FixtensorError, RangeError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers.array import Composite, Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import assume_within, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.orion.panics import StepFailed, beyond_range
from fixtensor.fixedpoint.shapes import Shape


def panic_if(condition: Ints, kind: type[FixtensorError], reason: str) -> None:
    forbid(condition, lambda index: StepFailed(kind, reason, index))


class Number(Composite):
    """Mantissas of a format. An int beside a Number is the whole number, not a mantissa."""

    __slots__ = ("fmt", "raw")

    def __init__(self, raw: Ints, fmt: Format) -> None:
        self.raw, self.fmt = raw, fmt

    def parts(self) -> tuple[Any, ...]:
        return self.raw, self.fmt

    def like(self, raw: Ints) -> Number:
        """Another number of this format, whose mantissa is known to fit."""
        return Number(raw, self.fmt)

    def checked(self, raw: Ints, step: str) -> Number:
        """Another number of this format, or a panic that names the step."""

        def failure(index: Shape) -> StepFailed:
            mantissa = raw if isinstance(raw, int) else raw.item(index)
            return StepFailed(RangeError, beyond_range(step, mantissa, self.fmt), index)

        forbid(abs(raw) > self.fmt.infinity, failure)
        return self.like(
            assume_within(raw, -self.fmt.infinity, self.fmt.infinity, "it has been checked")
        )

    def _raw_of(self, other: Number | int) -> Ints:
        return other.raw if isinstance(other, Number) else other * self.fmt.one

    def only_if(self, condition: Ints, otherwise: Number | int) -> Number:
        """A branch is computed everywhere, so this also gives one an input that cannot panic."""
        return self.like(where(condition, self.raw, self._raw_of(otherwise)))

    def negated_if(self, condition: Ints) -> Number:
        return (-self).only_if(condition, self)

    def inverted_if(self, condition: Ints) -> Number:
        return (1 / self.only_if(condition, 1)).only_if(condition, self)

    def __neg__(self) -> Number:
        return self.like(-self.raw)

    def __abs__(self) -> Number:
        return self.like(abs(self.raw))

    def __add__(self, other: Number | int) -> Number:
        return self.checked(self.raw + self._raw_of(other), "a sum")

    __radd__ = __add__

    def __sub__(self, other: Number | int) -> Number:
        return self.checked(self.raw - self._raw_of(other), "a difference")

    def __rsub__(self, other: int) -> Number:
        return self.like(self._raw_of(other)) - self

    def __mul__(self, other: Number) -> Number:
        product = round_quotient(self.raw * other.raw, self.fmt.one, "trunc")
        return self.checked(product, "a product")

    def __truediv__(self, other: Number | int) -> Number:
        divisor = self._raw_of(other)
        panic_if(divisor == 0, DivisionByZeroError, "it divides by zero")
        numerator = self.negated_if(divisor < 0).raw * self.fmt.one
        return self.checked(round_quotient(numerator, abs(divisor), "trunc"), "a quotient")

    def __rtruediv__(self, other: int) -> Number:
        return self.like(self._raw_of(other)) / self
