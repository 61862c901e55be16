"""From what users call a dtype to its Element. There is one Element for each type."""

import re
from functools import cache
from typing import Any, cast

import numpy as np

from fixtensor.fixedpoint.complex_scalar import Complex64
from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.formats import format_named
from fixtensor.fixedpoint.rationals.outside_values import as_array, plain_array
from fixtensor.fixedpoint.scalar import Fixed, format_of
from fixtensor.tensor.elements.base import AnyElement, Element
from fixtensor.tensor.elements.complex import ComplexElement
from fixtensor.tensor.elements.fixed import FixedElement
from fixtensor.tensor.elements.integer import IntegerElement
from fixtensor.tensor.elements.string import StringElement
from fixtensor.tensor.elements.truth import BoolElement

BOOL = BoolElement()
STRING = StringElement()
COMPLEX = ComplexElement()
_elements: dict[str, AnyElement] = {element.name: element for element in (BOOL, STRING, COMPLEX)}


def element_of(dtype: Any) -> AnyElement:
    """Takes a format such as FP16x16, Complex64, an integer, bool or str type, or its name."""
    try:
        return dtype if isinstance(dtype, Element) else _element_of(dtype)
    except TypeError:
        raise InvalidTypeError(
            f"a tensor cannot hold {dtype!r}; use a format such as FP16x16, an integer type or bool"
        ) from None


@cache
def _element_of(dtype: Any) -> AnyElement:
    element: AnyElement
    if isinstance(dtype, type) and issubclass(dtype, Fixed):
        element = FixedElement(format_of(dtype))
    elif dtype is Complex64:
        return COMPLEX
    elif isinstance(dtype, str) and dtype in _elements:
        return _elements[dtype]
    elif isinstance(dtype, str) and re.match(r"(?i)fp|f\d+w", dtype):
        element = FixedElement(format_named(dtype))
    elif integer := re.fullmatch(r"(u?)int(2|4|8|16|32|64)", _numpy_name(dtype)):
        element = IntegerElement(int(integer[2]), is_signed=not integer[1])
    elif np.dtype(dtype).kind in "bUc":
        by_kind: dict[str, AnyElement] = {"b": BOOL, "U": STRING, "c": COMPLEX}
        return by_kind[np.dtype(dtype).kind]
    else:
        raise TypeError
    return _elements.setdefault(element.name, element)


def _numpy_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) and dtype != "int" else np.dtype(dtype).name


def inferred_element(values: Any) -> AnyElement:
    """The type that values have of themselves. Floats have none: they need a format."""
    array = plain_array(values) if isinstance(values, np.ndarray | np.generic) else as_array(values)
    if array.dtype.kind in "biuUc" or re.fullmatch("u?int[24]", array.dtype.name):
        return element_of(array.dtype)
    kinds = set(map(type, array.ravel())) if array.dtype.kind == "O" else {float}
    if any(issubclass(kind, Complex64 | complex | np.complexfloating) for kind in kinds):
        return COMPLEX
    if len(kinds) == 1 and issubclass(kind := next(iter(kinds)), Fixed | int | np.integer | str):
        return element_of(kind)
    raise InvalidTypeError("these values need a dtype, as in Tensor(values, FP16x16)")


INT64 = cast(IntegerElement, element_of(np.int64))
