"""The Element trait: all that differs between the types that a tensor can hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers, movement
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.integers.scatter import scattered
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, unchanged
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import View
from fixtensor.fixedpoint.window import Window

# An element type's own form of an array. It has a `shape`, and only that element looks inside.
Data: TypeAlias = Any


class Element(ABC):
    """One element type. By default it can only be moved."""

    name: str
    dtype: Any  # what `Tensor.dtype` shows
    numbers: tuple[type, ...] = ()  # the scalars that it takes as operands, besides real ones

    def lacks(self, operation: str) -> InvalidTypeError:
        return InvalidTypeError(
            f"{operation} is not defined for {self.name} tensors; convert them with astype()"
        )

    # In and out

    @abstractmethod
    def convert(self, values: Any, arithmetic: Arithmetic) -> Data:
        """Copy numbers from Python or NumPy."""

    @abstractmethod
    def from_raw(self, values: Any) -> Data:
        """Copy what `raw` returns."""

    def adopt(self, array: Array) -> Data:
        """The data of a raw array of our own, which is neither checked nor copied."""
        return array

    @abstractmethod
    def raw(self, data: Data) -> Array:
        """The integers or strings that the data holds; not always a copy."""

    def numpy(self, data: Data) -> Array:
        return self.raw(data).copy()

    def scalars(self, data: Data) -> Array:
        """An object array of this type's Python scalars."""
        return self.raw(data).astype(object)

    def export(self, data: Data) -> Array:
        """What `np.asarray` gives."""
        return self.raw(data)

    def operand(self, value: Any, arithmetic: Arithmetic) -> Data:
        """A Python number or an integer array, as `binary` and `compare` take it."""
        return self.convert(value, arithmetic)

    def cast(self, source: "Element", data: Data, arithmetic: Arithmetic) -> Data:
        raise InvalidTypeError(f"cannot convert {source.name} to {self.name}")

    # Moving

    def moved(self, data: Data, view: View) -> Data:
        return self._partwise(lambda x: x.moved(view), data)

    def indexed(self, data: Data, index: tuple[Any, ...]) -> Data:
        """NumPy's indexing, by arrays too."""
        return self._partwise(lambda x: x[index], data)

    def gathered(self, data: Data, indices: Integers, axis: int) -> Data:
        return self._partwise(lambda x: movement.gathered(x, indices, axis), data)

    def concatenated(self, parts: Sequence[Data], axis: int) -> Data:
        return self._partwise(lambda *xs: movement.concatenated(xs, axis), *parts)

    def where(self, condition: Integers, if_true: Data, if_false: Data) -> Data:
        return self._partwise(lambda x, y: where(condition, x, y), if_true, if_false)

    def scattered(self, data: Data, index: Any, updates: Data) -> Data:
        return self._partwise(lambda old, new: scattered(old, index, new), data, updates)

    def _partwise(self, move: Callable[..., Integers], *operands: Data) -> Data:
        """Apply a function to the Integers that the operands are made of."""
        return move(*operands)

    # Computing

    def binary(self, name: str, a: Data, b: Data, arithmetic: Arithmetic) -> Data:
        """add, sub, mul, div, floordiv, mod, fmod, pow, min, max, and, or, xor."""
        raise self.lacks(name)

    def unary(self, name: str, data: Data, arithmetic: Arithmetic) -> Data:
        """neg, abs, invert, and the functions of `NumberMethods`."""
        raise self.lacks(name)

    def compare(self, relation: str, a: Data, b: Data) -> Integers:
        raise self.lacks(relation)

    def identical(self, a: Data, b: Data) -> bool:
        return bool(np.array_equal(a, b))

    def relatively_equal(self, a: Data, b: Data, precision: Any, arithmetic: Arithmetic) -> bool:
        return self.identical(a, b)

    def is_nan(self, data: Data) -> Integers:
        return Integers(np.zeros(data.shape, dtype=bool), 0)

    def infinity_signs(self, data: Data) -> Integers:
        return Integers(np.zeros(data.shape, dtype=np.int8), 0)

    def ordered(self, data: Data, purpose: str) -> Integers:
        """Integers that are ordered as the elements are. NaN is an error."""
        raise self.lacks(purpose)

    def extreme(self, which: Extreme, data: Data, axes: Shape, keepdims: bool) -> Data:
        raise self.lacks(which)

    def exact(self, data: Data, arithmetic: Arithmetic) -> Exact:
        """The values as rationals; infinity and NaN are errors."""
        raise self.lacks("real arithmetic")

    def parameter(self, value: Exact, arithmetic: Arithmetic) -> Exact:
        """An epsilon, alpha or the like, as it enters a computation on this type."""
        return value

    def rounded(
        self, formula: ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> Data:
        """The exact result of an elementwise formula, brought into this type."""
        raise self.lacks("real arithmetic")

    def total(
        self, data: Data, axes: Shape, keepdims: bool, divisor: int, arithmetic: Arithmetic
    ) -> Data:
        """The sum, divided before it is rounded."""
        sums = self.exact(data, arithmetic).sum(axes, keepdims)
        return self.rounded(Exact.__truediv__, (sums, divisor), arithmetic)

    def matrix_sums(self, a: Exact, b: Exact, arithmetic: Arithmetic) -> Exact:
        """A matrix product that is yet to be rounded."""
        return a @ b

    def convolution_sums(
        self, images: Exact, weights: Exact, window: Window, groups: int, arithmetic: Arithmetic
    ) -> Exact:
        raise self.lacks("convolution")

    def matmul(self, a: Data, b: Data, arithmetic: Arithmetic) -> Data:
        sums = self.matrix_sums(self.exact(a, arithmetic), self.exact(b, arithmetic), arithmetic)
        return self.rounded(unchanged, (sums,), arithmetic)
