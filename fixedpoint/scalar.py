"""Fixed-point numbers that behave like Python's own. Each format is a class."""

from __future__ import annotations

import copyreg
import math
import numbers
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import DomainError, InvalidTypeError, InvalidValueError, RangeError
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.formats import BUILT_IN, Format
from fixtensor.fixedpoint.formulas.python import OnInts
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import checked_raw, to_mantissas
from fixtensor.fixedpoint.mantissas.decimals import exact_decimals, shortest_decimal, special_values
from fixtensor.fixedpoint.mantissas.fitting import rounded, unchanged
from fixtensor.fixedpoint.number_methods import NumberMethods
from fixtensor.fixedpoint.operations import elementwise
from fixtensor.fixedpoint.operations.small import Operands, small_operations
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number

REAL_NUMBERS = (numbers.Real, Decimal, np.bool_)
_Scalar = TypeVar("_Scalar", bound="Fixed")
_classes: dict[Format, type[Fixed]] = {}
_MOST_FACTORS = 8  # a whole exponent up to this is a part of the operation


class _FixedType(type):
    """Lets classes made by `fixed_format` be shown and pickled, though no module names them."""

    def __repr__(cls) -> str:
        fmt = vars(cls).get("_format")
        if fmt is None or fmt.name in BUILT_IN:
            return cls.__name__
        return f"fixed_format({fmt.frac_bits}, {fmt.magnitude_bits})"


class _Constant:
    """Made on use, because the narrowest formats have no one or no half."""

    def __init__(self, mantissa: Callable[[Format], int | Fraction]) -> None:
        self._mantissa = mantissa

    def __get__(self, instance: object, owner: type[_Scalar]) -> _Scalar:
        if not hasattr(owner, "_format"):
            raise AttributeError("constants belong to a format, such as FP16x16")
        mantissa, fmt = self._mantissa(owner._format), owner._format
        if mantissa.denominator != 1 or mantissa > fmt.infinity:
            raise RangeError(f"{fmt.name} cannot hold {Fraction(mantissa) / fmt.one}")
        return owner._wrap(int(mantissa))


@in_default_float_mode
def _float_ratio(number: float) -> tuple[int, int] | None:
    return number.as_integer_ratio() if math.isfinite(number) else None


# The usual kinds of number, and how each gives its numerator and denominator if it is finite.
_RATIOS: dict[type, Callable[[Any], tuple[int, int] | None]] = {
    int: int.as_integer_ratio,
    Fraction: Fraction.as_integer_ratio,
    float: _float_ratio,
    np.float64: _float_ratio,
}


def _comparison(relation: str) -> Callable[[Fixed, Any], bool]:
    def compare(self: Fixed, other: Any) -> Any:
        if type(other) is type(self) and self._format.nan not in (self._raw, other._raw):
            return RELATIONS[relation](self._raw, other._raw)
        if not isinstance(other, (Fixed, *REAL_NUMBERS)):
            return NotImplemented
        return RELATIONS[relation](exact_number(self), exact_number(other))

    return compare


