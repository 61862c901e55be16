"""Arrays that do not exist yet: how they will lie in memory, and how far their values can reach."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, DType
from fixtensor.fixedpoint.sizes.expressions import (
    Extent,
    Extents,
    are_fixed,
    ceil_div,
    ends,
    exact_quotient,
)
from fixtensor.fixedpoint.window import Window

Axis = tuple[Extent, Extent]  # a size and a stride
_WORD = np.dtype(np.int64)


class SizeTable(NamedTuple):
    """An int64 array that follows from a run's sizes, and is computed once for them."""

    function: Callable[..., Array]
    arguments: Extents


class Buffer:
    """Memory for one array, whose axes lie in `order`, the outermost first.

    Room is left to round the innermost axis up to a multiple of `padding`.
    """

    __slots__ = ("content", "is_private", "order", "padding", "size", "storage", "whole")

    def __init__(
        self, shape: Extents, storage: DType, order: Sequence[int] | None = None, padding: int = 1
    ) -> None:
        if are_fixed(shape):  # the program's guards hold open ones to the limit
            check_size(shape)
        self.storage, self.padding = storage, padding
        self.order = tuple(range(len(shape)) if order is None else order)
        self.content: Array | SizeTable | None = None  # unless a run provides it
        self.is_private = False  # each thread has its own, and it outlives no tile
        self.size: Extent = storage.itemsize
        strides: list[Extent] = [0] * len(shape)
        for axis in reversed(self.order):
            strides[axis] = 0 if shape[axis] == 1 else self.size
            self.size *= ceil_div(shape[axis], padding) * padding
            padding = 1
        self.whole = Strided(self, 0, shape, tuple(strides))

    def for_tile(self, shape: Extents) -> Buffer:
        tile = Buffer(shape, self.storage, self.order, self.padding)
        tile.is_private = True
        return tile


