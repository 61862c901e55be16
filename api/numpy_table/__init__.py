"""What happens when NumPy meets a tensor or a scalar: results stay exact, and floats never leak.

Each module here has a table of what some of NumPy's functions mean in fixed point. An entry keeps
NumPy's names for its parameters. One that NumPy has in another position is taken by keyword alone.
Functions that are not listed refuse fixed point.
"""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from fixtensor.fixedpoint.complex_scalar import Complex64
from fixtensor.fixedpoint.errors import FOREIGN_ERRORS, InvalidTypeError, adopted
from fixtensor.fixedpoint.rationals.outside_values import as_array, check_depth
from fixtensor.fixedpoint.scalar import Fixed
from fixtensor.numpy_table import elementwise, moving, products, reductions, signals
from fixtensor.numpy_table.operands import Meaning, Table
from fixtensor.tensor.tensor import AnyTensor, Tensor

MEANINGS: Table = elementwise.TABLE | moving.TABLE | products.TABLE
MEANINGS |= reductions.TABLE | signals.TABLE

_signature = functools.cache(inspect.signature)


def _refusal(function: Any, reason: str, method: str = "") -> InvalidTypeError:
    module = getattr(function, "__module__", "numpy").split(".")
    public = ["np" if x == "numpy" else x for x in module if not x.startswith("_")]
    return InvalidTypeError(
        f"{'.'.join(filter(None, [*public, function.__name__, method]))} {reason}; use the "
        "tensor's methods or fixtensor.ops, or leave fixed point with .numpy() or .raw"
    )


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
    if method != "__call__" or ufunc not in MEANINGS:
        raise _refusal(ufunc, "does not take fixed point", method.replace("__call__", ""))
    if options:
        raise _refusal(ufunc, f"takes no {min(options)}= with fixed point")
    inputs = tuple(map(_number_if_0d, inputs))
    if any(isinstance(x, Tensor) for x in inputs):
        return MEANINGS[ufunc](*inputs)
    return _of_scalars(ufunc, inputs)


def _number_if_0d(value: Any) -> Any:
    """NumPy hands over its scalars as 0-d arrays in comparisons."""
    is_0d = isinstance(value, np.ndarray | np.generic) and value.ndim == 0
    return as_array(value)[()] if is_0d else value


def _of_scalars(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """Scalars give a scalar. Beside an array, they count as tensors with no axes."""
    if ufunc in elementwise.COMPARISONS:  # these are exact, whatever the formats
        python_function = np.frompyfunc(elementwise.COMPARISONS[ufunc], 2, 1)
        return np.asarray(python_function(*map(as_array, inputs)), bool)[()]
    if ufunc in elementwise.OF_NUMBERS and not any(isinstance(x, np.ndarray) for x in inputs):
        return MEANINGS[ufunc](*inputs)
    result = MEANINGS[ufunc](
        *(Tensor(x) if isinstance(x, Fixed | Complex64) else x for x in inputs)
    )
    parts = result if isinstance(result, tuple) else (result,)
    scalars = tuple(x.item() if isinstance(x, Tensor) and not x.ndim else x for x in parts)
    return scalars if isinstance(result, tuple) else scalars[0]


def call_function(tensor: AnyTensor, function: Meaning, args: Any, options: Any) -> Any:
    """Tensors of integers, truth values and strings alone go to NumPy itself, as its arrays."""
    if function in (np.shape, np.ndim, np.size):
        return function(np.broadcast_to(0, tensor.shape), *args[1:], **options)
    if all(isinstance(x.dtype, np.dtype) for x in _tensors_in([args, [*options.values()]])):
        return function(*_plain(args), **{name: _plain(x) for name, x in options.items()})
    if (meaning := MEANINGS.get(function)) is None:
        raise _refusal(function, "does not take fixed-point tensors")
    signature = _signature(meaning)
    try:
        signature.bind(*args, **options)
    except TypeError:
        raise _refusal(
            function, f"takes only {', '.join(signature.parameters)} with tensors"
        ) from None
    try:
        return meaning(*args, **options)
    except FOREIGN_ERRORS as error:
        raise adopted(error) from None


def _tensors_in(value: Any, depth: int = 0) -> Iterator[AnyTensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        check_depth(depth)
        for item in value:
            yield from _tensors_in(item, depth + 1)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return np.asarray(value) if isinstance(value, Tensor) else value
