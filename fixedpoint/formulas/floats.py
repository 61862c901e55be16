"""Float64 steps in a kernel. Each result is proved exact, corrected, or flagged as in doubt."""

from __future__ import annotations

from typing import NamedTuple

from fixtensor.fixedpoint.formulas.storage import MAGIC_BITS
from fixtensor.fixedpoint.formulas.symbol import Op, Symbol

_ANY = 1 << 62  # an interval that gives a step one word


class Float:
    """Each operation rounds to nearest, except that a product may be fused with the next sum."""

    __slots__ = ("symbol",)

    def __init__(self, op: Op, *args: Float | Symbol | float, detail: object = None) -> None:
        self.symbol = Symbol(op, tuple(map(_symbol, args)), -_ANY, _ANY, detail)

    @classmethod
    def of(cls, integer: Symbol) -> Float:
        """Exact up to 53 bits. Each word of a longer one adds a relative error of 2^-53."""
        return cls("float", integer, detail=integer.bits <= MAGIC_BITS)

    @classmethod
    def from_bits(cls, pattern: Symbol, size: int) -> Float:
        """The float of 4 or 8 bytes with this pattern. A subnormal one may come as 0."""
        return cls("float_bits", pattern, detail=size)

    @classmethod
    def power_of_two(cls, exponent: Symbol) -> Float:
        return cls("float_power", exponent)

    def __add__(self, other: Float | float) -> Float:
        return Float("float_add", self, other)

    def __sub__(self, other: Float | float) -> Float:
        return Float("float_sub", self, other)

    def __mul__(self, other: Float | float) -> Float:
        return Float("float_mul", self, other)

    def __truediv__(self, other: Float) -> Float:
        return Float("float_div", self, other)

    def __abs__(self) -> Float:
        return Float("float_abs", self)

    def reciprocal(self) -> Float:
        """A divisor is often the same along a row, and this is then taken only once."""
        return Float("float_div", 1.0, self)

    def root(self) -> Float:
        return Float("float_sqrt", self)

    def nearest(self, bits: int = MAGIC_BITS - 1) -> Symbol:
        """The nearest integer, if that is known to be at most 2^bits + 1; else any."""
        return Symbol("nearest", (self.symbol,), -(1 << bits) - 1, (1 << bits) + 1)

    def is_unless(self, relation: str, other: Float | float) -> Symbol:
        """0 where the relation holds, and otherwise 1: so also where either side is NaN."""
        return Symbol("float_unless", (self.symbol, _symbol(other)), 0, 1, relation)


class Estimate(NamedTuple):
    value: Float
    error: Float
    """No less than its distance from the true value, nor than 2^-50 of its magnitude."""


def _symbol(value: Float | Symbol | float) -> Symbol:
    if isinstance(value, float):
        return Float("float_constant", detail=value).symbol
    return value.symbol if isinstance(value, Float) else value
