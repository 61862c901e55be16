"""Fixed-point formats as tensor elements. Their data is an Integers of mantissas."""

from typing import Any

import numpy as np

from fixtensor.engine import sums_of_products
from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas import conversion, fitting, infinities
from fixtensor.fixedpoint.operations import elementwise
from fixtensor.fixedpoint.operations.elementwise import Operand
from fixtensor.fixedpoint.operations.small import SmallOperations, small_operations
from fixtensor.fixedpoint.orion.panics import as_panics
from fixtensor.fixedpoint.orion.sums import total_by_axis
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.scalar import checked_precision, class_of
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.window import Window
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.real import RealElement

_NO_FLOATS = "take float values with .numpy(), or the exact mantissas with .raw"


class FixedElement(RealElement[Operand]):
    def __init__(self, fmt: Format) -> None:
        self.format, self.name, self.dtype = fmt, fmt.name, class_of(fmt)
        self._latest: tuple[Arithmetic, SmallOperations] | None = None

    def _small(self, arithmetic: Arithmetic) -> SmallOperations:
        """The latest are at hand, since an arithmetic's hash costs as much as an operation."""
        if (latest := self._latest) is None or latest[0] is not arithmetic:
            latest = self._latest = arithmetic, small_operations(self.format, arithmetic)
        return latest[1]

    def convert(self, values: Any, arithmetic: Arithmetic) -> Integers:
        return conversion.to_mantissas(values, self.format, arithmetic)

    def from_raw(self, values: Any) -> Integers:
        return conversion.checked_raw(values, self.format)

    def adopt(self, array: Array) -> Integers:
        return Integers.of(array) if array.dtype == object else Integers.measured(array)

    def packed(self, data: Integers) -> Array:
        return data.packed()

    def raw(self, data: Integers) -> Array:
        if self.format.magnitude_bits >= 64:
            return data.objects()
        return data.whole().stored_as(np.dtype(np.int64))

    def numpy(self, data: Integers) -> Array:
        return conversion.to_floats(data, self.format)

    def scalars(self, data: Integers) -> Array:
        scalars = [self.dtype._wrap(raw) for raw in data.objects().ravel().tolist()]
        return np.fromiter(scalars, dtype=object).reshape(data.shape)

    def export(self, data: Integers) -> Array:
        raise InvalidTypeError(f"NumPy cannot compute with {self.name}; {_NO_FLOATS}")

    def operand(self, value: Any, arithmetic: Arithmetic) -> Operand:
        if isinstance(value, np.ndarray):
            return Exact.of(value)
        return elementwise.number_operand(value, self.format, arithmetic)

    def cast(self, source: AnyElement, data: Data, arithmetic: Arithmetic) -> Integers:
        if isinstance(source, FixedElement) and isinstance(data, Integers):
            return conversion.reformatted(data, source.format, self.format, arithmetic)
        return conversion.from_exact(source.exact(data, arithmetic), self.format, arithmetic)

    def binary(self, name: str, a: Operand, b: Operand, arithmetic: Arithmetic) -> Integers:
        if name in {"and", "or", "xor"}:
            raise self.lacks(f"bitwise {name}")
        if (small := self._small(arithmetic).on_arrays(name, a, b)) is not None:
            return small
        return elementwise.binary(name, a, b, self.format, arithmetic)

    def matmul(self, a: Integers, b: Integers, arithmetic: Arithmetic) -> Integers:
        small = self._small(arithmetic).on_arrays("matmul", a, b)
        return super().matmul(a, b, arithmetic) if small is None else small

    def unary(self, name: str, data: Integers, arithmetic: Arithmetic) -> Integers:
        if name == "invert":
            raise self.lacks("bitwise not")
        return elementwise.unary(name, data, self.format, arithmetic)

    def compare(self, relation: str, a: Integers, b: Operand) -> Integers:
        return elementwise.compare(relation, a, b, self.format)

    def relatively_equal(
        self, a: Integers, b: Integers, precision: Any, arithmetic: Arithmetic
    ) -> bool:
        limit = checked_precision(precision, self.format)
        return elementwise.all_relatively_equal(a, b, limit, self.format, arithmetic)

    def is_nan(self, data: Integers) -> Integers:
        return data == self.format.nan

    def infinity_signs(self, data: Integers) -> Integers:
        signs: Integers = infinities.infinity_signs(data, self.format)
        return signs

    def ordered(self, data: Integers, purpose: str) -> Integers:
        infinities.forbid_nan(data, self.format)
        return data

    def exact(self, data: Integers, arithmetic: Arithmetic) -> Exact:
        return infinities.finite_values(data, self.format, arithmetic)

    def parameter(self, value: Exact, arithmetic: Arithmetic) -> Exact:
        if arithmetic.parameters == "exact":
            return value
        return Exact(conversion.from_exact(value, self.format, arithmetic), self.format.one)

    def rounded(
        self, formula: fitting.ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> Integers:
        if arithmetic.recipes != "orion":
            return fitting.rounded(formula, operands, self.format, arithmetic)
        with as_panics():
            return fitting.rounded(formula, operands, self.format, arithmetic)

    def total(
        self, data: Integers, axes: Shape, keepdims: bool, divisor: int, arithmetic: Arithmetic
    ) -> Integers:
        if arithmetic.recipes != "orion":
            return super().total(data, axes, keepdims, divisor, arithmetic)
        infinities.forbid_nan(data, self.format)
        sums = total_by_axis(data, axes, divisor != 1, self.format, arithmetic)
        return sums if keepdims else moves.squeeze(sums, axes)

    def matrix_sums(self, a: Exact, b: Exact, arithmetic: Arithmetic) -> Exact:
        return sums_of_products.matrix_sums(a, b, self.format, arithmetic)

    def convolution_sums(
        self, images: Exact, weights: Exact, window: Window, groups: int, arithmetic: Arithmetic
    ) -> Exact:
        return sums_of_products.convolution_sums(
            images, weights, window, groups, self.format, arithmetic
        )
