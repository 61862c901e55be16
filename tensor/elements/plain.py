"""Element types without arithmetic: truth values, and the strings that label classes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.compiler.interpreter import RELATIONS
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.reductions import Extreme, extreme
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.outside_values import as_array, exact_number
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape
from fixtensor.fixedpoint.views import Pad, Taps, View
from fixtensor.tensor.elements.base import Data, Element

_LOGIC = {
    "and": np.logical_and,
    "min": np.logical_and,
    "or": np.logical_or,
    "max": np.logical_or,
    "xor": np.logical_xor,
}


class _OrderedElement(Element):
    def from_raw(self, values: Any) -> Data:
        return self.convert(values, Arithmetic())

    def compare(self, relation: str, a: Array, b: Array) -> Array:
        check_size(broadcast_shape(a.shape, b.shape))
        return np.asarray(RELATIONS[relation](a, b), dtype=bool)


class BoolElement(_OrderedElement):
    name, dtype = "bool", np.dtype(bool)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        array = as_array(values)
        if array.dtype == bool:
            return array.copy()
        numbers = [exact_number(value) for value in array.ravel()]
        if stray := [number for number in numbers if number not in (0, 1)]:
            raise InvalidValueError(f"{stray[0]} is not a truth value; use 0 and 1, or compare")
        return np.array(numbers, dtype=bool).reshape(array.shape)

    def cast(self, source: Element, data: Data, arithmetic: Arithmetic) -> Array:
        return source.compare("!=", data, source.operand(0, arithmetic))

    def _partwise(self, move: Callable[..., Integers], *operands: Array) -> Array:
        return move(*[Integers(array, 1) for array in operands]).stored_as(self.dtype)

    def binary(self, name: str, a: Array, b: Array, arithmetic: Arithmetic) -> Array:
        if name not in _LOGIC:
            raise self.lacks(name)
        check_size(broadcast_shape(a.shape, b.shape))
        return np.asarray(_LOGIC[name](a, b))

    def unary(self, name: str, data: Array, arithmetic: Arithmetic) -> Array:
        if name != "invert":
            raise self.lacks(name)
        return np.asarray(~data)

    def extreme(self, which: Extreme, data: Array, axes: Shape, keepdims: bool) -> Array:
        return extreme(which, Integers(data, 1), axes, keepdims).array

    def exact(self, data: Array, arithmetic: Arithmetic) -> Exact:
        return Exact.of(data)


class StringElement(_OrderedElement):
    """Its data is an object array of str."""

    name, dtype = "string", np.dtype(str)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        array = as_array(values).astype(object)
        for value in array.ravel():
            if not isinstance(value, str):
                raise InvalidTypeError(f"a string tensor cannot hold {value!r}")
        return array

    def moved(self, data: Array, view: View) -> Array:
        moved = view(data)
        return np.where(moved == 0, "", moved) if isinstance(view, Pad | Taps) else moved

    def indexed(self, data: Array, index: tuple[Any, ...]) -> Array:
        return np.asarray(data[index], object)

    def gathered(self, data: Array, indices: Integers, axis: int) -> Array:
        return np.asarray(data.take(indices.stored_as(np.dtype(np.intp)), axis), object)

    def concatenated(self, parts: Sequence[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)

    def where(self, condition: Integers, if_true: Array, if_false: Array) -> Array:
        return np.where((condition != 0).array, if_true, if_false)