@public("fixtensor")
class Fixed(NumberMethods, metaclass=_FixedType):
    """The base of all formats. A format is a class, whose instances behave like Python's numbers.

    Args:
        value: An int, float, decimal string, Fraction or Decimal. It is rounded once.

    Attributes:
        frac_bits: The format's fraction bits.
        magnitude_bits: The bits of its magnitude, which include those.

    Each format has the constants `ZERO`, `HALF`, `ONE`, `MAX`, `INF` and `NAN`.

    >>> import fixtensor as ft
    >>> x = ft.FP16x16("0.1")
    >>> isinstance(x, ft.Fixed), x.raw, x * 3
    (True, 6554, FP16x16('0.300018310546875'))
    """

    __slots__ = ("_raw",)
    _raw: int
    _format: ClassVar[Format]
    _latest: ClassVar[tuple[Arithmetic | None, dict[tuple[str, Operands], OnInts]]]
    frac_bits: ClassVar[int]
    magnitude_bits: ClassVar[int]

    ZERO = _Constant(lambda fmt: 0)
    HALF = _Constant(lambda fmt: Fraction(fmt.one, 2))
    ONE = _Constant(lambda fmt: fmt.one)
    MAX = _Constant(lambda fmt: fmt.largest)
    INF = _Constant(lambda fmt: fmt.infinity)
    NAN = _Constant(lambda fmt: fmt.nan)

    def __init_subclass__(cls, fmt: Format | None = None) -> None:
        super().__init_subclass__()
        if fmt is not None:
            cls._format, cls.frac_bits, cls.magnitude_bits = fmt, fmt.frac_bits, fmt.magnitude_bits
            cls._latest = None, {}
            _classes.setdefault(fmt, cls)

    def __new__(cls, value: Any = 0) -> Self:
        fmt, read = format_of(cls), _RATIOS.get(type(value))
        ratio = read and read(value)
        if ratio and (raw := cls._on_ints()["convert", "number"](*ratio)) is not None:
            return cls._wrap(raw)
        return cls._from_array(to_mantissas(value, fmt, current_arithmetic()))

    @classmethod
    def _on_ints(cls) -> dict[tuple[str, Operands], OnInts]:
        """The operations in the current arithmetic, whose hash costs more than one of them."""
        arithmetic, operations = cls._latest
        if arithmetic is not (current := current_arithmetic()):
            operations = small_operations(cls._format, current).on_ints
            cls._latest = current, operations
        return operations

    @classmethod
    def from_raw(cls, raw: int) -> Self:
        """The number with this signed mantissa.

        Args:
            raw: The value times 2^frac_bits.

        >>> import fixtensor as ft
        >>> ft.FP16x16.from_raw(-98304)
        FP16x16('-1.5')
        """
        fmt = format_of(cls)
        if type(raw) is int and fmt.nan <= raw <= fmt.infinity:
            return cls._wrap(raw)
        return cls._from_array(checked_raw(raw, fmt))

    @classmethod
    def _from_array(cls, mantissas: Integers) -> Self:
        if mantissas.shape:
            raise InvalidTypeError(f"a scalar takes one number; use Tensor(values, {cls.__name__})")
        return cls._wrap(mantissas.item())

    @classmethod
    def _wrap(cls, raw: int) -> Self:
        scalar = object.__new__(cls)
        scalar._raw = raw
        return scalar

    @property
    def raw(self) -> int:
        """The signed mantissa."""
        return self._raw

    @property
    def mag(self) -> int:
        """The magnitude of the mantissa, which is Orion's `mag`."""
        return abs(self._raw)

    @property
    def is_negative(self) -> bool:
        """Orion's `sign`."""
        return self._raw < 0

    def is_nan(self) -> bool:
        """Whether this is the missing value.

        >>> import fixtensor as ft
        >>> ft.FP16x16("nan").is_nan()
        True
        """
        return self._raw == self._format.nan

    def is_inf(self) -> bool:
        """Whether this is plus or minus infinity.

        >>> import fixtensor as ft
        >>> ft.FP16x16.INF.is_inf(), ft.FP16x16.MAX.is_inf()
        (True, False)
        """
        return self.mag == self._format.infinity

    def identical(self, other: object) -> bool:
        """Whether the format and the bits are the same.

        Args:
            other: Any object.

        >>> import fixtensor as ft
        >>> ft.FP16x16(1) == ft.FP8x23(1), ft.FP16x16(1).identical(ft.FP8x23(1))
        (True, False)
        """
        return isinstance(other, Fixed) and (self._format, self._raw) == (other._format, other._raw)

    def relative_eq(self, other: Any, precision: Any = None) -> bool:
        """Orion's test, that `|self - other| / |self|` is at most a precision.

        Args:
            other: A number.
            precision: By default the format's, which is 0.009 for FP16x16.

        >>> import fixtensor as ft
        >>> ft.FP16x16(100).relative_eq(100.5), ft.FP16x16(100).relative_eq(100.5, 0.001)
        (True, False)
        """
        if not isinstance(other, Fixed):
            other = type(self)(other)
        operands = Integers.of(self._raw), self._mantissas_of(other)
        limit = checked_precision(precision, self._format)
        return elementwise.all_relatively_equal(
            *operands, limit, self._format, current_arithmetic()
        )

    def _mantissas_of(self, other: Fixed) -> Integers:
        if other._format != self._format:
            raise InvalidTypeError(
                f"cannot mix {self._format.name} and {other._format.name}; convert one to the other"
            )
        return Integers.of(other._raw)

    def _unary(self, name: str) -> Self:
        if (raw := self._on_ints()[name, "x"](self._raw)) is not None:
            return self._wrap(raw)
        operand = Integers.of(self._raw)
        return self._from_array(
            elementwise.unary(name, operand, self._format, current_arithmetic())
        )

    def _binary(self, name: str, other: Any, is_reflected: bool) -> Self:
        kind, operations, raw = type(other), self._on_ints(), None
        if kind is type(self) and not is_reflected:
            raw = operations[name, "x y"](self._raw, other._raw)
        elif name == "pow" and kind is int and abs(other) <= _MOST_FACTORS and not is_reflected:
            raw = operations[name, other](self._raw)
        elif kind in _RATIOS and (ratio := _RATIOS[kind](other)):
            raw = operations[name, "number x" if is_reflected else "x number"](self._raw, *ratio)
        return self._as_tensors(name, other, is_reflected) if raw is None else self._wrap(raw)

    def _as_tensors(self, name: str, other: Any, is_reflected: bool) -> Self:
        fmt, arithmetic = self._format, current_arithmetic()
        operands: list[elementwise.Operand] = [Integers.of(self._raw)]
        if isinstance(other, Fixed):
            operands.append(self._mantissas_of(other))
        elif isinstance(other, REAL_NUMBERS):
            operands.append(elementwise.number_operand(other, fmt, arithmetic))
        elif isinstance(other, np.ndarray):
            raise InvalidTypeError(
                f"cannot mix {fmt.name} and a NumPy array; make the array a Tensor, "
                "or leave fixed point with float() or .raw"
            )
        else:
            return NotImplemented  # type: ignore[no-any-return]
        a, b = reversed(operands) if is_reflected else operands
        return self._from_array(elementwise.binary(name, a, b, fmt, arithmetic))

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return other // self, other % self

    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __hash__(self) -> int:
        return 0 if self.is_nan() else hash(exact_number(self))

    def as_integer_ratio(self) -> tuple[int, int]:
        """The exact value as a numerator and a denominator, in lowest terms.

        >>> import fixtensor as ft
        >>> ft.FP16x16(-1.25).as_integer_ratio()
        (-5, 4)
        """
        if self.is_nan() or self.is_inf():
            self._refuse_special()
        return Fraction(self._raw, self._format.one).as_integer_ratio()

    def _refuse_special(self) -> NoReturn:
        raise (DomainError if self.is_nan() else RangeError)(f"{self} has no finite value")

    def _fraction(self) -> Fraction:
        return Fraction(*self.as_integer_ratio())

    def __bool__(self) -> bool:
        return self._raw != 0

    def __float__(self) -> float:
        return special_values(self._format).get(self._raw, self._raw / self._format.one)

    def __int__(self) -> int:
        return int(self._fraction())

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self._fraction())

    def __ceil__(self) -> int:
        return math.ceil(self._fraction())

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self._fraction())
        operands = (Exact.of(round(self._fraction(), ndigits)),)
        return self._from_array(rounded(unchanged, operands, self._format, current_arithmetic()))

    def __repr__(self) -> str:
        return f"{type(self)!r}({self._decimal()!r})"

    def __str__(self) -> str:
        return shortest_decimal(self._raw, self._format)

    def __format__(self, spec: str) -> str:
        return format(Decimal(self._decimal()), spec) if spec else str(self)

    def _decimal(self) -> str:
        return exact_decimals([self._raw], self._format)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_raw, (self._raw,)


