"""The strings that label classes. They can be moved and compared."""

from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.integers.sorting import ranks
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array
from fixtensor.fixedpoint.views import Pad, Taps, View
from fixtensor.tensor.elements.plain import PlainElement


class StringElement(PlainElement):
    """Strings, held in an object array of str."""

    name, dtype = "string", np.dtype(str)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        array = as_array(values).astype(object)
        for value in array.ravel():
            if not isinstance(value, str):
                raise InvalidTypeError(f"a string tensor cannot hold {value!r}")
        return array

    def sort_keys(self, data: Array) -> Array:
        return ranks(data)

    def moved(self, data: Array, view: View) -> Array:
        moved = view(data)
        return np.where(moved == 0, "", moved) if isinstance(view, Pad | Taps) else moved
