"""Truth values as tensor elements: the integers 0 and 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidValueError
from fixtensor.fixedpoint.formulas.symbol import RELATIONS
from fixtensor.fixedpoint.integers import Integers, formula
from fixtensor.fixedpoint.integers.array import Ints
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.real import WholeElement

_GATES = {
    "and": operator.and_,
    "min": operator.and_,
    "or": operator.or_,
    "max": operator.or_,
    "xor": operator.xor,
}


@formula
def _through(gate: Callable[[Ints, Ints], Ints], a: Ints, b: Ints) -> Ints:
    return gate(a, b) != 0  # a comparison is stored as bools


class BoolElement(WholeElement[Integers]):
    name, low, high = "bool", 0, 1
    dtype = storage = np.dtype(bool)

    def adopt(self, array: Array) -> Integers:
        return Integers(array, 1)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Integers:
        array = as_array(values)
        if array.dtype == bool:
            return self.adopt(array.copy())
        numbers = [exact_number(value) for value in array.ravel()]
        if stray := [number for number in numbers if number not in (0, 1)]:
            raise InvalidValueError(f"{stray[0]} is not a truth value; use 0 and 1, or compare")
        return self.adopt(np.array(numbers, dtype=bool).reshape(array.shape))

    def operand(self, value: Any, arithmetic: Arithmetic) -> Integers:
        return self.convert(value, arithmetic)

    def cast(self, source: AnyElement, data: Data, arithmetic: Arithmetic) -> Integers:
        return source.compare("!=", data, source.operand(0, arithmetic))

    def binary(self, name: str, a: Integers, b: Integers, arithmetic: Arithmetic) -> Integers:
        if name not in _GATES:
            raise self.lacks(name)
        truths: Integers = _through(_GATES[name], a, b)
        return truths

    def unary(self, name: str, data: Integers, arithmetic: Arithmetic) -> Integers:
        if name != "invert":
            raise self.lacks(name)
        return data == 0

    def compare(self, relation: str, a: Integers, b: Integers) -> Integers:
        truths: Integers = RELATIONS[relation](a, b)
        return truths
