"""The part of Tensor that has Python's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.number_methods import SHIFTS, NumberMethods, power_of_two
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.tensor.base import TensorBase
from fixtensor.tensor.dtypes import BOOL
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.moving_methods import MovingMethods
from fixtensor.tensor.recording import ValuesNeeded, recordable

if TYPE_CHECKING:
    from fixtensor.tensor.tensor import Tensor

_Tensor = TypeVar("_Tensor", bound="OperatorMethods")


def _comparison(relation: str) -> Callable[[OperatorMethods, Any], Tensor[bool]]:
    return lambda self, other: self._compared(relation, other)


def _bitwise(name: str) -> Callable[[_Tensor, Any], _Tensor]:
    return lambda self, other: self._binary(name, other, False)


class OperatorMethods(NumberMethods, MovingMethods):
    __slots__ = ()

    @recordable
    def _unary(self, name: str) -> Self:
        return self._with(self._element.unary(name, self._data, current_arithmetic()))

    # These two do what `recordable` does, since small tensors would feel its call.

    def _binary(self, name: str, other: Any, is_reflected: bool) -> Self:
        kind = self._element
        try:
            if type(other) is type(self) and other._element is kind:
                operand = other._data
            elif (operand := self._operand(other)) is NotImplemented:
                return NotImplemented  # type: ignore[no-any-return]
            a, b = (operand, self._data) if is_reflected else (self._data, operand)
            return self._with(kind.binary(name, a, b, current_arithmetic()))
        except ValuesNeeded as met:
            recording = met.recording
        result: Self = recording.method(type(self)._binary, (self, name, other, is_reflected), {})
        return result

    def __matmul__(self, other: Self) -> Self:
        kind = self._element
        try:
            if type(other) is not type(self) or other._element is not kind:
                if self._operand(other) is NotImplemented:
                    return NotImplemented
                if not isinstance(other, TensorBase):
                    raise InvalidTypeError("@ takes two tensors; make the other operand a Tensor")
            return self._with(kind.matmul(self._data, other._data, current_arithmetic()))
        except ValuesNeeded as met:
            recording = met.recording
        result: Self = recording.method(type(self).__matmul__, (self, other), {})
        return result

    def dot(self, b: Any) -> Self:
        """NumPy's `dot`: sums of products over the last axis, and the last but one of `b`.

        Args:
            b: A tensor of the same type. If either has no axes, they are just multiplied.

        >>> import fixtensor as ft
        >>> ft.Tensor([1.5, 2], ft.FP16x16).dot(ft.Tensor([2, -1], ft.FP16x16))
        Tensor(1.0, FP16x16)
        """
        if not self.ndim or not np.ndim(b):
            return cast(Self, self * b)
        if not isinstance(b, type(self)) or b.ndim <= 2:
            return cast(Self, self @ b)
        terms, *rest = (columns := moves.move_axis(b, -2, 0)).shape
        return (self @ columns.reshape(terms, math.prod(rest))).reshape(*self.shape[:-1], *rest)

    @recordable
    def _compared(self, relation: str, other: Any) -> Any:
        if (operand := self._operand(other)) is NotImplemented:
            return NotImplemented
        return self._with_element(BOOL, self._element.compare(relation, self._data, operand))

    def _quotient(self, other: Any, is_reflected: bool) -> Self:
        self._refuse_truncation("/", "//, which floors, or ops.div, which truncates")
        return self._binary("div", other, is_reflected)

    def __truediv__(self, other: Any) -> Self:
        return self._quotient(other, False)

    def __rtruediv__(self, other: Any) -> Self:
        return self._quotient(other, True)

    def _power(self, other: Any, is_reflected: bool) -> Self:
        power = self._binary("pow", other, is_reflected)
        is_whole = power is not NotImplemented and isinstance(self._element, WholeElement)
        if is_whole and np.any((self if is_reflected else other) < 0):
            self._refuse_truncation("a negative power", "ops.pow, which truncates")
        return power

    def __pow__(self, other: Any) -> Self:
        return self._power(other, False)

    def __rpow__(self, other: Any) -> Self:
        return self._power(other, True)

    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]
    __and__ = __rand__ = _bitwise("and")
    __or__ = __ror__ = _bitwise("or")
    __xor__ = __rxor__ = _bitwise("xor")

    def _shifted(self, name: str, count: Any) -> Self:
        if isinstance(self._element, WholeElement):
            return self._binary(name, count, False)
        if not isinstance(count, TensorBase | np.ndarray):
            return super()._shifted(name, count)
        if not isinstance(self._element, FixedElement):
            raise self._element.lacks("a shift by an array of counts")
        counts = count.raw if isinstance(count, TensorBase) else as_array(count)
        if np.dtype(object if isinstance(count.dtype, type) else count.dtype).kind not in "iu":
            raise InvalidTypeError(f"a shift counts in integers, not {count.dtype}")
        factors = np.frompyfunc(power_of_two, 1, 1)(counts)
        return self._binary(SHIFTS[name], Exact(Integers.of(factors)), False)

    def __rlshift__(self, other: Any) -> Self:
        return self._shifting("lshift", other)

    def __rrshift__(self, other: Any) -> Self:
        return self._shifting("rshift", other)

    def _shifting(self, name: str, other: Any) -> Self:
        if not isinstance(self._element, WholeElement):
            raise InvalidTypeError(f"a shift counts in integers, not {self._element.name}")
        return self._binary(name, other, True)

    def __invert__(self) -> Self:
        return self._unary("invert")

    def clip(self, min: Any = None, max: Any = None) -> Self:
        """Limit the values to a range. Where the bounds cross, `max` wins.

        Args:
            min: The lowest value, as a number or a tensor that broadcasts; None for no limit.
            max: The highest value, likewise.

        >>> import fixtensor as ft
        >>> ft.Tensor([-2, 0.5, 7], ft.FP16x16).clip(0, 6)
        Tensor([0.0, 0.5, 6.0], FP16x16)
        """
        clipped = self
        for pick, bound in (("max", min), ("min", max)):
            clipped = clipped if bound is None else clipped._binary(pick, bound, False)
            if clipped is NotImplemented:
                raise InvalidTypeError(f"clip takes tensors and numbers, not {bound!r}")
        return clipped
