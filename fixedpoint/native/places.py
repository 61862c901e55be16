"""Arrays that do not exist yet: where they will lie, and how far their values can reach."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fixtensor.fixedpoint.limits import check_size
from fixtensor.fixedpoint.shapes import Array, DType, Shape
from fixtensor.fixedpoint.views import BasicIndex
from fixtensor.fixedpoint.window import Window


class Buffer:
    """Memory for one array, whose axes lie in `order`, the outermost first.

    Room is left to round the innermost axis up to a multiple of `padding`.
    """

    __slots__ = ("constant", "is_private", "order", "padding", "size", "storage", "whole")

    def __init__(
        self, shape: Shape, storage: DType, order: Sequence[int] | None = None, padding: int = 1
    ) -> None:
        check_size(shape)
        self.storage, self.padding = storage, padding
        self.order = tuple(range(len(shape)) if order is None else order)
        self.constant: Array | None = None
        self.is_private = False  # each thread has its own, and it outlives no tile
        strides, self.size = [0] * len(shape), storage.itemsize
        for axis in reversed(self.order):
            strides[axis] = self.size * (shape[axis] > 1)
            self.size *= -(-shape[axis] // padding) * padding
            padding = 1
        self.whole = Place(self, 0, shape, tuple(strides))

    def for_tile(self, shape: Shape) -> Buffer:
        tile = Buffer(shape, self.storage, self.order, self.padding)
        tile.is_private = True
        return tile


class Place(NamedTuple):
    """A strided view of a buffer, in bytes. An axis of size 1 has the stride 0."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def of_constant(cls, array: Array) -> Place:
        buffer = Buffer(array.shape, array.dtype)
        buffer.constant = array
        return buffer.whole.viewed(list(zip(array.shape, array.strides, strict=True)))

    @property
    def storage(self) -> DType:
        return self.buffer.storage

    @property
    def axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """Its axes from the outermost in memory. Those along which it does not move come first."""
        return sorted(range(len(self.shape)), key=lambda i: -(abs(self.strides[i]) or math.inf))

    def viewed(self, axes: Sequence[tuple[int, int]], skipped: int = 0) -> Place:
        """The view with these sizes and strides that begins so many bytes further on."""
        strides = tuple([stride if size > 1 else 0 for size, stride in axes])
        return Place(self.buffer, self.offset + skipped, tuple([n for n, _ in axes]), strides)

    def within(self, memory: Array, start: int = 0) -> Array:
        return np.ndarray(self.shape, self.storage, memory, start + self.offset, self.strides)

    def with_rank(self, rank: int) -> Place:
        added = rank - len(self.shape)
        return self.viewed([(1, 0)] * added + self.axes) if added else self

    def broadcast(self, shape: Shape) -> Place:
        return self.with_rank(len(shape))._replace(shape=shape)

    def transposed(self, order: Sequence[int]) -> Place:
        axes = self.axes
        return self.viewed([axes[axis] for axis in order])

    def sliced(self, index: BasicIndex) -> Place:
        remaining, axes, skipped = iter(self.axes), [], 0
        unnamed = len(self.shape) - len(index) + index.count(None) + 1  # beside an ellipsis
        for part in index:
            if part is None:
                axes.append((1, 0))
            elif part is ...:
                axes += [next(remaining) for _ in range(unnamed)]
            else:
                size, stride = next(remaining)
                if isinstance(picked := range(size)[part], int):
                    skipped += picked * stride
                else:
                    skipped += picked.start * stride
                    axes.append((len(picked), picked.step * stride))
        return self.viewed([*axes, *remaining], skipped)

    def along(self, axis: int, start: int, stop: int) -> Place:
        return self.sliced((*[slice(None)] * axis, slice(start, stop)))

    def reshaped(self, shape: Shape) -> Place | None:
        """None if that takes a copy. The place must not be empty."""
        given, axes = [axis for axis in self.axes if axis[0] > 1], []
        run, stride = 1, 0  # elements yet to be dealt out, which lie evenly
        for size in reversed(shape):
            while run % size:
                more, step = given.pop()
                if run > 1 and step != run * stride:
                    return None
                run, stride = run * more, stride if run > 1 else step
            axes.append((size, stride))
            run, stride = run // size, stride * size
        return self.viewed(axes[::-1])

    def taps(self, window: Window) -> Place:
        """As `Window.taps`, of a place that has its padding already."""
        leading = len(self.shape) - len(window.kernel)
        sizes = [n - sum(pads) for n, pads in zip(self.shape[leading:], window.pads, strict=True)]

        def spread(counts: Shape, gaps: Shape) -> list[tuple[int, int]]:
            steps = zip(counts, gaps, self.strides[leading:], strict=True)
            return [(count, gap * stride) for count, gap, stride in steps]

        outputs = spread(window.output_sizes(tuple(sizes)), window.strides)
        return self.viewed(self.axes[:leading] + spread(window.kernel, window.dilations) + outputs)


class Held(NamedTuple):
    """Integers in a place, all of which lie in [low, high]."""

    place: Place
    low: int
    high: int

    @property
    def shape(self) -> Shape:
        return self.place.shape

    @property
    def largest(self) -> int:
        return max(-self.low, self.high)

    def at(self, place: Place) -> Held:
        return Held(place, self.low, self.high)
