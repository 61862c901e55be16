"""How operators compute: take exact values from tensors, and round the result once."""

from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.formats import Format
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.mantissas.conversion import is_float, to_mantissas
from fixtensor.fixedpoint.mantissas.deferred import deferred_integers, deferred_mantissas
from fixtensor.fixedpoint.mantissas.fitting import ExactFormula, unchanged
from fixtensor.fixedpoint.mantissas.infinities import may_be_nan
from fixtensor.fixedpoint.mapped_files import release_pages
from fixtensor.fixedpoint.memo import mark_constant
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.fixedpoint.shapes import Array
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.base import AnyElement, Data
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.floating import FloatElement
from fixtensor.tensor.indices import Axes
from fixtensor.tensor.tensor import AnyTensor, Tensor, wrap

_FEWEST_DEFERRED = 2**17


def element(first: AnyTensor, *others: Any) -> AnyElement:
    """The element type that all the tensors among the arguments share."""
    if not isinstance(first, Tensor):
        raise InvalidTypeError(
            f"expected a Tensor, not {type(first).__name__}; make one with Tensor(values, dtype)"
        )
    for other in others:
        if isinstance(other, Tensor) and other._element is not first._element:
            first._operand(other)  # raises the usual error
    return first._element


def data(tensor: AnyTensor) -> Data:
    """What the tensor's element type computes with."""
    return tensor._data


def fixed_format_of(tensor: AnyTensor) -> Format:
    """For operators that make sense in fixed point alone."""
    kind = element(tensor)
    if not isinstance(kind, FixedElement):
        raise kind.lacks("this operator")
    return kind.format


def integers(tensor: AnyTensor) -> Integers:
    """The data of a real tensor: its integers, its truth values as 0 and 1, or its mantissas."""
    if not isinstance(values := tensor._data, Integers):
        raise tensor._element.lacks("this operator")
    return values


def mantissas(tensor: AnyTensor) -> Integers:
    """A fixed-point tensor's mantissas, infinity and NaN included."""
    fixed_format_of(tensor)
    return integers(tensor)


def exact(value: Any) -> Exact:
    """The exact values of a tensor, a number, a list or an array. They must be finite."""
    if isinstance(value, Tensor):
        return value._element.exact(value._data, current_arithmetic())
    if isinstance(value, Exact | int | float):
        return Exact.of(value)
    if isinstance(value, np.ndarray | list | tuple):
        return Exact.of(as_array(value))
    return Exact.of(exact_number(value))


def parameter(value: Any, like: AnyTensor) -> Exact:
    """An epsilon, alpha, scale or the like: exact, unless the arithmetic converts parameters."""
    return element(like).parameter(exact(value), current_arithmetic())


def pointwise(formula: ExactFormula, first: AnyTensor, *others: Any) -> AnyTensor:
    """Round an elementwise formula once, in one pass. Tensors reach the formula as Exacts.

    Kernels are kept by the formula's identity, so it should not be a new closure each time.
    """
    element(first, *others)
    operands = [exact(x) if isinstance(x, Tensor) else x for x in (first, *others)]
    return computed(formula, *operands, like=first)


def computed(formula: ExactFormula, *operands: Any, like: AnyTensor) -> AnyTensor:
    """As `pointwise`, for operands that are exact already."""
    return like._with(like._element.rounded(formula, operands, current_arithmetic()))


def rounded(value: Exact, like: AnyTensor) -> AnyTensor:
    return computed(unchanged, value, like=like)


def may_be_missing(x: AnyTensor) -> bool:
    """Whether there may be a NaN for arithmetic to pass on."""
    kind = element(x)
    is_found = isinstance(kind, FixedElement) and may_be_nan(integers(x), kind.format)
    return is_found and current_arithmetic().has_infinity


def binary(name: str, a: Any, b: Any) -> AnyTensor:
    """One of `Element.binary`'s operations. Either side may be a number."""
    is_reflected = not isinstance(a, Tensor)
    tensor, other = (b, a) if is_reflected else (a, b)
    element(tensor)
    if (result := tensor._binary(name, other, is_reflected)) is NotImplemented:
        raise InvalidTypeError(f"{name} takes tensors and numbers, not {type(other).__name__}")
    assert isinstance(result, Tensor)
    return result


def averaged(x: AnyTensor, axis: Axes, keepdims: bool = False) -> AnyTensor:
    """The mean as ONNX has it: unlike `Tensor.mean` it takes integers, and truncates."""
    return x._mean(axis, keepdims)


def model_constant(array: Array, fixed: type[Fixed] | FloatElement) -> AnyTensor:
    """A model's weights or constant: floats become `fixed`, and masks become infinity."""
    if isinstance(fixed, FloatElement):
        return Tensor(array, fixed)
    if is_float(array.dtype):
        fmt, arithmetic = format_of(fixed), current_arithmetic()
        values = to_mantissas(array, fmt, arithmetic, declared=array.dtype, is_model_constant=True)
        tensor = wrap(element_of(fixed), values)
    else:
        tensor = Tensor(array, str if array.dtype.kind == "O" else array.dtype)
    mark_constant(tensor._data)
    return tensor


def model_weights(array: Array, fixed: type[Fixed]) -> AnyTensor:
    """As `model_constant`, for an array that never changes: a large one is converted on demand."""
    values, is_large = None, array.size >= _FEWEST_DEFERRED
    if is_large and is_float(array.dtype):
        values = deferred_mantissas(array, format_of(fixed), current_arithmetic())
    elif is_large and array.dtype in (np.int8, np.uint8):
        values = deferred_integers(array)
    if values is None:
        tensor = model_constant(array, fixed)
        release_pages(array)
        return tensor
    mark_constant(values)
    return wrap(element_of(fixed if is_float(array.dtype) else array.dtype), values)
