"""The ways to rearrange one array. Each is plain data, so a program can hold it and print it.

A view is called on a NumPy array of any dtype, and copies only where NumPy must.
"""

from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from fixtensor.fixedpoint.shapes import Array, Shape
from fixtensor.fixedpoint.sizes.guards import Size
from fixtensor.fixedpoint.window import Window

BasicIndex: TypeAlias = tuple[int | slice | EllipsisType | None, ...]


@dataclass(frozen=True)
class Reshape:
    shape: Shape
    """One size may be -1."""

    def __call__(self, array: Array) -> Array:
        return array.reshape(self.shape)


@dataclass(frozen=True)
class Transpose:
    order: Shape

    def __call__(self, array: Array) -> Array:
        return array.transpose(self.order)


@dataclass(frozen=True)
class Slice:
    index: BasicIndex

    def __call__(self, array: Array) -> Array:
        return np.asarray(array[self.index], array.dtype)


@dataclass(frozen=True)
class Broadcast:
    shape: Shape

    def __call__(self, array: Array) -> Array:
        return np.broadcast_to(array, self.shape)


@dataclass(frozen=True)
class Pad:
    """Zeros before and after each of the last axes."""

    widths: tuple[tuple[int, int], ...]

    def __call__(self, array: Array) -> Array:
        ones = (1,) * len(self.widths)
        return Window(ones, ones, ones, self.widths).padded(array)


@dataclass(frozen=True)
class Taps:
    """Every position of a window, as (*leading, *kernel, *outputs). Padding is zero."""

    window: Window

    def __call__(self, array: Array) -> Array:
        return self.window.taps(array)


View: TypeAlias = Reshape | Transpose | Slice | Broadcast | Pad | Taps


def outline(shape: Shape) -> Array:
    """An array of this shape that takes no memory, on which NumPy can work out shapes."""
    return np.empty(shape, np.dtype([]))


def is_basic(index: tuple[Any, ...]) -> bool:
    """Whether NumPy answers this index with a view."""
    return all(type(part) in (int, Size, slice, EllipsisType, type(None)) for part in index)
