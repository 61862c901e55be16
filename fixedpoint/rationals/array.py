"""Arrays of exact rationals: what operators compute with until they round."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import Rounding
from fixtensor.fixedpoint.errors import DivisionByZeroError, DomainError, at_index
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.formulas.storage import FLOAT_BITS, as_float64
from fixtensor.fixedpoint.integers import Integers, formula, movement, reductions
from fixtensor.fixedpoint.integers.array import Composite, Ints, forbid
from fixtensor.fixedpoint.integers.intrinsics import assume_within, isqrt, maximum, minimum, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.linalg import matmul
from fixtensor.fixedpoint.program.recording import named, note_scale
from fixtensor.fixedpoint.program.size_arrays import scalar_of
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape
from fixtensor.fixedpoint.sizes.guards import are_open, pinned
from fixtensor.fixedpoint.views import Reshape, View

Rational: TypeAlias = "Exact | int | float | Fraction"

_NOT_FINITE = "a parameter is infinite or NaN; use finite numbers"


def _comparison(relation: Callable[[Any, Any], Any]) -> Callable[[Exact, Rational], Ints]:
    @formula
    def compare(self: Exact, other: Rational) -> Ints:
        left, right, _ = _aligned(self, Exact.of(other))
        return relation(left, right)

    return compare


class Exact(Composite):
    """numerator / (denominator * divisor), elementwise; nothing here rounds unless it says so.

    The denominator is one positive int for all elements, usually a power of two. The divisor is
    positive too, and is 1 except after a division by an array. Elementwise methods work inside
    formulas; those that move or add up elements need real arrays.
    """

    __slots__ = ("denominator", "divisor", "numerator")
    __array_ufunc__ = None

    def __init__(self, numerator: Ints, denominator: int = 1, divisor: Ints = 1) -> None:
        self.numerator, self.denominator, self.divisor = numerator, denominator, divisor
        if type(numerator) is not Integers:
            # Formulas tell numbers from arrays by their type, so an open size must not get in.
            self.numerator, self.denominator = pinned(numerator), pinned(denominator)
            note_scale(numerator, self.denominator)

    def parts(self) -> tuple[Any, ...]:
        return self.numerator, self.denominator, self.divisor

    @classmethod
    def of(cls, value: Rational | Decimal | Array) -> Exact:
        """Take a number or a NumPy array at its exact value."""
        if isinstance(value, Exact):
            return value
        if isinstance(value, np.ndarray):
            return _from_array(as_array(value))
        if isinstance(value, float | np.floating):
            value = exact_number(value)
        if isinstance(value, float):
            raise DomainError(f"{value} cannot be a parameter; use a finite number")
        return cls(*value.as_integer_ratio())

    @property
    def shape(self) -> Shape:
        return broadcast_shape(*(getattr(part, "shape", ()) for part in self.parts()))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def item(self, index: Shape = ()) -> Fraction:
        top, bottom, divisor = (p if isinstance(p, int) else p.item(index) for p in self.parts())
        return Fraction(top, bottom * divisor)

    @formula
    def __add__(self, other: Rational) -> Exact:
        left, right, unit = _aligned(self, Exact.of(other))
        return Exact(left + right, *unit)

    @formula
    def __sub__(self, other: Rational) -> Exact:
        left, right, unit = _aligned(self, Exact.of(other))
        return Exact(left - right, *unit)

    def __rsub__(self, other: Rational) -> Exact:
        return Exact.of(other) - self

    @formula
    def __mul__(self, other: Rational) -> Exact:
        other = Exact.of(other)
        denominator, factor = self.denominator * other.denominator, other.numerator
        if isinstance(factor, int):
            common = math.gcd(factor, denominator)
            denominator, factor = denominator // common, factor // common
        return Exact(self.numerator * factor, denominator, self.divisor * other.divisor)

    __radd__, __rmul__ = __add__, __mul__

    @formula
    def __truediv__(self, other: Rational) -> Exact:
        other = Exact.of(other)
        by = other.numerator
        forbid(by == 0, lambda index: DivisionByZeroError(f"division by zero{at_index(index)}"))
        scaled = self * other.denominator
        top = scaled.numerator * other.divisor
        if isinstance(by, int):
            return Exact(top if by > 0 else -top, scaled.denominator * abs(by), self.divisor)
        return Exact(where(by < 0, -top, top), scaled.denominator, self.divisor * abs(by))

    def __rtruediv__(self, other: Rational) -> Exact:
        return Exact.of(other) / self

    @formula
    def __mod__(self, other: Rational) -> Exact:
        """Python's remainder, which has the sign of the divisor."""
        left, right, unit = _aligned(self, Exact.of(other))
        forbid(right == 0, lambda index: DivisionByZeroError(f"modulo zero{at_index(index)}"))
        return Exact(left % right, *unit)

    def __neg__(self) -> Exact:
        return Exact(-self.numerator, self.denominator, self.divisor)

    def __abs__(self) -> Exact:
        return Exact(abs(self.numerator), self.denominator, self.divisor)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)  # type: ignore[assignment]

    @formula
    def minimum(self, other: Rational) -> Exact:
        left, right, unit = _aligned(self, Exact.of(other))
        return Exact(minimum(left, right), *unit)

    @formula
    def maximum(self, other: Rational) -> Exact:
        left, right, unit = _aligned(self, Exact.of(other))
        return Exact(maximum(left, right), *unit)

    def at_least_zero(self, why: str) -> Exact:
        """Mark the values as not negative, which the caller has proved."""
        numerator = assume_within(self.numerator, 0, 1 << getattr(self.numerator, "bits", 0), why)
        return Exact(numerator, self.denominator, self.divisor)

    def ratio(self, frac_bits: int) -> tuple[Ints, Ints]:
        """The numerator and positive divisor of this value times 2^frac_bits."""
        scaled = self * (1 << frac_bits)
        return scaled.numerator, scaled.divisor * scaled.denominator

    @formula
    def mantissas(self, frac_bits: int, rounding: Rounding) -> Ints:
        return round_quotient(*self.ratio(frac_bits), rounding)

    def quantized(self, frac_bits: int, rounding: Rounding = "half_even") -> Exact:
        """Round to a multiple of 2^-frac_bits, with no limit on the range."""
        return Exact(self.mantissas(frac_bits, rounding), 1 << frac_bits)

    @formula
    def sqrt(self, frac_bits: int) -> Exact:
        """A stand-in for the root, which rounds as the root does to `frac_bits` bits or fewer.

        It is the root where that is a multiple of half a unit, and otherwise the middle of the
        half unit that the root lies in.
        """
        forbid(self.numerator < 0, lambda index: domain_error("sqrt", self.item(index), index))
        numerator, divisor = self.ratio(2 * frac_bits + 2)
        halves = isqrt(named("square", round_quotient(numerator, divisor, "floor")))
        is_inexact = named("inexact", halves * halves * divisor != numerator)
        return Exact(2 * halves + is_inexact, 4 << frac_bits)

    def moved(self, view: View) -> Exact:
        return Exact(self._numerators().moved(view), self.denominator)

    def gathered(self, indices: Integers, axis: int) -> Exact:
        return Exact(movement.gathered(self._numerators(), indices, axis), self.denominator)

    def concatenated(self, others: Sequence[Exact], axis: int) -> Exact:
        parts = self, *others
        denominator = math.lcm(*[part.denominator for part in parts])
        scaled = [(part._numerators(), denominator // part.denominator) for part in parts]
        numerators = [top if factor == 1 else top * factor for top, factor in scaled]
        return Exact(movement.concatenated(numerators, axis), denominator)

    def __getitem__(self, index: Any) -> Exact:
        return Exact(self._numerators()[index], self.denominator)

    def reshape(self, *shape: int) -> Exact:
        return self.moved(Reshape(shape))

    def sum(self, axes: Shape, keepdims: bool = False) -> Exact:
        return Exact(reductions.total(self._numerators(), axes, keepdims), self.denominator)

    def cumsum(self, axis: int) -> Exact:
        return Exact(reductions.running_total(self._numerators(), axis), self.denominator)

    def extreme(self, which: reductions.Extreme, axes: Shape, keepdims: bool = False) -> Exact:
        return Exact(
            reductions.extreme(which, self._numerators(), axes, keepdims), self.denominator
        )

    def __matmul__(self, other: Exact) -> Exact:
        return self.product_by(matmul.matmul, other)

    def product_by(self, multiply: Callable[[Integers, Integers], Integers], other: Exact) -> Exact:
        """Apply a function that takes exact sums of products."""
        sums = multiply(self._numerators(), other._numerators())
        return Exact(sums, self.denominator * other.denominator)

    def _numerators(self) -> Integers:
        assert isinstance(self.divisor, int), "quantize a quotient before moving or summing it"
        numerator = self.numerator
        return numerator if isinstance(numerator, Integers) else Integers.of(numerator)


def count_of(size: int) -> Exact | int:
    """Make a size an operand of a formula. An open one becomes data, and so needs no guard."""
    return Exact(scalar_of(size)) if are_open([size]) else size


@formula
def choose(condition: Ints, if_true: Rational, if_false: Rational) -> Exact:
    """`where` for rationals."""
    left, right, unit = _aligned(Exact.of(if_true), Exact.of(if_false))
    return Exact(where(condition, left, right), *unit)


def _aligned(a: Exact, b: Exact) -> tuple[Ints, Ints, tuple[int, Ints]]:
    """Both numerators over one denominator and divisor, and those two."""
    denominator = math.lcm(a.denominator, b.denominator)
    left = a.numerator * (denominator // a.denominator) * b.divisor
    right = b.numerator * (denominator // b.denominator) * a.divisor
    return left, right, (denominator, a.divisor * b.divisor)


@in_default_float_mode
def _from_array(array: Array) -> Exact:
    if array.dtype.kind in "biu":
        return Exact(Integers.of(array))
    if array.dtype.kind != "f" or array.itemsize > 8:
        values = [_finite(exact_number(value)) for value in array.ravel().tolist()]
        denominator = math.lcm(*(value.denominator for value in values))
        numerators = Integers.of([int(value * denominator) for value in values])
        return Exact(numerators, denominator).reshape(*array.shape)
    floats = as_float64(array).ravel()
    if not np.isfinite(floats).all():
        raise DomainError(_NOT_FINITE)
    odd_parts, exponents = odd_times_powers(floats)
    lowest = int(exponents.min(initial=0))
    odd, shifts = Integers.of(odd_parts), Integers.of(exponents - lowest)
    numerators = _shifted(odd, shifts, int(shifts.array.max(initial=0)))
    return Exact(numerators, 1 << -lowest).reshape(*array.shape)


def odd_times_powers(floats: Array) -> tuple[Array, Array]:
    """Split each finite float64 into an odd integer, or zero, and an exponent of two."""
    fractions, exponents = np.frexp(floats)
    significands = np.ldexp(fractions, FLOAT_BITS).astype(np.int64)
    zeros = np.bitwise_count((significands & -significands) - 1).astype(np.int64)
    return significands >> zeros, np.where(significands == 0, 0, exponents - FLOAT_BITS + zeros)


def _finite(number: Fraction | float) -> Fraction:
    if isinstance(number, float):
        raise DomainError(_NOT_FINITE)
    return number


@formula
def _shifted(values: Ints, shifts: Ints, largest: int) -> Ints:
    return values << minimum(shifts, largest)


def approximately(value: Fraction) -> str:
    """A value for a message, however large or small."""
    context = Context(prec=10, Emax=MAX_EMAX, Emin=MIN_EMIN)
    text = f"{context.divide(value.numerator, value.denominator):g}"
    digits, marker, exponent = text.partition("e")
    return (digits.rstrip("0").rstrip(".") if "." in digits else digits) + marker + exponent


def domain_error(function: str, value: Fraction, index: Shape) -> DomainError:
    return DomainError(
        f"{function} is not defined for {approximately(value)}{at_index(index)}; "
        "clip or shift the argument into its domain"
    )
