"""Orion's complex number as a tensor element. Its data is the mantissas of both parts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.complex_scalar import COMPLEX_NUMBERS, Complex64
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.operations import complex_elementwise
from fixtensor.fixedpoint.operations.complex_elementwise import PART, Parts
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.tensor.elements.base import AnyElement, Data, Element
from fixtensor.tensor.elements.fixed import FixedElement

_PART = FixedElement(PART)


class ComplexElement(Element[Parts, Parts]):
    """Complex numbers. The raw form has one more axis, for the real and the imaginary mantissa."""

    name, dtype = "complex64", Complex64
    numbers = COMPLEX_NUMBERS

    def lacks(self, operation: str) -> InvalidTypeError:
        return InvalidTypeError(
            f"{operation} is not defined for {self.name} tensors; use ops.real, ops.imag or ops.mag"
        )

    def convert(self, values: Any, arithmetic: Arithmetic) -> Parts:
        return complex_elementwise.converted(values, arithmetic)

    def from_raw(self, values: Any) -> Parts:
        array = as_array(values)
        if array.shape[-1:] != (2,):
            raise InvalidValueError(
                f"raw complex numbers are [real, imaginary] pairs, not of shape {array.shape}"
            )
        return Parts(array[..., 0], array[..., 1]).map(_PART.from_raw)

    def raw(self, data: Parts) -> Array:
        return np.stack([data.real.objects(), data.imag.objects()], axis=-1)

    def numpy(self, data: Parts) -> Array:
        values = np.empty(data.shape, np.complex128)
        values.real, values.imag = _PART.numpy(data.real), _PART.numpy(data.imag)
        return values

    def scalars(self, data: Parts) -> Array:
        scalars = [Complex64.from_raw(*pair) for pair in self.raw(data).reshape(-1, 2)]
        return np.fromiter(scalars, dtype=object).reshape(data.shape)

    def export(self, data: Parts) -> Array:
        return _PART.export(data.real)

    def operand(self, value: Any, arithmetic: Arithmetic) -> Parts:
        if isinstance(value, np.ndarray):
            return Parts(value, np.zeros_like(value)).map(Exact.of)
        return complex_elementwise.number_operand(value, arithmetic)

    def cast(self, source: AnyElement, data: Data, arithmetic: Arithmetic) -> Parts:
        real = _PART.cast(source, data, arithmetic)
        return Parts(real, Integers.of(np.zeros(real.shape, np.int32)))

    def _partwise(self, move: Callable[..., Integers], *operands: Parts) -> Parts:
        return Parts(move(*[z.real for z in operands]), move(*[z.imag for z in operands]))

    def binary(self, name: str, a: Parts, b: Parts, arithmetic: Arithmetic) -> Parts:
        return complex_elementwise.evaluate(name, (a, b), arithmetic)

    def unary(self, name: str, data: Parts, arithmetic: Arithmetic) -> Parts:
        return complex_elementwise.evaluate(name, (data,), arithmetic)

    def compare(self, relation: str, a: Parts, b: Parts) -> Integers:
        if relation not in ("==", "!="):
            raise self.lacks(relation)
        is_equal = _PART.compare("==", a.real, b.real) & _PART.compare("==", a.imag, b.imag)
        return is_equal == int(relation == "==")

    def identical(self, a: Parts, b: Parts) -> bool:
        return _PART.identical(a.real, b.real) and _PART.identical(a.imag, b.imag)

    def relatively_equal(self, a: Parts, b: Parts, precision: Any, arithmetic: Arithmetic) -> bool:
        pairs = (a.real, b.real), (a.imag, b.imag)
        return all(_PART.relatively_equal(x, y, precision, arithmetic) for x, y in pairs)

    def is_nan(self, data: Parts) -> Integers:
        return (_PART.is_nan(data.real) | _PART.is_nan(data.imag)) != 0

    def infinity_signs(self, data: Parts) -> Integers:
        raise self.lacks("the sign of infinity")

    def total(
        self, data: Parts, axes: Shape, keepdims: bool, divisor: int, arithmetic: Arithmetic
    ) -> Parts:
        return data.map(lambda part: _PART.total(part, axes, keepdims, divisor, arithmetic))

    def matmul(self, a: Parts, b: Parts, arithmetic: Arithmetic) -> Parts:
        sums = a.exact(arithmetic).product(
            b.exact(arithmetic), lambda x, y: _PART.matrix_sums(x, y, arithmetic)
        )
        return complex_elementwise.rounded_parts(sums, arithmetic)
