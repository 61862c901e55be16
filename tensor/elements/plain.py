"""What strings and floats share: their data is a NumPy array, which no program holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, broadcast_shape
from fixtensor.fixedpoint.views import View
from fixtensor.tensor.elements.base import Element


class PlainElement(Element[Array, Array]):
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
        return view(data)

    def indexed(self, data: Array, index: tuple[Any, ...]) -> Array:
        return np.asarray(data[index], data.dtype)

    def gathered(self, data: Array, indices: Integers, axis: int) -> Array:
        return np.asarray(data.take(indices.stored_as(np.dtype(np.intp)), axis), data.dtype)

    def concatenated(self, parts: Sequence[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)

    def where(self, condition: Integers, if_true: Array, if_false: Array) -> Array:
        return np.where((condition != 0).array, if_true, if_false)

    def scattered(self, data: Array, index: Any, updates: Array) -> Array:
        copy = data.copy()
        copy[index] = updates
        return copy
