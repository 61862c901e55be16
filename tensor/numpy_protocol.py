"""What happens when NumPy meets a tensor: results stay exact, and floats never leak."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, InvalidTypeError, adopted
from fixtensor.fixedpoint.rationals.outside_values import as_array, check_depth

# What NumPy's functions mean for tensors. `fixtensor.numpy_table` fills it, as it may use `ops`.
MEANINGS: dict[Callable[..., Any], Callable[..., Any]] = {}


def _refusal(name: str, reason: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"np.{name} {reason}; use the tensor's methods or fixtensor.ops, "
        "or leave fixed point with .numpy() or .raw"
    )


def array_ufunc(tensor: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
    if method != "__call__" or ufunc not in MEANINGS:
        raise _refusal(name, "does not take tensors")
    if options:
        raise _refusal(name, f"takes no {min(options)}= with tensors")
    return MEANINGS[ufunc](*map(_number_if_0d, inputs))


def _number_if_0d(value: Any) -> Any:
    """NumPy hands over its scalars as 0-d arrays in comparisons."""
    is_0d = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
    return as_array(value)[()] if is_0d else value


def array_function(tensor: Any, function: Any, _: Any, args: Any, options: Any) -> Any:
    """Tensors of integers, truth values and strings alone go to NumPy itself, as its arrays."""
    if function in (np.shape, np.ndim, np.size):
        return function(np.broadcast_to(0, tensor.shape), *args[1:], **options)

    def plain(value: Any, depth: int = 0) -> Any:
        if isinstance(value, list | tuple):
            check_depth(depth)
            return type(value)(plain(item, depth + 1) for item in value)
        return np.asarray(value) if isinstance(value, type(tensor)) else value

    try:  # here, since allclose and others would swallow the refusal of `__array__`
        arrays, named = plain(args), {name: plain(value) for name, value in options.items()}
    except InvalidTypeError:
        pass
    else:
        return function(*arrays, **named)
    return _in_fixed_point(function, args, options)


def _in_fixed_point(function: Callable[..., Any], args: Any, options: Any) -> Any:
    if (meaning := MEANINGS.get(function)) is None:
        raise _refusal(function.__name__, "does not take fixed-point tensors")
    signature = inspect.signature(meaning)
    try:
        signature.bind(*args, **options)
    except TypeError:
        taken = ", ".join(signature.parameters)
        raise _refusal(function.__name__, f"takes only {taken} with tensors") from None
    try:
        return meaning(*args, **options)
    except FOREIGN_ERRORS as error:
        raise adopted(error) from None
