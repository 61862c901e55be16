"""The Element trait: all that differs between the types that a tensor can hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from fixtensor.engine.sums_of_products import exact_matrix_sums
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers, movement
from fixtensor.fixedpoint.integers.intrinsics import where
from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.integers.scatter import scattered
from fixtensor.fixedpoint.integers.sorting import word_keys
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, unchanged
from fixtensor.fixedpoint.operations.complex_elementwise import Parts
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.array import count_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.views import View
from fixtensor.fixedpoint.window import Window

# An array as some element type holds it: real numbers, complex ones, or strings.
Data: TypeAlias = Integers | Parts | Array

D = TypeVar("D", bound=Data)
Operand = TypeVar("Operand")


class Element(ABC, Generic[D, Operand]):
    """One element type, whose data is a D. An Operand is a D, or what a number has become."""

    name: str
    dtype: Any  # what `Tensor.dtype` shows
    numbers: tuple[type, ...] = ()  # the scalars that it takes as operands, besides real ones

    def lacks(self, operation: str) -> InvalidTypeError:
        return InvalidTypeError(
            f"{operation} is not defined for {self.name} tensors; convert them with astype()"
        )

    # In and out

    @abstractmethod
    def convert(self, values: Any, arithmetic: Arithmetic) -> D:
        """Copy numbers from Python or NumPy."""

    @abstractmethod
    def from_raw(self, values: Any) -> D:
        """Copy what `raw` returns."""

    def adopt(self, array: Array) -> D:
        """As `from_raw`, for a valid array of our own, which need not be checked or copied."""
        return self.from_raw(array)

    @abstractmethod
    def raw(self, data: D) -> Array:
        """The integers or strings that the data holds; not always a copy."""

    def packed(self, data: D) -> Array:
        """The array that a pickle stores, and `adopt` reads."""
        return self.raw(data)

    def numpy(self, data: D) -> Array:
        return self.raw(data).copy()

    def scalars(self, data: D) -> Array:
        """An object array of this type's Python scalars."""
        return self.raw(data).astype(object)

    def export(self, data: D) -> Array:
        """What `np.asarray` gives."""
        return self.raw(data)

    @abstractmethod
    def operand(self, value: Any, arithmetic: Arithmetic) -> Operand:
        """A Python number or an integer array, as `binary` and `compare` take it."""

    def cast(self, source: "AnyElement", data: Data, arithmetic: Arithmetic) -> D:
        raise InvalidTypeError(f"cannot convert {source.name} to {self.name}")

    # Moving

    def moved(self, data: D, view: View) -> D:
        return self._partwise(lambda x: x.moved(view), data)

    def indexed(self, data: D, index: tuple[Any, ...]) -> D:
        """NumPy's indexing, by arrays too."""
        return self._partwise(lambda x: x[index], data)

    def gathered(self, data: D, indices: Integers, axis: int) -> D:
        return self._partwise(lambda x: movement.gathered(x, indices, axis), data)

    def concatenated(self, parts: Sequence[D], axis: int) -> D:
        return self._partwise(lambda *xs: movement.concatenated(xs, axis), *parts)

    def where(self, condition: Integers, if_true: D, if_false: D) -> D:
        return self._partwise(lambda x, y: where(condition, x, y), if_true, if_false)

    def scattered(self, data: D, index: Any, updates: D) -> D:
        return self._partwise(lambda old, new: scattered(old, index, new), data, updates)

    def _partwise(self, move: Callable[..., Integers], *operands: D) -> D:
        """Apply a function to the Integers that the operands are made of."""
        raise NotImplementedError

    # Computing

    def binary(self, name: str, a: Operand, b: Operand, arithmetic: Arithmetic) -> D:
        """add, sub, mul, div, floordiv, mod, fmod, pow, min, max, and, or, xor, lshift, rshift."""
        raise self.lacks(name)

    def unary(self, name: str, data: D, arithmetic: Arithmetic) -> D:
        """neg, abs, invert, and the functions of `NumberMethods`."""
        raise self.lacks(name)

    def compare(self, relation: str, a: D, b: Operand) -> Integers:
        raise self.lacks(relation)

    @abstractmethod
    def identical(self, a: D, b: D) -> bool:
        """Whether arrays of one shape have the same bits."""

    def relatively_equal(self, a: D, b: D, precision: Any, arithmetic: Arithmetic) -> bool:
        return self.identical(a, b)

    def is_nan(self, data: D) -> Integers:
        return Integers(np.zeros(data.shape, dtype=bool), 0)

    def infinity_signs(self, data: D) -> Integers:
        return Integers(np.zeros(data.shape, dtype=np.int8), 0)

    def ordered(self, data: D, purpose: str) -> Integers:
        """Integers that are ordered as the elements are. NaN is an error."""
        raise self.lacks(purpose)

    def sort_keys(self, data: D) -> Array:
        """The same in one of NumPy's own types."""
        return word_keys(self.ordered(data, "sorting"))

    def extreme(self, which: Extreme, data: D, axes: Shape, keepdims: bool) -> D:
        raise self.lacks(which)

    def exact(self, data: D, arithmetic: Arithmetic) -> Exact:
        """The values as rationals; infinity and NaN are errors."""
        raise self.lacks("real arithmetic")

    def parameter(self, value: Exact, arithmetic: Arithmetic) -> Exact:
        """An epsilon, alpha or the like, as it enters a computation on this type."""
        return value

    def rounded(
        self, formula: ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> D:
        """The exact result of an elementwise formula, brought into this type."""
        raise self.lacks("real arithmetic")

    def total(
        self, data: D, axes: Shape, keepdims: bool, divisor: int, arithmetic: Arithmetic
    ) -> D:
        """The sum, divided before it is rounded."""
        sums = self.exact(data, arithmetic).sum(axes, keepdims)
        return self.rounded(Exact.__truediv__, (sums, count_of(divisor)), arithmetic)

    def matrix_sums(self, a: Exact, b: Exact, arithmetic: Arithmetic) -> Exact:
        """A matrix product that is yet to be rounded."""
        return exact_matrix_sums(a, b)

    def convolution_sums(
        self, images: Exact, weights: Exact, window: Window, groups: int, arithmetic: Arithmetic
    ) -> Exact:
        raise self.lacks("convolution")

    def matmul(self, a: D, b: D, arithmetic: Arithmetic) -> D:
        sums = self.matrix_sums(self.exact(a, arithmetic), self.exact(b, arithmetic), arithmetic)
        return self.rounded(unchanged, (sums,), arithmetic)


AnyElement: TypeAlias = Element[Any, Any]
