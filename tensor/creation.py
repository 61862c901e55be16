"""NumPy's ways to make a tensor, and to make one of several."""

import math
import operator
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from fixtensor.fixedpoint import moves
from fixtensor.fixedpoint.arithmetic import arithmetic, current_arithmetic
from fixtensor.fixedpoint.errors import InvalidTypeError, InvalidValueError
from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.rationals import Exact
from fixtensor.fixedpoint.rationals.outside_values import exact_number
from fixtensor.fixedpoint.scalar import Fixed, FP16x16
from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.tensor.indices import normalized_axis
from fixtensor.tensor.operands import element, fixed_format_of, rounded
from fixtensor.tensor.tensor import AnyTensor, Tensor


def _checked_shape(shape: Any) -> Shape:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise InvalidTypeError(f"a shape is one or more integers, not {shape!r}") from None
    if min(sizes, default=0) < 0:
        raise InvalidValueError(f"the shape {sizes} has a negative size")
    check_size(sizes)
    return sizes


def full(shape: int | Sequence[int], fill_value: Any, dtype: Any = None) -> AnyTensor:
    """A tensor filled with one value.

    Args:
        shape: The size of each axis.
        fill_value: A number, or values that broadcast to the shape.
        dtype: The element type. As for `Tensor`, it may be left out unless the value is a float.

    >>> import fixtensor as ft
    >>> ft.full(2, 0.1, ft.FP8x23).raw
    array([838861, 838861])
    """
    return moves.broadcast(Tensor(fill_value, dtype), _checked_shape(shape))


def zeros(shape: int | Sequence[int], dtype: Any = FP16x16) -> AnyTensor:
    """A tensor of zeros.

    Args:
        shape: The size of each axis.
        dtype: The element type.

    >>> import fixtensor as ft
    >>> ft.zeros((1, 2), ft.FP32x32)
    Tensor([[0.0, 0.0]], FP32x32)
    """
    return full(shape, 0, dtype)


def ones(shape: int | Sequence[int], dtype: Any = FP16x16) -> AnyTensor:
    """A tensor of ones.

    Args:
        shape: The size of each axis.
        dtype: The element type.

    >>> import fixtensor as ft
    >>> ft.ones(2)
    Tensor([1.0, 1.0], FP16x16)
    """
    return full(shape, 1, dtype)


def eye(rows: int, columns: int | None = None, k: int = 0, dtype: Any = FP16x16) -> AnyTensor:
    """A matrix with ones on one diagonal, and zeros elsewhere.

    Args:
        rows: The number of rows.
        columns: The number of columns; by default, as many.
        k: How far the diagonal lies above the main one.
        dtype: The element type.

    >>> import fixtensor as ft
    >>> ft.eye(2, 3, k=1)
    Tensor([[0.0, 1.0, 0.0],
            [0.0, 0.0, 1.0]], FP16x16)
    """
    rows, columns = _checked_shape((rows, rows if columns is None else columns))
    if not hasattr(k, "__index__"):
        raise InvalidTypeError(f"eye takes an integer k, not {k!r}; give the type as dtype=")
    return Tensor(np.eye(rows, columns, k, bool)).astype(dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> AnyTensor:
    """Evenly spaced values. Each is converted from its exact value, so no error builds up.

    Args:
        start: The first value. Given alone, it is `stop`, and the values start at 0.
        stop: The end, which is not included. For this a float counts as the decimal that it prints
            as, so that three steps of 0.3 reach 0.9.
        step: The distance between values.
        dtype: The element type. It may be left out unless an argument is a float.

    >>> import fixtensor as ft
    >>> ft.arange(0, 0.9, 0.3, ft.FP16x16)
    Tensor([0.0, 0.3, 0.6], FP16x16)
    """
    given = [x.item() if isinstance(x, Tensor) else x for x in (start, stop, step)]
    given = [0, given[0], given[2]] if stop is None else given
    typed = [x for x in given if not isinstance(x, int | np.integer)]
    dtype = Tensor(typed or 0).dtype if dtype is None else dtype
    low, high, stride = (
        _finite(str(x) if isinstance(x, float | np.floating) else x) for x in given
    )
    if not stride:
        raise InvalidValueError("arange cannot step by 0")
    (count,) = _checked_shape(max(math.ceil((high - low) / stride), 0))
    first, delta = _finite(given[0]), _finite(given[2])
    # If these can be converted, so can all the others.
    like = Tensor([first + delta * i for i in (0, 1, count - 1) if 0 <= i < count], dtype)
    with arithmetic(rounding=current_arithmetic().conversion):
        return rounded(Exact.of(np.arange(count)) * delta + first, like)


def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None
) -> AnyTensor:
    """A given number of evenly spaced values. Each is converted from its exact value.

    Args:
        start: The first value.
        stop: The last value.
        num: How many there are.
        endpoint: If false, the values end one step before `stop`.
        dtype: The format. By default, that of the ends if they have one, and else FP16x16.

    >>> import fixtensor as ft
    >>> ft.linspace(0, 1, 4)
    Tensor([0.0, 0.33333, 0.66667, 1.0], FP16x16)
    """
    typed = [x for x in (start, stop) if isinstance(x, Fixed)]
    like = Tensor(0, Tensor(typed or FP16x16(0)).dtype if dtype is None else dtype)
    fixed_format_of(like)
    first, last = _finite(start), _finite(stop)
    with arithmetic(rounding=current_arithmetic().conversion):
        return rounded(Exact.of(even_shares(num, endpoint)) * (last - first) + first, like)


def even_shares(num: int, endpoint: bool) -> Array:
    """Fractions from 0 up to 1, as `linspace` places its values."""
    (count,) = _checked_shape([num])
    steps = max(count - bool(endpoint), 1)
    return np.array([Fraction(step, steps) for step in range(count)], object)


def _finite(number: Any) -> Fraction:
    if isinstance(value := exact_number(number), float):
        raise InvalidValueError(f"evenly spaced values need finite numbers, not {value}")
    return value


def concatenate(tensors: Iterable[AnyTensor], axis: int | None = 0) -> AnyTensor:
    """Join tensors along an axis that they have.

    Args:
        tensors: One or more, of one type, whose shapes differ only along `axis`.
        axis: The axis to join along, or None to flatten them first.

    >>> import fixtensor as ft
    >>> ft.concatenate([ft.zeros(1), ft.ones(2)])
    Tensor([0.0, 1.0, 1.0], FP16x16)
    """
    parts = _parts(tensors)
    if axis is None:
        return moves.concatenated([part.flatten() for part in parts])
    return moves.concatenated(parts, normalized_axis(axis, parts[0].ndim))


def stack(tensors: Iterable[AnyTensor], axis: int = 0) -> AnyTensor:
    """Join tensors along a new axis.

    Args:
        tensors: One or more, of one type and shape.
        axis: The place of the new axis in the result.

    >>> import fixtensor as ft
    >>> ft.stack([ft.zeros(3), ft.ones(3)], axis=-1).shape
    (3, 2)
    """
    parts = _parts(tensors)
    if len(shapes := {part.shape for part in parts}) > 1:
        raise InvalidValueError(f"stack takes tensors of one shape, not {sorted(shapes)}")
    return moves.stack(parts, normalized_axis(axis, parts[0].ndim + 1))


def _parts(tensors: Iterable[AnyTensor]) -> list[AnyTensor]:
    if not np.iterable(tensors) or not (parts := list(tensors)):
        raise InvalidValueError("give a list of at least one tensor")
    for part in parts:
        element(part)
    check_size([sum(part.size for part in parts)])
    return parts
