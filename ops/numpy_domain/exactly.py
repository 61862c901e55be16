"""A call of any operator, with arguments that ONNX's attributes and constants could not hold.

Such are the exact 0.1 of `x * 0.1`, a mantissa of more than 53 bits, and a format. They are written
as JSON, in which an object stands for all that JSON itself lacks.
"""

import json
import numbers
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from fixtensor.fixedpoint.arithmetic import Arithmetic, arithmetic
from fixtensor.fixedpoint.complex_scalar import Complex64
from fixtensor.fixedpoint.errors import InvalidValueError, UnsupportedError
from fixtensor.fixedpoint.integers import Integers
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import as_array, exact_number
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.ops.registry import ALL, FUSED_DOMAIN, NUMPY_DOMAIN, find_operator, operator
from fixtensor.tensor.dtypes import element_of
from fixtensor.tensor.elements.base import Element
from fixtensor.tensor.operands import element
from fixtensor.tensor.tensor import AnyTensor, Tensor


def encoded(value: Any, input_of: Callable[[AnyTensor], int | None], pins_formats: bool) -> Any:
    """Make plain data of an argument. `input_of` gives a tensor's place among the node's inputs.

    Unless it `pins_formats`, a fixed-point tensor is taken in the format of the node.
    """

    def each(items: Any) -> list[Any]:
        return [encoded(item, input_of, pins_formats) for item in items]

    match value:
        case None | bool() | str() | int():
            return value
        case np.generic():
            item = as_array(value).item()
            return each([exact_number(item) if isinstance(item, np.generic) else item])[0]
        case float():
            return value
        case list() | tuple() | range():
            return each(value)
        case Fixed() | Complex64():
            return {"item": each([Tensor(value)])[0]}
        case Tensor():
            kind = {"dtype": element(value).name, "is_pinned": pins_formats}
            if (position := input_of(value)) is not None:
                return {"input": position, **(kind if pins_formats else {})}
            return {"raw": each([value.raw])[0], **kind}
        case np.ndarray():
            array = as_array(value)
            return {
                "array": each(array.ravel().tolist()),
                "shape": array.shape,
                "as": array.dtype.str,
            }
        case Exact():
            return {"numerators": each([value.numerator.objects()])[0], "over": value.denominator}
        case complex():
            return {"complex": [value.real, value.imag]}
        case numbers.Rational() | Decimal():
            return {"number": str(exact_number(value))}
        case type() | np.dtype() | Element():
            return {"dtype": element_of(value).name}
    raise UnsupportedError(f"a model cannot hold an argument of type {type(value).__name__}")


def _decoded(value: Any, inputs: Sequence[AnyTensor], fixed: type[Fixed]) -> Any:
    def inner(part: Any) -> Any:
        return _decoded(part, inputs, fixed)

    match value:
        case list():
            return [inner(item) for item in value]
        case {"input": int(position), **pinned} if 0 <= position < len(inputs):
            return inputs[position].astype(pinned["dtype"]) if pinned else inputs[position]
        case {"raw": raw, "dtype": str(dtype), "is_pinned": is_pinned}:
            tensor = Tensor.from_raw(inner(raw), dtype)
            is_free = not is_pinned and isinstance(tensor.dtype, type(Fixed))
            return tensor.astype(fixed) if is_free else tensor
        case {"item": item} if isinstance(tensor := inner(item), Tensor):
            return tensor.item()
        case {"array": list(items), "shape": list(shape), "as": str(dtype)}:
            return np.array(inner(items), dtype).reshape(shape)
        case {"numerators": numerators, "over": int(denominator)} if denominator > 0:
            return Exact(Integers.of(inner(numerators)), denominator)
        case {"complex": [float(real), float(imag)]}:
            return complex(real, imag)
        case {"number": str(text)}:
            return exact_number(text)
        case {"dtype": str(dtype)} if len(value) == 1:
            return element_of(dtype).dtype
        case dict():
            raise InvalidValueError(f"{value!r:.60} is no argument; record the function again")
    return value


@operator("Exactly", "that of the operator that it calls", ALL, domain=NUMPY_DOMAIN)
def exactly(
    *inputs: AnyTensor,
    operator: str,
    domain: str = "",
    since: int = 1,
    arguments: str,
    is_standard: int = 0,
    fixed: type[Fixed] = FP16x16,
) -> Any:
    """The `operator` of a `domain`, as it is defined `since` an opset, called with `arguments`.

    Those are JSON: an object with the positional `args`, the `keywords`, and the `choices` of the
    arithmetic that are to change. With `is_standard`, no other tool's recipe replaces it.
    """
    called = None if domain == FUSED_DOMAIN else find_operator(domain, operator, since)
    if called is None or called.function is exactly:
        raise UnsupportedError(f"there is no operator {operator!r} to call; upgrade fixtensor")
    try:
        match json.loads(arguments):
            case {"args": list(args), "keywords": dict(keywords), "choices": dict(choices)}:
                args = _decoded(args, inputs, fixed)
                keywords = {name: _decoded(x, inputs, fixed) for name, x in keywords.items()}
                called.signature.bind(*args, **keywords)
            case _:
                raise ValueError("it needs args, keywords and choices")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InvalidValueError(f"its arguments do not fit {operator}: {error}") from None
    with arithmetic(**choices) as chosen:
        return called.bound(Arithmetic() if is_standard else chosen)(*args, **keywords)
