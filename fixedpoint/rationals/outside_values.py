"""The one door for numbers and arrays that come from users and files.

Kernels read an array's bytes directly, and NumPy is lenient about what those may be. Past this
door an array is a plain, aligned `ndarray` in this machine's byte order, each bool is the byte 0
or 1, and the dtype means numbers or text. Strides may still be negative or zero.
"""

import math
import numbers
import reprlib
import sys
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.float_modes import in_default_float_mode
from fixtensor.fixedpoint.limits import MOST_AXES, check_size
from fixtensor.fixedpoint.shapes import Array, DType

# Beyond 10^+-5000 no format can tell numbers apart, and expanding 1e999999999 would hang.
_DECIMAL_REACH = 5000

# In these, every pattern of bits means just what a kernel takes it for.
_USUAL = frozenset(map(np.dtype, np.typecodes["AllInteger"] + np.typecodes["Float"]))

# Each of ml_dtypes' types, such as int4 and bfloat16, fits one of these exactly.
_WIDER = (np.int8, np.float32, np.complex64)

_REMEDIES = {
    "m": "divide it by a unit, such as np.timedelta64(1, 's')",
    "M": "subtract a date, and divide by a unit such as np.timedelta64(1, 's')",
    "S": "decode it with astype(str)",
    "V": "take one of its fields, or view() it as the numbers that it holds",
}


def as_array(values: Any) -> Array:
    """Any values, exactly, in one of NumPy's own dtypes; not always a copy.

    Unlike `np.asarray`, it never rounds a list's ints to floats.
    """
    if type(values) is np.ndarray and values.dtype in _USUAL and values.flags.aligned:
        return values
    if not isinstance(values := _without_torch(values), np.ndarray | np.generic):
        return _from_lists(values)
    array = plain_array(values)
    if (wider := _wider_type(array.dtype)) is None:
        return array
    with np.errstate(invalid="ignore"):  # a signalling NaN is a NaN like any other
        return array.astype(wider)


@in_default_float_mode
def plain_array(values: Any, dtype: Any = None) -> Array:
    """`np.asarray` through the door, for where the type matters too: int4 stays int4."""
    if not isinstance(values, np.ndarray | np.generic):
        values = np.asarray(_with_plain_arrays(values), dtype)
    if isinstance(values, np.ma.MaskedArray) and values.dtype.names is None and values.mask.any():
        raise InvalidValueError("the array has masked elements; fill them first")
    array = np.asarray(values)
    own = array.dtype
    if own.kind in _REMEDIES and _wider_type(own) is None:
        raise InvalidTypeError(f"{own} holds neither numbers nor text; {_REMEDIES[own.kind]}")
    if not (own.isnative and array.flags.aligned):
        check_size(array.shape)
        array = array.astype(own.newbyteorder("="))
    if own.kind == "b" and array.view(np.uint8).max(initial=0) > 1:  # Pillow's true is 255
        array = np.asarray(array.view(np.uint8) != 0)
    return np.asarray(array, object if own.kind == "T" else dtype)


def _wider_type(dtype: DType) -> Any:
    if dtype.type.__module__ != "ml_dtypes":
        return None
    return next(wider for wider in _WIDER if np.can_cast(dtype.type, wider))


@in_default_float_mode
def _from_lists(values: Any) -> Array:
    values = _with_plain_arrays(values)
    try:
        array = np.array(values, dtype=object)
    except ValueError as error:
        raise InvalidValueError(f"the rows have unequal lengths ({error})") from None
    kinds = set(map(type, array.ravel()))
    if np.ndarray in kinds and all(np.ndim(item) == 0 for item in array.ravel()):
        items = [item[()] if isinstance(item, np.ndarray) else item for item in array.ravel()]
        return np.array(items, dtype=object).reshape(array.shape)
    if kinds & {list, tuple, np.ndarray}:
        raise InvalidValueError("the rows have unequal lengths; give a rectangular array")
    return array.astype(np.float64) if kinds == {float} else array


def check_depth(depth: int) -> None:
    """Call with the number of lists around a list, before going into it."""
    if depth >= MOST_AXES:
        raise InvalidValueError(f"the lists nest more than {MOST_AXES} deep; give fewer axes")


def _with_plain_arrays(values: Any, depth: int = 0) -> Any:
    """NumPy would unpack a list's arrays itself, dropping masks and making ints of durations."""
    if isinstance(values, list | tuple):
        check_depth(depth)
        if set(map(type, values)) <= {int, float, str}:
            return values
        return [_with_plain_arrays(value, depth + 1) for value in values]
    values = _without_torch(values)
    return plain_array(values) if isinstance(values, np.ndarray) else values


def _without_torch(values: Any) -> Any:
    """PyTorch's tensors as arrays. NumPy lacks its narrow floats, which float32 holds exactly."""
    if (torch := sys.modules.get("torch")) is None or not isinstance(values, torch.Tensor):
        return values
    is_narrow = values.is_floating_point() and values.element_size() < 4
    try:
        return (values.float() if is_narrow else values).numpy(force=True)
    except (TypeError, RuntimeError) as error:  # it is sparse, quantised or without data
        raise InvalidTypeError(f"cannot read this PyTorch tensor: {error}") from None


@in_default_float_mode
def exact_number(value: Any) -> Fraction | float:
    """The exact value of any real number or numeric text; a float only for infinity and NaN."""
    if isinstance(value, np.generic):
        value = as_array(np.asarray(value)).item()
    if isinstance(value, str):
        value = _parse(value)
    if isinstance(value, numbers.Integral):
        return Fraction(int(value))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) > _DECIMAL_REACH:
        reach = _DECIMAL_REACH if value.adjusted() > 0 else -_DECIMAL_REACH
        value = Decimal((value.is_signed(), (1 if value else 0,), reach))
    if not hasattr(value, "as_integer_ratio"):
        raise InvalidTypeError(f"{reprlib.repr(value)} is not a real number")
    try:
        return Fraction(*value.as_integer_ratio())
    except (OverflowError, ValueError):
        return math.nan if isinstance(value, Decimal) and value.is_nan() else float(value)


def _parse(text: str) -> Decimal | Fraction:
    try:
        return Fraction(text) if "/" in text else Decimal(text)
    except (InvalidOperation, ValueError, ZeroDivisionError):
        raise InvalidValueError(f"{text!r} is not a number; write it like '-1.25e-3'") from None
