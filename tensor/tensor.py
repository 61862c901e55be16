"""The one tensor class. What differs between element types is behind `Element`."""

from __future__ import annotations

import operator
from typing import Any, Generic, Self, TypeAlias, TypeVar, overload

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.number_methods import numpy_table
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.axis_methods import AxisMethods
from fixtensor.tensor.base import without_tensors
from fixtensor.tensor.dtypes import BOOL, element_of, inferred_element
from fixtensor.tensor.elements.base import D, Element
from fixtensor.tensor.operator_methods import OperatorMethods
from fixtensor.tensor.recording import Placeholder, recordable

E = TypeVar("E")
Other = TypeVar("Other")


@public("fixtensor")
class Tensor(OperatorMethods, AxisMethods, Generic[E]):
    """An immutable array of one element type, with NumPy's broadcasting and indexing.

    Args:
        values: A number, nested lists, an array or a tensor. It is copied, and rounded once.
        dtype: A format, an integer type, bool, str or `Complex64`. It may be left out unless the
            values are floats.

    >>> import fixtensor as ft
    >>> t = ft.Tensor([[1.5, -0.25]], ft.FP16x16)
    >>> t @ t.T + 1
    Tensor([[3.3125]], FP16x16)
    """

    __slots__ = ()

    @overload
    def __init__(self, values: Any, dtype: type[E]) -> None: ...
    @overload
    def __init__(self: AnyTensor, values: Any, dtype: Any = None) -> None: ...
    def __init__(self, values: Any, dtype: Any = None) -> None:
        if isinstance(values, Tensor):
            converted = values if dtype is None else values.astype(dtype)
        else:
            converted = _converted(values, dtype)
        self._element, self._data = converted._element, converted._data

    @staticmethod
    def from_raw(raw: Any, dtype: Any) -> AnyTensor:
        """The tensor with these signed mantissas.

        Args:
            raw: Integers, in an array or in nested lists.
            dtype: Their format.

        >>> import fixtensor as ft
        >>> ft.Tensor.from_raw([98304, -16384], ft.FP16x16)
        Tensor([1.5, -0.25], FP16x16)
        """
        element = element_of(dtype)
        return wrap(element, element.from_raw(raw))

    def numpy(self) -> Array:
        """A new array: the nearest float64s for fixed point, else the values themselves.

        >>> import fixtensor as ft
        >>> ft.Tensor([0.1, 2], ft.FP16x16).numpy().tolist()
        [0.100006103515625, 2.0]
        """
        return self._element.numpy(self._data)

    def tolist(self) -> Any:
        """Nested lists of exact scalars.

        >>> import fixtensor as ft
        >>> ft.Tensor([0.1, 2], ft.FP16x16).tolist()
        [FP16x16('0.100006103515625'), FP16x16('2.0')]
        """
        return self._element.scalars(self._data).tolist()

    def item(self) -> E:
        """The only element, as a scalar.

        >>> import fixtensor as ft
        >>> ft.Tensor([1.5, 2], ft.FP16x16).sum().item()
        FP16x16('3.5')
        """
        if self.size != 1:
            raise InvalidValueError(f"a tensor of shape {self.shape} is not one value; index it")
        scalar: E = self._element.scalars(self._data).item()
        return scalar

    @overload
    def astype(self, dtype: type[Other]) -> Tensor[Other]: ...
    @overload
    def astype(self, dtype: Any) -> AnyTensor: ...
    @recordable
    def astype(self, dtype: Any) -> AnyTensor:
        """Convert the values. To a format they round, and to integers they truncate.

        Args:
            dtype: The new element type.

        >>> import fixtensor as ft
        >>> ft.Tensor([1.75, -1.75], ft.FP16x16).astype("int32")
        Tensor([1, -1], int32)
        """
        if (element := element_of(dtype)) is self._element:
            return self
        return wrap(element, element.cast(self._element, self._data, current_arithmetic()))

    @property
    def real(self) -> AnyTensor:
        """The real parts, which are FP64x64 for complex numbers."""
        parts: AnyTensor = numpy_table().MEANINGS[np.real](self)
        return parts

    @property
    def imag(self) -> AnyTensor:
        """The imaginary parts, which are zeros for real numbers."""
        parts: AnyTensor = numpy_table().MEANINGS[np.imag](self)
        return parts

    # Whole tensors

    def all(self) -> bool:
        """Whether no element is zero or false.

        >>> import fixtensor as ft
        >>> (ft.Tensor([1, -2], ft.FP16x16) > 0).all()
        False
        """
        return bool(self.astype(BOOL).raw.all())

    def any(self) -> bool:
        """Whether some element is not zero or false.

        >>> import fixtensor as ft
        >>> (ft.Tensor([1, -2], ft.FP16x16) > 0).any()
        True
        """
        return bool(self.astype(BOOL).raw.any())

    def identical(self, other: object) -> bool:
        """Whether the element type, the shape and every bit are the same.

        Args:
            other: Any object.

        >>> import fixtensor as ft
        >>> ft.ones(2).identical(ft.ones(2)), ft.ones(2).identical(ft.ones(2, ft.FP8x23))
        (True, False)
        """
        return (
            isinstance(other, Tensor)
            and (self._element, self.shape) == (other._element, other.shape)
            and self._element.identical(self._data, other._data)
        )

    def relative_eq(self, other: Tensor[E], precision: Any = None) -> bool:
        """Orion's `==`: the shapes are equal, and `|self - other| / |self|` is within a precision.

        Args:
            other: A tensor of the same element type.
            precision: By default the format's, which is 0.009 for FP16x16.

        >>> import fixtensor as ft
        >>> ft.ones(2).relative_eq(ft.ones(2) * 1.005)
        True
        """
        operand = self._comparable(other)
        return self.shape == other.shape and self._element.relatively_equal(
            self._data, operand, precision, current_arithmetic()
        )

    def compare(self, other: Tensor[E]) -> int:
        """-1, 0 or 1 as the elements, in row-major order, come before or after the other's.

        Args:
            other: A tensor of the same element type.

        >>> import fixtensor as ft
        >>> ft.Tensor([1, 2, 9]).compare(ft.Tensor([1, 3]))
        -1
        """
        self._comparable(other)
        common = min(self.size, other.size)
        a, b = self.reshape(-1)[:common], other.reshape(-1)[:common]
        for position in np.flatnonzero((a != b).raw)[:1]:
            return -1 if a[position] < b[position] else 1
        return (self.size > other.size) - (self.size < other.size)

    def _comparable(self, other: object) -> Any:
        if not isinstance(other, Tensor):
            raise InvalidTypeError(f"expected a Tensor to compare with, not {type(other).__name__}")
        return self._operand(other)

    # Python and NumPy

    def __bool__(self) -> bool:
        if self.size != 1:
            raise InvalidValueError(
                f"shape {self.shape} has no single truth value; use all(), any() or identical()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())  # type: ignore[call-overload, no-any-return]

    def __float__(self) -> float:
        return float(self.item())  # type: ignore[arg-type]

    def __round__(self) -> Self:
        return self.round()

    def __index__(self) -> int:
        if self.shape or not isinstance(value := self.item(), int) or isinstance(value, bool):
            raise InvalidTypeError("only a 0-d integer tensor can stand for an index")
        return operator.index(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._element.export(self._data)
        return np.array(self.raw, dtype=dtype, copy=copy)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        return numpy_table().call_function(self, function, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor._unpickled, (self._element.name, self._element.packed(self._data))

    @classmethod
    def _unpickled(cls, dtype: str, packed: Array) -> AnyTensor:
        """Stored pickles call this by name."""
        return wrap(element_of(dtype), packed)

    def __format__(self, spec: str) -> str:
        if self.shape and spec:
            raise InvalidTypeError(f"only a 0-d tensor takes the format {spec!r}; index it first")
        return str(self) if self.shape else format(self.item(), spec)

    def __repr__(self) -> str:
        if isinstance(self._data, Placeholder) and not self._data.recording.is_over:
            return f"Tensor(<{self._data.name}>, {self._element.name}, shape={self.shape})"
        positions = np.broadcast_to(0, self.shape) if not self.size else np.arange(self.size)
        flat = self.reshape(-1)
        text = np.array2string(
            positions.reshape(self.shape),
            separator=", ",
            prefix="Tensor(",
            formatter={"all": lambda position: _shown(flat[position].item())},
        )
        shape = (
            f", shape={self.shape}" if "..." in text or (not self.size and self.ndim > 1) else ""
        )
        return f"Tensor({text}, {self._element.name}{shape})"


AnyTensor: TypeAlias = Tensor[Any]


def wrap(element: Element[D, Any], data: D | Array) -> AnyTensor:
    """A tensor around an element's own data, which nobody may change afterwards.

    It may also be an array for the element to `adopt`.
    """
    tensor: AnyTensor = object.__new__(Tensor)
    tensor._element = element
    tensor._data = element.adopt(data) if isinstance(data, np.ndarray) else data
    return tensor


@recordable
def _converted(values: Any, dtype: Any) -> AnyTensor:
    values = without_tensors(values)
    element = inferred_element(values) if dtype is None else element_of(dtype)
    tensor: AnyTensor = object.__new__(Tensor)
    tensor._element, tensor._data = element, element.convert(values, current_arithmetic())
    return tensor


def _shown(scalar: object) -> str:
    return repr(scalar) if isinstance(scalar, str) else str(scalar)
