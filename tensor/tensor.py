"""The one tensor class. What differs between element types is behind `Element`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NoReturn, Self, TypeAlias, TypeVar, overload

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, InvalidTypeError, InvalidValueError, adopted
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.number_methods import NumberMethods
from fixtensor.fixedpoint.public import public
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array, check_depth
from fixtensor.fixedpoint.scalar import REAL_NUMBERS, Fixed
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import Reshape, Transpose, View
from fixtensor.tensor import indices, numpy_protocol
from fixtensor.tensor.axis_methods import AxisMethods
from fixtensor.tensor.dtypes import BOOL, element_of, inferred_element
from fixtensor.tensor.elements.base import D, Data, Element
from fixtensor.tensor.elements.real import WholeElement
from fixtensor.tensor.indices import Axes

E = TypeVar("E")
Other = TypeVar("Other")


def _comparison(relation: str) -> Callable[[AnyTensor, Any], Tensor[bool]]:
    def compare(self: AnyTensor, other: Any) -> Any:
        if (operand := self._operand(other)) is NotImplemented:
            return NotImplemented
        return wrap(BOOL, self._element.compare(relation, self._data, operand))

    return compare


def _bitwise(name: str) -> Callable[[Tensor[E], Any], Tensor[E]]:
    return lambda self, other: self._binary(name, other, False)


@public("fixtensor")
class Tensor(NumberMethods, AxisMethods, Generic[E]):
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
            self._element, self._data = converted._element, converted._data
        else:
            values = without_tensors(values)
            self._element = inferred_element(values) if dtype is None else element_of(dtype)
            self._data = self._element.convert(values, current_arithmetic())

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

    # Moving elements

    def _checked(self, move: Callable[..., Data], *arguments: Any) -> Self:
        """NumPy is left to refuse the user's shapes, axes and indices."""
        try:
            return self._with(move(*arguments))
        except FOREIGN_ERRORS as error:
            raise adopted(error) from None

    def _moved(self, view: View) -> Self:
        return self._checked(self._element.moved, self._data, view)

    def _gathered(self, indices: Integers, axis: int) -> Self:
        return self._checked(self._element.gathered, self._data, indices, axis)

    def _concatenated(self, others: Sequence[Self], axis: int) -> Self:
        parts = [self._data, *map(self._operand, others)]
        return self._checked(self._element.concatenated, parts, axis)

    def _where(self, condition: Integers, otherwise: Self) -> Self:
        return self._checked(self._element.where, condition, self._data, self._operand(otherwise))

    def __getitem__(self, index: Any) -> Self:
        """NumPy's indexing. One element comes as a 0-d tensor; `at` and `item` give scalars."""
        return self._checked(self._element.indexed, self._data, _plain_index(index))

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same elements, in row-major order, in another shape.

        Args:
            *shape: The sizes, one by one or as a sequence. One may be -1, for whatever is left.

        >>> import fixtensor as ft
        >>> ft.zeros(6).reshape(2, -1).shape
        (2, 3)
        """
        sizes = _listed(shape)
        return self._moved(Reshape(self.shape if sizes is None else sizes))

    def transpose(self, *axes: int | Sequence[int]) -> Self:
        """Reorder the axes.

        Args:
            *axes: The new order, one by one or as a sequence. By default, the reverse.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3, 4)).transpose(2, 0, 1).shape
        (4, 2, 3)
        """
        order = _listed(axes or (None,))
        return self._moved(Transpose(tuple(range(self.ndim))[::-1] if order is None else order))

    @property
    def T(self) -> Self:
        """The tensor with its axes reversed."""
        return self.transpose()

    def flatten(self) -> Self:
        """The elements along one axis, row by row.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 2], [3, 4]], ft.FP16x16).flatten()
        Tensor([1.0, 2.0, 3.0, 4.0], FP16x16)
        """
        return self.reshape(self.size)

    def squeeze(self, axis: Axes = None) -> Self:
        """Remove axes of size 1.

        Args:
            axis: The axis or axes to remove. By default, all of size 1.

        >>> import fixtensor as ft
        >>> ft.zeros((1, 3, 1)).squeeze(0).shape
        (3, 1)
        """
        if axis is None:
            return self.reshape([size for size in self.shape if size != 1])
        axes = indices.normalized_axes(axis, self.ndim)
        if wide := [i for i in axes if self.shape[i] != 1]:
            raise InvalidValueError(
                f"axis {wide[0]} of shape {self.shape} has a size not equal to one"
            )
        return moves.squeeze(self, axes)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        """Exchange two axes.

        Args:
            axis1: One axis.
            axis2: The other.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3, 4)).swapaxes(0, -1).shape
        (4, 3, 2)
        """
        a, b = (indices.normalized_axis(axis, self.ndim) for axis in (axis1, axis2))
        return self.transpose([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim)])

    def replace(self, index: Any, values: Any) -> Self:
        """A copy with some elements changed, as NumPy's `copy[index] = values` would change them.

        Args:
            index: Any index, such as a position, a mask, or slices written `np.s_[:, 0]`.
            values: A tensor of the same type, or numbers, which are converted to it.

        >>> import fixtensor as ft
        >>> t = ft.Tensor([1.5, -2, 3], ft.FP16x16)
        >>> t.replace(t < 0, 0.25)
        Tensor([1.5, 0.25, 3.0], FP16x16)
        """
        updates = values if isinstance(values, Tensor | Fixed) else Tensor(values, self._element)
        scatter, place = self._element.scattered, _plain_index(index)
        return self._checked(scatter, self._data, place, self._operand(updates))

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise InvalidTypeError("a tensor cannot be changed; replace(index, values) gives a copy")

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("a 0-d tensor has no length; take its item()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def at(self, index: Sequence[int]) -> Any:
        """One element, as a scalar.

        Args:
            index: Its position on each axis.

        >>> import fixtensor as ft
        >>> ft.Tensor([[1, 2], [3, 4]], ft.FP16x16).at([1, 0])
        FP16x16('3.0')
        """
        return self[self.unravel_index(self.ravel_index(index))].item()

    def stride(self) -> Shape:
        """How many elements lie between neighbours along each axis, in row-major order.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3, 4)).stride()
        (12, 4, 1)
        """
        return indices.strides(self.shape)

    def ravel_index(self, index: Sequence[int]) -> int:
        """The row-major position of an element.

        Args:
            index: Its position on each axis.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3)).ravel_index([1, 2])
        5
        """
        return indices.ravel(index, self.shape)

    def unravel_index(self, position: int) -> Shape:
        """The position on each axis of an element.

        Args:
            position: Its row-major position.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3)).unravel_index(5)
        (1, 2)
        """
        return indices.unravel(position, self.shape)

    # Elementwise work

    def _operand(self, other: Any) -> Any:
        """The other side of an operator as this element type takes it, or NotImplemented."""
        if isinstance(other, Fixed):
            other = Tensor.from_raw(other.raw, type(other))
        if isinstance(other, Tensor):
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

    def _unary(self, name: str) -> Self:
        return self._with(self._element.unary(name, self._data, current_arithmetic()))

    def _binary(self, name: str, other: Any, is_reflected: bool) -> Self:
        if (operand := self._operand(other)) is NotImplemented:
            return NotImplemented  # type: ignore[no-any-return]
        a, b = (operand, self._data) if is_reflected else (self._data, operand)
        return self._with(self._element.binary(name, a, b, current_arithmetic()))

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

    def __matmul__(self, other: Tensor[E]) -> Self:
        if (operand := self._operand(other)) is NotImplemented:
            return NotImplemented
        if not isinstance(other, Tensor):
            raise InvalidTypeError("@ takes two tensors; make the other operand a Tensor")
        return self._with(self._element.matmul(self._data, operand, current_arithmetic()))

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

    __array_ufunc__ = numpy_protocol.array_ufunc
    __array_function__ = numpy_protocol.array_function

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


def without_tensors(values: Any, depth: int = 0) -> Any:
    if isinstance(values, Tensor):
        return values.tolist()
    if isinstance(values, list | tuple):
        check_depth(depth)
        return [without_tensors(value, depth + 1) for value in values]
    return values


def _listed(arguments: tuple[Any, ...]) -> Shape | None:
    """Sizes or axes, given as NumPy takes them: one by one, as one sequence, or as None."""
    if len(arguments) != 1 or type(arguments[0]) is int:
        return arguments
    if arguments[0] is None:
        return None
    return tuple(arguments[0]) if np.iterable(arguments[0]) else arguments


def _plain_index(index: Any) -> tuple[Any, ...]:
    return tuple(map(_plain_part, index if isinstance(index, tuple) else (index,)))


def _plain_part(part: Any) -> Any:
    """NumPy itself refuses an array of any other type."""
    if isinstance(part, np.ndarray) and part.dtype.kind in "biu":
        return as_array(part)
    if isinstance(part, list | tuple):
        return without_tensors(part)
    return np.asarray(part) if isinstance(part, Tensor) else part


def _shown(scalar: object) -> str:
    return repr(scalar) if isinstance(scalar, str) else str(scalar)
