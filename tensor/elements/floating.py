"""IEEE 754 floats as tensor elements. Only a model's arithmetic on sizes and indices has them."""

from functools import cache
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.formats import BUILT_IN
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.integers.array import forbid
from fixtensor.fixedpoint.integers.reductions import Extreme
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.mantissas.conversion import to_mantissas
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula
from fixtensor.fixedpoint.mantissas.infinities import forbid_infinity, nan_error
from fixtensor.fixedpoint.operations import elementwise, float_elementwise
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.floats import nearest_float, nearest_floats
from fixtensor.fixedpoint.shapes import Array, DType, Shape, broadcast_shape
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.plain import PlainElement

_WIDEST, _LENIENT = BUILT_IN["FP64x64"], Arithmetic(overflow="saturate")


class FloatElement(PlainElement):
    """If `is_strict`, what has no result in fixed point, such as log(0), is an error here too."""

    def __init__(self, dtype: DType, is_strict: bool) -> None:
        self.name, self.dtype, self._is_strict = dtype.name, dtype, is_strict

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        return nearest_floats(values, self.dtype)

    @in_default_float_mode
    def numpy(self, data: Array) -> Array:
        return data.astype(np.float64)

    def cast(self, source: AnyElement, data: Data, arithmetic: Arithmetic) -> Array:
        return self.convert(source.numpy(data), arithmetic)

    def binary(self, name: str, a: Array, b: Array, arithmetic: Arithmetic) -> Array:
        check_size(broadcast_shape(a.shape, b.shape))
        return self._evaluate(name, a, b)

    def unary(self, name: str, data: Array, arithmetic: Arithmetic) -> Array:
        return self._evaluate(name, data)

    def _evaluate(self, name: str, *operands: Array) -> Array:
        if name not in float_elementwise.OPERATIONS:
            raise self.lacks(name)
        results = float_elementwise.evaluate(name, *operands)
        if self._is_strict and (is_special := ~np.isfinite(results)).any():
            # Fixed point words the error. It finds none in an overflow, or in a mask.
            mantissas = [
                to_mantissas(np.where(is_special, x, np.ones_like(x) / 2), _WIDEST, _LENIENT)
                for x in operands
            ]
            operate: Any = elementwise.unary if len(operands) == 1 else elementwise.binary
            operate(name, *mantissas, _WIDEST, _LENIENT)
        return results

    def is_nan(self, data: Array) -> Integers:
        return Integers.of(np.asarray(np.isnan(data)))

    def infinity_signs(self, data: Array) -> Integers:
        return Integers.of(np.asarray((data == np.inf).astype(np.int8) - (data == -np.inf)))

    def extreme(self, which: Extreme, data: Array, axes: Shape, keepdims: bool) -> Array:
        return np.asarray(getattr(data, which)(axes, keepdims=keepdims))

    def total(
        self, data: Array, axes: Shape, keepdims: bool, divisor: int, arithmetic: Arithmetic
    ) -> Array:
        is_finite = np.isfinite(data)
        sums = super().total(np.where(is_finite, data, 0), axes, keepdims, divisor, arithmetic)
        with np.errstate(invalid="ignore"):
            specials = np.where(is_finite, 0, data).sum(axes, keepdims=keepdims)
            return np.asarray(sums + specials, self.dtype)

    def exact(self, data: Array, arithmetic: Arithmetic) -> Exact:
        forbid(self.is_nan(data), nan_error)
        forbid_infinity(self.infinity_signs(data))
        return Exact.of(data)

    def rounded(
        self, formula: ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> Array:
        values = formula(*operands)
        nearest = [nearest_float(values.item(i), self.dtype) for i in np.ndindex(values.shape)]
        return np.array(nearest).reshape(values.shape).astype(self.dtype)


@cache
def float_element(dtype: DType, is_strict: bool, /) -> FloatElement:
    """Elements are told apart by identity."""
    return FloatElement(dtype, is_strict)
