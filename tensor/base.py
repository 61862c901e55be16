"""What every group of Tensor's methods builds on: an element type, and its data."""

import math
from typing import Any, Self

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array, check_depth
from fixtensor.fixedpoint.scalar import REAL_NUMBERS, Fixed
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.real import WholeElement


class TensorBase:
    __slots__ = ("_data", "_element")
    _data: Data
    _element: AnyElement

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._data.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """A format such as FP16x16, or a NumPy dtype."""
        return self._element.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def raw(self) -> Array:
        """The signed mantissas, read-only, as int64, or as Python ints from 64 magnitude bits."""
        array = self._element.raw(self._data).view()
        array.flags.writeable = False
        return array

    def _with(self, data: Data) -> Self:
        tensor = object.__new__(type(self))
        tensor._element, tensor._data = self._element, data
        return tensor

    def _with_element(self, element: AnyElement, data: Data) -> Any:
        tensor = self._with(data)
        tensor._element = element
        return tensor

    def _operand(self, other: Any) -> Any:
        """The other side of an operator as this element type takes it, or NotImplemented."""
        if isinstance(other, Fixed):
            other = self._with_element(element_of(type(other)), Integers.of(other.raw))
        if isinstance(other, TensorBase):
            if other._element is not self._element:
                raise InvalidTypeError(
                    f"cannot mix {self._element.name} and {other._element.name}; "
                    "convert one with astype()"
                )
            return other._data
        if isinstance(other, np.ndarray):
            given, other = other.dtype, as_array(other)
            if other.dtype.kind not in "biuU":
                raise InvalidTypeError(
                    f"cannot mix a tensor and a {given} array; make the array a Tensor, "
                    "or leave fixed point with .numpy() or .raw"
                )
        if isinstance(other, Exact):  # a model's constant factor
            return other
        if isinstance(other, list | tuple):
            raise InvalidTypeError("cannot mix a tensor and a list; make the list a Tensor")
        is_label = isinstance(other, str) and self.dtype == np.dtype(str)
        if is_label or isinstance(other, (np.ndarray, *REAL_NUMBERS, *self._element.numbers)):
            return self._element.operand(other, current_arithmetic())
        return NotImplemented

    def _refuse_truncation(self, operation: str, on_purpose: str) -> None:
        """Python and NumPy give a fraction here, which a type of whole numbers cannot hold."""
        if isinstance(self._element, WholeElement):
            raise InvalidTypeError(
                f"{operation} on {self._element.name} tensors would drop the fraction; convert "
                f"them to a format with astype(), or get a whole number from {on_purpose}"
            )


def without_tensors(values: Any, depth: int = 0) -> Any:
    if isinstance(values, TensorBase):
        return values._element.scalars(values._data).tolist()
    if isinstance(values, list | tuple):
        check_depth(depth)
        return [without_tensors(value, depth + 1) for value in values]
    return values
