"""ONNX's integer types as tensor elements: division truncates, and results wrap."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic
from fixtensor.fixedpoint.compiler.interpreter import RELATIONS
from fixtensor.fixedpoint.errors import (
    DivisionByZeroError,
    InvalidTypeError,
    InvalidValueError,
    RangeError,
    at_index,
)
from fixtensor.fixedpoint.integers import Integers, fused
from fixtensor.fixedpoint.integers.array import Ints, forbid, stored
from fixtensor.fixedpoint.integers.intrinsics import clamp
from fixtensor.fixedpoint.integers.reductions import Extreme, extreme
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.linalg.convolution import convolve
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula
from fixtensor.fixedpoint.mantissas.outside_values import as_array, exact_number
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.shapes import Array, Shape, broadcast_shape
from fixtensor.fixedpoint.views import Reshape
from fixtensor.fixedpoint.window import Window
from fixtensor.tensor.elements.base import Data, Element


def _power(base: Array, exponent: Array) -> Any:
    """A negative power truncates as a quotient does: to zero, unless the base is 1 or -1."""
    _forbid_zero((base == 0) & (exponent < 0))
    is_unit = (base == 1) | (base == -1)
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & ~is_unit, 0, powers)


def _forbid_zero(is_zero: Any) -> None:
    forbid(
        Integers(np.asarray(is_zero), 1),
        lambda index: DivisionByZeroError(f"division by zero{at_index(index)}"),
    )


_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: np.floor_divide(np.subtract(a, np.fmod(a, b)), b),
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_UNARY: dict[str, Callable[[Array], Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "invert": np.invert,
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), np.asarray),
}


class IntegerElement(Element):
    """Its data is a NumPy array; types narrower than a byte take a byte an element."""

    def __init__(self, bits: int, is_signed: bool) -> None:
        self.bits, self.name = bits, f"{'int' if is_signed else 'uint'}{bits}"
        self.low = -(1 << (bits - 1)) if is_signed else 0
        self.high = self.low + (1 << bits) - 1
        self.storage = np.dtype(f"{'i' if is_signed else 'u'}{max(bits // 8, 1)}")
        if bits < 8:
            import ml_dtypes  # noqa: F401 (teaches NumPy these names)
        self.dtype = np.dtype(self.name)

    def convert(self, values: Any, arithmetic: Arithmetic) -> Array:
        return self._fitted(_whole_numbers(as_array(values)), arithmetic)

    def from_raw(self, values: Any) -> Array:
        return self.convert(values, Arithmetic())

    def numpy(self, data: Array) -> Array:
        return data.astype(self.dtype)

    def _fitted(self, values: Integers, arithmetic: Arithmetic) -> Array:
        if values.array.dtype == self.storage and self.bits >= 8:
            return values.array.copy()
        if arithmetic.overflow == "error":
            forbid(
                (values < self.low) | (values > self.high),
                lambda index: RangeError(
                    f"{values.item(index)}{at_index(index)} overflows {self.name}, which holds "
                    f"{self.low} to {self.high}; use a wider type, or clip first"
                ),
            )
        clamped: Integers = clamp(values, self.low, self.high)
        return clamped.stored_as(self.storage)

    def _wrapped(self, values: Any) -> Array:
        array = np.asarray(values).astype(self.storage, copy=False)
        if self.bits >= 8:
            return array
        spare = 8 - self.bits
        return np.asarray((array << spare) >> spare)

    def operand(self, value: Any, arithmetic: Arithmetic) -> Any:
        """A number stays exact, so that it can be compared whatever its size."""
        return value if isinstance(value, np.ndarray) else exact_number(value)

    def _array_of(self, operand: Any) -> Array:
        if isinstance(operand, np.ndarray) and operand.dtype == self.storage:
            return operand
        if isinstance(operand, float) or getattr(operand, "denominator", 1) != 1:
            raise InvalidTypeError(
                f"cannot mix {self.name} and the number {float(operand)}; "
                "convert the tensor to fixed point with astype()"
            )
        return self.from_raw(operand)

    def cast(self, source: Element, data: Data, arithmetic: Arithmetic) -> Array:
        if isinstance(source, IntegerElement):
            return self._wrapped(data)
        return self._fitted(source.exact(data, arithmetic).mantissas(0, "trunc"), arithmetic)

    def _partwise(self, move: Callable[..., Integers], *operands: Array) -> Array:
        return move(*[Integers(array, self.bits) for array in operands]).stored_as(self.storage)

    def binary(self, name: str, a: Any, b: Any, arithmetic: Arithmetic) -> Array:
        a, b = self._array_of(a), self._array_of(b)
        check_size(broadcast_shape(a.shape, b.shape))
        if name in ("div", "floordiv", "mod", "fmod"):
            _forbid_zero(b == 0)
        with np.errstate(over="ignore"):
            return self._wrapped(_BINARY[name](a, b))

    def unary(self, name: str, data: Array, arithmetic: Arithmetic) -> Array:
        if name not in _UNARY:
            raise self.lacks(name)
        return self._wrapped(_UNARY[name](data))

    def compare(self, relation: str, a: Array, b: Any) -> Array:
        if isinstance(b, Fraction):
            truths: Integers = RELATIONS[relation](Exact.of(a), b)
            return truths.array
        check_size(broadcast_shape(a.shape, np.shape(b)))
        return np.asarray(RELATIONS[relation](a, b))

    def extreme(self, which: Extreme, data: Array, axes: Shape, keepdims: bool) -> Array:
        return extreme(which, Integers(data, self.bits), axes, keepdims).array

    def exact(self, data: Array, arithmetic: Arithmetic) -> Exact:
        return Exact.of(data)

    def rounded(
        self, formula: ExactFormula, operands: tuple[Any, ...], arithmetic: Arithmetic
    ) -> Array:
        return self._wrapped(_low_word(formula, operands).array)

    def convolution_sums(
        self, images: Exact, weights: Exact, window: Window, groups: int, arithmetic: Arithmetic
    ) -> Exact:
        return Exact(convolve(images.numerator, weights.numerator, window, groups))


@fused
def _low_word(formula: ExactFormula, operands: tuple[Any, ...]) -> Ints:
    return stored(formula(*operands).mantissas(0, "trunc") & (2**64 - 1), np.dtype(np.uint64))


def _whole_numbers(array: Array) -> Integers:
    if array.dtype.kind in "biu":
        return Integers.of(array)
    wholes = []
    for value in array.ravel():
        number = value if type(value) is int else exact_number(value)
        if isinstance(number, float) or number.denominator != 1:
            raise InvalidValueError(f"{value} is not a whole number; use a fixed-point dtype")
        wholes.append(int(number))
    return Integers.of(wholes).moved(Reshape(array.shape))
