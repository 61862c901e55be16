"""ONNX's integer types as tensor elements: division truncates, and results wrap."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from fixtensor.engine.sums_of_products import exact_convolution_sums
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import (
    DivisionByZeroError,
    InvalidTypeError,
    InvalidValueError,
    RangeError,
    at_index,
)
from fixtensor.fixedpoint.formulas.symbol import RELATIONS, Symbol
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.intrinsics import clamp, maximum, minimum, sign, where
from fixtensor.fixedpoint.integers.rounding import round_quotient
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula
from fixtensor.fixedpoint.program.recording import is_recorded_for_proofs
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.shapes import Array, broadcast_shape, dtype_named
from fixtensor.fixedpoint.views import Reshape
from fixtensor.fixedpoint.window import Window
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.real import WholeElement

# A tensor's data; an Exact for a NumPy array; or a number, which may be of any size.
Operand: TypeAlias = Integers | Exact | Fraction | float


def _forbid_zero(is_zero: Ints) -> None:
    forbid(is_zero, lambda index: DivisionByZeroError(f"division by zero{at_index(index)}"))


def _power(base: Array, exponent: Array) -> Array:
    """A negative power truncates as a quotient does: to zero, unless the base is 1 or -1.

    Only NumPy's wrapping keeps a power small, so this is no formula.
    """
    check_size(broadcast_shape(base.shape, exponent.shape))
    _forbid_zero(Integers(np.asarray((base == 0) & (exponent < 0)), 1))
    is_unit = (base == 1) | (base == -1)
    with np.errstate(over="ignore"):
        powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & ~is_unit, 0, powers)


def _power_by_squares(base: Integers, exponent: Integers, kind: "IntegerElement") -> Integers:
    """`_power` in steps that a proof can follow."""
    _forbid_zero((base == 0) & (exponent < 0))
    count = where(exponent < 0, exponent & 1, exponent)
    power, square = where(count & 1, base, 1), base
    for place in range(1, count.bits):
        square = _wrap(square * square, kind)
        power = where(count >> place & 1, _wrap(power * square, kind), power)
    return _wrap(where((exponent < 0) & (abs(base) != 1), 0, power), kind)


def _truncated_quotient(a: Ints, b: Ints) -> Ints:
    return round_quotient(where(b < 0, -a, a), abs(b), "trunc")


def _truncated_remainder(a: Ints, b: Ints) -> Ints:
    remainder = abs(a) % abs(b)
    return where(a < 0, -remainder, remainder)


_DIVISIONS: dict[str, Callable[..., Ints]] = {
    "div": _truncated_quotient,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "fmod": _truncated_remainder,
}
_OPERATIONS: dict[str, Callable[..., Ints]] = {
    **_DIVISIONS,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": minimum,
    "max": maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "neg": operator.neg,
    "abs": abs,
    "sign": sign,
    "invert": lambda x: -1 - x,
}


class IntegerElement(WholeElement[Operand]):
    """Types narrower than a byte take a byte an element."""

    def __init__(self, bits: int, is_signed: bool) -> None:
        self.bits, self.name = bits, f"{'int' if is_signed else 'uint'}{bits}"
        self.low = -(1 << (bits - 1)) if is_signed else 0
        self.high = self.low + (1 << bits) - 1
        self.storage = np.dtype(f"{'i' if is_signed else 'u'}{max(bits // 8, 1)}")
        self.dtype = dtype_named(self.name)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Integers:
        array = as_array(values)
        if array.dtype == self.storage and self.bits >= 8:
            return self.adopt(array.copy())
        return _fit(Exact(_whole_numbers(array)), self, arithmetic.overflow)

    def operand(self, value: Any, arithmetic: Arithmetic) -> Operand:
        """Take a value as an exact operand, so that it can be compared whatever its size."""
        if isinstance(value, np.ndarray):
            return Exact(_whole_numbers(value))
        if type(value) is int and self.low <= value <= self.high:
            return self.adopt(np.array(value, self.storage))
        return exact_number(value)

    def _data_of(self, operand: Operand) -> Integers:
        if isinstance(operand, Integers):
            return operand
        if isinstance(operand, Exact):
            return _fit(operand, self, "error")
        if isinstance(operand, float) or operand.denominator != 1:
            raise InvalidTypeError(
                f"cannot mix {self.name} and the number {float(operand)}; "
                "convert the tensor to fixed point with astype()"
            )
        return _fit(Exact(Integers.of(operand.numerator)), self, "error")

    def cast(self, source: AnyElement, data: Data, arithmetic: Arithmetic) -> Integers:
        if isinstance(source, WholeElement):
            return _wrap(data, self)
        return _fit(source.exact(data, arithmetic), self, arithmetic.overflow)

    def binary(self, name: str, a: Operand, b: Operand, arithmetic: Arithmetic) -> Integers:
        a, b = self._data_of(a), self._data_of(b)
        if name == "pow" and is_recorded_for_proofs(a, b):
            return _power_by_squares(a, b, self)
        if name == "pow":
            return _wrap(Integers.of(_power(self.raw(a), self.raw(b))), self)
        if name in ("lshift", "rshift"):
            return _shift(name, self, a, b)
        return _operate(name, self, a, b)

    def unary(self, name: str, data: Integers, arithmetic: Arithmetic) -> Integers:
        if name in ("floor", "ceil", "round"):
            return data
        if name not in _OPERATIONS:
            raise self.lacks(name)
        return _operate(name, self, data)

    def compare(self, relation: str, a: Integers, b: Operand) -> Integers:
        truths: Integers
        if isinstance(b, Integers):
            truths = RELATIONS[relation](a, b)
        elif isinstance(b, Exact):
            truths = RELATIONS[relation](a, b.numerator)
        elif isinstance(b, float) and math.isnan(b):
            truths = a == a if relation == "!=" else a != a
        else:
            # All numbers between two neighbours compare alike, as do all beyond an end.
            number = min(max(b, self.low - 1), self.high + 1)
            halves = Integers.of(math.floor(number) + math.ceil(number))
            truths = RELATIONS[relation](Exact(a), Exact(halves, 2))
        return truths

    def rounded(
        self, expression: ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> Integers:
        return _truncate(expression, operands, self)

    def convolution_sums(
        self, images: Exact, weights: Exact, window: Window, groups: int, arithmetic: Arithmetic
    ) -> Exact:
        return exact_convolution_sums(images, weights, window, groups)


def _surely_fits(value: Ints, kind: IntegerElement) -> bool:
    """The ends of a 64-bit type need a 128-bit register, so a formula is better off without."""
    return isinstance(value, Symbol) and kind.low <= value.low and value.high <= kind.high


@formula
def _wrap(value: Ints, kind: IntegerElement) -> Integers:
    if not _surely_fits(value, kind):
        value = ((value - kind.low) & (kind.high - kind.low)) + kind.low
    data: Integers = stored(value, kind.storage)
    return data


@formula
def _fit(value: Exact, kind: IntegerElement, overflow: str) -> Integers:
    """Truncate, and apply the overflow rule."""
    whole = value.mantissas(0, "trunc")
    if _surely_fits(whole, kind):
        return _wrap(whole, kind)
    if overflow == "error":
        forbid(
            (whole < kind.low) | (whole > kind.high),
            lambda index: RangeError(
                f"{whole.item(index)}{at_index(index)} overflows {kind.name}, which holds "
                f"{kind.low} to {kind.high}; use a wider type, or clip first"
            ),
        )
    return _wrap(clamp(whole, kind.low, kind.high), kind)


@formula
def _operate(name: str, kind: IntegerElement, *operands: Ints) -> Integers:
    if name in _DIVISIONS:
        _forbid_zero(operands[1] == 0)
    return _wrap(_OPERATIONS[name](*operands), kind)


@formula
def _shift(name: str, kind: IntegerElement, value: Ints, count: Ints) -> Integers:
    """A negative count shifts every bit out."""
    amount = where(count < 0, kind.bits, minimum(count, kind.bits))
    return _wrap(value << amount if name == "lshift" else value >> amount, kind)


@formula
def _truncate(
    expression: ExactFormula, operands: tuple[Any, ...], kind: IntegerElement
) -> Integers:
    return _wrap(expression(*operands).mantissas(0, "trunc"), kind)


def _whole_numbers(array: Array) -> Integers:
    if array.dtype.kind in "biu":
        return Integers.of(array)
    items = array.ravel().tolist()
    if set(map(type, items)) <= {int, str}:
        with suppress(ValueError):  # a text such as "1.0" is whole too
            return Integers.of(list(map(int, items))).moved(Reshape(array.shape))
    wholes = []
    for value in array.ravel():
        number = value if type(value) is int else exact_number(value)
        if isinstance(number, float) or number.denominator != 1:
            raise InvalidValueError(f"{value} is not a whole number; use a fixed-point dtype")
        wholes.append(int(number))
    return Integers.of(wholes).moved(Reshape(array.shape))