@public("fixtensor")
class FP8x23(Fixed, fmt=BUILT_IN["FP8x23"]):
    """23 fraction bits in 32: values below 512.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP8x23(1).raw
    8388608
    """

    __slots__ = ()


@public("fixtensor")
class FP16x16(Fixed, fmt=BUILT_IN["FP16x16"]):
    """16 fraction bits in 32: values below 65536.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP16x16(1).raw
    65536
    """

    __slots__ = ()


@public("fixtensor")
class FP32x32(Fixed, fmt=BUILT_IN["FP32x32"]):
    """32 fraction bits in 64: values below 2^32.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP32x32(1).raw
    4294967296
    """

    __slots__ = ()


@public("fixtensor")
class FP8x23W(Fixed, fmt=BUILT_IN["FP8x23W"]):
    """23 fraction bits in 64: values below 2^41.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP8x23W(1).raw
    8388608
    """

    __slots__ = ()


@public("fixtensor")
class FP16x16W(Fixed, fmt=BUILT_IN["FP16x16W"]):
    """16 fraction bits in 64: values below 2^48.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP16x16W(1).raw
    65536
    """

    __slots__ = ()


@public("fixtensor")
class FP64x64(Fixed, fmt=BUILT_IN["FP64x64"]):
    """64 fraction bits in 128: values below 2^64.

    Args:
        value: As for `Fixed`.

    >>> import fixtensor as ft
    >>> ft.FP64x64(1).raw
    18446744073709551616
    """

    __slots__ = ()


@public("fixtensor")
def fixed_format(frac_bits: int, magnitude_bits: int) -> type[Fixed]:
    """The class of a custom format. Its name is such as `f12w30`.

    Args:
        frac_bits: The fraction bits, from 0 to `magnitude_bits`.
        magnitude_bits: All bits but the sign, from 2 to 128.

    >>> import fixtensor as ft
    >>> ft.fixed_format(4, 12)(0.3)
    fixed_format(4, 12)('0.3125')
    """
    return class_of(Format(frac_bits, magnitude_bits))


def class_of(fmt: Format) -> type[Fixed]:
    if fmt not in _classes:
        _FixedType(fmt.name, (Fixed,), {"__slots__": ()}, fmt=fmt)
    return _classes[fmt]


def format_of(dtype: type[Fixed]) -> Format:
    if not (isinstance(dtype, _FixedType) and hasattr(dtype, "_format")):
        raise InvalidTypeError(f"{dtype!r} is not a fixed-point format; use one such as FP16x16")
    return dtype._format


def checked_precision(precision: Any, fmt: Format) -> Fraction:
    limit = fmt.precision if precision is None else exact_number(precision)
    if isinstance(limit, float) or limit < 0:
        raise InvalidValueError(f"precision must be finite and not negative, not {precision}")
    return limit


def _reduce_class(cls: Any) -> Any:
    if not hasattr(cls, "_format") or _classes[cls._format] is not cls:
        return cls.__qualname__
    return fixed_format, (cls.frac_bits, cls.magnitude_bits)


copyreg.pickle(_FixedType, _reduce_class)
