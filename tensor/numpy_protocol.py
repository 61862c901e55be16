"""What happens when NumPy meets a tensor: operators stay exact, and floats never leak."""

from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError
from fixtensor.fixedpoint.rationals.outside_values import as_array

# `array + tensor` reaches the tensor as one of these ufuncs.
_REFLECTIONS = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "power": "__rpow__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
    "equal": "__eq__",
    "not_equal": "__ne__",
}


def array_ufunc(tensor: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc.__name__ in _REFLECTIONS and method == "__call__" and not options:
        left, right = inputs
        if right is tensor and isinstance(left, np.ndarray | np.generic):
            operand = as_array(left)[()] if left.ndim == 0 else left
            return getattr(tensor, _REFLECTIONS[ufunc.__name__])(operand)
    raise InvalidTypeError(
        f"np.{ufunc.__name__} does not take tensors; use the tensor's methods or fixtensor.ops, "
        "or leave fixed point with .numpy() or .raw"
    )


def array_function(tensor: Any, function: Any, _: Any, args: Any, options: Any) -> Any:
    """Refuse here, since array_equal and others would swallow the refusal of `__array__`."""
    if function in (np.shape, np.ndim, np.size):
        return function(np.broadcast_to(0, tensor.shape), *args[1:], **options)

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(plain, value))
        return np.asarray(value) if isinstance(value, type(tensor)) else value

    return function(*plain(args), **{name: plain(value) for name, value in options.items()})
