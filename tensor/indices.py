"""Axes and row-major positions."""

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fixtensor.fixedpoint.errors import (
    InvalidAxisError,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
)
from fixtensor.fixedpoint.shapes import Shape

Axes: TypeAlias = int | Sequence[int] | None


def normalized_axis(axis: int, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise InvalidTypeError(f"an axis is an integer, not {axis!r}")
    if not -rank <= operator.index(axis) < rank:
        raise InvalidAxisError(f"axis {axis} is out of bounds for a tensor of rank {rank}")
    return operator.index(axis) % rank


def normalized_axes(axes: Axes, rank: int) -> Shape:
    """Axes counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, Sequence) else [axes]
    normalized = tuple(normalized_axis(axis, rank) for axis in listed)
    if len(set(normalized)) < len(normalized):
        raise InvalidValueError(f"axes {list(listed)} name an axis twice")
    return normalized


def strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ravel(index: Sequence[int], shape: Shape) -> int:
    if not np.iterable(index):
        raise InvalidTypeError(f"give one index for each axis, as in [{index}]")
    if len(index) != len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=True)):
        raise InvalidIndexError(f"a tensor of shape {shape} has no element {list(index)}")
    axes = zip(index, shape, strides(shape), strict=True)
    return sum(operator.index(i) % size * stride for i, size, stride in axes)


def unravel(position: int, shape: Shape) -> Shape:
    if not 0 <= position < math.prod(shape):
        raise InvalidIndexError(f"a tensor of shape {shape} has no element at position {position}")
    return tuple(position // stride % n for n, stride in zip(shape, strides(shape), strict=True))
