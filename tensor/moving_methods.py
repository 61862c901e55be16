"""The part of Tensor that moves elements: indexing, reshaping and changed copies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, InvalidTypeError, InvalidValueError, adopted
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.fixedpoint.shapes import Shape
from fixtensor.fixedpoint.views import Reshape, Transpose, View
from fixtensor.tensor import indices
from fixtensor.tensor.base import TensorBase, without_tensors
from fixtensor.tensor.elements.base import Data
from fixtensor.tensor.indices import Axes
from fixtensor.tensor.recording import recordable


class MovingMethods(TensorBase):
    __slots__ = ()

    def _checked(self, move: Callable[..., Data], *arguments: Any) -> Self:
        """NumPy is left to refuse the user's shapes, axes and indices."""
        try:
            return self._with(move(*arguments))
        except FOREIGN_ERRORS as error:
            raise adopted(error) from None

    @recordable
    def _moved(self, view: View) -> Self:
        return self._checked(self._element.moved, self._data, view)

    def _gathered(self, indices: Integers, axis: int) -> Self:
        return self._checked(self._element.gathered, self._data, indices, axis)

    @recordable
    def _concatenated(self, others: Sequence[Self], axis: int) -> Self:
        parts = [self._data, *map(self._operand, others)]
        return self._checked(self._element.concatenated, parts, axis)

    def _where(self, condition: Integers, otherwise: Self) -> Self:
        return self._checked(self._element.where, condition, self._data, self._operand(otherwise))

    @recordable
    def __getitem__(self, index: Any) -> Self:
        """NumPy's indexing. One element comes as a 0-d tensor; `at` and `item` give scalars."""
        return self._checked(self._element.indexed, self._data, plain_index(index))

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

    def ravel(self) -> Self:
        """The same as `flatten`.

        >>> import fixtensor as ft
        >>> ft.zeros((2, 3)).ravel().shape
        (6,)
        """
        return self.flatten()

    def copy(self) -> Self:
        """The tensor itself, since nothing can change it.

        >>> import fixtensor as ft
        >>> ft.ones(2).copy()
        Tensor([1.0, 1.0], FP16x16)
        """
        return self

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

    @recordable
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
        if isinstance(values, TensorBase | Fixed):
            updates = self._operand(values)
        else:
            updates = self._element.convert(without_tensors(values), current_arithmetic())
        return self._checked(self._element.scattered, self._data, plain_index(index), updates)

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
        picked = self[self.unravel_index(self.ravel_index(index))]
        return self._element.scalars(picked._data).item()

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


def _listed(arguments: tuple[Any, ...]) -> Shape | None:
    """Sizes or axes, given as NumPy takes them: one by one, as one sequence, or as None."""
    if len(arguments) != 1 or type(arguments[0]) is int:
        return arguments
    if arguments[0] is None:
        return None
    return tuple(arguments[0]) if np.iterable(arguments[0]) else arguments


def plain_index(index: Any) -> tuple[Any, ...]:
    return tuple(map(_plain_part, index if isinstance(index, tuple) else (index,)))


def _plain_part(part: Any) -> Any:
    """NumPy itself refuses an array of any other type."""
    if isinstance(part, np.ndarray) and part.dtype.kind in "biu":
        return as_array(part)
    if isinstance(part, list | tuple):
        return without_tensors(part)
    return np.asarray(part) if isinstance(part, TensorBase) else part