class Strided(NamedTuple):
    """A strided view of a buffer, in bytes. An axis whose size is the int 1 has the stride 0."""

    buffer: Buffer
    offset: Extent
    shape: Extents
    strides: Extents
    repeats: int = 1
    """How many indices in a row share each matrix, along the last axis before the matrices'."""

    @classmethod
    def of_constant(cls, array: Array) -> Strided:
        buffer = Buffer((), array.dtype)
        buffer.content = array
        return buffer.whole.viewed(list(zip(array.shape, array.strides, strict=True)))

    @classmethod
    def of_table(
        cls, function: Callable[..., Array], arguments: Extents, shape: Extents = ()
    ) -> Strided:
        """View `function(*arguments)`, an int64 array in C order, in this shape."""
        buffer = Buffer(shape, _WORD)
        is_known = are_fixed(arguments)
        buffer.content = function(*arguments) if is_known else SizeTable(function, arguments)
        return buffer.whole

    @property
    def storage(self) -> DType:
        return self.buffer.storage

    @property
    def axes(self) -> list[Axis]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """Its axes from the outermost in memory. Those along which it does not move come first."""
        reach = [max(map(abs, ends(stride))) or math.inf for stride in self.strides]
        return sorted(range(len(reach)), key=lambda axis: -reach[axis])

    def viewed(self, axes: Sequence[Axis], skipped: Extent = 0) -> Strided:
        """The view with these sizes and strides that begins so many bytes further on."""
        strides = tuple([0 if size == 1 else stride for size, stride in axes])
        return Strided(self.buffer, self.offset + skipped, tuple([n for n, _ in axes]), strides)

    def with_rank(self, rank: int) -> Strided:
        added: list[Axis] = [(1, 0)] * (rank - len(self.shape))
        return self.viewed(added + self.axes) if added else self

    def broadcast(self, shape: Extents) -> Strided:
        return self.with_rank(len(shape))._replace(shape=shape)

    def transposed(self, order: Sequence[int]) -> Strided:
        axes = self.axes
        return self.viewed([axes[axis] for axis in order])

    def sliced(self, index: tuple[Any, ...]) -> Strided:
        """NumPy's basic indexing. Ends are taken as they are where they, or the axis, are open."""
        remaining, axes = iter(self.axes), list[Axis]()
        unnamed = len(self.shape) - len(index) + index.count(None) + 1  # beside an ellipsis
        skipped: Extent = 0
        for part in index:
            if part is None:
                axes.append((1, 0))
            elif part is ...:
                axes += [next(remaining) for _ in range(unnamed)]
            elif isinstance(part, slice):
                size, stride = next(remaining)
                start, count, step = _selected(size, part)
                skipped += start * stride
                axes.append((count, step * stride))
            else:
                size, stride = next(remaining)
                skipped += (part + size if isinstance(part, int) and part < 0 else part) * stride
        return self.viewed([*axes, *remaining], skipped)

    def along(self, axis: int, start: Extent, count: Extent, step: int = 1) -> Strided:
        """So many indices of one axis."""
        axes = self.axes
        axes[axis] = count, step * self.strides[axis]
        return self.viewed(axes, start * self.strides[axis])

    def reshaped(self, shape: Extents) -> Strided | None:
        """None if that takes a copy. The view must not be empty."""
        if self.strides == _dense_strides(self.shape, self.storage.itemsize):
            return self._replace(shape=shape, strides=_dense_strides(shape, self.storage.itemsize))
        given, axes = [axis for axis in self.axes if axis[0] != 1], list[Axis]()
        run: Extent = 1  # elements yet to be dealt out, which lie evenly
        stride: Extent = 0
        for size in reversed(shape):
            while (rest := exact_quotient(run, size)) is None:
                if not given or (run != 1 and given[-1][1] != run * stride):
                    return None
                more, step = given.pop()
                run, stride = run * more, step if run == 1 else stride
            axes.append((size, stride))
            run, stride = rest, stride * size
        return self.viewed(axes[::-1]) if run == 1 and not given else None

    def taps(self, window: Window) -> Strided:
        """As `Window.taps`, of a view that has its padding already."""
        leading = len(self.shape) - len(window.kernel)
        kernel, outputs = list[Axis](), list[Axis]()
        for (size, stride), taps, gap, step in zip(
            self.axes[leading:], window.kernel, window.dilations, window.strides, strict=True
        ):
            kernel.append((taps, gap * stride))
            outputs.append(((size - (taps - 1) * gap - 1) // step + 1, step * stride))
        return self.viewed(self.axes[:leading] + kernel + outputs)


class Bounded(NamedTuple):
    """Integers in a strided view, all of which lie in [low, high]."""

    view: Strided
    low: int
    high: int

    @property
    def shape(self) -> Extents:
        return self.view.shape

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    def at(self, view: Strided) -> Bounded:
        return Bounded(view, self.low, self.high)


def words(*values: int) -> Array:
    """The function of a table that is its own arguments."""
    return np.array(values, _WORD)


def offsets(*axes: int) -> Array:
    """The function of a table of each element's offset, from sizes and strides in turn."""
    table = np.zeros((), _WORD)
    for size, stride in zip(axes[::2], axes[1::2], strict=True):
        table = table[..., None] + stride * np.arange(size, dtype=_WORD)
    return table


def _selected(size: Extent, part: slice) -> tuple[Extent, Extent, int]:
    """Where a slice starts, how many indices it takes, and its step."""
    start, stop = part.start or 0, size if part.stop is None else part.stop
    if isinstance(size, int) and are_fixed((start, stop)):
        picked = range(size)[part]
        return picked.start, len(picked), picked.step
    return start, ceil_div(stop - start, part.step or 1), part.step or 1


def _dense_strides(shape: Extents, item_size: Extent) -> Extents:
    strides = []
    for size in reversed(shape):
        strides.append(0 if size == 1 else item_size)
        item_size *= size
    return tuple(strides[::-1])
