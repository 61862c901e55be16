"""Orion's complex number."""

from __future__ import annotations

import numbers
import sys
from typing import Any, Self

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.number_methods import NumberMethods
from fixtensor.fixedpoint.operations import complex_elementwise
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.recipes.complex_functions import from_polar
from fixtensor.fixedpoint.scalar import REAL_NUMBERS, Fixed, FP64x64


@public("fixtensor")
class Complex64(NumberMethods):
    """Orion's complex number: two FP64x64.

    Each part of a sum, product, quotient or reciprocal is rounded once. The other functions round a
    value that is within 2^-96 of the true one.

    Args:
        real: The real part, or a whole complex number.
        imag: The imaginary part.

    >>> import fixtensor as ft
    >>> ft.Complex64(1, 2) * ft.Complex64(3 - 1j)
    Complex64('5.0', '5.0')
    """

    __slots__ = ("_imag", "_real")

    def __init__(self, real: Any = 0, imag: Any = None) -> None:
        if imag is None:
            real, imag = complex_elementwise.split(real)
        self._real, self._imag = FP64x64(real), FP64x64(imag)

    @classmethod
    def from_raw(cls, real: int, imag: int) -> Self:
        """The number with these signed mantissas.

        Args:
            real: The real part times 2^64.
            imag: The imaginary part times 2^64.

        >>> import fixtensor as ft
        >>> ft.Complex64.from_raw(2**64, -(2**63))
        Complex64('1.0', '-0.5')
        """
        number = object.__new__(cls)
        number._real, number._imag = FP64x64.from_raw(real), FP64x64.from_raw(imag)
        return number

    @classmethod
    def from_polar(cls, mag: Any, arg: Any) -> Self:
        """The number with this magnitude and angle.

        Args:
            mag: The magnitude.
            arg: The angle in radians.

        >>> import fixtensor as ft
        >>> print(ft.Complex64.from_polar(2, 1))
        (1.08060461173627943483+1.68294196961579301333j)
        """
        value = from_polar(Exact.of(exact_number(mag)), Exact.of(exact_number(arg)))
        return cls._from_parts(complex_elementwise.rounded_recipe(value, current_arithmetic()))

    @classmethod
    def zero(cls) -> Self:
        """0, by Orion's name for it.

        >>> import fixtensor as ft
        >>> ft.Complex64.zero()
        Complex64('0.0', '0.0')
        """
        return cls(0)

    @classmethod
    def one(cls) -> Self:
        """1, by Orion's name for it.

        >>> import fixtensor as ft
        >>> ft.Complex64.one()
        Complex64('1.0', '0.0')
        """
        return cls(1)

    @classmethod
    def _from_parts(cls, parts: Parts) -> Self:
        return cls.from_raw(parts.real.item(), parts.imag.item())

    def _parts(self) -> Parts:
        return Parts(*self.raw).map(Integers.of)

    @property
    def raw(self) -> tuple[int, int]:
        """The signed mantissas of both parts."""
        return self._real.raw, self._imag.raw

    @property
    def real(self) -> FP64x64:
        """The real part."""
        return self._real

    @property
    def imag(self) -> FP64x64:
        """The imaginary part."""
        return self._imag

    img = imag  # Orion's name

    def mag(self) -> FP64x64:
        """The magnitude, rounded once.

        >>> import fixtensor as ft
        >>> ft.Complex64(3, 4).mag()
        FP64x64('5.0')
        """
        return self._unary("abs").real

    __abs__ = abs = mag  # type: ignore[assignment]

    def arg(self) -> FP64x64:
        """The angle in (-pi, pi], rounded once. Zero has none.

        >>> import fixtensor as ft
        >>> print(ft.Complex64(-1).arg())
        3.14159265358979323846
        """
        return FP64x64.from_raw(
            complex_elementwise.argument(self._parts(), current_arithmetic()).item()
        )

    def to_polar(self) -> tuple[FP64x64, FP64x64]:
        """The magnitude and the angle.

        >>> import fixtensor as ft
        >>> print(*ft.Complex64(0, 2).to_polar())
        2.0 1.57079632679489661926
        """
        return self.mag(), self.arg()

    def conjugate(self) -> Self:
        """The number with its imaginary part negated.

        >>> import fixtensor as ft
        >>> ft.Complex64(1, 2).conjugate()
        Complex64('1.0', '-2.0')
        """
        return self._unary("conjugate")

    def _unary(self, name: str) -> Self:
        operands = (self._parts(),)
        return self._from_parts(complex_elementwise.evaluate(name, operands, current_arithmetic()))

    def _binary(self, name: str, other: Any, is_reflected: bool) -> Self:
        if not isinstance(other, _NUMBERS):
            return NotImplemented  # type: ignore[no-any-return]
        if isinstance(other, Fixed) and not isinstance(other, FP64x64):
            raise InvalidTypeError(f"cannot mix Complex64 and {type(other)!r}; convert to FP64x64")
        arithmetic = current_arithmetic()
        pair = self._parts(), complex_elementwise.number_operand(other, arithmetic)
        operands = pair[::-1] if is_reflected else pair
        return self._from_parts(complex_elementwise.evaluate(name, operands, arithmetic))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        real, imag = complex_elementwise.split(other)
        return bool(self._real == real and self._imag == imag)

    def __hash__(self) -> int:
        """As Python hashes a complex, so that equal numbers hash alike."""
        half = 1 << (sys.hash_info.width - 1)
        return (hash(self._real) + sys.hash_info.imag * hash(self._imag) + half) % (2 * half) - half

    def __bool__(self) -> bool:
        return any(self.raw)

    def __complex__(self) -> complex:
        return complex(float(self._real), float(self._imag))

    def __repr__(self) -> str:
        return f"Complex64({str(self._real)!r}, {str(self._imag)!r})"

    def __str__(self) -> str:
        return f"({self._real}{'' if self._imag < 0 else '+'}{self._imag}j)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_raw, self.raw


COMPLEX_NUMBERS = (Complex64, numbers.Complex)
_NUMBERS = (Fixed, *COMPLEX_NUMBERS, *REAL_NUMBERS)
