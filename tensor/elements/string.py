"""The strings that label classes. They can be moved and compared."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.compiler.symbol import RELATIONS
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array, broadcast_shape
from fixtensor.fixedpoint.views import Pad, Taps, View
from fixtensor.tensor.elements.base import Element


class StringElement(Element[Array, Array]):
    """Its data is an object array of str."""

    name, dtype = "string", np.dtype(str)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        array = as_array(values).astype(object)
        for value in array.ravel():
            if not isinstance(value, str):
                raise InvalidTypeError(f"a string tensor cannot hold {value!r}")
        return array

    def from_raw(self, values: Any) -> Array:
        return self.convert(values, Arithmetic())

    def adopt(self, array: Array) -> Array:
        return array

    def operand(self, value: Any, arithmetic: Arithmetic) -> Array:
        return self.convert(value, arithmetic)

    def raw(self, data: Array) -> Array:
        return data

    def compare(self, relation: str, a: Array, b: Array) -> Integers:
        check_size(broadcast_shape(a.shape, b.shape))
        return Integers(np.asarray(RELATIONS[relation](a, b), dtype=bool), 1)

    def identical(self, a: Array, b: Array) -> bool:
        return bool(np.array_equal(a, b))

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

    def scattered(self, data: Array, index: Any, updates: Array) -> Array:
        copy = data.copy()
        copy[index] = updates
        return copy
